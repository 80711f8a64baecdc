# Fills $GIT_DIR from the user's repository, which is only read.
# Prints the commit and its base on one line, and then the ids of the files that the remaining arguments match.
git_dir=$1 common_dir=$2 kind=$3 revision=$4 since=$5
shift 5
newline='
'

fail() {
  printf '%s\n' "$2" >&2
  exit "$1"
}
theirs() { git --git-dir="$git_dir" "$@"; }
find_commit() { theirs rev-parse --quiet --verify --end-of-options "$1^{commit}"; }
commit() {
  # All that follows `:/` is the text to look for.
  case $1 in :/*) name=$1 ;; *) name=$1^{commit} ;; esac
  said=$(theirs -c core.warnAmbiguousRefs=true rev-parse --verify --end-of-options "$name" 2>&1) ||
    fail 10 "\`$1\` is not a commit"
  # Git would take the tag, which anybody who can push one may have put there.
  case $said in *"' is ambiguous"*) fail 15 "\`$1\` is ambiguous" ;; esac
  printf '%s\n' "${said##*"$newline"}"
}
new_commit() { git -c user.name=Ringfence -c user.email=ringfence@example.invalid commit-tree "$@"; }

head=$(commit "$revision")
base=$head
case $kind in
since)
  base=$(commit "$since")
  base=$(theirs merge-base "$base" "$head") || fail 11 "\`$since\` and \`$revision\` have no common ancestor"
  ;;
commit)
  if ! base=$(find_commit "$head^") && theirs cat-file commit "$head" | sed '/^$/q' | grep -q '^parent '; then
    fail 11 "the parent of \`$revision\` is missing"
  fi
  ;;
esac

if [ ${#head} = 64 ]; then
  printf '[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n'
else
  printf '[core]\nrepositoryformatversion = 0\n'
fi >"$GIT_DIR/config"
echo "$head" >"$GIT_DIR/HEAD"
[ ! -f "$common_dir/shallow" ] || cat "$common_dir/shallow" >"$GIT_DIR/shallow"
[ "$kind" != plain ] || [ ! -f "$common_dir/info/exclude" ] || cat "$common_dir/info/exclude" >"$GIT_DIR/info/exclude"
# Builds take their version from the tags.
theirs for-each-ref --format='%(objectname) %(refname)' refs/tags >"$GIT_DIR/tags" 2>/dev/null &

if [ "$kind" = patch ]; then
  git read-tree "$base"
  git apply --cached --whitespace=nowarn || exit 12
  tree=$(git write-tree)
  head=$(new_commit -p "$base" -m 'The patch under review' "$tree")
  echo "$head" >"$GIT_DIR/HEAD"
elif [ -z "$base" ]; then
  tree=$(git mktree </dev/null)
  base=$(new_commit -m 'Nothing yet' "$tree")
fi
echo "$head $base"

[ $# = 0 ] || nothing=$(git mktree </dev/null)
for input; do
  found=$(git --glob-pathspecs diff-tree -r "$nothing" "$head" -- "$input")
  [ -n "$found" ] || fail 14 "\`$input\` matches nothing"
  printf '%s\n' "$found"
done
wait
