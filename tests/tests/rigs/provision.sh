#!/bin/sh
# Usage: provision.sh INTERFACE GUEST_FOLDER INVENTORY_FOLDER
#
# A provisioner in a container: it serves DHCP and an image, and has the BMC in inventory.json boot its machine.
set -eu
folder=$3
field() { jq -r ".machines[0].$1" "$folder/inventory.json"; }
url=$(field bmc.redfishURL)$(field bmc.systemPath)
login=$(field bmc.username):$(field bmc.password)
lease=$(field 'nics[0].address')
own=$(ip -json route get "$lease" | jq -r '.[0].prefsrc')

dnsmasq --no-daemon --conf-file=/dev/null --leasefile-ro --port=0 --interface="$1" --bind-dynamic --enable-tftp \
  --tftp-root="$2" --dhcp-boot=boot.efi --dhcp-range="$lease,static" --dhcp-host="$(field 'nics[0].mac'),$lease" &
dhcp=$!
python3 -m http.server --directory "$2" 8080 &
curl -sS --output /dev/null --retry 30 --retry-delay 1 --retry-connrefused "http://$own:8080"

call() { curl -sS --fail-with-body --cacert "$folder/ca.pem" -u "$login" -X "$1" "$url$2" --json "$3"; }
call POST /VirtualMedia/Usb/Actions/VirtualMedia.InsertMedia "{\"Image\": \"http://$own:8080/boot.efi\"}"
call PATCH '' '{"Boot": {"BootSourceOverrideTarget": "Pxe", "BootSourceOverrideEnabled": "Once"}}'
call POST /Actions/ComputerSystem.Reset '{"ResetType": "On"}'
echo "powered on from $own"
wait "$dhcp"
