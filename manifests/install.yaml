# Generated from manifests/chart by hack/manifests. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: playpen
  labels:
    # Runner pods use NET_ADMIN, a host port and /dev/net/tun.
    pod-security.kubernetes.io/enforce: privileged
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
# Source: playpen/templates/crds.yaml
# Generated from the Rust types by hack/manifests. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: claims.fleet.playpen.unbounded-cloud.io
spec:
  group: fleet.playpen.unbounded-cloud.io
  names: {kind: Claim, plural: claims, singular: claim}
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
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
    resources: [allocs, deallocs]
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
---
# Source: playpen/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: playpen-operator-tls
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
  name: playpen-operator-tls
  namespace: "playpen"
  labels:
    app.kubernetes.io/part-of: playpen
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: playpen-operator-tls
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
  replicas: 1
  strategy:
    # Two operators would each fill the pools.
    type: Recreate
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
      containers:
        - name: operator
          image: "localhost/playpen-operator:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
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
