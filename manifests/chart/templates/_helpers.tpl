{{/*
Names carry no release prefix: a cluster has room for one Playpen, because an API
group has one APIService.
*/}}

{{- define "playpen.labels" -}}
app.kubernetes.io/part-of: playpen
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "playpen.operatorSelector" -}}
app.kubernetes.io/name: playpen-operator
{{- end }}

{{- define "playpen.operatorSubject" -}}
- kind: ServiceAccount
  name: playpen-operator
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "playpen.userRules" -}}
- apiGroups: [playpen.unbounded-cloud.io]
  resources: [allocs, deallocs, renewals, identities]
  verbs: [create]
# Callers see only their own claims.
- apiGroups: [playpen.unbounded-cloud.io]
  resources: [allocs]
  verbs: [list, watch]
- apiGroups: [playpen.unbounded-cloud.io]
  resources: [capacity]
  verbs: [list]
{{- end }}

{{/* The port of the public listener, or nothing if it has nothing to serve. */}}
{{- define "playpen.publicPort" -}}
{{- if or .Values.githubWebhookSecret .Values.identityIssuer }}{{ .Values.operator.publicPort | default 8081 | int }}{{ end }}
{{- end }}

{{- define "playpen.runnerNamespace" -}}
{{ .Values.runner.namespace | default .Release.Namespace }}
{{- end }}

{{/* As JSON. `helm upgrade --reuse-values` may leave the section out. */}}
{{- define "playpen.controlPlane" -}}
{{ merge (deepCopy (.Values.controlPlane | default dict)) (dict "serviceAccountName" "playpen-control-plane") | toJson }}
{{- end }}

{{/* The same for the device plugin. */}}
{{- define "playpen.devicePlugin" -}}
{{- $plugin := merge (deepCopy (.Values.devicePlugin | default dict)) (dict "pluginDir" "/var/lib/kubelet/device-plugins") }}
{{- set $plugin "enabled" (ne (toString $plugin.enabled) "false") | toJson }}
{{- end }}

{{/*
A private GKE cluster's API server reaches only ports 443 and 10250 of a pod. On the
node's own network, 10250 is the kubelet's.
*/}}
{{- define "playpen.httpsPort" -}}
{{ .Values.operator.httpsPort | default (.Values.operator.hostNetwork | default false | ternary 8443 10250) | int }}
{{- end }}

{{- define "playpen.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ "operator"), (list $ "runner") or (list $ "control-plane"). */}}
{{- define "playpen.image" -}}
{{- $root := first . }}
{{- $image := $root.Values.image -}}
{{ $image.registry | trimSuffix "/" }}/playpen-{{ last . }}:{{ include "playpen.flagValue" (list $image.tag) | default $root.Chart.AppVersion }}
{{- end }}

{{/*
The operator's arguments, as a YAML list. Only null and "" count as unset: 0 and
false are settings.
*/}}
{{- define "playpen.operatorArgs" -}}
{{- $operator := .Values.operator }}
{{- $runner := .Values.runner }}
{{- $plane := include "playpen.controlPlane" . | fromJson }}
{{- $public := include "playpen.publicPort" . }}
{{- $flags := dict
  "namespace" .Release.Namespace
  "listen-addr" (printf ":%s" (include "playpen.httpsPort" .))
  "probe-addr" (printf ":%d" (int $operator.probePort))
  "service-name" $operator.serviceName
  "tls-secret-name" $operator.tlsSecretName
  "playpen-ttl" .Values.ttl
  "max-ttl" .Values.maxTTL
  "max-waiting" .Values.maxWaiting
  "log-level" .Values.log.level
  "log-format" .Values.log.format
  "reconcile-interval" .Values.reconcileInterval
  "endpoint-address-types" .Values.endpointAddressTypes
  "quotas" .Values.quotas
  "public-listen-addr" (and $public (printf ":%s" $public))
  "github-webhook-secret-file" (and .Values.githubWebhookSecret "/etc/playpen/github/secret")
  "identity-issuer" .Values.identityIssuer

  "runner-namespace" (include "playpen.runnerNamespace" .)
  "runner-service-account-name" $runner.serviceAccountName
  "runner-image" ($runner.image | default (include "playpen.image" (list . "runner")))
  "runner-image-pull-policy" $runner.imagePullPolicy
  "runner-label-selector" $runner.labelSelector
  "runner-control-plane-tolerations" $runner.controlPlaneTolerations
  "runner-amd64-count" $runner.amd64Count
  "runner-arm64-count" $runner.arm64Count
  "runner-max-count" $runner.maxCount
  "runner-amd64-node-architecture" $runner.amd64NodeArchitecture
  "runner-arm64-node-architecture" $runner.arm64NodeArchitecture
  "runner-start-timeout" $runner.startTimeout
  "runner-cpus" $runner.cpus
  "runner-memory" $runner.memory
  "runner-disk-size" $runner.diskSize
  "runner-media-limit" $runner.mediaLimit
  "runner-accelerator" $runner.accelerator
  "runner-require-kvm" $runner.requireKVM
  "runner-privileged" $runner.privileged
  "runner-device-plugin" (ternary "" false (include "playpen.devicePlugin" . | fromJson).enabled)
  "runner-cpu-overcommit" $runner.cpuOvercommit
  "runner-disk-overcommit" $runner.diskOvercommit

  "runner-wireguard-host-port-start" $runner.wireGuard.hostPortStart
  "runner-wireguard-host-port-end" $runner.wireGuard.hostPortEnd
  "runner-wireguard-interface" $runner.wireGuard.interface
  "runner-wireguard-server-address" $runner.wireGuard.serverAddress
  "runner-wireguard-client-address" $runner.wireGuard.clientAddress
  "runner-wireguard-listen-port" $runner.wireGuard.listenPort
  "runner-vxlan-interface" $runner.vxlan.interface
  "runner-vxlan-vni" $runner.vxlan.vni
  "runner-vxlan-port" $runner.vxlan.port
  "runner-guest-mac" $runner.guest.mac
  "runner-guest-ipv4" $runner.guest.ipv4
  "runner-guest-subnet-mask" $runner.guest.subnetMask
  "runner-guest-gateway" $runner.guest.gateway
  "runner-guest-dns" $runner.guest.dns
  "runner-redfish-username" $runner.redfish.username
  "runner-redfish-device-id" $runner.redfish.deviceID

  "control-plane-versions" $plane.versions
  "control-plane-count" $plane.count
  "control-plane-image" ($plane.image | default (printf "%s-{version}" (include "playpen.image" (list . "control-plane"))))
  "control-plane-service-account-name" $plane.serviceAccountName
  "control-plane-node-architecture" $plane.nodeArchitecture
  "control-plane-memory-limit" $plane.memoryLimit
  "control-plane-apiserver-host-port-start" $plane.hostPortStart
  "control-plane-apiserver-host-port-end" $plane.hostPortEnd
}}
{{- $args := list }}
{{- range $flag, $value := $flags }}
  {{- with include "playpen.flagValue" (list $value) }}
    {{- $args = append $args (printf "--%s=%s" $flag .) }}
  {{- end }}
{{- end }}
{{- concat $args (.Values.extraArgs | default list) | toYaml }}
{{- end }}

{{/*
Takes (list VALUE), and writes it as a flag wants it. Numbers go through JSON,
because Helm itself would print a large one as 1.6e+07.
*/}}
{{- define "playpen.flagValue" -}}
{{- $value := first . }}
{{- if kindIs "string" $value }}{{ $value }}
{{- else if kindIs "slice" $value }}{{ join "," $value }}
{{- else if not (kindIs "invalid" $value) }}{{ toJson $value }}
{{- end }}
{{- end }}
