#!/bin/sh
# Runs on each node of a cluster with add-ons. It gives the container runtime this node's
# network configuration, and the node a route to each other node's pods.

cd /var/lib/pod-network || exit
mkdir -p /host/etc/cni/net.d
while true; do
  wanted=$NODE_NAME.conflist installed=/host/etc/cni/net.d/10-playpen.conflist
  if [ -e "$wanted" ] && ! cmp -s "$wanted" "$installed"; then
    cp "$wanted" "$installed.new" && mv "$installed.new" "$installed"
  fi
  [ ! -e routes ] || while read -r node pods address; do
    [ "$node" = "$NODE_NAME" ] || ip route replace "$pods" via "$address"
  done <routes
  sleep 3
done
