# shellcheck shell=bash
# A machine under KVM asks for an address through the tunnel, with Secure Boot off and on, and goes on from a snapshot.
# Given a package, that is installed first, and its program is the server, the runner and the client.

if [[ -n $(compgen -G '*.deb') ]]; then
  rm /usr/local/bin/playpen
  dpkg --install ./*.deb
fi
cat >job <<'JOB'
is_under_kvm() { [[ $(ls -l /proc/"$(pgrep --newest --full bin/qemu-system)"/fd) == *kvm-vcpu* ]]; }
reaches() {
  playpen console --until "$1" --timeout "${PATIENCE}s" </dev/null >/dev/null
  is_under_kvm
  echo "reached $1 under KVM at $SECONDS s"
}

playpen boot pxe
playpen power on
reaches 'Start PXE over IPv4'
timeout "$PATIENCE" sh -c 'until playpen why | grep "DHCP request"; do sleep 2; done'

playpen snapshot save asking
playpen power off
playpen snapshot restore asking
reaches 'Start PXE over IPv6'

playpen power off
playpen boot pxe --secure-boot on
playpen power on
reaches 'Start PXE over IPv4'
playpen log | grep 'Secure Boot on'
JOB
# shellcheck source=tests/real-host/server.sh
source /repo/tests/real-host/server.sh
PATH=/opt/kvm:$PATH PLAYPEN_KVM_TRIAL_SECONDS=$PATIENCE start_server --runner-accelerator kvm \
  --runner-start-timeout "$((2 * PATIENCE))s" --runner-cpus 1 --runner-memory 512Mi --runner-max-count 1
playpen run --arch "$(dpkg --print-architecture)" --wait "$((2 * PATIENCE))s" -- bash -euo pipefail job
