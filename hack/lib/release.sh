# shellcheck shell=bash
# The last release, built from git's history for the upgrade tests. Needs base.sh.

RELEASE_COMMIT=91a0c9e82a367196caac3b72286b748c3a1dddec
# It holds source/, playpen, and the images' archives.
RELEASE=$CACHE/release/$RELEASE_COMMIT

unpack_release() {
  [[ ! -d $RELEASE/source ]] || return 0
  # A shallow clone lacks it.
  git -C "$REPO" cat-file -e "$RELEASE_COMMIT^{commit}" 2>/dev/null ||
    git -C "$REPO" fetch --quiet origin "$RELEASE_COMMIT" ||
    die "the release's commit $RELEASE_COMMIT is not in this clone" "Run git fetch --unshallow."
  rm -rf "$RELEASE/partial"
  mkdir -p "$RELEASE/partial"
  git -C "$REPO" archive "$RELEASE_COMMIT" | tar --extract --directory "$RELEASE/partial" &&
    mv "$RELEASE/partial" "$RELEASE/source"
}

build_released_program() {
  if [[ -n ${PLAYPEN_RELEASED_BINARY:-} ]]; then
    install --mode 755 "$PLAYPEN_RELEASED_BINARY" "$RELEASE/playpen"
  elif [[ ! -x $RELEASE/playpen ]]; then
    say "Building the last release (some minutes, once)"
    # In a folder of its own, or it would take the place of today's program.
    env --chdir "$RELEASE/source" CARGO_TARGET_DIR="$RELEASE/target" cargo build --locked --package playpen &&
      mv "$RELEASE/target/debug/playpen" "$RELEASE/playpen" &&
      rm -rf "$RELEASE/target"
  fi
}

# Prints the archives of localhost/released/playpen-*, made by the release's own script.
# That writes where today's does, so this comes first.
build_released_images() {
  local archive
  "$RELEASE/source/hack/images" --binary "$RELEASE/playpen" --registry localhost/released |
    while read -r archive; do
      mv --force "$archive" "$RELEASE/"
      echo "$RELEASE/${archive##*/}"
    done
}
