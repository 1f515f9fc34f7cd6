# Success rate and P99 from OpenTelemetry's HTTP server conventions. Over OTLP, promote the pod's
# name and namespace to labels, and set podLabel: k8s_pod_name and namespaceLabel: k8s_namespace_name.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: opentelemetry-http
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency. Make it a bucket's edge.}
    - {name: namespaceLabel, default: namespace, description: The label for the pod's namespace.}
    - {name: podLabel, default: pod, description: The label for the pod's name.}
    - {name: probePaths, default: "/(healthz?|readyz?|livez?|ping|metrics)(/.*)?", description: A regular expression for the paths that are left out.}
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          http_server_request_duration_seconds_count{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          http_route!~"{{ args.probePaths }}"}
        # A request that fails before any response has no status code, and is an error too.
        errors: 'http_response_status_code!~"[1-4].."'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          http_server_request_duration_seconds{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          http_route!~"{{ args.probePaths }}"}
      max: "{{ args.maxP99 }}"
