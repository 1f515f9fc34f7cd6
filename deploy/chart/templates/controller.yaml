{{- $name := include "haldane.name" . }}
{{- $prometheus := .Values.prometheus }}
{{- if and (not $prometheus.url) (or $prometheus.secretName $prometheus.headers $prometheus.sigv4Region) }}
{{- fail "prometheus.secretName, .headers and .sigv4Region are for the default Prometheus: set prometheus.url too" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "haldane.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "haldane.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "haldane.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- include "haldane.strings" . | trim | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- include "haldane.strings" . | trim | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "haldane.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "haldane.selector" . | nindent 14 }}
      containers:
        - name: haldane
          {{- include "haldane.container" . | nindent 10 }}
          args:
            - controller
            - --listen={{ ternary "[::]" "0.0.0.0" .Values.ipv6 }}:8080
            - --lease={{ $name }}
            - --lease-duration={{ .Values.leaseDuration }}
            {{- include "haldane.providerArgs" . | nindent 12 }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- if not .Values.versionSecrets }}
            - --live-secrets
            {{- end }}
            {{- if not (include "haldane.keepsCrashLogs" .) }}
            - --no-crash-logs
            {{- end }}
            {{- if not (include "haldane.runsChecks" .) }}
            - --no-checks
            {{- end }}
            {{- if .Values.notifications.secretName }}
            - --notifications=/etc/haldane/notifications/notifications.yaml
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports: [{name: metrics, containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- $secrets := dict "prometheus" $prometheus.secretName "notifications" .Values.notifications.secretName }}
          {{- if values $secrets | compact }}
          volumeMounts:
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $volume }}, mountPath: /etc/haldane/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- end }}
          {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "haldane.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "haldane.selector" . | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "haldane.labels" . | nindent 4 }}
spec:
  selector: {{- include "haldane.selector" . | nindent 4 }}
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
