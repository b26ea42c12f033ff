#!/bin/sh
# Usage: join.sh URL COMMAND...
#
# Runs in the guest, which needs 2 GiB, and makes it a node. URL is the folder that
# hack/guest --node prints, and COMMAND is what `playpen join-command` does.
#
# The node has the images of the add-ons, as if from the registry `localhost`.

set -eu
url=$1
shift

address=$(ip -4 -o address show dev eth0 | awk '{ sub("/.*", "", $4); print $4 }')
hostname "guest-${address##*.}"
echo "127.0.0.1 localhost
$address $(hostname)" >/etc/hosts
# CoreDNS does not start without one, though none need answer.
ip route | awk '$1 == "default" { print "nameserver", $3 }' >/etc/resolv.conf

mkdir -p /run /var/lib /var/log
ln -s /run /var/run
# The kubelet wants to measure a real file system, which the root here is not.
mount -t tmpfs tmpfs /var/lib
mount -t cgroup2 cgroup2 /sys/fs/cgroup
wget -q -O - "$url/node.tar" | tar -x -f - -C /
while read -r module; do
  [ -e "/sys/module/$module" ] || insmod "/opt/modules/$module.ko"
done </opt/modules/order
echo 1 >/proc/sys/net/ipv4/ip_forward

cat >/etc/containerd.toml <<CONFIG
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:local"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
# An initramfs cannot be pivoted away from.
options = { NoPivotRoot = true }
CONFIG
containerd --config /etc/containerd.toml >/var/log/containerd.log 2>&1 &
for _ in $(seq 120); do
  ! grep -q 'containerd successfully booted' /var/log/containerd.log || break
  sleep 1
done
for image in pause busybox kube-proxy coredns; do
  wget -q -O - "$url/$image.tar" | ctr --namespace k8s.io images import --no-unpack - >/dev/null
done

# What the kubelet's unit does under systemd.
{
  until [ -e /var/lib/kubelet/kubeadm-flags.env ]; do sleep 1; done
  while sleep 1; do
    # shellcheck source=/dev/null
    . /var/lib/kubelet/kubeadm-flags.env
    # shellcheck disable=SC2086 # It is a list.
    kubelet $KUBELET_KUBEADM_ARGS --config /var/lib/kubelet/config.yaml \
      --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --kubeconfig /etc/kubernetes/kubelet.conf \
      --cgroup-driver cgroupfs --local-storage-capacity-isolation=false --housekeeping-interval 1m || true
  done
} >/var/log/kubelet.log 2>&1 &

# kubeadm returns once the kubelet has its certificate, which is before there is a Node.
if ! "$@" || ! timeout 120 sh -c 'until grep -q "Successfully registered node" /var/log/kubelet.log; do sleep 1; done'; then
  tail -n 5 /var/log/containerd.log /var/log/kubelet.log
  exit 1
fi
echo "playpen-guest: joined as $(hostname)"
