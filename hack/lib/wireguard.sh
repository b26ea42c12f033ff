# shellcheck shell=bash
# Fetching stock WireGuard, to compare and to interoperate with. Needs base.sh.

# shellcheck source=hack/lib/apt.sh
source "$REPO/hack/lib/apt.sh"

# Older ones lack UDP offload, and would be too easy to beat.
WIREGUARD_GO_VERSION=0.0.20231211

# ensure_program PROGRAM PACKAGE
ensure_program() {
  if have "$1"; then return; fi
  have apt-get || die "$1 is not installed" "Install $2, and run this again."
  apt_install "$2"
}

# Puts wireguard-go, wg and wg-quick on these scripts' PATH.
ensure_stock_wireguard() {
  if ! have wg; then
    have apt-get || die "wg is not installed" "Install wireguard-tools, and run this again."
    apt_unpack wireguard-tools
  fi
  have_recent_wireguard_go || unpack_wireguard_go ||
    die "found no wireguard-go $WIREGUARD_GO_VERSION or newer, on PATH or in apt's sources" \
      "Build it from source, and put it on PATH."
}

# The cached one is taken on trust: its package's version was checked, and a
# snapshot between releases calls itself by the release before.
have_recent_wireguard_go() {
  local version
  [[ ! -x $CACHE/bin/wireguard-go ]] || return 0
  have wireguard-go || return 1
  version=$(wireguard-go --version | sed -n '1s/^wireguard-go v//p')
  printf '%s\n' "$WIREGUARD_GO_VERSION" "$version" | sort --version-sort --check=quiet
}

# Takes the newest of the release and its backports. The package lists for that
# are private, so the machine's apt sources stay as they are.
unpack_wireguard_go() {
  local folder=$CACHE/packages/wireguard-go codename mirror component=main version program
  have apt-get || return 1
  codename=$(os_release VERSION_CODENAME)
  apt_update
  mirror=$(apt_distribution_sources | awk '$3 !~ /-(updates|security)$/ && !found++ { print $2 }')
  [[ $(os_release ID) != ubuntu ]] || component=universe

  say "Unpacking wireguard-go into $folder"
  rm -rf "$folder"
  mkdir -p "$folder/apt/lists/partial" "$CACHE/bin"
  printf 'deb %s %s %s\n' "$mirror" "$codename" "$component" "$mirror" "$codename-backports" "$component" \
    >"$folder/apt/sources.list"
  local private=(-o Dir::Etc::SourceList="$folder/apt/sources.list" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$folder/apt/lists" -o Dir::Cache="$folder/apt")
  # An old release has no backports any more, and its own version may do.
  quietly apt-get "${private[@]}" update || true
  version=$(apt-cache "${private[@]}" madison wireguard-go | awk 'NR == 1 { print $3 }')
  dpkg --compare-versions "$version" ge "$WIREGUARD_GO_VERSION" || return 1
  quietly env --chdir "$folder" apt-get "${private[@]}" download "wireguard-go=$version" || return 1
  dpkg --extract "$folder"/*.deb "$folder" || return 1
  rm -r "$folder"/*.deb "$folder/apt"

  # Some versions of the package call the program plain "wireguard".
  program=$(find "$folder/usr/bin" -type f -name 'wireguard*' -print -quit)
  ln --symbolic --relative --force "$program" "$CACHE/bin/wireguard-go" || return 1
  say "Unpacked wireguard-go $version"
}
