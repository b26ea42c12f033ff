# The API server would count a waiting alloc against a priority level that others' renewals
# need. The operator bounds each caller itself.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: playpen
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: exempt}
  rules:
    - subjects:
        - {kind: Group, group: {name: "system:authenticated"}}
      resourceRules:
        - {apiGroups: [playpen.unbounded-cloud.io], resources: [allocs], verbs: [create], clusterScope: true}
