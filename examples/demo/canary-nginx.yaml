apiVersion: haldane.dev/v1
kind: Canary
metadata: {name: web}
spec:
  targetRef: {name: web}
  mode: InPlace
  routing:
    service: web
    nginx: {ingress: web}
    header: {name: x-canary, value: "true"}
  phases: [{percent: 25, traffic: 10}, {percent: 50}]
  analysis:
    interval: 5s # the default of 1m suits the usual 15s to 30s scrape
    templates:
      - {name: http, kind: ClusterAnalysisTemplate}
