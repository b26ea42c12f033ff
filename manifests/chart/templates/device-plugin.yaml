{{- $plugin := include "playpen.devicePlugin" . | fromJson }}
{{- if $plugin.enabled }}
# Gives runner pods /dev/net/tun and /dev/kvm, so that they need no privilege.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: playpen-device-plugin
  namespace: {{ include "playpen.runnerNamespace" . | quote }}
  labels:
    app.kubernetes.io/name: playpen-device-plugin
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: playpen-device-plugin
  updateStrategy:
    # Two on one node would take each other's sockets. Running machines do not need it.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: playpen-device-plugin
        {{- include "playpen.labels" . | nindent 8 }}
    spec:
      # For its pull secrets. Nothing is granted to it.
      serviceAccountName: {{ .Values.runner.serviceAccountName }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      {{- with $plugin.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") ($plugin.nodeSelector | default dict) | toYaml | nindent 8 }}
      # A Pool may tolerate any taint.
      tolerations:
        - operator: Exists
      containers:
        - name: device-plugin
          image: {{ include "playpen.image" (list . "operator") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [playpen, device-plugin, --device-dir=/host/dev]
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            limits: {memory: 128Mi}
          securityContext:
            # Root owns the kubelet's folder, and under SELinux only this type may call the kubelet.
            runAsUser: 0
            seLinuxOptions: {type: spc_t}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            # To see which devices there are. Its device cgroup lets it open none but terminals and the likes of null.
            - {name: dev, mountPath: /host/dev, readOnly: true}
            # These hide the node's terminals and shared memory.
            - {name: empty, mountPath: /host/dev/pts, readOnly: true}
            - {name: empty, mountPath: /host/dev/shm, readOnly: true}
      volumes:
        - name: plugins
          hostPath: {path: {{ $plugin.pluginDir | quote }}, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: empty
          emptyDir: {}
{{- if ne (toString .Values.networkPolicy) "false" }}
---
# The plugin needs no network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: playpen-device-plugin
  namespace: {{ include "playpen.runnerNamespace" . | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: playpen-device-plugin
  policyTypes: [Ingress, Egress]
{{- end }}
{{- end }}
