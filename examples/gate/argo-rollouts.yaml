# Gates a Rollout on the sidecar's template http-judge. In the Rollout's steps:
#
#   - setWeight: 25
#   - analysis:
#       templates: [{templateName: haldane}]
#       args:
#         - {name: step, value: "25"}
#         - {name: name, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
#         - {name: namespace, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
#         - {name: canary, valueFrom: {podTemplateHashValue: Latest}}
#         - {name: stable, valueFrom: {podTemplateHashValue: Stable}}
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: haldane}
spec:
  args:
    - {name: step}
    - {name: name}
    - {name: namespace}
    - {name: canary}
    - {name: stable}
    - {name: token, valueFrom: {secretKeyRef: {name: haldane-token, key: token}}}
  metrics:
    - name: haldane
      interval: 30s
      # It polls: a run that is still Running meets neither condition, and the first that has Passed ends it.
      successCondition: result.state == "Passed"
      failureCondition: result.state == "Failed" || result.state == "Undecided"
      consecutiveSuccessLimit: 1
      count: 3000
      inconclusiveLimit: 2880
      consecutiveErrorLimit: 30
      provider:
        web:
          method: PUT
          url: http://haldane-sidecar.haldane.svc:8780/runs/{{args.namespace}}.{{args.name}}.{{args.stable}}.{{args.canary}}.{{args.step}}
          headers: [{key: Authorization, value: "Bearer {{args.token}}"}]
          jsonBody:
            template: http-judge
            namespace: "{{args.namespace}}"
            canary: "{{args.name}}"
            canaryHash: "{{args.canary}}"
            stableHash: "{{args.stable}}"
