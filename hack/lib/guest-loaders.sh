# shellcheck shell=bash
# The guest's boot loaders and their configuration. Needs base.sh.
#
# An emulated machine boots in half the time with GRUB that it takes with iPXE,
# which sets up the network anew.

declare -A EFI_SUFFIX=([amd64]=x64 [arm64]=aa64)
declare -A SERIAL_CONSOLE=([amd64]=ttyS0 [arm64]=ttyAMA0)

# kernel_arguments ARCHITECTURE MEDIUM: the kernel hands booted_from to init's environment.
kernel_arguments() {
  echo "console=${SERIAL_CONSOLE[$1]} quiet booted_from=$2"
}

# write_grub_config ARCHITECTURE MEDIUM ROOT_FOLDER
write_grub_config() {
  # This path is built into the installer's GRUB, which looks on the device it came from.
  local folder=$3/debian-installer/$1/grub
  mkdir -p "$folder"
  cat >"$folder/grub.cfg" <<CONFIG
set medium=$2
if regexp ^http "\$root"; then set medium=http; fi
# Newer builds of Debian's no longer greet, and scripts wait for that.
echo Welcome to GRUB
echo Loading Linux
linux /linux $(kernel_arguments "$1" "\$medium") boot_mac=\$net_default_mac boot_ip=\$net_default_ip
initrd /initrd.gz
boot
CONFIG
}

# syslinux_config MEDIUM
syslinux_config() {
  cat <<CONFIG
serial 0 115200
default guest
label guest
  linux linux
  initrd initrd.gz
  append $(kernel_arguments amd64 "$1")
CONFIG
}

# read_u32 FILE OFFSET
read_u32() {
  echo $(($(od --address-radix=n --format=u4 --endian=little --skip-bytes="$2" --read-bytes=4 "$1")))
}

# remove_signature FILE: does what `sbattach --remove` does, without needing its package.
remove_signature() {
  # Signatures end a PE32+ file. Their offset and size are 168 bytes into its header.
  local entry start
  entry=$(($(read_u32 "$1" 60) + 168))
  start=$(read_u32 "$1" "$entry")
  ((start > 0)) || return 0
  truncate --size="$start" "$1"
  dd if=/dev/zero of="$1" bs=1 seek="$entry" count=8 conv=notrunc status=none
}

# add_network_loaders ARCHITECTURE NETBOOT_FOLDER GUEST_FOLDER GRUB
add_network_loaders() {
  cp "$2/bootnet${EFI_SUFFIX[$1]}.efi" "$3/shim.efi"
  cp "$4" "$3/boot.efi"
  # The name that shim asks for.
  ln "$3/boot.efi" "$3/grub${EFI_SUFFIX[$1]}.efi"
  install --mode=644 "$4" "$3/unsigned.efi"
  remove_signature "$3/unsigned.efi"
  write_grub_config "$1" pxe "$3"

  if [[ $1 == amd64 ]]; then
    cp "$2/pxelinux.0" "$2/boot-screens/ldlinux.c32" "$3"
    mkdir "$3/pxelinux.cfg"
    syslinux_config legacy-pxe >"$3/pxelinux.cfg/default"
  fi
}
