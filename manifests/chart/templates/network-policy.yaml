{{- if ne (toString .Values.networkPolicy) "false" }}
# A second fence round what a guest or a control plane's holder might reach, if one broke out of its runner.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: playpen-runners
  namespace: {{ include "playpen.runnerNamespace" . | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  podSelector:
    matchExpressions:
      - {key: playpen.unbounded-cloud.io/pool, operator: Exists}
  # A runner only ever answers, so there is no rule for egress.
  policyTypes: [Ingress, Egress]
  ingress:
    # Tunnels, control planes' API servers, and probes.
    - ports:
        - {protocol: UDP, port: {{ .Values.runner.wireGuard.listenPort | default 51820 | int }}}
        - {protocol: TCP, port: 6443}
        - {protocol: TCP, port: 8080}
    # The control API.
    - ports:
        - {protocol: TCP, port: 9443}
      {{- /* No selector matches a pod on its node's network. The API itself takes only the operator's certificate. */}}
      {{- if not .Values.operator.hostNetwork }}
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
          podSelector:
            matchLabels:
              {{- include "playpen.operatorSelector" . | nindent 14 }}
      {{- end }}
{{- end }}
