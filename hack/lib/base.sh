# shellcheck shell=bash
# What every script in hack/ starts with: strict mode, the project's folders,
# messages, and running things as root.

set -euo pipefail
shopt -s inherit_errexit

REPO=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
TARGET=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-$REPO/target}")
# Everything these scripts download or build. It is safe to delete while no
# cluster is up.
CACHE=$TARGET/hack

# Made absolute, because a relative one would move with every `cd`.
export CARGO_TARGET_DIR=$TARGET
# Debian keeps sbin off an ordinary user's PATH, and a fresh rustup is not on it
# until the next login.
export PATH=$CACHE/bin:$PATH:/usr/sbin:/sbin:${CARGO_HOME:-${HOME:-}/.cargo}/bin

say() {
  printf '%s\n' "$*" >&2
}

# die CAUSE [REMEDY...]
die() {
  say "hack/${0##*/}: $1"
  shift
  (($# == 0)) || printf '  %s\n' "$@" >&2
  exit 1
}

# Prints the comment at the top of the running script.
usage() {
  sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"
}

# usage_error CAUSE
usage_error() {
  say "hack/${0##*/}: $1"$'\n'
  usage >&2
  exit 2
}

# help_if_asked ARG...: answers a leading -h or --help.
help_if_asked() {
  if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    usage
    exit 0
  fi
}

have() {
  command -v "$1" >/dev/null
}

# require PROGRAM...
require() {
  local program
  for program; do
    have "$program" || die "$program is not installed" "Run hack/setup."
  done
}

# Succeeds if as_root will work. May ask for the user's password.
can_be_root() {
  ((EUID == 0)) || { have sudo && sudo true; }
}

# as_root COMMAND...: sudo resets the environment, so this hands on the part
# that makes a script find the same programs and folders as its caller.
as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    have sudo || die "this step needs root, and sudo is not installed" "Run it as root."
    sudo --preserve-env=http_proxy,https_proxy,no_proxy \
      env PATH="$PATH" CARGO_TARGET_DIR="$TARGET" "$@"
  fi
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output status=0
  output=$("$@" 2>&1) || status=$?
  ((status == 0)) || say "$output"
  return "$status"
}

# retry_for SECONDS COMMAND...: repeats the command until it succeeds. If time
# runs out, fails and shows what it said last.
retry_for() {
  local deadline=$((SECONDS + $1)) output
  shift
  until output=$("$@" 2>&1); do
    if ((SECONDS >= deadline)); then
      [[ -z $output ]] || say "$output"
      return 1
    fi
    sleep 0.2
  done
}

# Prints a short digest of standard input, for naming what is cached.
fingerprint() {
  sha256sum | cut -c 1-12
}

# Prints the architecture as Debian, Kubernetes and Playpen all name it.
host_architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) die "$(uname -m) is not supported" "Use an amd64 or arm64 machine." ;;
  esac
}

# Prints the version in the root Cargo.toml.
playpen_version() {
  sed -n '/^\[workspace\.package\]/,/^\[/ s/^version = "\(.*\)"/\1/p' "$REPO/Cargo.toml"
}

# os_release FIELD: prints a field of /etc/os-release, or an empty line.
os_release() {
  # shellcheck source=/dev/null
  ([[ ! -r /etc/os-release ]] || source /etc/os-release; echo "${!1:-}")
}
