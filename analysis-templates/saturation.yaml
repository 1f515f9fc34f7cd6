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
