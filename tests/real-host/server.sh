# shellcheck shell=bash

# start_server FLAG...: starts one with empty pools, and points KUBECONFIG at it.
start_server() {
  playpen serve --state-dir state --runner-amd64-count 0 --runner-arm64-count 0 "$@" &
  until [[ -e state/kubeconfig ]]; do
    kill -0 $!
    sleep 1
  done
  export KUBECONFIG=$PWD/state/kubeconfig
}
