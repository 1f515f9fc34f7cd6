image:
  # A released chart names its released image. This is the name of one that you build yourself.
  repository: localhost/haldane
  # The chart's version, unless it is set.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One leads, and the others stand by.
replicas: 2
# How long a leader may be silent before another replica takes over.
leaseDuration: 15s

# The namespaces whose Canaries are served, and the only ones that the controller may write to. Empty is all.
watchNamespaces: []

prometheus:
  # The default provider, such as http://prometheus-operated.monitoring.svc:9090.
  url: ""
  # A Secret in this namespace with its credentials, such as token or ca.crt.
  secretName: ""
  # Such as {X-Scope-OrgID: shop}.
  headers: {}
  # How late a sample may arrive, such as 60s with remote write. Empty is 15s, or a metric's interval if that is shorter.
  lag: ""
  # Sign its queries for Amazon Managed Service for Prometheus in this region. Amazon's own addresses need none.
  sigv4Region: ""

# Other servers that a template may name, each as scheme, host and port.
allowAddresses: []

# Give each revision its own copy of the Secrets that its pods use, which takes the right to read and make Secrets in
# the namespaces that are served. With false, every Secret stays live. Changing it starts a release of all that use one.
versionSecrets: true
credentials:
  # Where else the controller may read the Secrets that a secretRef names. Its own namespace is always one.
  namespaces: []

# When a canary container exits or a check fails, keep the end of its log in the AnalysisRun, for all who may read that.
# Set it to false if logs can hold secrets: the controller then has no right to read any.
crashLogs: true

# Let Canaries run checks. Whoever may write a Canary can then run a Job as any service account of its namespace. With
# false, the controller has no right to make a Job, and a Canary that has a check is Invalid.
checks: true

# The routers that a Canary may name. The controller gets the right to change their objects, and with any, Services.
routers: [gateway, istio, nginx, openshift]

# The kinds that a Canary may release, besides a Deployment. With statefulset, the controller may evict and delete pods.
workloads: [statefulset, knative]

notifications:
  # A Secret in this namespace with the receivers, under the key notifications.yaml.
  secretName: ""

# Serve metrics and probes on IPv6 too, as a cluster without IPv4 needs.
ipv6: false
# text or json.
logFormat: text
# Such as OTEL_EXPORTER_OTLP_ENDPOINT, DD_API_KEY, RUST_LOG or HTTPS_PROXY, as in a container.
env: []

serviceAccount:
  # Such as eks.amazonaws.com/role-arn, for CloudWatch and Amazon's Prometheus.
  annotations: {}
envFrom: []

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  rules: false
  # kube-prometheus-stack passes over a monitor or a rule that lacks the name of its own Helm release.
  labels:
    release: kube-prometheus-stack
  interval: 15s
  # ConfigMaps for Grafana's sidecar.
  dashboards: false
  dashboardLabels:
    grafana_dashboard: "1"
  dashboardAnnotations: {}
  # This namespace, unless it is set.
  dashboardNamespace: ""

# The analysis as a Service of its own, to gate Argo Rollouts, Flagger or Kargo. For it alone, set replicas to 0.
sidecar:
  enabled: false
  # A Secret in this namespace, whose key `token` callers must send.
  tokenSecretName: ""
  # Templates of your own, as the text of a YAML file. The shipped ones are always there.
  templates: ""
  # More flags, such as --interval=30s or --retrial.
  args: []

# What a cluster has only once. A second install, for other namespaces, turns all of it off.
shared:
  policies: true
  analysisTemplates: true
  roles: true
  # Helm never upgrades a CRD, so a Job does, before each upgrade.
  upgradeCRDs: true

# The pods' user id. Empty is the image's, 65532, or on OpenShift the one that the namespace is given.
runAsUser: null
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
