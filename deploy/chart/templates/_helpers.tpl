{{- define "haldane.name" -}}
{{ ternary .Release.Name (print .Release.Name "-haldane") (contains "haldane" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* For what has no namespace, and so must differ between two installs. */}}
{{- define "haldane.clusterName" -}}
{{ include "haldane.name" . }}{{ if ne .Release.Namespace "haldane" }}-{{ .Release.Namespace }}{{ end }}
{{- end }}

{{- define "haldane.selector" -}}
app.kubernetes.io/name: haldane
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "haldane.labels" -}}
{{ include "haldane.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Helm reads every number as a float, and would print a long one with an exponent. */}}
{{- define "haldane.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* Labels and annotations, whose values must be strings however they were written. */}}
{{- define "haldane.strings" -}}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{ $key | quote }}: {{ include "haldane.text" $value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* What the controller's pods and the hook's have in common. Both meet the restricted Pod Security level. */}}
{{- define "haldane.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- with .Values.runAsUser }}
  runAsUser: {{ int64 . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- include "haldane.strings" . | trim | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "haldane.container" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
image: {{ print .Values.image.repository ":" (include "haldane.text" $tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{/* Binds the controller to a role. It takes `root` and `role`, and optionally `roleKind` and `namespace`. */}}
{{- define "haldane.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if .namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ .role }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "haldane.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .roleKind | default "ClusterRole" }}, name: {{ .role }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "haldane.name" .root }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{/* An upgrade with --reuse-values has no such value, and gets the default. */}}
{{- define "haldane.keepsCrashLogs" -}}
{{- if ne (toString .Values.crashLogs) "false" }}true{{ end }}
{{- end }}

{{- define "haldane.runsChecks" -}}
{{- if ne (toString .Values.checks) "false" }}true{{ end }}
{{- end }}

{{/* The flags that the controller and the sidecar have in common. */}}
{{- define "haldane.providerArgs" -}}
{{- $prometheus := .Values.prometheus -}}
- --log-format={{ .Values.logFormat }}
{{- with $prometheus.url }}
- {{ print "--prometheus-url=" . | replace "$" "$$" | quote }}
{{- end }}
{{- with $prometheus.sigv4Region }}
- --prometheus-sigv4-region={{ . }}
{{- end }}
{{- with $prometheus.lag }}
- --prometheus-lag={{ . }}
{{- end }}
{{- if $prometheus.secretName }}
- --prometheus-credentials=/etc/haldane/prometheus
{{- end }}
{{- range $header, $value := $prometheus.headers }}
{{- if not (kindIs "invalid" $value) }}
- {{ print "--prometheus-header=" $header "=" (include "haldane.text" $value) | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- range .Values.allowAddresses }}
- {{ print "--allow-address=" . | quote }}
{{- end }}
{{- end }}
