#!/usr/bin/env bash
# Usage: examples/ironic/serve.sh AGENT_FOLDER
#
# Runs a standalone Ironic on the bridge br0, at 172.22.0.1, with its DHCP and web servers and its
# files in the current folder. AGENT_FOLDER is from hack/agent. Nothing here knows of Playpen.

set -euo pipefail
agent=$1 host=172.22.0.1
mkdir -p bin http tftp
cp "$agent"/{kernel,ramdisk,esp.img} http
cp "$agent/snponly.efi" tftp
ln -sf "$(command -v xorrisofs)" bin/mkisofs
printf 'linux {{ linux }} {{ kernel_params }} --\ninitrd {{ initrd }}\nboot\n' >grub.template

cat >ironic.conf <<CONFIG
[DEFAULT]
auth_strategy = noauth
rpc_transport = none
my_ip = $host
state_path = $PWD
enabled_hardware_types = redfish,ipmi
enabled_power_interfaces = redfish,ipmitool
enabled_management_interfaces = redfish,ipmitool
enabled_raid_interfaces = redfish,no-raid
enabled_bios_interfaces = redfish,no-bios
enabled_firmware_interfaces = redfish,no-firmware
enabled_boot_interfaces = ipxe,redfish-virtual-media
default_boot_interface = ipxe
enabled_inspect_interfaces = agent
enabled_network_interfaces = noop
enabled_vendor_interfaces = no-vendor
grub_config_path = /debian-installer/amd64/grub/grub.cfg
grub_config_template = $PWD/grub.template
[database]
connection = sqlite:///$PWD/ironic.db
[oslo_concurrency]
lock_path = $PWD
[service_catalog]
endpoint_override = http://$host:6385
[api]
ramdisk_heartbeat_timeout = 30
[dhcp]
dhcp_provider = none
[conductor]
deploy_kernel = http://$host:8080/kernel
deploy_ramdisk = http://$host:8080/ramdisk
bootloader = http://$host:8080/esp.img
[deploy]
http_url = http://$host:8080
http_root = $PWD/http
iso_master_path = $PWD/isos
fast_track = true
erase_devices_priority = 0
erase_devices_metadata_priority = 10
[agent]
deploy_logs_collect = never
require_tls = false
[inspector]
update_pxe_enabled = false
[sensor_data]
send_sensor_data = true
enable_for_conductor = false
enable_for_undeployed_nodes = true
interval = 10
[oslo_messaging_notifications]
driver = log
[ipmi]
min_command_interval = 1
[pxe]
tftp_root = $PWD/tftp
tftp_master_path = $PWD/masters
images_path = $PWD/images
instance_master_path = $PWD/instances
kernel_append_params = console=ttyS0 quiet net.ifnames=0
[redfish]
use_swift = false
# These BMCs are quicker than real ones.
raid_config_status_interval = 2
firmware_update_status_interval = 2
firmware_update_validation_interval = 1
firmware_update_reboot_delay = 60
kernel_append_params = console=ttyS0 quiet net.ifnames=0
CONFIG

ironic-dbsync --config-file ironic.conf create_schema
dnsmasq --no-daemon --conf-file=/dev/null --leasefile-ro --port=0 --interface=br0 --bind-dynamic \
  --dhcp-range=172.22.0.10,172.22.0.99 --enable-tftp --tftp-root="$PWD/tftp" --dhcp-match=set:ipxe,175 \
  --dhcp-boot=tag:!ipxe,snponly.efi --dhcp-boot="tag:ipxe,http://$host:8080/boot.ipxe" &
python3 -m http.server --bind "$host" --directory http --protocol HTTP/1.1 8080 &
PATH=$PWD/bin:$PATH exec ironic --config-file ironic.conf
