# shellcheck shell=bash
# Usage: isolate.sh [DIRECTORY MOUNT_POINT]... -- COMMAND...
# The first process of the network, PID and mount namespaces that scripts/test makes.
set -euo pipefail

[ $$ = 1 ] || { echo "This makes mounts, so only scripts/test runs it, in new namespaces." >&2 && exit 2; }

PATH=$PATH:/usr/sbin:/sbin ip link set lo up
while [ "$1" != -- ]; do
  mount --bind "$1" "$2"
  shift 2
done
shift
# Not `exec`: this shell must stay, to reap the tests' orphans.
"$@"
exit
