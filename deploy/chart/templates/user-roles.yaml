{{- if .Values.shared.roles }}
# `haldane status`, `wait` and `history`. Kubernetes' own role `view` includes it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haldane-viewer
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [haldane.dev]
    resources: [canaries, fleets, freezes, analysisruns, analysistemplates, clusteranalysistemplates]
    verbs: [get, list, watch]
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
---
# Says yes or no to a release, and cannot skip a gate or change one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: haldane-approver}
rules:
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [get, list, watch, approve, abort, note]}
  - {apiGroups: [haldane.dev], resources: [fleets], verbs: [get, list, watch, approve, cancel]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
---
# Every command to a release, for people and pipelines. A Freeze holds against it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: haldane-operator}
rules:
  - apiGroups: [haldane.dev]
    resources: [canaries]
    verbs: [get, list, watch, abort, retry, approve, promote, pause, resume, rollback, note]
  - {apiGroups: [haldane.dev], resources: [fleets], verbs: [get, list, watch, approve, retry, ignore, cancel]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
---
# Makes and lifts Freezes, and sends a hotfix through one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: haldane-freezer}
rules:
  - {apiGroups: [haldane.dev], resources: [freezes], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [get, list, watch, override]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
---
# Writes Canaries and templates. Kubernetes' own `edit` and `admin` include it, as they may edit the Deployment.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haldane-editor
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [haldane.dev]
    resources: [canaries, canaries/scale, analysistemplates]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [abort, retry, pause, resume, rollback, note]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
{{- end }}
