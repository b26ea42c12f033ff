# Bind this, with a ClusterRoleBinding, to whoever may claim machines.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: playpen-user
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
  annotations:
    # Where `playpen tokens create` puts its ServiceAccounts.
    playpen.unbounded-cloud.io/token-namespace: {{ .Release.Namespace | quote }}
rules:
  {{- include "playpen.userRules" . | nindent 2 }}
---
# For whoever may also see and end everybody's claims.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: playpen-admin
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
rules:
  {{- include "playpen.userRules" . | nindent 2 }}
  - apiGroups: [playpen.unbounded-cloud.io]
    resources: [revocations]
    verbs: [create]
{{- if .Values.users }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: playpen-users
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: playpen-user
subjects:
  {{- toYaml .Values.users | nindent 2 }}
{{- end }}
