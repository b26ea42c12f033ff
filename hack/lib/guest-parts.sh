# shellcheck shell=bash
# Finds what the guest and the busybox image are made from. Needs base.sh.

# Prints the folder with the Debian installer's kernel, initrd and GRUB.
find_netboot_folder() {
  local kernel folder=${PLAYPEN_NETBOOT_DIR:-}
  if [[ -z $folder ]]; then
    for kernel in /usr/lib/debian-installer/images/*/*/text/debian-installer/"$(host_architecture)"/linux; do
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
