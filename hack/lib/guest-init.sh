#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of the guest that hack/guest builds. It reports on the serial console
# what it booted from and how far its network works, then offers a shell there.

report() {
  echo "playpen-guest: $*"
}

# udhcpc calls this same file back, with the lease in the environment.
# shellcheck disable=SC2154
if [ $$ != 1 ]; then
  if [ "$1" = bound ]; then
    ip address add "$ip/$mask" dev "$interface"
    [ -z "$router" ] || ip route add default via "${router%% *}"
    report "address $ip"
    [ -z "$rootpath" ] || echo "$rootpath" >/tmp/script-url
  fi
  exit 0
fi

# Prints the card that the loader came through, or else the first.
boot_card() {
  file=$(grep -lsx "${boot_mac:-none}" /sys/class/net/*/address) || file=eth0/address
  basename "${file%/address}"
}

check_network() {
  card=$(boot_card)
  if ! ip link set "$card" up; then
    report "failed: there is no virtio network card"
    return
  fi
  # This busybox has no DHCPv6, so the firmware's lease is used.
  case ${boot_ip:-} in
    *:*)
      ip address add "$boot_ip/64" dev "$card" && report "address $boot_ip"
      return
      ;;
  esac
  if ! udhcpc -i "$card" -O rootpath -s /init -f -q -n -T 1 -t 60; then
    report "failed: no DHCP server answered"
    return
  fi

  gateway=$(ip route | awk '$1 == "default" { print $3 }')
  if [ -z "$gateway" ]; then
    report "failed: the DHCP lease names no gateway"
  elif ! answers "$gateway" 56; then
    report "failed: the gateway $gateway does not answer"
  elif ! answers "$gateway" 1472; then # 1500 bytes with the IP and ICMP headers
    report "failed: 1500-byte packets do not reach the gateway $gateway"
  else
    report "reached the gateway $gateway"
  fi
}

# answers ADDRESS PAYLOAD_BYTES
answers() {
  for _ in 1 2 3 4 5; do
    ping -c 1 -W 2 -s "$2" "$1" | grep 'bytes from' && return
  done
  return 1
}

# This is to the guest what user data is to a real image.
run_script() {
  read -r url </tmp/script-url
  if wget -q -O /tmp/script "$url" && sh /tmp/script; then
    report "ran $url"
  else
    report "failed: $url"
  fi
}

load_drivers() {
  while read -r module; do
    case $module in
      # Otherwise /dev/sr0 may appear only after the shell does.
      scsi_mod) insmod "/modules/$module.ko" scan=sync ;;
      bonding) insmod "/modules/$module.ko" max_bonds=0 ;;
      *) insmod "/modules/$module.ko" ;;
    esac
  done </modules/order
}

# Waits in the background for an event on descriptor 3. The caller opens it, so
# that no press is missed while this starts.
power_off_at_event() {
  {
    dd bs=24 count=1 <&3 >/dev/null 2>&1 || exit
    report "powering off"
    # Setting the terminal waits until the line above has left the serial port.
    stty onlcr </dev/console
    poweroff -f
  } &
}

watch_power_button() {
  for event in /sys/class/input/event*; do
    if grep -qs 'Power Button' "$event/device/name"; then
      power_off_at_event 3<"/dev/input/${event##*/}"
    fi
  done
}

/bin/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
hostname playpen-guest
ip link set lo up

load_drivers
# A legacy BIOS has no variables, and the installer's kernel no driver for them.
mount -t efivarfs efivarfs /sys/firmware/efi/efivars 2>/dev/null
watch_power_button

# The loader sets this on the kernel's command line.
report "booted from ${booted_from:=unknown}"
case $booted_from in
  *cd | disk) ip link set eth0 up ;; # There may be no DHCP server to wait for.
  *) check_network ;;
esac
[ ! -e /tmp/script-url ] || run_script
report ready

# The kernel panics if PID 1 ends, so a shell that exits gets a successor.
while true; do
  setsid cttyhack sh
done
