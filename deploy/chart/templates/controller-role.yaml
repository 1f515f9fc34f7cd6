# What `haldane controller` needs in the namespaces that it serves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "haldane.clusterName" . }}-controller
  labels: {{- include "haldane.labels" . | nindent 4 }}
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
  {{- if include "haldane.keepsCrashLogs" . }}
  # Only of a canary container that has exited, and of a check that has failed.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- end }}
  - {apiGroups: [""], resources: [services, namespaces], verbs: [list, watch]}
  # The watch asks only for those of haldane's own Services.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  {{- if .Values.routers }}
  - {apiGroups: [""], resources: [services], verbs: [get, create, update, delete]}
  {{- end }}
  {{- if include "haldane.runsChecks" . }}
  # Checks, and the Services by which they reach the new version.
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, delete]}
  {{- end }}
  {{- if has "gateway" .Values.routers }}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes, grpcroutes], verbs: [get, list, watch, update]}
  {{- end }}
  {{- if has "istio" .Values.routers }}
  - {apiGroups: [networking.istio.io], resources: [virtualservices], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [networking.istio.io], resources: [destinationrules], verbs: [get, list, watch, update]}
  {{- end }}
  {{- if has "nginx" .Values.routers }}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch, create, update, delete]}
  {{- end }}
  {{- if has "openshift" .Values.routers }}
  - {apiGroups: [route.openshift.io], resources: [routes], verbs: [get, list, watch, update]}
  {{- end }}
  {{- if has "statefulset" (.Values.workloads | default list) }}
  # The status names the revision that a replaced pod comes back on. Only an unready pod is deleted, or one of `abort --now`.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [statefulsets/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- if has "knative" (.Values.workloads | default list) }}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get, list, watch, patch]}
  - {apiGroups: [serving.knative.dev], resources: [revisions], verbs: [list, watch, patch]}
  {{- end }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # For each revision's copies. The watch asks for metadata alone.
  - {apiGroups: [""], resources: [configmaps{{ if .Values.versionSecrets }}, secrets{{ end }}], verbs: [get, list, watch, create]}
  # Only once a Canary refers to one of their templates.
  - {apiGroups: [argoproj.io], resources: [analysistemplates, clusteranalysistemplates], verbs: [list, watch]}
  - {apiGroups: [flagger.app], resources: [metrictemplates], verbs: [list, watch]}
  # Before adoption, to find another tool that drives the Deployment.
  - {apiGroups: [flagger.app], resources: [canaries], verbs: [list]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
