# Keeps the traffic of a Knative Service that a Canary has adopted from following its latest Revision.
# It outlasts an uninstall, as haldane-guard does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: haldane-knative
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: Delete=false}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: haldane.dev/v1, kind: Canary}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [serving.knative.dev], apiVersions: [v1], operations: [UPDATE], resources: [services], scope: "*"}
  matchConditions:
    - name: targeted
      expression: request.name == params.spec.targetRef.name && params.spec.targetRef.?kind.orValue('') == 'Service'
    - name: guarded
      expression: >-
        params.?status.?guarded.orValue('haldane.dev/hand-back' in params.metadata.?finalizers.orValue([])) == true
    - name: not-by-haldane
      expression: request.options.?fieldManager.orValue('') != 'haldane'
  variables:
    - name: stable
      expression: >-
        params.?status.?revisionNames.orValue([]).filter(named, named.revision == params.status.stable.revision).map(named, named.name)
    - {name: weighted, expression: "object.spec.?traffic.orValue([]).filter(entry, entry.?percent.orValue(0) > 0)"}
    - {name: names, expression: "variables.weighted.map(entry, entry.?revisionName.orValue(''))"}
    - {name: before, expression: "oldObject.spec.?traffic.orValue([]).filter(entry, entry.?percent.orValue(0) > 0)"}
    - name: hasSameWeights
      expression: >-
        variables.names == variables.before.map(entry, entry.?revisionName.orValue(''))
        && variables.weighted.map(entry, entry.percent) == variables.before.map(entry, entry.percent)
    - {name: isPinned, expression: "size(variables.names) > 0 && !('' in variables.names)"}
    - name: latestIsStable
      expression: >-
        oldObject.?status.?latestCreatedRevisionName.orValue('') in variables.stable
        && oldObject.status.observedGeneration == oldObject.metadata.generation
  validations:
    # The last case lets a manifest drop its `traffic`, which haldane then pins again.
    - expression: >-
        variables.isPinned && (variables.hasSameWeights || variables.names.all(name, name in variables.stable))
        || object.spec.template == oldObject.spec.template
        && (variables.hasSameWeights || variables.latestIsStable && variables.names.all(name, name == ''))
      message: >-
        a Canary sets this Service's traffic, and this would send requests to a Revision with no gate: take spec.traffic
        out of the manifest, in an apply that has stable's template, or for a replace keep it as it is. Tags with no percent are yours to patch
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: haldane-knative
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: Delete=false}
spec:
  policyName: haldane-knative
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
