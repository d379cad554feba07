# shellcheck shell=bash
# What `.ci/run` and `.ci/full` share. They source it from the workspace's root.

export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false

step() {
  printf '\n== [%ds] %s\n' "$SECONDS" "$*"
  "$@"
}

# For steps that mostly sleep, or use one core. `finish` shows their output.
asides=()
aside() {
  local log
  log=$(mktemp)
  {
    step "$@"
    printf '== [%ds] passed: %s\n' "$SECONDS" "$*"
  } >"$log" 2>&1 &
  asides+=("$!:$log")
}

# Waits for the asides, also after a step has failed, and fails if anything did.
finish() {
  local status=$? job
  for job in "${asides[@]}"; do
    wait "${job%%:*}" || status=1
    cat "${job#*:}"
    rm "${job#*:}"
  done
  printf '\n== [%ds] exit status %d\n' "$SECONDS" "$status"
  exit "$status"
}
trap finish EXIT
