# A setting left as null is not passed on, so the operator's own default applies.
# That default is in the comment beside it.

image:
  # The images are REGISTRY/playpen-operator:TAG, REGISTRY/playpen-runner:TAG and
  # REGISTRY/playpen-control-plane:TAG-v1.34.3 and the like,
  # as `hack/images --registry REGISTRY` names them.
  registry: localhost
  tag: null # the chart's appVersion
  pullPolicy: IfNotPresent
  # Names of Secrets, which must exist in the operator's and the runners' namespace.
  pullSecrets: []

# Who may claim machines: RBAC subjects to bind to the ClusterRole playpen-user.
#   - {kind: User, name: alice}
#   - {kind: Group, name: ci}
#   - {kind: ServiceAccount, name: default, namespace: ci}
users: []
# The most machines held at once, such as ["user:*=2", "user:alice=4", "group:ci=20"].
quotas: []

# Either of these two adds the Service playpen-operator-public, for an Ingress of yours.
# A Secret in the release's namespace, whose entry `secret` GitHub signs its events with.
githubWebhookSecret: null
# The URL of that Ingress, under which identity tokens are issued.
identityIssuer: null

# How long a claim lasts unless it asks otherwise. 0: for ever.
ttl: null # 1h
# The longest that a claim or a renewal may ask for.
maxTTL: null # the same as ttl
# How many requests may wait in each pool's queue.
maxWaiting: null # 256
# Pools react to events; this is only the safety net.
reconcileInterval: null # 30s
# Which of a node's addresses clients are sent to, best first. Pods of the cluster get an internal one.
endpointAddressTypes: null # [ExternalIP, InternalIP]
log:
  level: null # info
  format: null # json
# A collector's OTLP/HTTP port, such as http://collector.monitoring:4318, for traces. It may be https.
otlpEndpoint: null
# More arguments for `playpen operator`.
extraArgs: []

# Lets runner pods take only their own ports, and open no connection, where the cluster enforces policies.
networkPolicy: true

monitoring:
  # These two need the Prometheus Operator. Without it, use files/alerts.yaml as a rule file.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar. Without that, import files/dashboard.json.
  dashboard: false
  # Labels for the three, by which your Prometheus or Grafana selects them.
  labels: {}

operator:
  # Each serves requests. One of them runs the pools.
  replicas: 2
  serviceName: playpen-operator
  # The operator makes this Secret itself.
  tlsSecretName: playpen-operator-tls
  # For an API server that cannot reach pods, as on EKS with another pod network than its
  # own. Each replica then needs a node of its own, on which these three ports are free.
  hostNetwork: false
  httpsPort: null # 10250, which private GKE clusters let through; with hostNetwork, 8443
  probePort: 8080
  publicPort: 8081
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations: []

# Gives runner pods /dev/net/tun, and /dev/kvm where a node has it. It runs on every node,
# in the runners' namespace.
devicePlugin:
  # false: pods mount the node's /dev/net/tun, and reach KVM only with `runner.privileged`.
  enabled: true
  # The kubelet's folder for device plugins.
  pluginDir: /var/lib/kubelet/device-plugins
  # Machines run only on the nodes that it does.
  nodeSelector: {}
  priorityClassName: null

runner:
  # It must exist, and its Pod Security level must be `privileged`.
  namespace: null # the release's
  serviceAccountName: playpen-runner
  image: null # from `image`, above
  imagePullPolicy: null # IfNotPresent
  labelSelector: null # app.kubernetes.io/name=playpen-runner
  controlPlaneTolerations: null # false

  # How many machines of each architecture to keep.
  amd64Count: null # 1
  arm64Count: null # 1
  # The most of each that there may be, claimed ones included. A larger lab is refused.
  maxCount: null # no limit
  # The architecture of the nodes that each pool runs on. On the other one its
  # machines are emulated, whatever `accelerator` says, and their pods are not privileged.
  amd64NodeArchitecture: null # amd64
  arm64NodeArchitecture: null # arm64
  # How long a pod may take to become ready before it is replaced.
  startTimeout: null # 5m

  # Each machine's size. The pod's requests follow from it.
  cpus: null # 2
  memory: null # 4Gi
  diskSize: null # 20Gi, sparse
  # A pod requests all of that memory, but its processors and its disk divided by these.
  cpuOvercommit: null # 4
  diskOvercommit: null # 4
  # The largest image that a BMC fetches as virtual media. It is kept beside the disk.
  mediaLimit: null # 16Gi

  # kvm, emulated, or auto: KVM where it works, and emulation elsewhere.
  accelerator: null # auto
  # true is the same as `accelerator: kvm`.
  requireKVM: null # false
  # true: pods are privileged, and do not use the device plugin. false: no Pool may ask for that.
  privileged: null # only where a Pool asks

  wireGuard:
    # The UDP ports on the nodes that clients must be able to reach.
    hostPortStart: null # 52820
    hostPortEnd: null # 52899
    interface: null # wg0
    serverAddress: null # 10.88.0.1/24
    clientAddress: null # 10.88.0.2/32
    listenPort: null # 51820

  vxlan:
    interface: null # vxlan0
    vni: null # 12001
    port: null # 4789

  guest:
    # The first three bytes; each machine has its own last three.
    mac: null # "52:54:00"
    # The rest is advice for the client's own DHCP server.
    ipv4: null # 192.168.200.10
    subnetMask: null # 255.255.255.0
    gateway: null # 192.168.200.1
    dns: null # [8.8.8.8]

  redfish:
    username: null # admin
    deviceID: null # 1

# Control planes share the runners' namespace, pull policy, tolerations and start timeout.
controlPlane:
  # Each has a pool, and needs its image: see `hack/images --control-plane-versions`.
  versions: [] # such as [1.34.3, 1.33.4]
  # How many of each version to keep. With 0, one starts when a request waits for it.
  count: null # 0
  # {version} stands for one such as v1.34.3.
  image: null # from `image`, above
  serviceAccountName: playpen-control-plane
  nodeArchitecture: null # the operator's own
  memoryLimit: null # 2Gi
  # The TCP ports on the nodes that clients must be able to reach.
  hostPortStart: null # 16443
  hostPortEnd: null # 16499
