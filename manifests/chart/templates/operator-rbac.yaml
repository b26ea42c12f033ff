apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: playpen-operator-runners
  namespace: {{ include "playpen.runnerNamespace" . | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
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
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: playpen-operator-runners
  namespace: {{ include "playpen.runnerNamespace" . | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: playpen-operator-runners
subjects:
  {{- include "playpen.operatorSubject" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: playpen-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit a create to one name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Values.operator.tlsSecretName | quote }}, {{ printf "%s-identity" .Values.operator.serviceName | quote }}]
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
    resourceNames: [{{ .Values.operator.serviceName | quote }}]
    verbs: [get, list, watch, patch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: playpen-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: playpen-operator
subjects:
  {{- include "playpen.operatorSubject" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: playpen-operator
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: playpen-operator
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: playpen-operator
subjects:
  {{- include "playpen.operatorSubject" . | nindent 2 }}
---
# Lets the operator read how to recognise the API server's front proxy.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: playpen-operator-authentication-reader
  namespace: kube-system
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  {{- include "playpen.operatorSubject" . | nindent 2 }}
