#!/usr/bin/env bash
# Usage: playpen run [--local] --count 2 --control-plane-addons=localhost -- examples/lab.sh GUEST_DIR
#
# Builds a Kubernetes cluster from bare machines: boots them all from one dnsmasq, joins
# each to the control plane with kubeadm, and runs a pod. `hack/guest --node` makes
# GUEST_DIR, which has the images too. It needs dnsmasq, kubectl and python3.

set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

die() {
  echo "lab.sh: $1" >&2
  exit 1
}

[[ $# == 1 && -n ${PLAYPEN_KUBECONFIG:-} ]] ||
  die "run this as: playpen run [--local] --count 2 --control-plane-addons=localhost -- $0 GUEST_DIR"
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
ln --symbolic "$guest"/*.tar "$guest/join.sh" .

# What each guest runs once it has booted.
url=http://$PLAYPEN_GATEWAY_IP:8000
join=$(playpen join-command)
echo "wget -q $url/join.sh && sh join.sh $url $join" >provision.sh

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
  grep 'playpen-guest: joined' "console-$machine.log" || die "machine $machine did not join"
done

echo "Running a pod" >&2
kubectl wait nodes --all --for condition=Ready --timeout 5m >&2 || die "was --control-plane-addons=localhost given?"
kubectl create --filename - >&2 <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: hello, labels: {app: hello}}
spec:
  containers:
    - name: hello
      image: localhost/e2e-test-images/busybox:1.36.1-1
      env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
      command: [sh, -c, "mkdir -p /tmp; echo hello from a pod on $(NODE) | tee /tmp/index.html; exec httpd -f -h /tmp"]
      readinessProbe: {tcpSocket: {port: 80}, timeoutSeconds: 5}
YAML
kubectl wait pod hello --for condition=Ready --timeout 5m >&2
kubectl get nodes --output wide
kubectl logs hello
