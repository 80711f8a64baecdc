# Applies a patch to the work tree wholly or not at all. Git removes every file that it will change before it writes
# one, so each first gets a second name, from which it can be put back without free space.
# The input is a line for each path, parents first, an empty line, and the patch. A line has a number, then `d` if
# the patch has files beneath the path, `f` if it writes a file there and `g` if the file there goes, and the path.
# A marker in `$undo` says how far the work has got, so that the step `undo` can take over from a step that was killed.
# When `apply` succeeds, it leaves `$undo` for the caller, who renames it. If the caller is killed first, the
# patch is undone.
# The exit status is 1 if the patch does not apply, 4 if a file or directory is in the way, 5 after another failure
# that left the files as they were, and 6 if some could not be put back.
step=$1 undo=./$2 git_dir=$3 common_dir=$4 home=$5 config_home=$6
trap '' HUP INT TERM

# Prints the user's git setting $1, or else $2.
setting() {
  env -u GIT_CONFIG_GLOBAL -u GIT_CONFIG_NOSYSTEM HOME="$home" XDG_CONFIG_HOME="$config_home" \
    git --git-dir="$git_dir" config --get "$1" 2>/dev/null || echo "$2"
}
# Git reads attributes only if it is not bare. Without the rest of the configuration they can name no program.
apply() {
  git -c core.bare=false -c core.autocrlf="$(setting core.autocrlf false)" -c core.eol="$(setting core.eol native)" \
    -c core.attributesFile="$common_dir/info/attributes" apply --whitespace=nowarn "$@" <"$undo/patch"
}
# These test $path. `has_no_link_above` keeps a symlink from leading the script out of the work tree.
has_no_link_above() {
  above=${path%/*}
  until [ "$above" = . ]; do
    [ ! -L "$above" ] || return 1
    above=${above%/*}
  done
}
exists() { [ -L "$1" ] || [ -e "$1" ]; }
is_dir() { has_no_link_above && [ ! -L "$path" ] && [ -d "$path" ]; }
is_file() { has_no_link_above && exists "$path" && ! is_dir; }
# Calls the function $1 for each path, with $kind, $path and $saved set.
for_each_path() {
  while read -r number kind path; do
    case $path in *\\*) path=$(printf '%b/' "$path") && path=${path%/} ;; esac
    saved=$undo/$number
    "$1" || return 1
  done <"$undo/list"
}

# Removes the undo directory, and exits with status $1.
finish() {
  rm -f "$undo/restoring" || exit 6
  rm -rf "$undo" || true
  exit "$1"
}
in_the_way() {
  printf '%s is in the way\n' "${path#./}" >&2
  finish 4
}
save() {
  if is_dir; then
    [ "$kind" != f ] || in_the_way
    stat -c %a "$path" >"$saved.mode"
  elif is_file; then
    [ "$kind" != d ] || in_the_way
    ln -P "$path" "$saved" 2>/dev/null || cp -pP "$path" "$saved"
  fi
}
# Git only warns of a file that it cannot remove.
is_gone_if_removed() { case $kind in *g) ! is_file ;; esac; }
remove_new_file() { ! is_file || exists "$saved" || rm -f "$path" || is_lost=1; }
remove_new_dir() { ! is_dir || [ -e "$saved.mode" ] || find "$path" -depth -type d -exec rmdir {} + || is_lost=1; }
restore() {
  if [ -e "$saved.mode" ]; then
    is_dir || { has_no_link_above && mkdir -m "$(cat "$saved.mode")" "$path"; } || is_lost=1
  elif exists "$saved" && [ "$(stat -c %d:%i "$saved")" != "$(stat -c %d:%i "$path" 2>/dev/null)" ]; then
    has_no_link_above && { mv -fT "$saved" "$path" || cmp -s "$saved" "$path"; } || is_lost=1
  fi
}
# Once some files are back, they could not be told from new ones, so the new files are all removed first, and a
# marker records that before any is put back.
roll_back() {
  is_lost=
  if [ -e "$undo/writing" ]; then
    rm -f "$undo/patch" || true
    for_each_path remove_new_file && for_each_path remove_new_dir && mv "$undo/writing" "$undo/restoring${is_lost:+-lost}" || exit 6
  fi
  [ ! -e "$undo/restoring-lost" ] || is_lost=1
  if [ -e "$undo/restoring" ] || [ -n "$is_lost" ]; then for_each_path restore && [ -z "$is_lost" ] || exit 6; fi
  finish "$1"
}

[ "$step" = apply ] || roll_back 0
mkdir -m 700 "$undo" || exit 5
while read -r line && [ -n "$line" ]; do printf '%s\n' "$line" >>"$undo/list" || finish 5; done
cat >"$undo/patch" || finish 5
apply --check || finish 1
for_each_path save && touch "$undo/writing" || finish 5
apply && for_each_path is_gone_if_removed || roll_back 5
