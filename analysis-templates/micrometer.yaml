# Success rate and P99 of a Spring Boot service. P99 needs the buckets that
# management.metrics.distribution.percentiles-histogram.http.server.requests=true turns on. Their nearest
# edges to 500ms are 447ms and 537ms, so add one at the bound with
# management.metrics.distribution.slo.http.server.requests=500ms. MetricsFound warns while it is missing.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: micrometer
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency. Make it a bucket's edge.}
    - {name: namespaceLabel, default: namespace, description: The label for the pod's namespace.}
    - {name: podLabel, default: pod, description: The label for the pod's name.}
    - {name: probePaths, default: "/(actuator|livez|readyz)(/.*)?", description: A regular expression for the paths that are left out.}
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          http_server_requests_seconds_count{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          uri!~"{{ args.probePaths }}"}
        errors: 'status=~"5.."'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          http_server_requests_seconds{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          uri!~"{{ args.probePaths }}"}
      max: "{{ args.maxP99 }}"
