# shellcheck shell=bash
# Builds the guest's CD and disk images, without root. Needs base.sh and guest-loaders.sh.

# The installer has an ldlinux.c32 too, but the two must be of one build.
ISOLINUX_FILES=(/usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32)

# require_media_tools ARCHITECTURE
require_media_tools() {
  require mformat mcopy xorriso sfdisk
  [[ $1 != amd64 ]] || ls "${ISOLINUX_FILES[@]}" &>/dev/null || die "ISOLINUX is not installed" "Run hack/setup."
}

# add_removable_loader ARCHITECTURE GUEST_FOLDER ROOT_FOLDER: at the path that UEFI
# tries on a device for which it has no boot entry.
add_removable_loader() {
  local suffix=${EFI_SUFFIX[$1]}
  mkdir -p "$3/EFI/BOOT"
  cp "$2/shim.efi" "$3/EFI/BOOT/BOOT${suffix^^}.EFI"
  cp "$2/grub$suffix.efi" "$3/EFI/BOOT"
}

# make_fat ROOT_FOLDER IMAGE [SECTOR_BYTES]: leaves 256 to 512 KiB for the file system's own tables.
make_fat() {
  local blocks sector=${3:-512}
  blocks=$(du --summarize --apparent-size --block-size=256K "$1" | cut -f 1)
  mformat -i "$2" -C -T $(((blocks + 1) * 262144 / sector)) -M "$sector" -h 2 -s 32 -c $((4096 / sector)) ::
  mcopy -i "$2" -s "$1"/* ::
}

# make_cd ARCHITECTURE GUEST_FOLDER SCRATCH_FOLDER: adds boot.iso to the guest's folder.
make_cd() {
  local root=$3/root legacy=()
  write_grub_config "$1" cd "$root"
  cp "$2/linux" "$2/initrd.gz" "$root"
  add_removable_loader "$1" "$2" "$3/esp"
  make_fat "$3/esp" "$root/esp.img"

  if [[ $1 == amd64 ]]; then
    cp "${ISOLINUX_FILES[@]}" "$root"
    syslinux_config legacy-cd >"$root/isolinux.cfg"
    legacy=(-b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table -eltorito-alt-boot)
  fi
  quietly xorriso -as mkisofs -r -V PLAYPEN_GUEST -o "$2/boot.iso" "${legacy[@]}" -e esp.img -no-emul-boot "$root"
}

# make_disk ARCHITECTURE GUEST_FOLDER SCRATCH_FOLDER: adds disk.img and disk-4k.img to the guest's folder.
make_disk() {
  # Each of a GPT's two copies fits in this many sectors.
  local root=$3/root esp=$3/esp.img margin=40 sectors
  write_grub_config "$1" disk "$root"
  cp "$2/linux" "$2/initrd.gz" "$root"
  add_removable_loader "$1" "$2" "$root"
  make_fat "$root" "$esp"
  # UEFI needs no partition table.
  make_fat "$root" "$2/disk-4k.img" 4096

  sectors=$(($(stat --format=%s "$esp") / 512))
  truncate --size=$(((margin + sectors + margin) * 512)) "$2/disk.img"
  printf 'label: gpt\nfirst-lba: %d\nstart=%d, size=%d, type=uefi\n' "$margin" "$margin" "$sectors" |
    quietly sfdisk --no-reread --no-tell-kernel "$2/disk.img"
  dd if="$esp" of="$2/disk.img" bs=1M seek=$((margin * 512)) oflag=seek_bytes conv=notrunc status=none
}
