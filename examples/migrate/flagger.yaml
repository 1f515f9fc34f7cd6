# What a team has in Flagger. Try: haldane convert examples/migrate/flagger.yaml
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata: {name: queue, namespace: flagger-system}
spec:
  provider: {type: prometheus}
  query: max(max_over_time(queue_depth{deployment="{{ target }}",queue="{{ variables.queue }}"}[{{ interval }}]))
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: web, namespace: shop}
spec:
  provider: istio
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  service: {port: 80}
  analysis:
    interval: 30s
    threshold: 5
    stepWeight: 20
    maxWeight: 50
    metrics:
      - {name: request-success-rate, thresholdRange: {min: 99.5}}
      - {name: request-duration, thresholdRange: {max: 250}}
      - name: orders waiting
        templateRef: {name: queue, namespace: flagger-system}
        templateVariables: {queue: orders}
        thresholdRange: {max: 100}
    webhooks:
      - name: smoke
        type: pre-rollout
        url: http://loadtester.shop/
        metadata: {type: bash, cmd: "curl -f http://web-canary/healthz"}
      - name: load
        url: http://loadtester.shop/
        metadata: {cmd: "hey -z 1m -q 10 -c 2 http://web-canary.shop/"}
      - {name: notes, url: "http://wiki.shop/releases"}
      - {name: ask, type: confirm-promotion, url: "http://loadtester.shop/gate/check"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: loadtester, namespace: shop}
spec:
  selector: {matchLabels: {app: loadtester}}
  template:
    metadata: {labels: {app: loadtester}}
    spec:
      containers: [{name: loadtester, image: "shop/flagger-loadtester:0.39.0"}]
