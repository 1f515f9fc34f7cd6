{{- if .Values.shared.upgradeCRDs }}
{{- $name := print (include "haldane.name" .) "-crds" }}
{{- $cluster := print (include "haldane.clusterName" .) "-crds" }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $cluster }}
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range list "canaries" "analysistemplates" "clusteranalysistemplates" "fleets" "freezes" "analysisruns" }}
      - {{ . }}.haldane.dev
      {{- end }}
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $cluster }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $cluster }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels: {{- include "haldane.strings" .Values.podLabels | trim | nindent 8 }}
      # A mesh's proxy would keep the Job from ending.
      annotations:
        {{- $unmeshed := dict "sidecar.istio.io/inject" "false" "linkerd.io/inject" "disabled" }}
        {{- include "haldane.strings" (merge $unmeshed .Values.podAnnotations) | indent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "haldane.pod" . | nindent 6 }}
      containers:
        - name: haldane
          {{- include "haldane.container" . | nindent 10 }}
          args: [upgrade-crds]
{{- end }}
