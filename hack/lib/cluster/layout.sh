# shellcheck shell=bash disable=SC2034 # used by the files that source this one
# The cluster's network. None of it is visible from the host.
#
#   lab: etcd, API server,      node1, node2, ...            client
#   controllers, scheduler      InternalIP 10.77.0.(10+N)    where tests run
#   10.77.0.1, 198.51.100.1     ExternalIP 198.51.100.(10+N) 198.51.100.100
#           │                   pods       10.244.N.0/24         │
#           └──────────── switch ────────┴───────────────────────┘

LAB_INTERNAL_IP=10.77.0.1
LAB_EXTERNAL_IP=198.51.100.1
CLIENT_IP=198.51.100.100
INTERNAL_SUBNET=10.77.0.0/24
POD_SUBNETS=10.244.0.0/16
SERVICE_SUBNET=10.96.0.0/16
API_SERVICE_IP=10.96.0.1
API_SERVER=https://$LAB_INTERNAL_IP:6443
MAX_NODES=9

# Each takes a node's number.
internal_ip() { echo "10.77.0.$((10 + $1))"; }
external_ip() { echo "198.51.100.$((10 + $1))"; }
pod_subnet() { echo "10.244.$1.0/24"; }

# Where the lab and its nodes see the state folder, these scripts and the programs.
# A fixed place keeps configuration static and socket paths short, wherever the
# checkout is.
INSIDE=/run/cluster
INSIDE_PATH=$INSIDE/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# The programs that may live somewhere the nodes do not see.
CLUSTER_PROGRAMS=(
  etcd kube-apiserver kube-controller-manager kube-scheduler kubectl
  containerd containerd-shim-runc-v2 ctr runc kubelet kube-proxy kubeadm
)

# Both the pods' pause container and an image for tests to run.
BUSYBOX_IMAGE=localhost/busybox:test

# Prints the folder that holds the CNI plugins.
find_cni_plugins() {
  local folder
  for folder in /usr/lib/cni /usr/libexec/cni /opt/cni/bin; do
    if [[ -x $folder/ptp ]]; then
      echo "$folder"
      return
    fi
  done
  return 1
}
