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
