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
