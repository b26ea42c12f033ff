#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of the guest that hack/guest builds. It reports on the serial console
# how far its network works, then offers a shell there.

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
  fi
  exit 0
fi

check_network() {
  if ! ip link set eth0 up; then
    report "failed: there is no virtio network card"
    return
  fi
  if ! udhcpc -i eth0 -s /init -f -q -n -T 1 -t 60; then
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

/bin/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
hostname playpen-guest
ip link set lo up

depmod
modprobe -a virtio_pci virtio_net
check_network

# The kernel panics if PID 1 ends, so a shell that exits gets a successor.
while true; do
  setsid cttyhack sh
done
