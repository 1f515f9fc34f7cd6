apiVersion: haldane.dev/v1
kind: AnalysisTest
metadata: {name: worker}
spec:
  template: worker
  file: ../worker.yaml
  cases:
    - name: passes a canary that does half of stable's work
      readings:
        - times: 4
          canary: {success-rate: {bad: 0, total: 300}, jobs-per-pod: {value: 300, total: 570}}
          stable: {success-rate: {bad: 0, total: 5400}, jobs-per-pod: {value: 600, total: 570}}
      expect: Passed
    - name: fails a canary that finishes nothing while stable works
      readings:
        - times: 3
          canary: {success-rate: {bad: 0, total: 0}, jobs-per-pod: {value: 0, total: 540}}
          stable: {success-rate: {bad: 0, total: 5400}, jobs-per-pod: {value: 600, total: 540}}
      expect: Failed
    - name: waits while a pod could have missed its jobs by chance
      readings:
        - times: 9
          canary: {success-rate: {bad: 0, total: 0}, jobs-per-pod: {value: 0, total: 2}}
          stable: {success-rate: {bad: 0, total: 20}, jobs-per-pod: {value: 2, total: 2}}
      expect: Undecided
      verdicts: {jobs-per-pod: Pending}
    - name: has no evidence while the queue is empty
      readings:
        - times: 9
          canary: {success-rate: {bad: 0, total: 0}, jobs-per-pod: {value: 0, total: 0}}
          stable: {success-rate: {bad: 0, total: 0}, jobs-per-pod: {value: 0, total: 0}}
      expect: Undecided
      verdicts: {jobs-per-pod: NoData}
