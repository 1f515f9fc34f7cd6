---
# A business metric: the share of checkouts that end in an order, compared with stable's.
# It catches a release that answers 200 and sells nothing.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: conversion
spec:
  args:
    - {name: attempts, default: checkouts_started_total, description: The counter of attempts.}
    - {name: successes, default: orders_placed_total, description: The counter of those that succeeded.}
    - {name: minRate, default: "1%", description: "The lowest rate that passes, whatever stable has."}
    - {name: maxDrop, default: "20%", description: How far below stable's rate it may be.}
    - {name: minAttempts, default: "500", description: How many attempts each side needs for a verdict.}
  metrics:
    - name: conversion
      prometheus:
        # A canary that has sold nothing has no such series, and its rate is 0.
        query: >-
          (sum(increase({{ args.successes }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}])) or vector(0))
          / sum(increase({{ args.attempts }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}]))
        total: sum(increase({{ args.attempts }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}]))
      min: "{{ args.minRate }}"
      versusStable: "{{ args.maxDrop }}"
      minCount: "{{ args.minAttempts }}"
---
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
---
# Success rate and P99 of a gRPC server with the go-grpc-middleware metrics, or their Java and Python ports.
# P99 needs the handling-time histogram turned on, and leaves streams out.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: grpc
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency. Make it a bucket's edge.}
    - {name: namespaceLabel, default: namespace, description: The label for the pod's namespace.}
    - {name: podLabel, default: pod, description: The label for the pod's name.}
    - {name: codeLabel, default: grpc_code, description: "The counter's label for the status. It is code in the Python port's legacy mode."}
    - name: errorCodes
      default: (?i)Unknown|Deadline_?Exceeded|Unimplemented|Internal|Unavailable|Data_?Loss
      description: The codes that are the server's fault. Go writes DataLoss, and the ports DATA_LOSS.
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          grpc_server_handled_total{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          grpc_service!="grpc.health.v1.Health"}
        errors: '{{ args.codeLabel }}=~"{{ args.errorCodes }}"'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          grpc_server_handling_seconds{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          grpc_service!="grpc.health.v1.Health",
          grpc_type=~"unary|UNARY"}
          or grpc_server_handled_latency_seconds{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          grpc_service!="grpc.health.v1.Health",
          grpc_type="UNARY"}
      max: "{{ args.maxP99 }}"
---
# The http template with the judge, which also rolls back a canary that has clearly more errors or more
# slow requests than stable while it is inside the bounds.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: http-judge
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "70%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: 500ms, description: The highest 99th percentile of latency. Make it a bucket's edge.}
    - {name: floor, default: "0.1%", description: "What the judge adds to stable's bad share. More decides sooner, and sees less."}
    - {name: routeLabel, default: "", description: "A label, such as route, whose values' errors are also judged one by one."}
    - {name: counter, default: http_requests_total, description: The counter of requests.}
    - {name: histogram, default: http_request_duration_seconds, description: "The histogram of latency, without _bucket."}
    - {name: histogramUnit, default: s, description: "The unit of its buckets, s or ms."}
    - {name: codeLabel, default: code, description: The counter's label for the status code.}
    - {name: errorCodes, default: "5..", description: A regular expression for the codes that count as errors.}
    - {name: namespaceLabel, default: namespace, description: The label for the pod's namespace.}
    - {name: podLabel, default: pod, description: The label for the pod's name.}
    - {name: pathLabel, default: path, description: "The label for the path, unless it is handler, route or uri."}
    # Probes always succeed and are fast, so they would pass a canary that no user has reached.
    - name: probePaths
      default: /(healthz?|readyz?|livez?|ping|metrics|actuator/(health|prometheus))(/.*)?
      description: A regular expression for the paths that are left out.
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          {{ args.counter }}{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          {{ args.pathLabel }}!~"{{ args.probePaths }}",
          handler!~"{{ args.probePaths }}",
          route!~"{{ args.probePaths }}",
          uri!~"{{ args.probePaths }}"}
        errors: '{{ args.codeLabel }}=~"{{ args.errorCodes }}"'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
      judge: {floor: "{{ args.floor }}", by: "{{ args.routeLabel }}"}
    - name: p99
      prometheus:
        histogram: >-
          {{ args.histogram }}{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          {{ args.pathLabel }}!~"{{ args.probePaths }}",
          handler!~"{{ args.probePaths }}",
          route!~"{{ args.probePaths }}",
          uri!~"{{ args.probePaths }}"}
        quantile: 0.99
        unit: "{{ args.histogramUnit }}"
      max: "{{ args.maxP99 }}"
      judge: {floor: "{{ args.floor }}"}
---
# Success rate and P99 latency of an HTTP service that Prometheus scrapes pod by pod.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: http
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: 500ms, description: The highest 99th percentile of latency. Make it a bucket's edge.}
    - {name: counter, default: http_requests_total, description: The counter of requests.}
    - {name: histogram, default: http_request_duration_seconds, description: "The histogram of latency, without _bucket."}
    - {name: histogramUnit, default: s, description: "The unit of its buckets, s or ms."}
    - {name: codeLabel, default: code, description: The counter's label for the status code.}
    - {name: errorCodes, default: "5..", description: A regular expression for the codes that count as errors.}
    - {name: namespaceLabel, default: namespace, description: The label for the pod's namespace.}
    - {name: podLabel, default: pod, description: The label for the pod's name.}
    - {name: pathLabel, default: path, description: "The label for the path, unless it is handler, route or uri."}
    # Probes always succeed and are fast, so they would pass a canary that no user has reached.
    - name: probePaths
      default: /(healthz?|readyz?|livez?|ping|metrics|actuator/(health|prometheus))(/.*)?
      description: A regular expression for the paths that are left out.
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          {{ args.counter }}{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          {{ args.pathLabel }}!~"{{ args.probePaths }}",
          handler!~"{{ args.probePaths }}",
          route!~"{{ args.probePaths }}",
          uri!~"{{ args.probePaths }}"}
        errors: '{{ args.codeLabel }}=~"{{ args.errorCodes }}"'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          {{ args.histogram }}{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          {{ args.pathLabel }}!~"{{ args.probePaths }}",
          handler!~"{{ args.probePaths }}",
          route!~"{{ args.probePaths }}",
          uri!~"{{ args.probePaths }}"}
        quantile: 0.99
        unit: "{{ args.histogramUnit }}"
      max: "{{ args.maxP99 }}"
---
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
---
# The istio template with the judge, which also rolls back a canary that has clearly more errors or more
# slow requests than stable while it is inside the bounds.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: istio-judge
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "70%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency. Make it a bucket's edge.}
    - {name: floor, default: "0.1%", description: "What the judge adds to stable's bad share. More decides sooner, and sees less."}
    - {name: routeLabel, default: "", description: "A label, such as request_operation, whose values' errors are also judged one by one."}
    - name: reporter
      default: destination|waypoint
      description: Whose view counts, a sidecar's or in ambient mode a waypoint's. source also sees requests that never reach the pod, but only from meshed callers.
    - {name: errorCodes, default: "5..|0", description: "The HTTP codes that count as errors. 0 is a request that got no response."}
    - {name: grpcErrorCodes, default: "2|4|12|13|14|15", description: "The gRPC statuses that are the server's fault, which come with the HTTP code 200."}
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          istio_requests_total{
          reporter=~"{{ args.reporter }}",
          destination_workload_namespace="{{ namespace }}",
          destination_workload="{{ deployment }}",
          pod=~"{{ podFilter }}"}
        errors: 'response_code=~"{{ args.errorCodes }}" or grpc_response_status=~"{{ args.grpcErrorCodes }}"'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
      judge: {floor: "{{ args.floor }}", by: "{{ args.routeLabel }}"}
    - name: p99
      prometheus:
        histogram: >-
          istio_request_duration_milliseconds{
          reporter=~"{{ args.reporter }}",
          destination_workload_namespace="{{ namespace }}",
          destination_workload="{{ deployment }}",
          pod=~"{{ podFilter }}"}
        unit: ms
      max: "{{ args.maxP99 }}"
      judge: {floor: "{{ args.floor }}"}
---
# Success rate and P99 from Istio's standard metrics, which leave out the kubelet's probes.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: istio
spec:
  args:
    - {name: minSuccess, default: "99%", description: The lowest share of requests that must succeed.}
    - {name: criticalSuccess, default: "80%", description: One breach below this share rolls back at once.}
    - {name: maxP99, default: "500ms", description: The highest 99th percentile of latency. Make it a bucket's edge.}
    - name: reporter
      default: destination|waypoint
      description: Whose view counts, a sidecar's or in ambient mode a waypoint's. source also sees requests that never reach the pod, but only from meshed callers.
    - {name: errorCodes, default: "5..|0", description: "The HTTP codes that count as errors. 0 is a request that got no response."}
    - {name: grpcErrorCodes, default: "2|4|12|13|14|15", description: "The gRPC statuses that are the server's fault, which come with the HTTP code 200."}
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          istio_requests_total{
          reporter=~"{{ args.reporter }}",
          destination_workload_namespace="{{ namespace }}",
          destination_workload="{{ deployment }}",
          pod=~"{{ podFilter }}"}
        errors: 'response_code=~"{{ args.errorCodes }}" or grpc_response_status=~"{{ args.grpcErrorCodes }}"'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          istio_request_duration_milliseconds{
          reporter=~"{{ args.reporter }}",
          destination_workload_namespace="{{ namespace }}",
          destination_workload="{{ deployment }}",
          pod=~"{{ podFilter }}"}
        unit: ms
      max: "{{ args.maxP99 }}"
---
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
---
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
---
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
---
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
---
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
---
# Container restarts, from kube-state-metrics. A Canary that lists it is left to it, and not to
# analysis.maxRestarts. Use it beside a template that counts requests.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: restarts
spec:
  args:
    - {name: maxRestarts, default: "0", description: How many restarts one reading may see.}
    - {name: criticalRestarts, default: "2", description: More than this in one reading roll back at once.}
  metrics:
    - name: restarts
      prometheus:
        # A pod that is new in the window has no earlier count, so all of its restarts are the window's.
        # The scrape's own labels are dropped, since they change when kube-state-metrics restarts.
        query: >-
          sum(
          max by (pod, uid, container) (last_over_time(kube_pod_container_status_restarts_total{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}]))
          - max by (pod, uid, container) (last_over_time(kube_pod_container_status_restarts_total{namespace="{{ namespace }}",pod=~"{{ pods }}"}[1h] offset {{ window }})) >= 0
          or max by (pod, uid, container) (last_over_time(kube_pod_container_status_restarts_total{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}])))
      max: "{{ args.maxRestarts }}"
      critical: "{{ args.criticalRestarts }}"
---
# Memory and CPU against their limits, from cAdvisor and kube-state-metrics. The containers need both
# limits: with none there is no data, and so no pass. One without a limit beside one that has it is left out.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: saturation
spec:
  args:
    - {name: maxMemory, default: "90%", description: "The fullest container's working set, as a share of its limit."}
    - {name: minUnthrottled, default: "75%", description: The lowest share of CPU periods that were not throttled.}
  metrics:
    - name: memory
      prometheus:
        query: >-
          max(
          max by (pod, container) (max_over_time(container_memory_working_set_bytes{namespace="{{ namespace }}",pod=~"{{ pods }}",container!=""}[{{ window }}]))
          / max by (pod, container) (kube_pod_container_resource_limits{namespace="{{ namespace }}",pod=~"{{ pods }}",resource="memory"}))
      max: "{{ args.maxMemory }}"
    - name: cpu-unthrottled
      prometheus:
        bad: sum(increase(container_cpu_cfs_throttled_periods_total{namespace="{{ namespace }}",pod=~"{{ pods }}",container!=""}[{{ window }}]))
        total: sum(increase(container_cpu_cfs_periods_total{namespace="{{ namespace }}",pod=~"{{ pods }}",container!=""}[{{ window }}]))
      min: "{{ args.minUnthrottled }}"
      minCount: 100
      # These are periods and not requests: a version that needs less CPU has fewer.
      minShare: 0
---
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
---
# A worker that takes jobs from a queue, and counts each one that it finishes.
# It fails a canary that finishes no work while stable does. While neither does, there is no evidence.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: worker
spec:
  args:
    - {name: counter, default: jobs_processed_total, description: "The counter of finished jobs, failed ones among them."}
    - {name: resultLabel, default: result, description: The counter's label for how a job ended.}
    - {name: failures, default: "fail.*|error", description: A regular expression for the results that count as failures.}
    - {name: minSuccess, default: "99%", description: The lowest share of jobs that must succeed.}
    - {name: maxDrop, default: "80%", description: How far below one of stable's pods a canary pod's work may be.}
    - {name: minJobs, default: "20", description: How many jobs each side must have been due for a comparison.}
  metrics:
    - name: success-rate
      prometheus:
        counter: '{{ args.counter }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}'
        errors: '{{ args.resultLabel }}=~"{{ args.failures }}"'
      min: "{{ args.minSuccess }}"
      # A queue shares nothing out evenly, and jobs-per-pod has its own allowance for that.
      minShare: 0
    - name: jobs-per-pod
      prometheus:
        # A side that has finished nothing may have no such series, and has done no work.
        query: >-
          (sum(increase({{ args.counter }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}]))
          or (vector(0) unless on () last_over_time({{ args.counter }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}])))
          / count(count by (pod) (last_over_time(up{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}])))
        # The jobs that this side's pods were due, by the average of both sides, so that the window grows until none is past chance.
        total: >-
          avg(sum by (pod) (increase({{ args.counter }}{namespace="{{ namespace }}",pod=~"{{ target }}(-v[0-9]+)?-[a-z0-9]+-[a-z0-9]{5}"}[{{ window }}])))
          * count(count by (pod) (last_over_time(up{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}])))
      min: 0
      versusStable: "{{ args.maxDrop }}"
      minCount: "{{ args.minJobs }}"
      minShare: 0
