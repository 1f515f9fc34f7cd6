apiVersion: haldane.dev/v1
kind: AnalysisTest
metadata: {name: restarts}
spec:
  template: restarts
  file: ../restarts.yaml
  cases:
    - name: forgives one restart
      readings:
        - canary: {restarts: {value: 1}}
        - times: 4
          canary: {restarts: {value: 0}}
      expect: Passed
    - name: fails a crash loop
      readings:
        - times: 3
          canary: {restarts: {value: 1}}
      expect: Failed
    - name: fails three at once
      readings:
        - canary: {restarts: {value: 3}}
      expect: Failed
