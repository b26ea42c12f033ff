apiVersion: apps/v1
kind: Deployment
metadata:
  name: playpen-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "playpen.operatorSelector" . | nindent 4 }}
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    {{- if .Values.operator.hostNetwork }}
    # A new replica may need the node, and so the ports, of an old one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "playpen.operatorSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "playpen.operatorSelector" . | nindent 8 }}
        {{- include "playpen.labels" . | nindent 8 }}
    spec:
      serviceAccountName: playpen-operator
      {{- if .Values.operator.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # Service links are PLAYPEN_* variables here, which could pass for settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "playpen.operatorSelector" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "playpen.image" (list . "operator") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "playpen.operatorArgs" . | nindent 12 }}
          {{- with .Values.otlpEndpoint }}
          env:
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: {{ . | quote }}
          {{- end }}
          ports:
            - name: https
              containerPort: {{ include "playpen.httpsPort" . }}
            - name: probes
              containerPort: {{ .Values.operator.probePort }}
            {{- with include "playpen.publicPort" . }}
            - name: public
              containerPort: {{ . }}
            {{- end }}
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
          lifecycle:
            # Time for the API server to stop sending requests here.
            preStop:
              sleep: {seconds: 3}
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      {{- with .Values.githubWebhookSecret }}
          volumeMounts:
            - {name: github, mountPath: /etc/playpen/github, readOnly: true}
      volumes:
        - name: github
          secret:
            secretName: {{ . | quote }}
      {{- end }}
      {{- with .Values.operator.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.operator.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.operator.serviceName }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "playpen.operatorSelector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: https
{{- if include "playpen.publicPort" . }}
---
# For an Ingress. It reaches only the webhook and the issuer's documents.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.operator.serviceName }}-public
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "playpen.operatorSelector" . | nindent 4 }}
  ports:
    - name: http
      port: 80
      targetPort: public
{{- end }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.playpen.unbounded-cloud.io
  labels:
    {{- include "playpen.labels" . | nindent 4 }}
spec:
  # The operator fills in caBundle.
  group: playpen.unbounded-cloud.io
  version: v1alpha1
  groupPriorityMinimum: 1000
  versionPriority: 15
  service:
    name: {{ .Values.operator.serviceName }}
    namespace: {{ .Release.Namespace | quote }}
    port: 443
