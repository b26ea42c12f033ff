#!/bin/sh
# PID 1 of the ramdisk that hack/agent builds: drivers, udev, DHCP on the first card, and then Ironic's agent.

# udhcpc calls this same file back, with the lease in the environment.
# shellcheck disable=SC2154
if [ $$ != 1 ]; then
  [ "$1" != bound ] || ip address add "$ip/$mask" dev "$interface"
  exit 0
fi

export PATH=/usr/sbin:/usr/bin:/sbin:/bin PYTHONPATH=/opt/agent LANG=C.UTF-8
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
while read -r module; do insmod "/modules/$module.ko"; done </modules/order
mount -t efivarfs efivarfs /sys/firmware/efi/efivars

/lib/systemd/systemd-udevd --daemon --resolve-names=never
udevadm trigger --action=add --subsystem-match=block
udevadm settle

ip link set lo up
ip link set eth0 up
busybox udhcpc -i eth0 -s /init -f -q -T 1 -t 60

# The agent ends a deployment with this, and there is no other init to hear it.
printf '#!/bin/sh\nsync\nexec busybox poweroff -f\n' >/usr/sbin/poweroff
chmod +x /usr/sbin/poweroff
python3 /opt/agent/bin/ironic-python-agent
exec sh
