{{- $name := include "haldane.name" . }}
{{- $cluster := include "haldane.clusterName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "haldane.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "haldane.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, list, watch, update]}
{{- include "haldane.binding" (dict "root" . "role" (print $name "-lease") "roleKind" "Role" "namespace" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $cluster }}-credentials
  labels: {{- include "haldane.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- range append .Values.credentials.namespaces .Release.Namespace | uniq }}
{{- include "haldane.binding" (dict "root" $ "role" (print $cluster "-credentials") "namespace" .) }}
{{- end }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "haldane.binding" (dict "root" $ "role" (print $cluster "-controller") "namespace" .) }}
{{- end }}
{{- if .Values.watchNamespaces }}
---
# Cluster templates and Freezes, and the labels of namespaces, which both select by.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $cluster }}-templates
  labels: {{- include "haldane.labels" . | nindent 4 }}
rules:
  - {apiGroups: [haldane.dev, argoproj.io], resources: [clusteranalysistemplates], verbs: [list, watch]}
  - {apiGroups: [haldane.dev], resources: [freezes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
{{- include "haldane.binding" (dict "root" . "role" (print $cluster "-templates")) }}
{{- end }}
