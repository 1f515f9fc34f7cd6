# Puts the sidecar's runs on haldane's dashboards, under the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: haldane-sidecar
  # The name of your kube-prometheus-stack's Helm release.
  labels: {release: kube-prometheus-stack}
spec:
  selector:
    matchLabels: {app: web}
  podMetricsEndpoints: [{port: haldane, honorLabels: true}]
