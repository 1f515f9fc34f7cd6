apiVersion: haldane.dev/v1
kind: AnalysisTest
metadata: {name: saturation}
spec:
  template: saturation
  file: ../saturation.yaml
  cases:
    - name: passes exactly on its bounds
      readings:
        - times: 4
          canary: {memory: {value: 90%}, cpu-unthrottled: {bad: 150, total: 600}}
      expect: Passed
    - name: fails near the memory limit
      readings:
        - times: 3
          canary: {memory: {value: 95%}, cpu-unthrottled: {bad: 0, total: 600}}
      expect: Failed
      verdicts: {memory: Breach}
    - name: fails when it is throttled
      readings:
        - times: 3
          canary: {memory: {value: 40%}, cpu-unthrottled: {bad: 300, total: 600}}
      expect: Failed
      verdicts: {cpu-unthrottled: Breach}
