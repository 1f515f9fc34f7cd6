# The demo's application with haldane beside it. It needs a Secret, and no access to the Kubernetes API:
#   kubectl create secret generic haldane-token --from-literal token=$(openssl rand -hex 16)
apiVersion: v1
kind: ConfigMap
metadata: {name: haldane-templates}
data:
  gate.yaml: |
    apiVersion: haldane.dev/v1
    kind: AnalysisTemplate
    metadata: {name: gate}
    spec:
      metrics:
        - name: success-rate
          prometheus:
            counter: http_requests_total{namespace="{{ namespace }}",pod=~"{{ pods }}",path="/"}
            errors: code=~"5.."
          min: 99%
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  # A run lives in the memory of the sidecar that started it, so with more pods, call one by its own address.
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      automountServiceAccountToken: false
      # It names no user, so that OpenShift can assign one. Elsewhere, each image must have a numeric USER.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # An init container that keeps running: it is up before the application, and stops after it.
      initContainers:
        - name: haldane
          restartPolicy: Always
          image: localhost/haldane:0.1.0
          args:
            - sidecar
            - --file=/etc/haldane/templates/gate.yaml
            - --listen=0.0.0.0:8780
            - --token-file=/etc/haldane/token/token
            - --namespace=$(NAMESPACE)
            - --prometheus-url=http://prometheus-operated.monitoring.svc:9090
            - --interval=1m
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports: [{name: haldane, containerPort: 8780}]
          # No readiness probe: a fault in the sidecar must not take the application out of its Service.
          livenessProbe:
            httpGet: {path: /healthz, port: haldane}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: templates, mountPath: /etc/haldane/templates, readOnly: true}
            - {name: token, mountPath: /etc/haldane/token, readOnly: true}
      containers:
        - name: web
          image: localhost/demo-app:1
          args: [serve]
          ports: [{name: http, containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - {name: templates, configMap: {name: haldane-templates}}
        - {name: token, secret: {secretName: haldane-token}}
