# shellcheck shell=bash
# Fetches the guest's kernel, GRUB and busybox for any architecture, on Debian. Needs
# base.sh, apt.sh and guest-parts.sh.

# The first release whose signed GRUB speaks HTTP.
GUEST_RELEASE=trixie

# ensure_guest_packages ARCHITECTURE
ensure_guest_packages() {
  if { find_guest_kernel "$1" && find_guest_grub "$1" && find_guest_busybox "$1"; } >/dev/null; then return; fi
  apt_private_update "$1" "$GUEST_RELEASE"
  # The cloud flavour is signed, has every other driver that the guest needs, and is a third of the download.
  fetch_guest_kernel "$1" "linux-image-cloud-$1" linux
  apt_private_unpack "$1" "grub-efi-$1-signed" "$(guest_package grub "$1")"
  [[ $1 == "$(host_architecture)" ]] || apt_private_unpack "$1" busybox-static "$(guest_package busybox-static "$1")"
}

# Only the usual flavour has IPMI's drivers.
ensure_ipmi_kernel() {
  if find_guest_kernel amd64 linux-usual >/dev/null; then return; fi
  apt_private_update amd64 "$GUEST_RELEASE"
  fetch_guest_kernel amd64 linux-image-amd64 linux-usual
}

# fetch_guest_kernel ARCHITECTURE FLAVOUR NAME_HERE
fetch_guest_kernel() {
  local flavour=$2 package
  package=$(apt_private "$1" apt-cache depends "$flavour" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p') ||
    die "apt knows no $flavour" "Check that this machine's Debian mirror carries $1."
  apt_private_unpack "$1" "$package" "$(guest_package "$3" "$1")"
}
