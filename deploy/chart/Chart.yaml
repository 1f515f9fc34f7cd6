apiVersion: v2
name: haldane
description: Releases Kubernetes Deployments as progressive canaries, gated on metrics
type: application
version: 0.1.0
appVersion: 0.1.0
# The guard is a ValidatingAdmissionPolicy.
kubeVersion: ">=1.30.0-0"
