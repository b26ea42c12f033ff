# shellcheck shell=bash
# What makes the guest a Kubernetes node: this machine's own kubelet and containerd.
# Needs base.sh.

NODE_PROGRAMS=(kubelet containerd)

# Prints the paths of the programs.
find_node_programs() {
  require "${NODE_PROGRAMS[@]}"
  command -v "${NODE_PROGRAMS[@]}"
}

# add_node_parts FOLDER SCRATCH_FOLDER
add_node_parts() {
  local program library
  for program in "${NODE_PROGRAMS[@]}"; do
    install -D "$(command -v "$program")" "$2/bin/$program"
    # A static program has no libraries, and ldd fails on it.
    { ldd "$2/bin/$program" 2>/dev/null || true; } | sed -n 's|^[^/]*\(/[^ ]*\) .*|\1|p' | while read -r library; do
      install -D "$library" "$2$library"
    done
  done
  # The kubelet looks its own user up.
  install -D /dev/stdin "$2/etc/passwd" <<<'root:x:0:0::/:/bin/sh'
  # Not compressed: an emulated guest takes longer to unpack than to download.
  tar --create --file "$1/node.tar" --directory "$2" --owner 0 --group 0 .
  cp "$REPO/hack/lib/guest-join.sh" "$1/join.sh"
}
