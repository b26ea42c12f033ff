# shellcheck shell=bash
# hack/cluster comes up on cgroup v2, and with the device plugin a pod that has no privilege runs firmware under KVM.
#
# It is given the operator's image. The pod borrows this machine's QEMU, since the runner's image takes long to load.

[[ $(stat --file-system --format %T /sys/fs/cgroup) == cgroup2fs ]]
export PATH=/cache/bin:$PATH PLAYPEN_CLUSTER_PATIENCE=$PATIENCE
kubectl() { /repo/hack/cluster exec client kubectl --namespace playpen "$@"; }

/repo/hack/cluster up
/repo/hack/cluster load playpen-operator.tar
kubectl create namespace playpen
kubectl create serviceaccount playpen-runner
helm template playpen /repo/manifests/chart --namespace playpen --show-only templates/device-plugin.yaml |
  kubectl apply --filename -
kubectl rollout status daemonset --timeout "${PATIENCE}s"

# pod NAME LIMITS
pod() {
  kubectl apply --filename - <<POD
apiVersion: v1
kind: Pod
metadata: {name: $1}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: qemu
      image: localhost/busybox:test
      command: [/bin/sh, -c]
      args:
        - >-
          /usr/bin/qemu-system-x86_64 -accel kvm -nodefaults -display none
          -debugcon stdio -global isa-debugcon.iobase=0x402 -boot reboot-timeout=0 -no-reboot
      resources: {limits: {$2}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
      volumeMounts:
        - {name: usr, mountPath: /usr, readOnly: true}
        - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
        - {name: usr, mountPath: /lib64, subPath: lib64, readOnly: true}
  volumes:
    - {name: usr, hostPath: {path: /usr}}
POD
}
pod with 'playpen.unbounded-cloud.io/kvm: 1'
pod without ''
kubectl wait pod/without --for 'jsonpath={.status.phase}=Failed' --timeout "${PATIENCE}s"
kubectl logs without | grep 'Could not access KVM'
kubectl wait pod/with --for 'jsonpath={.status.phase}=Succeeded' --timeout "${PATIENCE}s"
kubectl logs with | grep -E 'Running on KVM|No bootable device'

/repo/hack/cluster down
[[ -z $(find /sys/fs/cgroup -name 'playpen-cluster-*') ]]
