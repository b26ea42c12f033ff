# A drain waits for claims to end. Idle machines are not selected, so they stay evictable.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: playpen-claimed
  namespace: {{ include "playpen.runnerNamespace" . | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  # More than there can be. `maxUnavailable: 0` works only for pods whose owner has a scale.
  minAvailable: 1000000
  selector:
    matchLabels:
      playpen.unbounded-cloud.io/allocated: "true"
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: playpen-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "playpen.operatorSelector" . | nindent 6 }}
