{{- $sidecar := .Values.sidecar | default dict }}
{{- if $sidecar.enabled }}
{{- $name := print (include "haldane.name" .) "-sidecar" }}
{{- $prometheus := .Values.prometheus }}
{{- $selector := dict "app.kubernetes.io/name" "haldane-sidecar" "app.kubernetes.io/instance" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "haldane.labels" . | nindent 4 }}
  {{- with (.Values.serviceAccount | default dict).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "haldane.labels" . | nindent 4 }}
data:
  templates.yaml: {{ print (.Files.Get "files/analysis-templates.yaml") "---\n" ($sidecar.templates | default "") | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "haldane.labels" . | nindent 4 }}
spec:
  # Runs are kept in memory, so a second pod would have runs of its own.
  replicas: 1
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml $selector | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- include "haldane.strings" . | trim | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- include "haldane.strings" . | trim | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      {{- include "haldane.pod" . | nindent 6 }}
      containers:
        - name: haldane
          {{- include "haldane.container" . | nindent 10 }}
          args:
            - sidecar
            - --file=/etc/haldane/templates/templates.yaml
            - --token-file=/etc/haldane/token/token
            - --listen={{ ternary "[::]" "0.0.0.0" .Values.ipv6 }}:8780
            {{- include "haldane.providerArgs" . | nindent 12 }}
            {{- range $sidecar.args }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports: [{name: haldane, containerPort: 8780}]
          readinessProbe:
            httpGet: {path: /readyz, port: haldane}
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: templates, mountPath: /etc/haldane/templates, readOnly: true}
            - {name: token, mountPath: /etc/haldane/token, readOnly: true}
            {{- if $prometheus.secretName }}
            - {name: prometheus, mountPath: /etc/haldane/prometheus, readOnly: true}
            {{- end }}
      volumes:
        - {name: templates, configMap: {name: {{ $name }}}}
        - name: token
          secret: {secretName: {{ required "sidecar.tokenSecretName: name a Secret in this namespace whose key `token` callers must send" $sidecar.tokenSecretName | quote }}}
        {{- with $prometheus.secretName }}
        - {name: prometheus, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $selector | nindent 4 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports: [{name: http, port: 8780, targetPort: haldane}]
{{- end }}
