# Maps the changing names of revisions and their pods to the target, and to canary or stable.
groups:
  - name: haldane.recording
    rules:
      # Labels: namespace, workload, canary, target and side.
      # While no controller leads, nothing changes sides, so the last mapping stands.
      - record: haldane:workload:info
        expr: |
          topk by (namespace, workload) (1,
            max by (namespace, workload, canary, target, side) (haldane_canary_workload)
            or on (namespace, workload) (haldane:workload:info unless on () haldane_leader == 1)
          )
      # The same, and pod. Pods are known from kube-state-metrics, or from being scraped.
      # A workload is a numbered Deployment, or in place a ReplicaSet.
      - record: haldane:pod:info
        expr: |
          (
            label_replace(
              group by (namespace, pod) (kube_pod_info{pod=~".+-v[0-9]+-.+"} or up{pod=~".+-v[0-9]+-.+"}),
              "workload", "$1", "pod", "(.+-v[0-9]+)-[a-z0-9]+-[a-z0-9]+"
            )
            or label_replace(
              group by (namespace, pod) (kube_pod_info or up{pod!=""}),
              "workload", "$1", "pod", "(.+)-[a-z0-9]{5}"
            )
          )
          * on (namespace, workload) group_left (canary, target, side) haldane:workload:info
