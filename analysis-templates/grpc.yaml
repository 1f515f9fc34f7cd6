# Success rate and P99 of a gRPC server with the go-grpc-middleware metrics, or their ports.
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
    - {name: errorCodes, default: "Unknown|DeadlineExceeded|Unimplemented|Internal|Unavailable|DataLoss", description: The codes that are the server's fault.}
  metrics:
    - name: success-rate
      prometheus:
        counter: >-
          grpc_server_handled_total{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          grpc_service!="grpc.health.v1.Health"}
        errors: 'grpc_code=~"{{ args.errorCodes }}"'
      min: "{{ args.minSuccess }}"
      critical: "{{ args.criticalSuccess }}"
    - name: p99
      prometheus:
        histogram: >-
          grpc_server_handling_seconds{
          {{ args.namespaceLabel }}="{{ namespace }}",
          {{ args.podLabel }}=~"{{ pods }}",
          grpc_service!="grpc.health.v1.Health",
          grpc_type="unary"}
      max: "{{ args.maxP99 }}"
