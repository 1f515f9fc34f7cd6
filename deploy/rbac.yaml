# Generated from the chart by `make generate`. For a controller outside the cluster, bind haldane-controller to its user.
---
# What `haldane controller` needs in the namespaces that it serves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haldane-controller
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [list, watch, patch]}
  - {apiGroups: [haldane.dev], resources: [canaries/status, analysisruns/status, fleets/status], verbs: [update]}
  - {apiGroups: [haldane.dev], resources: [analysistemplates, clusteranalysistemplates, fleets, freezes], verbs: [list, watch]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, list, watch, create, patch, delete]}
  # A release in place makes and scales the Deployment's ReplicaSets, and keeps its status true.
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [apps], resources: [deployments/status], verbs: [patch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  # A Canary's pods are watched while it releases. `create` is only used as a dry run.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create]}
  # Only of a canary container that has exited, and of a check that has failed.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [services, namespaces], verbs: [list, watch]}
  # The watch asks only for those of haldane's own Services.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, update, delete]}
  # Checks, and the Services by which they reach the new version.
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, delete]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes, grpcroutes], verbs: [get, list, watch, update]}
  - {apiGroups: [networking.istio.io], resources: [virtualservices], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [networking.istio.io], resources: [destinationrules], verbs: [get, list, watch, update]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [route.openshift.io], resources: [routes], verbs: [get, list, watch, update]}
  # The status names the revision that a replaced pod comes back on. Only an unready pod is deleted, or one of `abort --now`.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [statefulsets/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get, list, watch, patch]}
  - {apiGroups: [serving.knative.dev], resources: [revisions], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # For each revision's copies. The watch asks for metadata alone.
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch, create]}
  # Only once a Canary refers to one of their templates.
  - {apiGroups: [argoproj.io], resources: [analysistemplates, clusteranalysistemplates], verbs: [list, watch]}
  - {apiGroups: [flagger.app], resources: [metrictemplates], verbs: [list, watch]}
  # Before adoption, to find another tool that drives the Deployment.
  - {apiGroups: [flagger.app], resources: [canaries], verbs: [list]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
---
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
