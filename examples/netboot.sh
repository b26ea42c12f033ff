#!/usr/bin/env bash
# Usage: playpen run [--local] -- examples/netboot.sh GUEST_DIR
#
# Network-boots a claimed machine, as a provisioner would: serves it DHCP and
# TFTP, has its BMC boot it from the network, and watches its serial console.
# GUEST_DIR is a TFTP root with a UEFI loader named boot.efi; hack/guest makes one.
#
# `playpen run` starts this in a network namespace of its own, with the machine's
# cable plugged into $PLAYPEN_INTERFACE. So this DHCP server disturbs no one.

set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

die() {
  echo "netboot.sh: $1" >&2
  exit 1
}

[[ $# == 1 && -n ${PLAYPEN_INTERFACE:-} ]] || die "run this as: playpen run [--local] -- $0 GUEST_DIR"
[[ -f $1/boot.efi ]] || die "$1 holds no boot.efi: give the folder that hack/guest prints"
command -v dnsmasq >/dev/null || die "dnsmasq is not installed: on Debian, install dnsmasq-base"

log=$(mktemp)
clean_up() {
  local status=$?
  kill "$dnsmasq" 2>/dev/null || true
  wait "$dnsmasq" || true
  ((status == 0)) || cat "$log" >&2
  rm -f "$log"
}

echo "Serving DHCP and TFTP on $PLAYPEN_INTERFACE" >&2
# With --no-daemon, dnsmasq stays this user and writes no PID file. The next line
# keeps it from the host's configuration, leases and syslog, and turns DNS off.
# It serves its working folder, since its options cannot name a path with a comma.
env --chdir "$1" dnsmasq --no-daemon \
  --conf-file=/dev/null --leasefile-ro --log-facility=- --port=0 \
  --interface="$PLAYPEN_INTERFACE" --bind-interfaces \
  --dhcp-range="$PLAYPEN_GUEST_IP,static" \
  --dhcp-host="$PLAYPEN_GUEST_MAC,$PLAYPEN_GUEST_IP" \
  --dhcp-option="option:router,$PLAYPEN_GATEWAY_IP" \
  --dhcp-boot=boot.efi --enable-tftp --tftp-root=/proc/self/cwd &>"$log" &
dnsmasq=$!
trap clean_up EXIT

until grep -q 'started, version' "$log"; do
  kill -0 "$dnsmasq" 2>/dev/null || die "dnsmasq did not start"
  sleep 0.1
done

echo "Powering the machine on, to boot from the network" >&2
playpen boot pxe
playpen power on
playpen console --until 'playpen-guest: reached the gateway' --timeout 5m
playpen power off
