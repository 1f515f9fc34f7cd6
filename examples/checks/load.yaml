# Gives a quiet service's canary the requests that its metrics need, with k6.
apiVersion: v1
kind: ConfigMap
metadata: {name: web-load}
data:
  load.js: |
    import http from "k6/http";

    export const options = {
      scenarios: {
        steady: { executor: "constant-arrival-rate", rate: 20, duration: "5m", preAllocatedVUs: 20 },
      },
      // A connection that is kept would stay with one pod, and the others would have no evidence.
      noConnectionReuse: true,
      // A pod that hangs counts nothing, so only the caller sees it. The Job may be stopped before its end, so fail early.
      thresholds: {
        http_req_failed: [{ threshold: "rate<0.05", abortOnFail: true, delayAbortEval: "10s" }],
      },
    };

    export default function () {
      http.get(`http://${__ENV.HALDANE_HOST}/`, { timeout: "5s" });
    }
---
apiVersion: haldane.dev/v1
kind: Canary
metadata: {name: web}
spec:
  targetRef: {name: web}
  mode: InPlace
  analysis:
    templates: [{name: http, kind: ClusterAnalysisTemplate}]
  checks:
    - name: load
      when: Throughout
      job:
        template:
          spec:
            containers:
              - name: k6
                image: grafana/k6:1.2.3
                args: [run, --quiet, --no-usage-report, /scripts/load.js]
                volumeMounts: [{name: scripts, mountPath: /scripts}]
            volumes: [{name: scripts, configMap: {name: web-load}}]
