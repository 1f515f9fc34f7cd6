# What a fleet's hub needs in a member. Apply it in the Canary's namespace.
# It cannot edit the Canary, skip a gate or read a Secret: it reads the status, and lets a release go on, stop or start again.
apiVersion: v1
kind: ServiceAccount
metadata: {name: haldane-hub}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: haldane-hub
  annotations: {kubernetes.io/service-account.name: haldane-hub}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: haldane-hub}
rules:
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [get, permit, cancel, rejoin]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: haldane-hub}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: haldane-hub}
subjects: [{kind: ServiceAccount, name: haldane-hub}]
