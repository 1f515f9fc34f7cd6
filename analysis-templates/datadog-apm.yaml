# Success rate and P99 from Datadog APM, for pods with unified service tagging. APM tells the sides
# apart only by version, so give the Canary revisionLabel: tags.datadoghq.com/version.
# The keys are DD_API_KEY and DD_APP_KEY, unless you add a secretRef.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: datadog-apm
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency.}
    - {name: span, default: "http.request", description: "The name of the service's entry span, such as servlet.request."}
  metrics:
    - name: success-rate
      datadog:
        bad: "sum:trace.{{ args.span }}.errors{env:{{ labels.tags.datadoghq.com/env }},service:{{ labels.tags.datadoghq.com/service }},version:{{ labels.tags.datadoghq.com/version }},!resource_name:*/health,!resource_name:*/healthz,!resource_name:*/healthcheck,!resource_name:*/health_check,!resource_name:*/ready,!resource_name:*/readyz,!resource_name:*/readiness,!resource_name:*/live,!resource_name:*/livez,!resource_name:*/liveness,!resource_name:*/health/*}.as_count()"
        total: "sum:trace.{{ args.span }}.hits{env:{{ labels.tags.datadoghq.com/env }},service:{{ labels.tags.datadoghq.com/service }},version:{{ labels.tags.datadoghq.com/version }},!resource_name:*/health,!resource_name:*/healthz,!resource_name:*/healthcheck,!resource_name:*/health_check,!resource_name:*/ready,!resource_name:*/readyz,!resource_name:*/readiness,!resource_name:*/live,!resource_name:*/livez,!resource_name:*/liveness,!resource_name:*/health/*}.as_count()"
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      datadog:
        query: "p99:trace.{{ args.span }}{env:{{ labels.tags.datadoghq.com/env }},service:{{ labels.tags.datadoghq.com/service }},version:{{ labels.tags.datadoghq.com/version }},!resource_name:*/health,!resource_name:*/healthz,!resource_name:*/healthcheck,!resource_name:*/health_check,!resource_name:*/ready,!resource_name:*/readyz,!resource_name:*/readiness,!resource_name:*/live,!resource_name:*/livez,!resource_name:*/liveness,!resource_name:*/health/*}"
        total: "sum:trace.{{ args.span }}.hits{env:{{ labels.tags.datadoghq.com/env }},service:{{ labels.tags.datadoghq.com/service }},version:{{ labels.tags.datadoghq.com/version }},!resource_name:*/health,!resource_name:*/healthz,!resource_name:*/healthcheck,!resource_name:*/health_check,!resource_name:*/ready,!resource_name:*/readyz,!resource_name:*/readiness,!resource_name:*/live,!resource_name:*/livez,!resource_name:*/liveness,!resource_name:*/health/*}.as_count()"
      max: "{{ args.maxP99 }}"
