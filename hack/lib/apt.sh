# shellcheck shell=bash
# Getting programs from the machine's own apt sources. Needs base.sh.

# Refreshes the package lists, once in a run.
apt_update() {
  [[ -z ${apt_updated:-} ]] || return 0
  say "Updating the package lists"
  # One dead third-party source fails the whole update, and may not matter.
  quietly as_root apt-get update || say "Going on with the lists that there are"
  apt_updated=yes
}

# apt_install PACKAGE...: never removes a package to make room.
apt_install() {
  local packages=("$@") options=(--yes --no-install-recommends) plan
  apt_update

  # QEMU's packages must all have one version, so apt would remove a qemu-utils
  # that came from a source the machine no longer has, such as backports.
  plan=$(apt-get install --simulate "${options[@]}" "$@" 2>&1) || true
  if [[ $plan == *"Remv qemu-utils "* ]]; then
    say "The installed qemu-utils conflicts with this release's QEMU: moving it to the same version"
    packages+=("qemu-utils/$(os_release VERSION_CODENAME)")
    options+=(--allow-downgrades)
  fi

  say "Installing $*"
  quietly as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install --no-remove -o DPkg::Lock::Timeout=300 "${options[@]}" "${packages[@]}" ||
    die "apt-get could not install the packages" "Fix what it reports above, and run this again."
}

# apt_unpack PACKAGE: puts a package's programs on these scripts' PATH without
# installing it, so it starts no service and replaces nothing.
apt_unpack() {
  local folder=$CACHE/packages/$1
  apt_update
  say "Unpacking $1 into $folder"
  rm -rf "$folder"
  mkdir -p "$folder" "$CACHE/bin"
  quietly env --chdir "$folder" apt-get download "$1" ||
    die "apt-get could not download $1" "Fix what it reports above, and run this again."
  dpkg --extract "$folder"/*.deb "$folder"
  rm "$folder"/*.deb
  find "$folder" -path "$folder/*bin/*" -not -path "$folder/*/*/*/*" -type f \
    -exec ln --symbolic --relative --force --target-directory "$CACHE/bin" {} +
}

# apt_private ARCHITECTURE COMMAND...: runs apt-get or apt-cache on package lists of
# these scripts' own, so that the machine need not learn of another architecture.
apt_private() {
  "$2" --config-file "$CACHE/apt/$1/apt.conf" "${@:3}"
}

# Prints the address of the Debian mirror that this machine uses.
apt_mirror() {
  [[ $(os_release ID) == debian ]] || die "this needs a Debian mirror among apt's sources" "Run it on Debian."
  [[ -n $(apt_distribution_sources) ]] || apt_update
  apt_distribution_sources | awk '$3 !~ /-/ && !found++ { print $2 } END { exit !found }' ||
    die "none of this machine's apt sources is a Debian mirror" "Add one, and run this again."
}

# apt_private_update ARCHITECTURE RELEASE: fetches the lists for apt_private, of that
# release of Debian.
apt_private_update() {
  local state=$CACHE/apt/$1 mirror
  mirror=$(apt_mirror)
  mkdir -p "$state"/{lists/partial,empty}
  echo "deb $mirror $2 main" >"$state/sources.list"
  cat >"$state/apt.conf" <<CONFIG
#clear APT::Architectures;
#clear APT::Update;
APT::Architecture "$1";
APT::Architectures { "$1"; };
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Dir::Cache "$state";
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/empty";
Dir::State::Lists "$state/lists";
Dir::State::status "/dev/null";
CONFIG
  say "Fetching the package lists of $2 for $1"
  quietly apt_private "$1" apt-get update --error-on=any ||
    die "apt-get could not fetch the package lists" "Fix what it reports above, and run this again."
}

# apt_private_unpack ARCHITECTURE PACKAGE FOLDER: the folder appears whole or not at all.
apt_private_unpack() (
  say "Unpacking $2:$1 into $3"
  mkdir -p "${3%/*}"
  download=$(mktemp --directory "$3.XXXXXX")
  trap 'rm -rf "$download"' EXIT
  cd "$download" || exit
  quietly apt_private "$1" apt-get download "$2" ||
    die "apt-get could not download $2 for $1" "Fix what it reports above, and run this again."
  dpkg --extract ./*.deb root
  rm -rf "$3"
  mv root "$3"
)

# Prints the distribution's own entries among the machine's apt sources, in the
# form of sources.list. Backports and third parties are left out.
apt_distribution_sources() {
  local codename uri suite component
  codename=$(os_release VERSION_CODENAME)
  # shellcheck disable=SC2016 # apt expands these
  apt-get indextargets --format '$(ORIGIN)|$(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' |
    sed -nE 's/^(Debian|Ubuntu)\|//p' | sort --unique |
    while read -r uri suite component; do
      [[ $suite =~ ^($codename|(old)*stable)(-updates|-security)?$ ]] || continue
      # Cloud images name a file of mirrors, which would not exist in an image.
      if [[ $uri =~ ^mirror\+file:(.*[^/])/?$ ]]; then
        uri=$(awk '/^http/ { print $1; exit }' "${BASH_REMATCH[1]}")
      fi
      echo "deb $uri $suite $component"
    done
}

# Exports the proxies in apt's configuration, for an apt that cannot read it.
apt_export_proxies() {
  local http='' https=''
  eval "$(apt-config shell http Acquire::http::Proxy https Acquire::https::Proxy)"
  [[ $http != *://* ]] || export http_proxy=$http
  [[ $https != *://* ]] || export https_proxy=$https
}
