# Gates Flagger's promotion on the sidecar's template http-judge. Give both hooks the same metadata, so that they share a run.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: web}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  service: {port: 80}
  analysis:
    interval: 1m
    threshold: 3
    stepWeights: [10, 25, 50]
    webhooks:
      - name: haldane-passes
        type: confirm-promotion
        url: http://haldane-sidecar.haldane.svc:8780/flagger/http-judge/confirm
        metadata: {token: YOUR_TOKEN, args.minSuccess: "99.5%"}
      - name: haldane-fails
        type: rollback
        url: http://haldane-sidecar.haldane.svc:8780/flagger/http-judge/rollback
        metadata: {token: YOUR_TOKEN, args.minSuccess: "99.5%"}
