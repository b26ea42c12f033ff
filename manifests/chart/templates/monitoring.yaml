{{- $monitoring := .Values.monitoring | default dict }}
{{- $labels := merge (include "playpen.labels" . | fromYaml) ($monitoring.labels | default dict) }}
{{- if $monitoring.serviceMonitor }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.operator.serviceName }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/component: metrics
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "playpen.operatorSelector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.operator.probePort }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: playpen
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: metrics
      app.kubernetes.io/part-of: playpen
  endpoints:
    - port: metrics
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: playpen
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: playpen-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    # What Grafana's sidecar looks for.
    grafana_dashboard: "1"
    {{- toYaml $labels | nindent 4 }}
data:
  playpen.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
