#!/bin/sh
# Usage: join.sh URL
#
# Runs in the guest, and makes it a node. URL is a folder that holds node.tar, from
# hack/guest --node, and bootstrap.conf, a kubeconfig with a bootstrap token.
#
# The node has no network plugin, so it registers but does not turn Ready.

set -eu

address=$(ip -4 -o address show dev eth0 | awk '{ sub("/.*", "", $4); print $4 }')
hostname "guest-${address##*.}"

mkdir -p /run /var/lib /var/log
# The kubelet wants to measure a real file system, which the root here is not.
mount -t tmpfs tmpfs /var/lib
mount -t cgroup2 cgroup2 /sys/fs/cgroup
wget -q -O - "$1/node.tar" | tar -x -f - -C /
wget -q -O /etc/bootstrap.conf "$1/bootstrap.conf"

cat >/etc/containerd.toml <<CONFIG
version = 2
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
CONFIG
cat >/etc/kubelet.yaml <<CONFIG
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupsPerQOS: false
enforceNodeAllocatable: []
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
resolvConf: ""
CONFIG

containerd --config /etc/containerd.toml >/var/log/containerd.log 2>&1 &
for _ in $(seq 600); do
  ! grep -q 'containerd successfully booted' /var/log/containerd.log || break
  sleep 0.2
done
kubelet --config /etc/kubelet.yaml --node-ip "$address" \
  --bootstrap-kubeconfig /etc/bootstrap.conf --kubeconfig /etc/kubelet.conf >/var/log/kubelet.log 2>&1 &
kubelet=$!

# It would try for ever, but a certificate that is wrong stays so.
tries=600
until grep -q 'Successfully registered node' /var/log/kubelet.log; do
  if [ $((tries -= 1)) = 0 ] || ! kill -0 "$kubelet" 2>/dev/null || grep -q 'x509:' /var/log/kubelet.log; then
    tail -n 5 /var/log/containerd.log /var/log/kubelet.log
    exit 1
  fi
  sleep 1
done
echo "playpen-guest: joined as $(hostname)"
