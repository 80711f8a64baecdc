# shellcheck shell=bash

# Runs the steps of a script, and reports the result and the time of each.

step_rows=()
failed_steps=0

# step NAME COMMAND...
# The command runs in a subshell, and stops at its first error. The script goes on either way.
step() {
  local name=$1 start=$SECONDS status result=passed time
  shift
  echo "== $name" >&2
  # Bash ignores `set -e` on the left of `||`, even within a function, so the status is read afterwards.
  set +e
  (
    set -e
    "$@"
  )
  status=$?
  set -e
  if ((status != 0)); then
    result=FAILED
    failed_steps=$((failed_steps + 1))
  fi
  time=$(minutes $((SECONDS - start)))
  echo "== $name: $result, $time" >&2
  step_rows+=("$(printf '%-18s %-7s %7s' "$name" "$result" "$time")")
}

# Ends the script if a step has failed, for when the later ones depend on it.
stop_if_failed() {
  if ((failed_steps != 0)); then
    finish_steps || exit 1
  fi
}

# Prints the table, and fails if a step has failed.
finish_steps() {
  printf '\n%-18s %-7s %7s\n' "$(basename "$0")" result time
  printf '%s\n' "${step_rows[@]}"
  printf '%-26s %7s\n' total "$(minutes "$SECONDS")"
  ((failed_steps == 0))
}

minutes() {
  printf '%d:%02d' $(($1 / 60)) $(($1 % 60))
}
