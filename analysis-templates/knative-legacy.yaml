# Success rate and P99 from Knative's queue-proxy, up to Knative 1.18. Scrape each pod's port 9091.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: knative-legacy
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency. Make it a bucket's edge.}
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          revision_request_count{
          namespace_name="{{ namespace }}",
          revision_name="{{ workload }}"}
        errors: 'response_code=~"5.."'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          revision_request_latencies{
          namespace_name="{{ namespace }}",
          revision_name="{{ workload }}"}
        unit: ms
      max: "{{ args.maxP99 }}"
