# shellcheck shell=bash
# Builds the guest's initramfs: busybox, its init and a few drivers. Needs base.sh
# and guest-parts.sh.

# Each is skipped if the kernel has it built in, or lacks it.
GUEST_MODULES=(
  virtio_pci virtio_net 8021q bonding virtio_blk virtio_scsi ahci sd_mod sr_mod isofs efivarfs tpm_tis button evdev
  ipmi_si ipmi_devintf e1000 e1000e xhci_pci usb_storage hid_generic usbhid
)

# unpack_installer_modules NETBOOT_FOLDER SCRATCH_FOLDER: prints the folder they are in.
unpack_installer_modules() {
  mkdir "$2"
  gzip --decompress --stdout "$1/initrd.gz" | quietly env --chdir "$2" busybox cpio -i -d '*/kernel/*.ko*'
  echo "$2"
}

# add_module MODULES_FOLDER NAME: copies it to ./modules, and lists it in ./modules/order
# after those it needs. That spares an emulated guest running depmod.
add_module() {
  local file needed copy=modules/$2.ko
  [[ ! -e $copy ]] || return 0
  file=$(find "$1" -name "${2//[-_]/[-_]}.ko*" -print -quit)
  case $file in
    '') return ;;
    *.xz) busybox unxz <"$file" >"$copy" ;;
    *) cp "$file" "$copy" ;;
  esac
  for needed in $(tr '\0' '\n' <"$copy" | LC_ALL=C sed -n '/^depends=/ { s/^depends=//; y/,-/ _/; p; }'); do
    add_module "$1" "$needed"
  done
  echo "$2" >>modules/order
}

# add_program NAME ROOT_FOLDER: copies one of this machine's programs, with its libraries.
add_program() {
  local library
  install -D "$(command -v "$1")" "$2/bin/$1"
  # A static program has no libraries, and ldd fails on it.
  { ldd "$2/bin/$1" 2>/dev/null || true; } | sed -n 's|^[^/]*\(/[^ ]*\) .*|\1|p' | while read -r library; do
    install -D "$library" "$2$library"
  done
}

# make_initramfs BUSYBOX MODULES_FOLDER SCRATCH_FOLDER: writes the archive to standard output.
make_initramfs() (
  mkdir -p "$3"/{bin,dev,etc/udhcpc,mnt,modules,proc,sys,tmp}
  cd "$3" || exit
  install "$1" bin/busybox
  install "$REPO/hack/lib/guest-init.sh" init
  ln -s /init etc/udhcpc/default.script
  for module in "${GUEST_MODULES[@]}"; do
    add_module "$2" "$module"
  done
  find . | busybox cpio -o -H newc -R 0:0 | gzip
)
