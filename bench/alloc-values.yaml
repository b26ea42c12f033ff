# The chart's values for `hack/bench alloc`. The benchmark sets runner.amd64Count.
users:
  - {kind: User, name: alice}
operator:
  # The one real node, which is tainted so that no runner pod lands on it.
  nodeSelector: {kubernetes.io/hostname: node1}
  tolerations:
    - {key: bench, operator: Exists}
devicePlugin:
  # The stand-in nodes have no kubelet to offer devices to.
  enabled: false
runner:
  arm64Count: 0
