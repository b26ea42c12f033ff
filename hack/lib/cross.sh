# shellcheck shell=bash
# Building and running programs of either architecture. Needs base.sh.

# shellcheck source=hack/lib/apt.sh
source "$REPO/hack/lib/apt.sh"
# shellcheck source=hack/lib/fetch.sh
source "$REPO/hack/lib/fetch.sh"

declare -A GNU_NAME=([amd64]=x86_64 [arm64]=aarch64)
# What an ELF file calls each, in the two bytes at offset 18.
declare -A ELF_MACHINE=([amd64]=3e [arm64]=b7)

is_native() {
  [[ $1 == "$(host_architecture)" ]]
}

# architecture_of PROGRAM
architecture_of() {
  local machine architecture
  [[ -f $1 && -x $1 ]] || die "$1 is not a program" "Give --binary the path of a built playpen."
  machine=$(od --address-radix n --format x1 --skip-bytes 18 --read-bytes 1 "$1")
  for architecture in "${!ELF_MACHINE[@]}"; do
    [[ $machine == " ${ELF_MACHINE[$architecture]}" ]] && echo "$architecture" && return
  done
  die "$1 is a program for neither amd64 nor arm64" "Give --binary the path of a built playpen."
}

# tool_for ARCHITECTURE NAME: prints what gcc, strip or objdump is called for it.
tool_for() {
  if is_native "$1"; then echo "$2"; else echo "${GNU_NAME[$1]}-linux-gnu-$2"; fi
}

# ensure_cross_tools ARCHITECTURE: its compiler, its C library and its emulator.
ensure_cross_tools() {
  local name=${GNU_NAME[$1]}
  ! is_native "$1" || return 0
  have "$name-linux-gnu-gcc" || apt_install "gcc-${name/_/-}-linux-gnu" "libc6-dev-$1-cross"
  have "qemu-$name-static" || apt_unpack qemu-user-static
  # From Debian 13 on that package is empty, and the usual programs are static.
  have "qemu-$name-static" || { apt_unpack qemu-user && ln --symbolic "qemu-$name" "$CACHE/bin/qemu-$name-static"; }
}

# build_release ARCHITECTURE: prints the path of its playpen.
build_release() {
  [[ $1 =~ ^(amd64|arm64)$ ]] || usage_error "'$1' is neither amd64 nor arm64"
  local triple=${GNU_NAME[$1]}-unknown-linux-gnu build=(build --release --locked --package playpen) linker version
  if is_native "$1"; then
    env --chdir "$REPO" cargo "${build[@]}" || return
    echo "$TARGET/release/playpen"
    return
  fi
  ensure_cross_tools "$1"
  linker=$(tool_for "$1" gcc)
  build+=(--target "$triple" --target-dir "$CACHE/cross" --config "target.$triple.linker='$linker'")
  if [[ -d $(rustc --print target-libdir --target "$triple") ]] || rustup target add "$triple" &>/dev/null; then
    env --chdir "$REPO" cargo "${build[@]}" || return
  else
    # conda-forge has the standard library's source for more versions than it has builds of it.
    read -r _ version _ < <(rustc --version)
    [[ -d $CACHE/packages/rust-src-$version ]] || from_conda_forge "rust-src=$version" "$CACHE/bin" ||
      die "Rust's standard library for $triple is not installed" "Run: rustup target add $triple"
    env --chdir "$REPO" RUSTC_BOOTSTRAP=1 \
      __CARGO_TESTS_ONLY_SRC_ROOT="$CACHE/packages/rust-src-$version/lib/rustlib/src/rust/library" \
      cargo -Zbuild-std "${build[@]}" || return
  fi
  echo "$CACHE/cross/$triple/release/playpen"
}

# run_on ARCHITECTURE PROGRAM ARGUMENT...: one that needs no library but C's.
run_on() {
  if is_native "$1"; then "${@:2}"; else "qemu-${GNU_NAME[$1]}-static" -L "/usr/${GNU_NAME[$1]}-linux-gnu" "${@:2}"; fi
}

# as_root_for ARCHITECTURE COMMAND...: as_root, in a mount namespace of its own. For as long as it
# runs, the kernel hands that architecture's programs to an emulator.
as_root_for() {
  local magic mask emulator
  if is_native "$1"; then
    as_root unshare --mount "${@:2}"
    return
  fi
  emulator=$(realpath "$(command -v "qemu-${GNU_NAME[$1]}-static")")
  magic='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x'${ELF_MACHINE[$1]}'\x00'
  mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
  # shellcheck disable=SC2016 # for the inner shell
  as_root unshare --mount bash -ec '
    formats=/proc/sys/fs/binfmt_misc
    mount -t binfmt_misc binfmt_misc $formats
    printf %s ":playpen-$$:M::$1:F" >$formats/register
    trap "echo -1 >$formats/playpen-$$" EXIT
    "${@:2}"' bash "$magic:$mask:$emulator" "${@:2}"
}
