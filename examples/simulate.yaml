# What `haldane simulate` plays when it is given no file. Of the Deployment, only these fields matter to it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 20
  strategy:
    rollingUpdate: {maxSurge: 2, maxUnavailable: 0}
---
apiVersion: haldane.dev/v1
kind: Canary
metadata: {name: web}
spec:
  targetRef: {name: web}
  analysis:
    templates:
      - {name: http, kind: ClusterAnalysisTemplate}
