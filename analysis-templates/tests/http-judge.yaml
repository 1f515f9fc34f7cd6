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
    - name: fails a rare route, and names it
      args: {routeLabel: route}
      readings:
        - times: 5
          canary:
            success-rate: {routes: {/: {bad: 20, total: 10000}, /pay: {bad: 10, total: 100}}}
            p99: {value: 80ms, bad: 10, total: 10000}
          stable:
            success-rate: {routes: {/: {bad: 180, total: 90000}, /pay: {bad: 2, total: 900}}}
            p99: {value: 80ms, bad: 90, total: 90000}
      expect: Failed
      findings: {success-rate: Worse, p99: Trusted}
      route: /pay
    - name: passes with one slow pod set aside
      retrial: true
      readings:
        - times: 7
          canary:
            success-rate: {pods: {web-a: {bad: 10, total: 5000}, web-b: {bad: 10, total: 5000}}}
            p99: {pods: {web-a: {bad: 5, total: 5000}, web-b: {bad: 300, total: 5000}}}
          stable: *usual
      expect: Passed
      podAside: web-b
