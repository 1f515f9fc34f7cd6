# Success rate and P99, to the first byte, from Linkerd's inbound proxy. Probes and the proxy's
# own admin port are left out. Linkerd takes gRPC's Unimplemented for a success.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: linkerd
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency. Make it a bucket's edge.}
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          response_total{
          direction="inbound",
          namespace="{{ namespace }}",
          deployment="{{ deployment }}",
          pod=~"{{ podFilter }}",
          route_name!="probe",
          target_port!="4191"}
        errors: 'classification="failure"'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          response_latency_ms{
          direction="inbound",
          namespace="{{ namespace }}",
          deployment="{{ deployment }}",
          pod=~"{{ podFilter }}",
          route_name!="probe",
          target_port!="4191"}
        unit: ms
      max: "{{ args.maxP99 }}"
