apiVersion: haldane.dev/v1
kind: AnalysisTest
metadata: {name: http-judge}
spec:
  template: http-judge
  file: ../http-judge.yaml
  cases:
    - name: passes a canary that is as good as stable
      readings:
        - times: 4
          canary: &usual {success-rate: {bad: 20, total: 10000}, p99: {value: 80ms, bad: 10, total: 10000}}
          stable: *usual
      expect: Passed
    - name: fails four times the errors, inside the bound
      readings:
        - times: 4
          canary: {success-rate: {bad: 80, total: 10000}, p99: {value: 80ms, bad: 10, total: 10000}}
          stable: *usual
      expect: Failed
      verdicts: {success-rate: Pass}
    - name: fails eight times the slow requests, inside the bound
      readings:
        - times: 4
          canary: {success-rate: {bad: 20, total: 10000}, p99: {value: 450ms, bad: 80, total: 10000}}
          stable: *usual
      expect: Failed
      verdicts: {p99: Pass}
    - name: fails at once with only errors
      readings:
        - canary: {success-rate: {bad: 1000, total: 1000}, p99: {value: 5ms, bad: 0, total: 1000}}
          stable: *usual
      expect: Failed
