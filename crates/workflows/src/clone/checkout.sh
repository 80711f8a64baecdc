# Fills $GIT_DIR from the user's repository, which is only read.
# Prints the commit and its base on one line, and then the ids of the files that the remaining arguments match.
# $kind is `plain`, `commit`, `since` or `patch`, after the variants of `Change`. A patch comes on standard input.
# checkout.rs has a remedy for each exit status from 10 to 15.
git_dir=$1 common_dir=$2 kind=$3 revision=$4 since=$5
shift 5
newline='
'

fail() {
  printf '%s\n' "$2" >&2
  exit "$1"
}
source_git() { git --git-dir="$git_dir" "$@"; }
find_commit() { source_git rev-parse --quiet --verify --end-of-options "$1^{commit}"; }
# Prints the id of the commit that the user has named.
require_commit() {
  # All that follows `:/` is the text to look for.
  case $1 in :/*) name=$1 ;; *) name=$1^{commit} ;; esac
  output=$(source_git -c core.warnAmbiguousRefs=true rev-parse --verify --end-of-options "$name" 2>&1) ||
    fail 10 "\`$1\` is not a commit"
  # Of a tag and a branch with one name, git takes the tag, which anybody who can push tags may have made.
  case $output in *"' is ambiguous"*) fail 15 "\`$1\` is ambiguous" ;; esac
  printf '%s\n' "${output##*"$newline"}"
}
new_commit() { git -c user.name=Ringfence -c user.email=ringfence@example.invalid commit-tree "$@"; }

head=$(require_commit "$revision")
base=$head
case $kind in
since)
  base=$(require_commit "$since")
  base=$(source_git merge-base "$base" "$head") || fail 11 "\`$since\` and \`$revision\` have no common ancestor"
  ;;
commit)
  # A first commit has no parent, and is compared with an empty one below. A shallow clone only lacks the parent.
  if ! base=$(find_commit "$head^") && source_git cat-file commit "$head" | sed '/^$/q' | grep -q '^parent '; then
    fail 11 "the parent of \`$revision\` is missing"
  fi
  ;;
esac

# The length of an id tells the repository's hash function.
if [ ${#head} = 64 ]; then
  printf '[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n'
else
  printf '[core]\nrepositoryformatversion = 0\n'
fi >"$GIT_DIR/config"
echo "$head" >"$GIT_DIR/HEAD"
[ ! -f "$common_dir/shallow" ] || cat "$common_dir/shallow" >"$GIT_DIR/shallow"
[ "$kind" != plain ] || [ ! -f "$common_dir/info/exclude" ] || cat "$common_dir/info/exclude" >"$GIT_DIR/info/exclude"
# Builds take their version from the tags.
source_git for-each-ref --format='%(objectname) %(refname)' refs/tags >"$GIT_DIR/tags" 2>/dev/null &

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

[ $# = 0 ] || empty_tree=$(git mktree </dev/null)
for input; do
  found=$(git --glob-pathspecs diff-tree -r "$empty_tree" "$head" -- "$input")
  [ -n "$found" ] || fail 14 "\`$input\` matches nothing"
  printf '%s\n' "$found"
done
wait
