# A Prometheus and a Grafana for the demo's namespace alone. `on-context` fills in the words in capitals.
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: prometheus}
rules: [{apiGroups: [""], resources: [pods], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: prometheus}
subjects: [{kind: ServiceAccount, name: prometheus}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: monitoring}
data:
  prometheus.yaml: |
    global: {scrape_interval: 1s, evaluation_interval: 5s}
    rule_files: [/rules/*.yaml]
    scrape_configs:
      - job_name: pods
        # As haldane's ServiceMonitor has it, so that each Canary keeps its own `namespace`.
        honor_labels: true
        kubernetes_sd_configs: [{role: pod, namespaces: {names: [NAMESPACE]}}]
        relabel_configs:
          - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http|metrics, action: keep}
          - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
          - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
  datasource.yaml: |
    apiVersion: 1
    datasources:
      - {name: Prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090", isDefault: true, jsonData: {timeInterval: 2s}}
  dashboards.yaml: |
    apiVersion: 1
    providers: [{name: haldane, type: file, options: {path: /dashboards}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prometheus}
spec:
  selector:
    matchLabels: {app: prometheus}
  template:
    metadata:
      labels: {app: prometheus}
    spec:
      serviceAccountName: prometheus
      securityContext: {runAsNonRoot: true, runAsUser: 65534, fsGroup: 65534, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: prometheus
          image: PROMETHEUS_IMAGE
          args: [--config.file=/config/prometheus.yaml, --storage.tsdb.path=/data]
          ports: [{name: web, containerPort: 9090}]
          readinessProbe: {httpGet: {path: /-/ready, port: web}, periodSeconds: 1}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: rules, mountPath: /rules}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: monitoring}}
        - {name: rules, configMap: {name: prometheus-rules}}
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: prometheus}
spec:
  selector: {app: prometheus}
  ports: [{port: 9090, targetPort: web}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: grafana}
spec:
  selector:
    matchLabels: {app: grafana}
  template:
    metadata:
      labels: {app: grafana}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 472, fsGroup: 472, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: grafana
          image: GRAFANA_IMAGE
          env:
            # It has no login, so it listens only where a port-forward reaches it.
            - {name: GF_SERVER_HTTP_ADDR, value: 127.0.0.1}
            - {name: GF_AUTH_ANONYMOUS_ENABLED, value: "true"}
            - {name: GF_AUTH_DISABLE_LOGIN_FORM, value: "true"}
            - {name: GF_ANALYTICS_REPORTING_ENABLED, value: "false"}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/grafana/provisioning/datasources/demo.yaml, subPath: datasource.yaml}
            - {name: config, mountPath: /etc/grafana/provisioning/dashboards/demo.yaml, subPath: dashboards.yaml}
            - {name: dashboards, mountPath: /dashboards}
            - {name: data, mountPath: /var/lib/grafana}
      volumes:
        - {name: config, configMap: {name: monitoring}}
        - {name: dashboards, configMap: {name: haldane-dashboards}}
        - {name: data, emptyDir: {}}
