{{- $name := include "haldane.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "haldane.labels" . | nindent 4 }}
    {{- include "haldane.strings" $monitoring.labels | indent 4 }}
spec:
  selector:
    matchLabels: {{- include "haldane.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.interval }}
      # Or each Canary's `namespace` would be replaced by the controller's.
      honorLabels: true
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "haldane.labels" . | nindent 4 }}
    {{- include "haldane.strings" $monitoring.labels | indent 4 }}
spec:
  groups:
    {{- range $path := list "files/alerts.yaml" "files/recording.yaml" }}
    {{- ($.Files.Get $path | fromYaml).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
{{- if $monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboards
  namespace: {{ $monitoring.dashboardNamespace | default .Release.Namespace | quote }}
  labels:
    {{- include "haldane.labels" . | nindent 4 }}
    {{- include "haldane.strings" $monitoring.dashboardLabels | indent 4 }}
  {{- with $monitoring.dashboardAnnotations }}
  annotations: {{- include "haldane.strings" . | indent 4 }}
  {{- end }}
data: {{- (.Files.Glob "files/*.json").AsConfig | nindent 2 }}
{{- end }}
