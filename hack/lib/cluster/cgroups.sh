# shellcheck shell=bash
# Gives each node a cgroup tree that looks like a whole machine's, on cgroup v1
# and v2. Run as root; needs base.sh.
#
# The cluster has one cgroup in each hierarchy, listed in the file `cgroups` of the
# state folder. Below it, the lab and each node have one of their own.

has_cgroup_v2() {
  [[ -e /sys/fs/cgroup/cgroup.controllers ]]
}

# Prints "CONTROLLERS PATH" for each v1 hierarchy, and this process's place in it.
v1_hierarchies() {
  sed -nE 's/^[0-9]+:([^:]+):/\1 /p' /proc/self/cgroup
}

# create_cgroups NAME LIST_FILE: lists each before making it, so that one made just
# before a crash is still removed.
create_cgroups() {
  local controllers path mount root cgroup
  if has_cgroup_v2; then
    # At the top, since a v2 cgroup with processes cannot pass controllers down.
    # systemd turns on only those it uses; like any container runtime, this turns
    # on the rest and leaves them on, which limits nothing.
    delegate_controllers /sys/fs/cgroup
    echo "/sys/fs/cgroup/$1" >"$2"
    mkdir "/sys/fs/cgroup/$1"
    delegate_controllers "/sys/fs/cgroup/$1"
    return
  fi

  # Below the caller's own, so that any limit on the caller holds for the cluster.
  while read -r controllers path; do
    read -r mount root < <(findmnt --noheadings --first-only --types cgroup \
      --options "$controllers" --output TARGET,FSROOT) || continue
    cgroup=$(realpath --canonicalize-missing "$mount/${path#"$root"}/$1")
    echo "$cgroup" >>"$2"
    mkdir "$cgroup"
    if [[ -e $cgroup/cpuset.cpus ]]; then # starts out with no CPU and no memory
      cat "$cgroup/../cpuset.cpus" >"$cgroup/cpuset.cpus"
      cat "$cgroup/../cpuset.mems" >"$cgroup/cpuset.mems"
      echo 1 >"$cgroup/cgroup.clone_children"
    fi
  done < <(v1_hierarchies)
}

# delegate_controllers V2_CGROUP: lets its children use every controller it has.
delegate_controllers() {
  sed -E 's/[^ ]+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"
}

# join_cgroups NAME LIST_FILE: moves this process to a child of the cluster's.
join_cgroups() {
  local cgroup
  while read -r cgroup; do
    mkdir -p "$cgroup/$1"
    echo 0 >"$cgroup/$1/cgroup.procs"
  done <"$2"
}

# mount_cgroups v1|v2: in a new cgroup namespace, mounts the node's own cgroups as
# the roots, onto a fresh /sys.
mount_cgroups() {
  local controllers controller folder
  if [[ $1 == v2 ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir -p /sys/fs/cgroup/init
    echo 0 >/sys/fs/cgroup/init/cgroup.procs
    delegate_controllers /sys/fs/cgroup
    return
  fi

  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controllers _; do
    folder=${controllers#name=}
    mkdir "/sys/fs/cgroup/$folder"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/$folder"
    [[ $folder == *,* ]] || continue
    for controller in ${folder//,/ }; do
      ln -s "$folder" "/sys/fs/cgroup/$controller"
    done
  done < <(v1_hierarchies)
}

# remove_cgroups LIST_FILE: fails while a process is still in one.
remove_cgroups() {
  local cgroup
  while read -r cgroup; do
    [[ $cgroup == /sys/fs/cgroup/*playpen-cluster-* && -d $cgroup ]] || continue
    as_root find "$cgroup" -depth -type d -exec rmdir {} + || return
  done <"$1"
}
