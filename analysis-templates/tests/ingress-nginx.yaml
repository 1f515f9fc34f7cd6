apiVersion: haldane.dev/v1
kind: AnalysisTest
metadata: {name: ingress-nginx}
spec:
  template: ingress-nginx
  file: ../ingress-nginx.yaml
  cases:
    - name: passes exactly on its bounds
      args: {ingress: web}
      readings:
        - times: 4
          canary: {success-rate: {bad: 10, total: 1000}, p99: {value: 500ms, total: 1000}}
      expect: Passed
    - name: fails at once with only errors
      args: {ingress: web}
      readings:
        - canary: {success-rate: {bad: 1000, total: 1000}, p99: {value: 5ms, total: 1000}}
      expect: Failed
    - name: fails when it is slow three times
      args: {ingress: web}
      readings:
        - times: 3
          canary: {success-rate: {bad: 0, total: 1000}, p99: {value: 501ms, total: 1000}}
      expect: Failed
      verdicts: {success-rate: Pass, p99: Breach}
