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
