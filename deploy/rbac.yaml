# What `haldane controller` needs. Bind it to the controller's user or ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: haldane-controller}
rules:
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [list, watch, patch]}
  - {apiGroups: [haldane.dev], resources: [canaries/status, analysisruns/status], verbs: [update]}
  - {apiGroups: [haldane.dev], resources: [analysistemplates, clusteranalysistemplates], verbs: [list, watch]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, list, watch, create, delete]}
  # `create` is only used as a dry run, to see the guard refuse it.
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, watch, create]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services, namespaces], verbs: [list, watch]}
  # Only for metrics with a secretRef. Move it into Roles to keep it to some namespaces.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Before adoption, to find another tool that drives the Deployment.
  - {apiGroups: [flagger.app], resources: [canaries], verbs: [list]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
---
# For people and pipelines: status, wait, and every command. Drop a verb to withhold that command.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: haldane-operator}
rules:
  - apiGroups: [haldane.dev]
    resources: [canaries]
    verbs: [get, list, watch, abort, retry, approve, promote, pause, resume]
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
