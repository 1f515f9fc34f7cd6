# Success rate and P99 from ingress-nginx, which needs --enable-metrics. It tells the sides apart
# only with a Canary's routing.nginx, and counts only the requests for that routing's Service.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: ingress-nginx
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency. Make it a bucket's edge.}
    - {name: ingress, description: The main Ingress's name.}
    - {name: namespaceLabel, default: exported_namespace, description: The label for the Ingress's namespace. It is namespace if your scrape honours labels.}
    - {name: service, default: "{{ service }}", description: "The Service behind the Ingress, where there is no Canary to name it."}
    - {name: errorCodes, default: "5..", description: "The codes that count as errors. 499 is a client that gave up."}
  # For both sides the backend is the main Ingress's, which leads to stable in a release. Its label is
  # exported_service if the scrape adds a service of its own.
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          nginx_ingress_controller_requests{
          {{ args.namespaceLabel }}="{{ namespace }}",
          ingress="{{ args.ingress }}",
          exported_service=~"{{ args.service }}(-stable)?",
          canary=~"{{ canaryPattern }}"}
          or nginx_ingress_controller_requests{
          {{ args.namespaceLabel }}="{{ namespace }}",
          ingress="{{ args.ingress }}",
          exported_service="",
          service=~"{{ args.service }}(-stable)?",
          canary=~"{{ canaryPattern }}"}
        errors: 'status=~"{{ args.errorCodes }}"'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          nginx_ingress_controller_request_duration_seconds{
          {{ args.namespaceLabel }}="{{ namespace }}",
          ingress="{{ args.ingress }}",
          exported_service=~"{{ args.service }}(-stable)?",
          canary=~"{{ canaryPattern }}"}
          or nginx_ingress_controller_request_duration_seconds{
          {{ args.namespaceLabel }}="{{ namespace }}",
          ingress="{{ args.ingress }}",
          exported_service="",
          service=~"{{ args.service }}(-stable)?",
          canary=~"{{ canaryPattern }}"}
      max: "{{ args.maxP99 }}"
