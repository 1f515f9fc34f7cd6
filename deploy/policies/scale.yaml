# A Deployment that runs as numbered ones rests at 0, so scaling it to 0 changes nothing, and no controller hears of it.
# This policy refuses nothing. It has kubectl print a warning.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: haldane-scale}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: haldane.dev/v1, kind: Canary}
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments/scale]}
  matchConditions:
    - name: guarded
      expression: >-
        request.name == params.spec.targetRef.name && params.?status.?guarded.orValue(false) && !has(params.status.inPlace)
        && params.spec.targetRef.?kind.orValue('Deployment') == 'Deployment'
  validations:
    - expression: object.spec.?replicas.orValue(0) > 0 || oldObject.spec.?replicas.orValue(0) > 0
      messageExpression: >-
        'this stops no pod, since a Canary runs them: use `kubectl scale hc/' + params.metadata.name + ' --replicas 0`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: haldane-scale}
spec:
  policyName: haldane-scale
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Warn]
