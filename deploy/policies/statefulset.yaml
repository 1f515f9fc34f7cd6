# Keeps a StatefulSet that a Canary has adopted from giving a pod a template that haldane has not let through.
# It outlasts an uninstall, as haldane-guard does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: haldane-statefulset
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: Delete=false}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: haldane.dev/v1, kind: Canary}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [statefulsets, statefulsets/status], scope: "*"}
  matchConditions:
    - name: targeted
      expression: request.name == params.spec.targetRef.name && params.spec.targetRef.?kind.orValue('') == 'StatefulSet'
    - name: guarded
      expression: >-
        params.?status.?guarded.orValue('haldane.dev/hand-back' in params.metadata.?finalizers.orValue([])) == true
    - name: not-by-haldane
      expression: request.options.?fieldManager.orValue('') != 'haldane'
  variables:
    - {name: partition, expression: "object.spec.updateStrategy.?rollingUpdate.?partition.orValue(0)"}
    - {name: before, expression: "oldObject.spec.updateStrategy.?rollingUpdate.?partition.orValue(0)"}
    - {name: current, expression: "object.?status.?currentRevision.orValue('')"}
  validations:
    - expression: >-
        object.spec.updateStrategy == oldObject.spec.updateStrategy
        || object.spec.updateStrategy.type == 'RollingUpdate' && (variables.partition >= variables.before || variables.partition >= 1000000)
      message: >-
        a Canary releases this StatefulSet by its partition, which only haldane may lower: leave
        updateStrategy.rollingUpdate out of an apply, or set its partition to 1000000, which a replace needs
    # The partition is low only from when one pod is told to stop until its successor exists.
    - expression: object.spec.template == oldObject.spec.template || variables.partition >= 1000000
      message: >-
        a Canary is replacing one of this StatefulSet's pods, so a new template would reach it with no gate:
        try again once its successor exists, or in a hurry first patch the partition to 1000000
    # Kubernetes makes the template's revision current once no pod has another, as with 0 replicas.
    - expression: >-
        variables.current == oldObject.?status.?currentRevision.orValue('')
        || variables.current == params.?status.?currentRevision.orValue(variables.current)
      message: a Canary has not promoted this revision; see `haldane status`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: haldane-statefulset
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: Delete=false}
spec:
  policyName: haldane-statefulset
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
