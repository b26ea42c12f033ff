#!/usr/bin/env bash
# Usage: playpen run [--local] --count 3 --control-plane -- examples/lab.sh GUEST_DIR
#
# Builds a Kubernetes cluster from bare machines: boots them all from one dnsmasq,
# has them ping each other, and joins each to the control plane with a bootstrap
# token. `hack/guest --node` makes GUEST_DIR. It needs dnsmasq, kubectl and python3.

set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

die() {
  echo "lab.sh: $1" >&2
  exit 1
}

[[ $# == 1 && -n ${PLAYPEN_KUBECONFIG:-} ]] ||
  die "run this as: playpen run [--local] --count 3 --control-plane -- $0 GUEST_DIR"
[[ -f $1/node.tar ]] || die "$1 holds no node.tar: give the folder that hack/guest --node prints"
for program in dnsmasq kubectl python3; do
  command -v "$program" >/dev/null || die "$program is not installed"
done
export KUBECONFIG=$PLAYPEN_KUBECONFIG
read -ra addresses <<<"$PLAYPEN_GUEST_IPS"
read -ra macs <<<"$PLAYPEN_GUEST_MACS"

guest=$(realpath "$1")
work=$(mktemp --directory)
# The servers need no stopping: `playpen run` ends whatever is left in its namespace.
trap '(($? == 0)) || tail --lines 30 "$work"/*.log >&2; rm -rf "$work"' EXIT
cd "$work"
ln --symbolic "$guest/node.tar" "$guest/join.sh" .

echo "Making a bootstrap token" >&2
secret=$(od -An -N8 -tx1 /dev/urandom | tr -d ' ')
kubectl create --filename - >&2 <<YAML
apiVersion: v1
kind: Secret
type: bootstrap.kubernetes.io/token
metadata: {namespace: kube-system, name: bootstrap-token-lab000}
stringData: {token-id: lab000, token-secret: "$secret", usage-bootstrap-authentication: "true"}
YAML
# cluster-info has the CA, and the URL at which guests reach the API server.
kubectl get configmap cluster-info --namespace kube-public --output jsonpath='{.data.kubeconfig}' >bootstrap.conf
cat >>bootstrap.conf <<<"users: [{name: node, user: {token: lab000.$secret}}]"
kubectl --kubeconfig bootstrap.conf config set-context --current --user node >/dev/null

# What each guest runs once it has booted.
url=http://$PLAYPEN_GATEWAY_IP:8000
cat >provision.sh <<SCRIPT
set -e
for other in $PLAYPEN_GUEST_IPS; do
  until ping -q -c 1 -W 2 -s 1472 \$other >/dev/null; do sleep 1; done
done
echo "playpen-guest: reached all of $PLAYPEN_GUEST_IPS"
wget -q $url/join.sh
sh join.sh $url
SCRIPT

echo "Serving DHCP, TFTP and HTTP on $PLAYPEN_INTERFACE" >&2
leases=()
for machine in "${!macs[@]}"; do
  leases+=(--dhcp-host="${macs[machine]},${addresses[machine]}")
done
python3 -m http.server --bind "$PLAYPEN_GATEWAY_IP" 8000 &>http.log &
# netboot.sh explains these options.
env --chdir "$guest" dnsmasq --no-daemon \
  --conf-file=/dev/null --leasefile-ro --log-facility=- --port=0 \
  --interface="$PLAYPEN_INTERFACE" --bind-interfaces \
  --dhcp-range="$PLAYPEN_GUEST_IP,static" "${leases[@]}" \
  --dhcp-option="option:root-path,$url/provision.sh" \
  --dhcp-boot=boot.efi --enable-tftp --tftp-root=/proc/self/cwd &>dnsmasq.log &

echo "Booting $PLAYPEN_MACHINE_COUNT machines from the network" >&2
for machine in "${!macs[@]}"; do
  playpen boot pxe --machine "$machine"
  playpen power on --machine "$machine"
done
for machine in "${!macs[@]}"; do
  playpen console --machine "$machine" --until 'playpen-guest: ready' --timeout 10m >"console-$machine.log"
  grep 'playpen-guest: \(reached all\|joined\)' "console-$machine.log"
  grep --quiet 'playpen-guest: joined' "console-$machine.log" || die "machine $machine did not join"
done
kubectl get nodes --output wide
