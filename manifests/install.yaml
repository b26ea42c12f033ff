# Generated from manifests/chart by hack/manifests. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: playpen
  labels:
    # No pod is privileged, but only this level allows NET_ADMIN, host ports and the device plugin's host paths.
    pod-security.kubernetes.io/enforce: privileged
---
# Source: playpen/templates/device-plugin.yaml
# The plugin needs no network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: playpen-device-plugin
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: playpen-device-plugin
  policyTypes: [Ingress, Egress]
---
# Source: playpen/templates/network-policy.yaml
# A second fence round what a guest or a control plane's holder might reach, if one broke out of its runner.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: playpen-runners
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchExpressions:
      - {key: playpen.unbounded-cloud.io/pool, operator: Exists}
  # A runner only ever answers, so there is no rule for egress.
  policyTypes: [Ingress, Egress]
  ingress:
    # Tunnels, control planes' API servers, and probes.
    - ports:
        - {protocol: UDP, port: 51820}
        - {protocol: TCP, port: 6443}
        - {protocol: TCP, port: 8080}
    # The control API.
    - ports:
        - {protocol: TCP, port: 9443}
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: "playpen"
          podSelector:
            matchLabels:
              app.kubernetes.io/name: playpen-operator
---
# Source: playpen/templates/disruption-budgets.yaml
# A drain waits for claims to end. Idle machines are not selected, so they stay evictable.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: playpen-claimed
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
spec:
  # More than there can be. `maxUnavailable: 0` works only for pods whose owner has a scale.
  minAvailable: 1000000
  selector:
    matchLabels:
      playpen.unbounded-cloud.io/allocated: "true"
---
# Source: playpen/templates/disruption-budgets.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: playpen-operator
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: playpen-operator
---
# Source: playpen/templates/service-accounts.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: playpen-operator
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
---
# Source: playpen/templates/service-accounts.yaml
# Runners hold no Kubernetes credentials, and nothing is granted to this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: playpen-runner
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
# Source: playpen/templates/service-accounts.yaml
# Runners hold no Kubernetes credentials, and nothing is granted to this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: playpen-control-plane
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
# Source: playpen/templates/crds.yaml
# Generated from the Rust types by hack/manifests. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: claims.fleet.playpen.unbounded-cloud.io
spec:
  group: fleet.playpen.unbounded-cloud.io
  names:
    kind: Claim
    plural: claims
    singular: claim
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.caller
      name: Caller
      type: string
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.members[0].podName
      name: Pod
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.members[0].nodeName
      name: Node
      priority: 1
      type: string
    - jsonPath: .status.reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The machines, or the control plane, that one idempotency key of one caller
          holds. Only the operator writes it.
        properties:
          spec:
            description: Who asked for what. It never changes.
            properties:
              architecture:
                description: The architecture of its machines.
                enum:
                - amd64
                - arm64
                type: string
              caller:
                description: The authenticated name of whoever asked.
                type: string
              count:
                description: How many machines, if more than one.
                format: int32
                nullable: true
                type: integer
              kubernetesVersion:
                description: The version of its control plane.
                nullable: true
                type: string
              labDigest:
                description: |-
                  Tells whether a repeat asks for the same networks and machines. It is keyed with a secret of the operator's,
                  since they may hold a password.
                nullable: true
                type: string
              origins:
                description: >-
                  Where each machine comes from, if not all from one pool. pool and architecture
                  are then those of the first.
                items:
                  description: Where one machine of a claim comes from.
                  properties:
                    architecture:
                      description: That of the pool's machines.
                      enum:
                      - amd64
                      - arm64
                      type: string
                    pool:
                      description: Its pool.
                      type: string
                  required:
                  - architecture
                  - pool
                  type: object
                type: array
              pool:
                description: The pool that they come from.
                type: string
              resourceType:
                description: What was asked for.
                enum:
                - runner
                - controlPlane
                type: string
              ttlSeconds:
                description: The lifetime that was asked for, if any.
                format: int64
                nullable: true
                type: integer
              wireGuardPublicKey:
                description: The caller's WireGuard key.
                nullable: true
                type: string
            required:
            - architecture
            - caller
            - pool
            - resourceType
            type: object
          status:
            description: What has become of a claim.
            nullable: true
            properties:
              expiresAt:
                description: When its machines are taken back. Absent if never.
                format: date-time
                nullable: true
                type: string
              members:
                description: "Its machines: none while it waits in the queue. They never change once it is Bound."
                items:
                  description: One machine of a claim, and where its caller was told to find it.
                  properties:
                    host:
                      description: The address of that node.
                      type: string
                    nodeName:
                      description: The pod's node.
                      type: string
                    podName:
                      description: The name of its pod.
                      type: string
                    podUID:
                      description: The UID of its pod.
                      type: string
                    port:
                      description: The tunnel's UDP port on that node, or the API server's TCP port.
                      format: int32
                      type: integer
                  required:
                  - host
                  - nodeName
                  - podName
                  - podUID
                  - port
                  type: object
                type: array
              pendingUntil:
                description: "While it is Pending: when it is dropped, unless its caller asks again."
                format: date-time
                nullable: true
                type: string
              phase:
                description: Where it is in its life.
                enum:
                - Pending
                - Bound
                - Released
                - Expired
                - Lost
                type: string
              reason:
                description: Why it ended.
                nullable: true
                type: string
              since:
                description: When it entered that phase. It orders the queue.
                format: date-time
                type: string
            required:
            - members
            - phase
            - since
            type: object
        required:
        - spec
        title: Claim
        type: object
    served: true
    storage: true
---
# Source: playpen/templates/crds.yaml
# Generated from the Rust types by hack/manifests. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pools.fleet.playpen.unbounded-cloud.io
spec:
  group: fleet.playpen.unbounded-cloud.io
  names:
    kind: Pool
    plural: pools
    singular: pool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.warm
      name: Warm
      type: integer
    - jsonPath: .status.target
      name: Target
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.claimed
      name: Claimed
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .spec.maximum
      name: Maximum
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.status=="False")].message
      name: Note
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Machines, or control planes, that are kept ready for requests that name this
          pool.
        properties:
          spec:
            description: What a pool holds, how many, where, and for whom.
            properties:
              access:
                description: Who may claim from it. Without this, every user may.
                nullable: true
                properties:
                  groups:
                    description: Groups, any member of which may.
                    items:
                      type: string
                    type: array
                  users:
                    description: "Users, as Kubernetes names them: alice, system:serviceaccount:ci:default."
                    items:
                      type: string
                    type: array
                type: object
              architecture:
                description: A machine's processor architecture.
                enum:
                - amd64
                - arm64
                nullable: true
                type: string
              autoscaling:
                description: When it keeps more than `warm`.
                nullable: true
                properties:
                  github:
                    description: Warms more for GitHub Actions jobs, from when they are queued.
                    nullable: true
                    properties:
                      labels:
                        description: A job counts if its runs-on has all of these, in any letter case.
                        items:
                          type: string
                        type: array
                      machinesPerJob:
                        default: 1
                        description: How many to warm for each job.
                        format: int32
                        maximum: 16.0
                        minimum: 1.0
                        type: integer
                      reservation:
                        default: 10m
                        description: >-
                          How long a job counts once it is queued, or approved, unless it completes
                          sooner.
                        type: string
                    required:
                    - labels
                    type: object
                  scaleDownDelay:
                    default: 5m
                    description: How long it keeps the size that its claims have grown it to.
                    type: string
                  schedules:
                    description: >-
                      Times at which another number takes the place of `warm`. The first that applies
                      wins.
                    items:
                      description: A stretch of time, once or again and again, by the clocks of one place.
                      properties:
                        end:
                          description: When it first ends.
                          type: string
                        name:
                          description: For people. The pool's status says which one applies.
                          nullable: true
                          type: string
                        repeat:
                          description: >-
                            daily, weekly, monthly or yearly. A month that lacks the day uses its last.
                            Without this, it is once.
                          enum:
                          - daily
                          - weekly
                          - monthly
                          - yearly
                          - null
                          nullable: true
                          type: string
                        start:
                          description: When it first begins, such as 2027-01-04T08:00.
                          type: string
                        timeZone:
                          description: The IANA time zone of those times, such as Europe/Berlin or UTC.
                          type: string
                        until:
                          description: The last day on which it may begin, such as 2027-12-31.
                          nullable: true
                          type: string
                        warm:
                          description: How many to keep ready meanwhile.
                          format: int32
                          minimum: 0.0
                          type: integer
                      required:
                      - end
                      - start
                      - timeZone
                      - warm
                      type: object
                    type: array
                type: object
              image:
                description: The image of its pods.
                nullable: true
                type: string
              imagePullSecrets:
                description: Secrets to pull that image with, in place of those of the pods' service account.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              kubernetesVersion:
                description: The version of its control planes, such as 1.34.3. It cannot change.
                nullable: true
                type: string
              kvm:
                description: How a machine's pod gets KVM.
                nullable: true
                properties:
                  resource:
                    description: "With devicePlugin: another plugin's resource to request, such as devices.kubevirt.io/kvm."
                    nullable: true
                    type: string
                  source:
                    description: hostDevice, devicePlugin or optional.
                    enum:
                    - hostDevice
                    - devicePlugin
                    - optional
                    type: string
                required:
                - source
                type: object
              machine:
                description: What each machine is made of.
                nullable: true
                properties:
                  accelerator:
                    description: What runs a machine's processors.
                    enum:
                    - auto
                    - kvm
                    - emulated
                    nullable: true
                    type: string
                  cpus:
                    description: Its processors.
                    format: int32
                    maximum: 255.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  disks:
                    description: Its sparse disks, up to 8. It boots from the first.
                    items:
                      description: One disk.
                      properties:
                        size:
                          description: Such as 20Gi.
                          type: string
                      required:
                      - size
                      type: object
                    type: array
                  memory:
                    description: Its memory, such as 4Gi.
                    nullable: true
                    type: string
                  nicModel:
                    description: The kinds of network card.
                    enum:
                    - virtio
                    - e1000
                    - e1000e
                    nullable: true
                    type: string
                type: object
              maximum:
                description: The most that there may be, claimed ones included.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              placement:
                description: The nodes that its pods may run on.
                nullable: true
                properties:
                  affinity:
                    description: As in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  nodeArchitecture:
                    description: A machine's processor architecture.
                    enum:
                    - amd64
                    - arm64
                    nullable: true
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that they must have.
                    type: object
                  tolerations:
                    description: As in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              resourceType:
                default: runner
                description: runner, for machines, or controlPlane. It cannot change.
                enum:
                - runner
                - controlPlane
                type: string
              volumeMounts:
                description: >-
                  Where they are mounted, as in a container. One at /var/lib/playpen holds the
                  machine's disks.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              volumes:
                description: More volumes, as in a pod.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              warm:
                default: 1
                description: The least number to keep ready. With 0, one starts when a request waits for it.
                format: int32
                maximum: 100000.0
                minimum: 0.0
                type: integer
            type: object
            x-kubernetes-validations:
            - fieldPath: .resourceType
              message: cannot change; make another pool
              rule: >-
                has(self.resourceType) == has(oldSelf.resourceType) && (!has(self.resourceType)
                || self.resourceType == oldSelf.resourceType)
            - fieldPath: .architecture
              message: cannot change; make another pool
              rule: >-
                has(self.architecture) == has(oldSelf.architecture) && (!has(self.architecture)
                || self.architecture == oldSelf.architecture)
            - fieldPath: .kubernetesVersion
              message: cannot change; make another pool
              rule: >-
                has(self.kubernetesVersion) == has(oldSelf.kubernetesVersion) &&
                (!has(self.kubernetesVersion) || self.kubernetesVersion == oldSelf.kubernetesVersion)
            - fieldPath: .warm
              message: cannot be more than maximum
              rule: "!has(self.maximum) || self.warm <= self.maximum"
            - fieldPath: .kubernetesVersion
              message: is for resourceType controlPlane, which needs it
              rule: has(self.kubernetesVersion) == (self.resourceType == 'controlPlane')
          status:
            description: How a pool is doing. Only the operator writes it.
            nullable: true
            properties:
              accepted:
                description: The last spec that was valid. The pool runs by it while a newer one is not.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              claimed:
                default: 0
                description: How many belong to a claim.
                format: int32
                type: integer
              conditions:
                description: Valid, UpToDate and Ready.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              observedGeneration:
                default: 0
                description: The generation of the spec that this is about.
                format: int64
                type: integer
              proven:
                description: >-
                  The last spec that made a ready pod. Pods are made from it until a newer one
                  has done so too.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              ready:
                default: 0
                description: How many can be claimed now.
                format: int32
                type: integer
              target:
                default: 0
                description: How many it keeps ready at present.
                format: int32
                type: integer
              waiting:
                default: 0
                description: Requests in its queue.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: Pool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.warm
        statusReplicasPath: .status.ready
      status: {}
---
# Source: playpen/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: playpen-operator
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
rules:
  # For the address that clients reach a runner at.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # To ask whether a caller may do what it asks.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To keep caBundle filled in.
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1alpha1.playpen.unbounded-cloud.io]
    verbs: [get, list, watch, patch]
  # To make it the owner of what the operator creates.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [claims.fleet.playpen.unbounded-cloud.io]
    verbs: [get]
---
# Source: playpen/templates/user-rbac.yaml
# Bind this, with a ClusterRoleBinding, to whoever may claim machines.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: playpen-user
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
  annotations:
    # Where `playpen tokens create` puts its ServiceAccounts.
    playpen.unbounded-cloud.io/token-namespace: "playpen"
rules:
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [allocs, deallocs, renewals, identities]
    verbs: [create]
  # Callers see only their own claims.
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [allocs]
    verbs: [list, watch]
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [capacity]
    verbs: [list]
---
# Source: playpen/templates/user-rbac.yaml
# For whoever may also see and end everybody's claims.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: playpen-admin
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [allocs, deallocs, renewals, identities]
    verbs: [create]
  # Callers see only their own claims.
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [allocs]
    verbs: [list, watch]
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [capacity]
    verbs: [list]
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [revocations]
    verbs: [create]
---
# Source: playpen/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: playpen-operator
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: playpen-operator
subjects:
  - kind: ServiceAccount
    name: playpen-operator
    namespace: "playpen"
---
# Source: playpen/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: playpen-operator-runners
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [fleet.playpen.unbounded-cloud.io]
    resources: [claims]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [fleet.playpen.unbounded-cloud.io]
    resources: [pools]
    verbs: [list, watch]
  - apiGroups: [fleet.playpen.unbounded-cloud.io]
    resources: [pools/status]
    verbs: [update]
  # For the accounts of quotas, and the jobs that GitHub has reported.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
# Source: playpen/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: playpen-operator
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
rules:
  # RBAC cannot limit a create to one name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["playpen-operator-tls", "playpen-operator-identity"]
    verbs: [get]
  # To end what a token has open, and release its claims, once it is revoked.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["playpen-operator"]
    verbs: [get, list, watch, patch, update]
---
# Source: playpen/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: playpen-operator-runners
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: playpen-operator-runners
subjects:
  - kind: ServiceAccount
    name: playpen-operator
    namespace: "playpen"
---
# Source: playpen/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: playpen-operator
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: playpen-operator
subjects:
  - kind: ServiceAccount
    name: playpen-operator
    namespace: "playpen"
---
# Source: playpen/templates/operator-rbac.yaml
# Lets the operator read how to recognise the API server's front proxy.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: playpen-operator-authentication-reader
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    name: playpen-operator
    namespace: "playpen"
---
# Source: playpen/templates/operator.yaml
apiVersion: v1
kind: Service
metadata:
  name: playpen-operator
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: playpen-operator
  ports:
    - name: https
      port: 443
      targetPort: https
---
# Source: playpen/templates/device-plugin.yaml
# Gives runner pods /dev/net/tun and /dev/kvm, so that they need no privilege.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: playpen-device-plugin
  namespace: "playpen"
  labels:
    app.kubernetes.io/name: playpen-device-plugin
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: playpen-device-plugin
  updateStrategy:
    # Two on one node would take each other's sockets. Running machines do not need it.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: playpen-device-plugin
        app.kubernetes.io/part-of: playpen
        app.kubernetes.io/version: "0.1.0"
    spec:
      # For its pull secrets. Nothing is granted to it.
      serviceAccountName: playpen-runner
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      nodeSelector:
        kubernetes.io/os: linux
      # A Pool may tolerate any taint.
      tolerations:
        - operator: Exists
      containers:
        - name: device-plugin
          image: "localhost/playpen-operator:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [playpen, device-plugin, --device-dir=/host/dev]
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            limits: {memory: 128Mi}
          securityContext:
            # Root owns the kubelet's folder, and under SELinux only this type may call the kubelet.
            runAsUser: 0
            seLinuxOptions: {type: spc_t}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            # To see which devices there are. Its device cgroup lets it open none but terminals and the likes of null.
            - {name: dev, mountPath: /host/dev, readOnly: true}
            # These hide the node's terminals and shared memory.
            - {name: empty, mountPath: /host/dev/pts, readOnly: true}
            - {name: empty, mountPath: /host/dev/shm, readOnly: true}
      volumes:
        - name: plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins", type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: empty
          emptyDir: {}
---
# Source: playpen/templates/operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: playpen-operator
  namespace: "playpen"
  labels:
    app.kubernetes.io/name: playpen-operator
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: playpen-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: playpen-operator
        app.kubernetes.io/part-of: playpen
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: playpen-operator
      # Service links are PLAYPEN_* variables here, which could pass for settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: playpen-operator
      containers:
        - name: operator
          image: "localhost/playpen-operator:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - --control-plane-image=localhost/playpen-control-plane:0.1.0-{version}
            - --control-plane-service-account-name=playpen-control-plane
            - --listen-addr=:10250
            - --namespace=playpen
            - --probe-addr=:8080
            - --runner-image=localhost/playpen-runner:0.1.0
            - --runner-namespace=playpen
            - --runner-service-account-name=playpen-runner
            - --service-name=playpen-operator
            - --tls-secret-name=playpen-operator-tls
          ports:
            - name: https
              containerPort: 10250
            - name: probes
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Time for the API server to stop sending requests here.
            preStop:
              sleep: {seconds: 3}
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
---
# Source: playpen/templates/operator.yaml
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.playpen.unbounded-cloud.io
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
spec:
  # The operator fills in caBundle.
  group: playpen.unbounded-cloud.io
  version: v1alpha1
  groupPriorityMinimum: 1000
  versionPriority: 15
  service:
    name: playpen-operator
    namespace: "playpen"
    port: 443
---
# Source: playpen/templates/flow-schema.yaml
# The API server would count a waiting alloc against a priority level that others' renewals
# need. The operator bounds each caller itself.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: playpen
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: exempt}
  rules:
    - subjects:
        - {kind: Group, group: {name: "system:authenticated"}}
      resourceRules:
        - {apiGroups: [playpen.unbounded-cloud.io], resources: [allocs], verbs: [create], clusterScope: true}
