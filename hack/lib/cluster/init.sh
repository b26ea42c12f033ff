# shellcheck shell=bash
# What the lab and the nodes both do, each as PID 1 of its own namespaces.
# Needs base.sh and layout.sh.

# record_pid FILE: writes this process's id as the namespace outside knows it,
# and its start time, which tells it from a later process with that id. Then
# swaps the outer /proc for this namespace's own.
record_pid() {
  local stat
  read -ra stat </proc/self/stat
  echo "${stat[0]} ${stat[21]}" >"$1"
  mount -t proc proc /proc
}

# supervise LOG_NAME COMMAND...: keeps a program running, so that a test can kill
# it to see a restart. An exit before the cluster is ready fails the start instead.
supervise() {
  local name=$1
  shift
  while true; do
    "$@" || say "$name exited with status $?"
    [[ -e $INSIDE/state/ready ]] || echo "$name" >>"$INSIDE/state/failed"
    sleep 1
  done &>>"$INSIDE/state/log/$name.log" &
}

# await WHAT COMMAND...
await() {
  retry_for "$PLAYPEN_CLUSTER_PATIENCE" "${@:2}" || die "gave up waiting for $1"
}
