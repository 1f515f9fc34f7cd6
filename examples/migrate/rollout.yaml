# What a team has in Argo Rollouts. Try: haldane convert examples/migrate/rollout.yaml
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: errors, namespace: shop}
spec:
  args: [{name: service}]
  metrics:
    - name: errors
      interval: 1m
      count: 5
      failureLimit: 1
      successCondition: result[0] < 0.01
      provider:
        prometheus:
          query: |
            (sum(rate(http_requests_total{service="{{args.service}}",code=~"5.."}[1m])) or vector(0))
            / sum(rate(http_requests_total{service="{{args.service}}"}[1m]))
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: web, namespace: shop}
spec:
  replicas: 8
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: "web:1"}]
  strategy:
    canary:
      maxSurge: 2
      maxUnavailable: 0
      stableService: web
      canaryService: web-next
      scaleDownDelaySeconds: 60
      trafficRouting: {nginx: {stableIngress: web}}
      analysis:
        templates: [{templateName: errors}]
        args: [{name: service, value: web-next}]
      steps:
        - setWeight: 25
        - pause: {duration: 5m}
        - pause: {duration: 30}
        - setWeight: 50
        - pause: {}
