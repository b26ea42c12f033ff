# Bind this, with a ClusterRoleBinding, to whoever may claim machines.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: playpen-user
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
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
