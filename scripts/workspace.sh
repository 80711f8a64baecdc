# shellcheck shell=bash

# What the scripts need to know of the Cargo workspace, so that none keeps a list of crates.

# Prints each value of the Python expression $1, in which `packages` is the list from `cargo metadata`.
workspace_query() {
  cargo metadata --no-deps --format-version 1 |
    python3 -c "import json, sys; packages = json.load(sys.stdin)['packages']; print(*($1), sep='\n')"
}

# The flags that leave the unpublished crates out of `cargo package --workspace`.
exclude_unpublished() {
  workspace_query "'--exclude=' + package['name'] for package in packages if package['publish'] == []"
}
