# Paths are as a node sees them; see layout.sh.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509:
    clientCAFile: /run/cluster/state/pki/ca.crt
cgroupDriver: cgroupfs

# Take the host as it is, and change nothing of it.
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
volumePluginDir: /var/lib/kubelet/volume-plugins

# There is no DNS, and a collected image could not be pulled again.
resolvConf: ""
imageGCHighThresholdPercent: 100

# A developer's nearly full disk is no reason to evict pods.
evictionHard:
  memory.available: 0%
  nodefs.available: 0%
  nodefs.inodesFree: 0%
  imagefs.available: 0%

# In step with the controller manager's short grace period.
nodeLeaseDurationSeconds: 10
nodeStatusUpdateFrequency: 2s
