# shellcheck shell=bash
# Counts what hack/test runs. Needs base.sh.

# Where cargo's output is kept for counting. Whoever sources this file removes it.
TALLY_LOG=$(mktemp)

passed=0
failed=0
# What failed or was skipped, to be repeated at the end.
remarks=()

heading() {
  say $'\n'"==> $1 (at $SECONDS s)"
}

# fail TITLE [COUNT]
fail() {
  failed=$((failed + ${2:-1}))
  remarks+=("FAILED: $1")
  return 1
}

# skip TITLE REASON
skip() {
  heading "$1: skipped"
  remarks+=("SKIPPED: $1, because $2")
}

# prepare TITLE COMMAND...: a step that is no test, so it counts only if it fails.
prepare() {
  heading "$1"
  "${@:2}" || fail "$1"
}

# check TITLE COMMAND...: counts as one test.
check() {
  prepare "$@" && passed=$((passed + 1))
}

# cargo_tests TITLE COMMAND...: counts each test that the command reports as cargo does.
cargo_tests() {
  local status=0 passes failures
  heading "$1"
  "${@:2}" | tee "$TALLY_LOG" || status=$?
  read -r passes failures < <(
    sed -nE 's/^test result: .* ([0-9]+) passed; ([0-9]+) failed;.*/\1 \2/p' "$TALLY_LOG" |
      awk '{ passes += $1; failures += $2 } END { print passes + 0, failures + 0 }'
  )

  passed=$((passed + passes))
  if ((failures > 0)); then
    fail "$1" "$failures"
  elif ((status != 0)); then
    fail "$1 (did not build, or crashed)"
  elif ((passes == 0)); then
    fail "$1 (ran no test)"
  fi
}

# Prints the last line, and fails if anything did.
summarize() {
  echo
  ((${#remarks[@]} == 0)) || printf '%s\n' "${remarks[@]}"
  echo "$passed passed, $failed failed"
  ((failed == 0))
}
