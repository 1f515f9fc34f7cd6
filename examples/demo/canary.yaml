apiVersion: haldane.dev/v1
kind: Canary
metadata: {name: web}
spec:
  targetRef: {name: web}
  mode: InPlace
  phases: [{percent: 25}, {percent: 50}]
  analysis:
    interval: 5s # the default of 1m suits the usual 15s to 30s scrape
    templates:
      - {name: http, kind: ClusterAnalysisTemplate}
