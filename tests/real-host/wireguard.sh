# shellcheck shell=bash
# The kernel's WireGuard is the client from `-o wg-quick`, right after ours has used the same key.

umask 077
# shellcheck source=tests/real-host/server.sh
source /repo/tests/real-host/server.sh
start_server --runner-accelerator emulated --runner-memory 256Mi
playpen alloc --key stock --wait "${PATIENCE}s" -o wg-quick >stock.conf
playpen alloc --key stock >answer.json
field() { jq --raw-output "$1" answer.json; }

playpen connect --key stock -- playpen boot pxe
wg-quick up ./stock.conf
ip -details link show stock | grep --word-regexp wireguard

field .redfish.certPEM >bmc.pem
curl --fail --silent --show-error --cacert bmc.pem --user "$(field '.redfish | .username + ":" + .password')" \
  --json '{"ResetType": "On"}' "$(field .redfish.systemURL)/Actions/ComputerSystem.Reset"
# Full-size packets on the link to the BMC, and the firmware's own frames on the cable.
ping -c 1 -w "$PATIENCE" -s 3000 10.88.0.1
timeout "$PATIENCE" tcpdump -Z root -n -c 1 -i "$(field .vxlan.interface)" "ether src $(field .network.guestMAC) and udp port 67"
wg-quick down ./stock.conf
