apiVersion: v1
kind: ServiceAccount
metadata:
  name: playpen-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
{{- include "playpen.pullSecrets" . }}
{{- $plane := include "playpen.controlPlane" . | fromJson }}
{{- range list .Values.runner.serviceAccountName $plane.serviceAccountName | uniq }}
---
# Runners hold no Kubernetes credentials, and nothing is granted to this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  namespace: {{ include "playpen.runnerNamespace" $ | quote }}
  labels:
    {{- include "playpen.labels" $ | nindent 4 }}
automountServiceAccountToken: false
{{- include "playpen.pullSecrets" $ }}
{{- end }}
