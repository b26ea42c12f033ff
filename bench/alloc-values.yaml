# The chart's values for `hack/bench alloc`. The benchmark sets how many runners there are, and where.
users:
  - {kind: User, name: alice}
  - {kind: User, name: bob}
quotas: ["user:bob=100"]
operator:
  # The one real node, which is tainted so that no stand-in runner lands on it.
  nodeSelector: {kubernetes.io/hostname: node1}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
devicePlugin:
  # The stand-in nodes have no kubelet to offer devices to.
  enabled: false
runner:
  arm64Count: 0
  memory: 512Mi
