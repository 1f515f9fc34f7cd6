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
