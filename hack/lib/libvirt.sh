# shellcheck shell=bash
# libvirt with sushy-tools and virtualbmc, the peer of `hack/bench rig`. Needs base.sh and apt.sh.

# For a private mount namespace. libvirt gets folders of its own there, and the user that it insists on.
# It runs QEMU as root: as a user who cannot open /dev/kvm, it would look into QEMU anew at every call.
# shellcheck disable=SC2016,SC2034 # for an inner shell, in the file that sources this one
LIBVIRT_PREPARATION='
  for folder in /var/lib /var/log /var/cache; do mount -t tmpfs tmpfs $folder; done
  mkdir /run/etc /run/work /run/python
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work overlay /etc
  grep -q ^libvirt-qemu: /etc/passwd || echo libvirt-qemu:x:64055:64055::/:/bin/false >>/etc/passwd
  grep -q ^libvirt-qemu: /etc/group || echo libvirt-qemu:x:64055: >>/etc/group
  mkdir -p /etc/libvirt
  printf "user = \"root\"\ngroup = \"root\"\n" >/etc/libvirt/qemu.conf
  ln -s /usr/lib/python3/dist-packages/libvirt* /run/python
  export PYTHONPATH=/run/python:$PWD/target/hack/virtualbmc
  export PATH=$PWD/target/hack/provisioners/bin:$PWD/target/hack/virtualbmc/bin:$PATH'

# These packages start no service.
ensure_libvirt() {
  "$REPO/hack/setup" rigs
  ensure_program libvirtd libvirt-daemon
  ensure_program virsh libvirt-clients
  [[ -e /usr/lib/python3/dist-packages/libvirt.py ]] || apt_install python3-libvirt
  # Without what it depends on, since pip would build libvirt's bindings anew. Ironic has brought the rest.
  [[ -e $CACHE/virtualbmc/bin/vbmcd ]] ||
    quietly "$CACHE/provisioners/bin/pip" install --no-deps --target "$CACHE/virtualbmc" \
      virtualbmc==3.3.0 pyghmi==1.6.20 pyzmq==27.1.0
}
