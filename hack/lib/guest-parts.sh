# shellcheck shell=bash
# Finds what the guest and the busybox image are made from. Needs base.sh.

# find_netboot_folder ARCHITECTURE: prints the folder with the Debian installer's
# kernel, initrd and loaders.
find_netboot_folder() {
  local kernel folder=''
  [[ $1 != "$(host_architecture)" ]] || folder=${PLAYPEN_NETBOOT_DIR:-}
  if [[ -z $folder ]]; then
    for kernel in /usr/lib/debian-installer/images/*/*/text/debian-installer/"$1"/linux; do
      folder=${kernel%/*}
    done
  fi
  [[ -f $folder/linux ]] && realpath "$folder"
}

# Prints the path of a busybox that needs no shared libraries.
find_static_busybox() {
  local busybox
  busybox=$(command -v busybox) && ! ldd "$busybox" &>/dev/null && echo "$busybox"
}

# guest_package NAME ARCHITECTURE: prints where hack/setup unpacks it.
guest_package() {
  echo "$CACHE/packages/$1-$2"
}

# find_guest_busybox ARCHITECTURE
find_guest_busybox() {
  if [[ $1 == "$(host_architecture)" ]]; then
    find_static_busybox
  else
    first_file "$(guest_package busybox-static "$1")"/{usr/,}bin/busybox
  fi
}

# find_guest_kernel ARCHITECTURE [NAME]
find_guest_kernel() {
  first_file "$(guest_package "${2:-linux}" "$1")"/boot/vmlinuz-*
}

# find_guest_grub ARCHITECTURE
find_guest_grub() {
  first_file "$(guest_package grub "$1")"/usr/lib/grub/*/grubnet*-installer.efi.signed
}

# first_file PATH...: prints the first that exists.
first_file() {
  local path
  for path; do
    [[ -f $path ]] && echo "$path" && return
  done
  return 1
}
