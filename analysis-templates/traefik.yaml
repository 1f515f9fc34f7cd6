# Success rate and P99 from Traefik's service metrics. It tells the sides apart only with a Canary's
# routing.gateway.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: traefik
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "300ms", description: "The highest 99th percentile of latency. Traefik's default buckets are 100ms, 300ms, 1.2s and 5s."}
    - {name: serviceLabel, default: exported_service, description: Traefik's service label. It is service if your scrape adds none of its own.}
    - name: errorCodes
      default: 5..|4|12|13|14|15
      description: The codes that count as errors. The small ones are gRPC's, but for 2, which Traefik also gives a call that succeeds.
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          traefik_service_requests_total{
          {{ args.serviceLabel }}=~"(.*-svc-)?{{ namespace }}-{{ service }}-{{ side }}-[^@]*@.*"}
        errors: 'code=~"{{ args.errorCodes }}"'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          traefik_service_request_duration_seconds{
          {{ args.serviceLabel }}=~"(.*-svc-)?{{ namespace }}-{{ service }}-{{ side }}-[^@]*@.*"}
      max: "{{ args.maxP99 }}"
