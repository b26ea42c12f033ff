# shellcheck shell=bash
# Fetching programs that Debian does not package. Needs base.sh.

# from_conda_forge PACKAGE FOLDER PROGRAM...: links the programs into the folder.
from_conda_forge() {
  local package=$1 folder=$2 prefix=$CACHE/packages/${1/=/-} program
  shift 2
  have micromamba || return 1
  say "Fetching $package with micromamba"
  rm -rf "$prefix"
  quietly micromamba create --yes --root-prefix "$CACHE/micromamba" --prefix "$prefix" \
    --override-channels --channel conda-forge "${package/=/==}" || return 1
  for program; do
    ln --symbolic --relative --force "$prefix/bin/$program" "$folder/$program" || return 1
  done
}

# download URL CHECKSUMS_URL FILE: the file appears only if it matches the
# SHA-256 that is published there, alone or in a list.
download() {
  local url=$1 file=$3 published actual
  local curl=(curl --fail --silent --show-error --location --connect-timeout 20 --retry 3)
  say "Downloading $url"
  if ! published=$("${curl[@]}" "$2") || ! "${curl[@]}" --output "$file.partial" "$url"; then
    rm -f "$file.partial"
    die "could not download $url" "Check the network, or put the program on PATH yourself."
  fi
  [[ $published != *$'\n'* ]] || published=$(grep --fixed-strings " ${url##*/}" <<<"$published")
  actual=$(sha256sum <"$file.partial")
  if [[ ${actual%% *} != "${published%% *}" ]]; then
    rm "$file.partial"
    die "$url does not match its published checksum" "Try again, and check any proxy on the way."
  fi
  mv "$file.partial" "$file"
}
