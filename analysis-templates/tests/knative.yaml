apiVersion: haldane.dev/v1
kind: AnalysisTest
metadata: {name: knative}
spec:
  template: knative
  file: ../knative.yaml
  cases:
    - name: passes exactly on its bounds
      readings:
        - times: 4
          canary: {success-rate: {bad: 10, total: 1000}, p99: {value: 500ms, total: 1000}}
      expect: Passed
    - name: fails at once with only errors
      readings:
        - canary: {success-rate: {bad: 1000, total: 1000}, p99: {value: 5ms, total: 1000}}
      expect: Failed
    - name: fails when it is slow three times
      readings:
        - times: 3
          canary: {success-rate: {bad: 0, total: 1000}, p99: {value: 501ms, total: 1000}}
      expect: Failed
      verdicts: {success-rate: Pass, p99: Breach}
