---
# Makes an AnalysisRun's spec.commands a true record of who asked for what. A caller needs `patch` on
# the AnalysisRun, and the command's verb (`approve`, `promote`, ...) as an RBAC verb on the Canary, or on the Fleet.
# The schema defaults `commands` to [], so that a JSON patch can add to /spec/commands/-.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: haldane-commands}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [haldane.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [analysisruns]}
  matchConditions:
    - name: commands-change
      expression: >-
        object.?spec.?commands.orValue([]) != (oldObject == null ? [] : oldObject.?spec.?commands.orValue([]))
    # A restore creates a run with other people's commands. Whoever may impersonate could write them anyway.
    - name: not-a-restore
      expression: "oldObject != null || !authorizer.group('').resource('users').check('impersonate').allowed()"
  variables:
    - {name: before, expression: "oldObject == null ? [] : oldObject.?spec.?commands.orValue([])"}
    - {name: after, expression: "object.?spec.?commands.orValue([])"}
    # One command a write: CEL's cost limit allows an expression only two authorizer checks.
    - name: appended
      expression: >-
        size(variables.after) == size(variables.before) + 1
        && variables.after == variables.before + [variables.after[size(variables.before)]]
    - {name: command, expression: "variables.after[size(variables.before)]"}
    # From the run's name, <canary>-v<revision>, because a caller could rewrite a label or an owner.
    - {name: canary, expression: "object.metadata.name.substring(0, object.metadata.name.lastIndexOf('-v'))"}
    - {name: ofFleet, expression: "variables.canary.startsWith('fleet.')"}
    - {name: owner, expression: "variables.ofFleet ? variables.canary.substring(6) : variables.canary"}
  validations:
    - expression: variables.appended
      message: spec.commands only grows, by one command at a time
    - expression: "!variables.appended || variables.command.by == request.userInfo.username"
      messageExpression: "'`by` must be ' + request.userInfo.username"
    - expression: >-
        !variables.appended || authorizer.group('haldane.dev').resource(variables.ofFleet ? 'fleets' : 'canaries')
        .namespace(request.namespace).name(variables.owner).check(variables.command.verb).allowed()
      messageExpression: "'you need the RBAC verb ' + string(variables.command.verb) + (variables.ofFleet ? ' on the Fleet ' : ' on the Canary ') + variables.owner"
      reason: Forbidden
    # The schema allows 256 commands. Notes must not fill the list and leave no room for an abort.
    - expression: "!variables.appended || variables.command.verb != 'note' || size(variables.after) <= 200"
      message: this release has no room for more notes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: haldane-commands}
spec:
  policyName: haldane-commands
  validationActions: [Deny]
---
# Keeps Kubernetes from rolling out a Deployment that a Canary has adopted. The policy reads the Canary,
# because kubectl replace and rollout undo drop annotations from the Deployment.
# Without it a rejected version would be rolled out, so it outlasts an uninstall, as the CRDs do.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: haldane-guard
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: Delete=false}
spec:
  failurePolicy: Ignore # a missing CRD must not block every ReplicaSet
  paramKind: {apiVersion: haldane.dev/v1, kind: Canary}
  # With its defaults spelt out, another tool can apply it over the one that Helm has left, with no conflict.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [replicasets], scope: "*"}
  matchConditions:
    - name: targeted
      expression: >-
        params.spec.targetRef.?kind.orValue('Deployment') == 'Deployment'
        && (object == null ? oldObject : object).metadata.?ownerReferences.orValue([])
        .exists(o, o.kind == 'Deployment' && o.name == params.spec.targetRef.name)
    # A Canary that a restore has brought back has its finalizer, and no status yet.
    - name: guarded
      expression: >-
        params.?status.?guarded.orValue(params.spec.?mode.orValue('') == 'InPlace'
        && 'haldane.dev/hand-back' in params.metadata.?finalizers.orValue([])) == true
  variables:
    - {name: inPlace, expression: "params.?status.?inPlace.hasValue() || !params.?status.?guarded.hasValue()"}
    - {name: resting, expression: "params.?status.?inPlace.?resting.orValue('')"}
    - name: hash
      expression: "(object == null ? oldObject : object).metadata.?labels[?'pod-template-hash'].orValue('none')"
    - {name: before, expression: "oldObject == null ? 0 : oldObject.spec.replicas"}
    # Kubernetes notes the Deployment's replicas on a ReplicaSet whenever it scales one.
    - name: desired
      expression: int(object.metadata.?annotations[?'deployment.kubernetes.io/desired-replicas'].orValue('-1'))
    - name: desiredBefore
      expression: int(oldObject.metadata.?annotations[?'deployment.kubernetes.io/desired-replicas'].orValue('-1'))
  validations:
    - expression: >-
        variables.inPlace || object == null || object.spec.replicas <= variables.before
        || object.spec.replicas <= params.status.?handedBack.orValue(0)
      message: a Canary releases this Deployment's pods; see `haldane status`
    # In place, a size changes by haldane, or with the Deployment's replicas: to 0, at rest, or upwards.
    - expression: >-
        !variables.inPlace || object == null || object.spec.replicas == variables.before
        || oldObject != null && request.options.?fieldManager.orValue('') == 'haldane'
        || object.spec.replicas == variables.desired && (variables.desired == 0 || variables.hash == variables.resting)
        || variables.before > 0 && object.spec.replicas > variables.before && variables.desired > variables.desiredBefore
        && variables.hash in params.?status.?inPlace.?mayGrow.orValue([])
      message: a Canary releases this Deployment's pods in place; see `haldane status`
    - expression: "!variables.inPlace || object == null || oldObject == null || object.spec.template == oldObject.spec.template"
      message: a Canary releases this Deployment's pods in place, so edit the Deployment and not its ReplicaSet
    # With revisionHistoryLimit: 0, Kubernetes would prune the ReplicaSet that a rollback is filling, since its cache
    # still shows it empty. Unlike the garbage collector, it names no propagation policy for that.
    - expression: >-
        !variables.inPlace || object != null || variables.resting != '' && variables.hash != variables.resting
        || request.options.?propagationPolicy.hasValue() || !(request.userInfo.username in
        ['system:serviceaccount:kube-system:deployment-controller', 'system:kube-controller-manager'])
      message: a Canary may need this ReplicaSet until its pods are at rest
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: haldane-guard
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: Delete=false}
spec:
  policyName: haldane-guard
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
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
---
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
---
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
