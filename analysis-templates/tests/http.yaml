apiVersion: haldane.dev/v1
kind: AnalysisTest
metadata: {name: http}
spec:
  template: http
  file: ../http.yaml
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
    - name: forgives two breaches in a row
      readings:
        - times: 2
          canary: {success-rate: {bad: 50, total: 1000}, p99: {value: 80ms, total: 1000}}
        - times: 4
          canary: {success-rate: {bad: 0, total: 1000}, p99: {value: 80ms, total: 1000}}
      expect: Passed
    - name: holds in an outage that stable shares
      readings:
        - times: 9
          canary: {success-rate: {bad: 300, total: 1000}, p99: {value: 80ms, total: 1000}}
          stable: {success-rate: {bad: 250, total: 1000}, p99: {value: 80ms, total: 1000}}
      expect: Undecided
      verdicts: {success-rate: Breach}
    - name: waits for enough requests
      readings:
        - times: 9
          canary: {success-rate: {bad: 0, total: 150}, p99: {value: 80ms, total: 150}}
      expect: Undecided
      verdicts: {success-rate: Pending, p99: Pending}
    - name: never passes without data
      readings:
        - times: 30
      expect: Undecided
      verdicts: {success-rate: NoData}
    - name: takes a stricter bound
      args: {minSuccess: "99.9%"}
      readings:
        - times: 3
          canary: {success-rate: {bad: 30, total: 5000}, p99: {value: 80ms, total: 5000}}
      expect: Failed
