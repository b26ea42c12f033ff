# shellcheck shell=bash
# What the cluster needs of the machine. Needs base.sh.

# Prints why this machine cannot run the cluster, or nothing if it can.
cluster_obstacle() {
  mkdir -p "$CACHE"
  if ! can_be_root 2>/dev/null; then
    echo "it needs root or sudo"
  elif ! as_root unshare --net --mount --pid --cgroup --fork --mount-proc true 2>/dev/null; then
    echo "root may not make namespaces here, as in an unprivileged container"
  elif [[ -e /sys/fs/cgroup/cgroup.controllers ]] && ! grep -qw memory /sys/fs/cgroup/cgroup.subtree_control; then
    echo "the top cgroup does not hand down the memory controller, as in most containers"
  elif [[ $(stat --file-system --format %T "$CACHE") == overlayfs ]]; then
    echo "containerd cannot keep images on an overlay: set CARGO_TARGET_DIR to a real disk"
  fi
}
