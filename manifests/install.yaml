# Generated from manifests/chart by hack/manifests. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: playpen
  labels:
    # Runner pods use NET_ADMIN, a host port and /dev/net/tun.
    pod-security.kubernetes.io/enforce: privileged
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
rules:
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [allocs, deallocs, renewals]
    verbs: [create]
  # Callers see only their own claims.
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [allocs]
    verbs: [list, watch]
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [capacity]
    verbs: [list]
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
    resourceNames: ["playpen-operator-tls"]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["playpen-operator"]
    verbs: [list, watch, update]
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
            - --listen-addr=:8443
            - --namespace=playpen
            - --probe-addr=:8080
            - --runner-image=localhost/playpen-runner:0.1.0
            - --runner-namespace=playpen
            - --runner-service-account-name=playpen-runner
            - --service-name=playpen-operator
            - --tls-secret-name=playpen-operator-tls
          ports:
            - name: https
              containerPort: 8443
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
