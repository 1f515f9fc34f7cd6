# Success rate and P99 from Knative's queue-proxy, from Knative 1.19. Set request-metrics-protocol: prometheus
# in config-observability, and scrape each pod's port 9091. For an older Knative, use knative-legacy.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: knative
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency. Make it a bucket's edge.}
    - name: histogram
      default: kn_serving_invocation_duration_seconds
      description: In Knative 1.19.0 to 1.19.7 and in 1.20.0, it is kn_queueproxy_app_duration_seconds.
    - {name: namespaceLabel, default: namespace, description: The label for the pod's namespace.}
    - {name: podLabel, default: pod, description: The label for the pod's name.}
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          {{ args.histogram }}_count{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}"}
        errors: 'http_response_status_code=~"5.."'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          {{ args.histogram }}{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}"}
      max: "{{ args.maxP99 }}"
