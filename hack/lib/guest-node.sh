# shellcheck shell=bash
# What makes the guest a Kubernetes node: this machine's own kubelet and containerd.
# Needs base.sh and guest-initramfs.sh.

NODE_PROGRAMS=(kubelet containerd)

# Prints the paths of the programs.
find_node_programs() {
  require "${NODE_PROGRAMS[@]}"
  command -v "${NODE_PROGRAMS[@]}"
}

# add_node_parts FOLDER SCRATCH_FOLDER
add_node_parts() {
  local program
  for program in "${NODE_PROGRAMS[@]}"; do
    add_program "$program" "$2"
  done
  # The kubelet looks its own user up.
  install -D /dev/stdin "$2/etc/passwd" <<<'root:x:0:0::/:/bin/sh'
  # Not compressed: an emulated guest takes longer to unpack than to download.
  tar --create --file "$1/node.tar" --directory "$2" --owner 0 --group 0 .
  cp "$REPO/hack/lib/guest-join.sh" "$1/join.sh"
}
