# shellcheck shell=bash
# A stock Debian 13 with systemd, AppArmor and QEMU 10, of either architecture. Needs base.sh.

# shellcheck source=hack/lib/cross.sh
source "$REPO/hack/lib/cross.sh"

DEBIAN_RELEASE=trixie
DEBIAN_PACKAGES=systemd-sysv,udev,kmod,tiny-initramfs,apparmor,procps,iproute2,curl,jq,swtpm,qemu-system-arm,qemu-efi-aarch64
declare -A DEBIAN_PACKAGES_OF=(
  [amd64]='qemu-system-x86,ovmf,ipxe-qemu,wireguard-tools,iputils-ping,tcpdump,openssl,buildah,netavark,runc,containernetworking-plugins,iptables,nftables,conntrack'
)

# debian_folder ARCHITECTURE: prints a folder that has it as root/ and as root.ext4, building it if need be.
debian_folder() (
  included=linux-image-$1,$DEBIAN_PACKAGES${DEBIAN_PACKAGES_OF[$1]:+,${DEBIAN_PACKAGES_OF[$1]}}
  folder=$CACHE/debian/$1-$(fingerprint <<<"$DEBIAN_RELEASE $included")
  if [[ ! -d $folder ]]; then
    require mmdebstrap mke2fs
    ensure_cross_tools "$1"
    say "Building Debian $DEBIAN_RELEASE for $1 (some minutes, once)"
    mkdir -p "$CACHE/debian"
    # A caller's `||` turns `set -e` off in here, so each step that may fail says so itself.
    scratch=$(mktemp --directory "$CACHE/debian/scratch.XXXXXX") || exit
    trap 'as_root rm -rf --one-file-system "$scratch"' EXIT
    mkdir --mode 755 "$scratch/debian"
    mirror=$(apt_mirror) || exit
    apt_export_proxies
    # The last hook is because this initramfs loads only the drivers that it is told of.
    # shellcheck disable=SC2016 # mmdebstrap gives each hook its $1
    quietly as_root_for "$1" mmdebstrap --skip=check/qemu --architectures="$1" --variant=essential --include="$included" \
      --dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' \
      --customize-hook='echo playpen-host >"$1/etc/hostname"' \
      --customize-hook='chroot "$1" sh -c "mktirfs -o /initrd -m no -M no --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 \$(ls /lib/modules)"' \
      "$DEBIAN_RELEASE" "$scratch/debian/root" "$mirror" || exit
    truncate --size 12G "$scratch/debian/root.ext4"
    quietly as_root mke2fs -t ext4 -d "$scratch/debian/root" "$scratch/debian/root.ext4" || exit
    as_root chmod a+r "$scratch/debian/root/initrd"
    mv --no-target-directory "$scratch/debian" "$folder"
  fi
  echo "$folder"
)

# wrap_qemu ROOT NAME [OPTION...]: prints a script that runs a QEMU from another Debian's files.
wrap_qemu() {
  local libraries
  libraries=$1/usr/lib/$(uname -m)-linux-gnu
  echo '#!/bin/bash'
  printf '%q ' exec env QEMU_MODULE_DIR="$libraries/qemu" "$1"/lib/*-linux-gnu/ld-linux-*.so.? \
    --library-path "$libraries:$1/lib/${libraries##*/}" \
    "$1/usr/bin/$2" -L "$1/usr/share/qemu" -L "$1/usr/share/seabios" -L "$1/usr/lib/ipxe/qemu"
  echo '"$@"' "${@:3}"
}

# Prints a folder with that Debian's two QEMUs, made to run on this machine, and with its firmware.
debian_qemu_folder() {
  local debian name folder=$CACHE/debian/qemu
  debian=$(debian_folder "$(host_architecture)") || return
  mkdir -p "$folder"
  for name in qemu-system-{x86_64,aarch64}; do
    wrap_qemu "$debian/root" "$name" | install /dev/stdin "$folder/$name"
  done
  ln --symbolic --force --target-directory "$folder" "$debian"/root/usr/share/{OVMF,AAVMF}/*.fd
  echo "$folder"
}

# Unpacks Debian 12's QEMU for amd64, and the libraries that it needs, into debian/qemu-7.
ensure_old_qemu() {
  local folder=$CACHE/debian/qemu-7 mirror
  [[ ! -d $folder ]] || return 0
  say "Unpacking QEMU 7.2 into $folder"
  mirror=$(apt_mirror)
  apt_export_proxies
  as_root rm -rf --one-file-system "$folder.partial"
  quietly as_root mmdebstrap --architectures=amd64 --variant=extract --include=qemu-system-x86 bookworm "$folder.partial" "$mirror"
  mv "$folder.partial" "$folder"
}
