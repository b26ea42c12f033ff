# shellcheck shell=bash
# What makes the guest a Kubernetes node, from this machine's own programs. Needs base.sh,
# guest-parts.sh and guest-initramfs.sh.

NODE_PROGRAMS=(kubeadm kubelet containerd containerd-shim-runc-v2 ctr runc)
NODE_PLUGINS=(loopback ptp host-local portmap)
# The guest loads no module by itself. These are for containers, the plugins and kube-proxy.
NODE_MODULES=(
  overlay veth crc32c_generic iptable_filter iptable_nat iptable_mangle ipt_REJECT nf_conntrack_netlink
  xt_{addrtype,comment,conntrack,mark,MASQUERADE,multiport,nat,nfacct,recent,statistic,tcpudp}
)
IPTABLES=xtables-legacy-multi

# Prints the paths of the programs.
find_node_programs() {
  require "${NODE_PROGRAMS[@]}" "$IPTABLES" kube-proxy coredns jq
  command -v "${NODE_PROGRAMS[@]}" "$IPTABLES" kube-proxy coredns
}

# add_iptables ROOT_FOLDER
add_iptables() {
  local name
  add_program "$IPTABLES" "$1"
  for name in iptables{,-save,-restore}; do ln --symbolic "$IPTABLES" "$1/bin/$name"; done
  cp --recursive --parents /usr/lib/*/xtables "$1"
}

# pack_image NAME ROOT_FOLDER [ENTRYPOINT...]: writes an archive such as `docker save` does.
pack_image() (
  mkdir "$2.image" && cd "$2.image" || exit
  tar --create --file layer.tar --directory "$2" --owner 0 --group 0 .
  digest=$(sha256sum <layer.tar)
  jq --null-input --arg layer "sha256:${digest%% *}" --arg architecture "$(host_architecture)" '{
    $architecture, os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
    config: {Env: ["PATH=/bin"], Entrypoint: $ARGS.positional}
  }' --args "${@:3}" >config.json
  jq --null-input --arg name "localhost/$1" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >manifest.json
  tar --create config.json manifest.json layer.tar
)

# add_images FOLDER SCRATCH_FOLDER: under the names that a control plane's add-ons have.
add_images() {
  local root version applet
  for root in "$2"/{pause,busybox}; do
    install -D "$(find_static_busybox)" "$root/bin/busybox"
    for applet in $("$root/bin/busybox" --list); do
      [[ $applet == busybox ]] || ln --symbolic busybox "$root/bin/$applet"
    done
  done
  pack_image pause:local "$2/pause" sleep inf >"$1/pause.tar"
  pack_image e2e-test-images/busybox:1.36.1-1 "$2/busybox" >"$1/busybox.tar"

  add_program coredns "$2/coredns"
  pack_image coredns/coredns:v1.12.1 "$2/coredns" coredns >"$1/coredns.tar"

  add_program kube-proxy "$2/kube-proxy"
  add_iptables "$2/kube-proxy"
  mkdir -p "$2/kube-proxy/usr/local"
  ln --symbolic /bin "$2/kube-proxy/usr/local/bin"
  version=$(kube-proxy --version)
  pack_image "kube-proxy:${version##* }" "$2/kube-proxy" >"$1/kube-proxy.tar"
}

# add_node_parts FOLDER SCRATCH_FOLDER KERNEL_PACKAGE_FOLDER
add_node_parts() {
  local root=$2/root name folder
  for name in "${NODE_PROGRAMS[@]}"; do
    add_program "$name" "$root"
  done
  add_iptables "$root"
  for folder in /usr/lib/cni /usr/libexec/cni /opt/cni/bin; do
    [[ ! -e $folder/ptp ]] || install -D --target-directory "$root/opt/cni/bin" "${NODE_PLUGINS[@]/#/$folder/}"
  done
  # kubeadm checks the kernel by its configuration.
  install -D --target-directory "$root/boot" "$3"/boot/config-*
  mkdir -p "$root/opt/modules"
  (cd "$root/opt" && for name in "${NODE_MODULES[@]}"; do add_module "$3" "$name"; done)
  # The kubelet looks its own user up.
  install -D /dev/stdin "$root/etc/passwd" <<<'root:x:0:0::/:/bin/sh'
  # Not compressed: an emulated guest takes longer to unpack than to download.
  tar --create --file "$1/node.tar" --directory "$root" --owner 0 --group 0 .
  add_images "$1" "$2"
  cp "$REPO/hack/lib/guest-join.sh" "$1/join.sh"
}
