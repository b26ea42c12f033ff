# shellcheck shell=bash
# What systemd runs in the machine of hack/real-host, with the job's folder at /mnt.

set -eu
export HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin CARGO_TARGET_DIR=/var/target
for tag in repo cache; do
  mount --mkdir -t 9p -o ro,msize=512000,cache=loose $tag /$tag
done
mkdir -p $CARGO_TARGET_DIR/hack
ln --symbolic /cache/{bin,packages} $CARGO_TARGET_DIR/hack
cp /mnt/playpen /usr/local/bin
cp --recursive /mnt/files /work
cd /work
udevadm settle
ip link set lo up

# KVM's own interrupt controller crashes the emulator that this machine runs in, and QEMU 10 cannot do without it.
if [[ $(uname -m) == x86_64 ]]; then
  # shellcheck disable=SC2016 # for the inner shell
  bash -c 'source /repo/hack/lib/base.sh; source "$REPO/hack/lib/debian-root.sh"; wrap_qemu "$@"' bash \
    /cache/debian/qemu-7 qemu-system-x86_64 -machine kernel-irqchip=off \
    -cpu host,-x2apic,-kvm-pv-unhalt,-kvm-pv-ipi,-kvm-pv-eoi,-kvm-asyncpf,-kvm-asyncpf-int,-kvm-msi-ext-dest-id |
    install -D /dev/stdin /opt/kvm/qemu-system-x86_64
fi

status=0
bash -euo pipefail /mnt/script </dev/null || status=$?
echo $status >/mnt/status
