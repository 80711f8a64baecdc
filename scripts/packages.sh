# shellcheck shell=bash

# Each argument is PROGRAM:PACKAGE or /PATH:PACKAGE. Installs the Debian package of each one that is missing.
install_missing() {
    local pair missing=() sudo=()
    for pair in "$@"; do
        PATH=$PATH:/usr/sbin:/sbin command -v "${pair%:*}" >/dev/null || [[ $pair == /* && -e ${pair%:*} ]] ||
            missing+=("${pair#*:}")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install these first (the names are Debian's): ${missing[*]}" >&2
        return 1
    fi
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${missing[@]}"
}
