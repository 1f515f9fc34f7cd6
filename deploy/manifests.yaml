# Generated from the chart by `make generate`. Set --prometheus-url and the image, and apply it after the CRDs.
apiVersion: v1
kind: Namespace
metadata:
  name: haldane
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: haldane
  namespace: "haldane"
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: haldane
      app.kubernetes.io/instance: "haldane"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: haldane
  namespace: "haldane"
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haldane-credentials
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
# What `haldane controller` needs in the namespaces that it serves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haldane-controller
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [list, watch, patch]}
  - {apiGroups: [haldane.dev], resources: [canaries/status, analysisruns/status, fleets/status], verbs: [update]}
  - {apiGroups: [haldane.dev], resources: [analysistemplates, clusteranalysistemplates, fleets, freezes], verbs: [list, watch]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, list, watch, create, patch, delete]}
  # A release in place makes and scales the Deployment's ReplicaSets, and keeps its status true.
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [apps], resources: [deployments/status], verbs: [patch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  # A Canary's pods are watched while it releases. `create` is only used as a dry run.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create]}
  # Only of a canary container that has exited, and of a check that has failed.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [services, namespaces], verbs: [list, watch]}
  # The watch asks only for those of haldane's own Services.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, update, delete]}
  # Checks, and the Services by which they reach the new version.
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, delete]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes, grpcroutes], verbs: [get, list, watch, update]}
  - {apiGroups: [networking.istio.io], resources: [virtualservices], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [networking.istio.io], resources: [destinationrules], verbs: [get, list, watch, update]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [route.openshift.io], resources: [routes], verbs: [get, list, watch, update]}
  # The status names the revision that a replaced pod comes back on. Only an unready pod is deleted, or one of `abort --now`.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [statefulsets/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get, list, watch, patch]}
  - {apiGroups: [serving.knative.dev], resources: [revisions], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # For each revision's copies. The watch asks for metadata alone.
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch, create]}
  # Only once a Canary refers to one of their templates.
  - {apiGroups: [argoproj.io], resources: [analysistemplates, clusteranalysistemplates], verbs: [list, watch]}
  - {apiGroups: [flagger.app], resources: [metrictemplates], verbs: [list, watch]}
  # Before adoption, to find another tool that drives the Deployment.
  - {apiGroups: [flagger.app], resources: [canaries], verbs: [list]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
---
# `haldane status`, `wait` and `history`. Kubernetes' own role `view` includes it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haldane-viewer
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [haldane.dev]
    resources: [canaries, fleets, freezes, analysisruns, analysistemplates, clusteranalysistemplates]
    verbs: [get, list, watch]
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
---
# Says yes or no to a release, and cannot skip a gate or change one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: haldane-approver}
rules:
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [get, list, watch, approve, abort, note]}
  - {apiGroups: [haldane.dev], resources: [fleets], verbs: [get, list, watch, approve, cancel]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
---
# Every command to a release, for people and pipelines. A Freeze holds against it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: haldane-operator}
rules:
  - apiGroups: [haldane.dev]
    resources: [canaries]
    verbs: [get, list, watch, abort, retry, approve, promote, pause, resume, rollback, note]
  - {apiGroups: [haldane.dev], resources: [fleets], verbs: [get, list, watch, approve, retry, ignore, cancel]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
---
# Makes and lifts Freezes, and sends a hotfix through one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: haldane-freezer}
rules:
  - {apiGroups: [haldane.dev], resources: [freezes], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [get, list, watch, override]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
---
# Writes Canaries and templates. Kubernetes' own `edit` and `admin` include it, as they may edit the Deployment.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haldane-editor
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [haldane.dev]
    resources: [canaries, canaries/scale, analysistemplates]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [haldane.dev], resources: [canaries], verbs: [abort, retry, pause, resume, rollback, note]}
  - {apiGroups: [haldane.dev], resources: [analysisruns], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [serving.knative.dev], resources: [services], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: haldane-controller
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: haldane-controller}
subjects:
  - {kind: ServiceAccount, name: haldane, namespace: "haldane"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: haldane-lease
  namespace: "haldane"
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [haldane], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: haldane-lease
  namespace: "haldane"
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: haldane-lease}
subjects:
  - {kind: ServiceAccount, name: haldane, namespace: "haldane"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: haldane-credentials
  namespace: "haldane"
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: haldane-credentials}
subjects:
  - {kind: ServiceAccount, name: haldane, namespace: "haldane"}
---
apiVersion: v1
kind: Service
metadata:
  name: haldane
  namespace: "haldane"
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: haldane
  namespace: "haldane"
  labels:
    app.kubernetes.io/name: haldane
    app.kubernetes.io/instance: "haldane"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: haldane
      app.kubernetes.io/instance: "haldane"
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: haldane
        app.kubernetes.io/instance: "haldane"
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: haldane
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: haldane
              app.kubernetes.io/instance: "haldane"
      containers:
        - name: haldane
          image: "localhost/haldane:0.1.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          args:
            - controller
            - --listen=0.0.0.0:8080
            - --lease=haldane
            - --lease-duration=15s
            - --log-format=text
            - "--prometheus-url=http://prometheus-operated.monitoring.svc:9090"
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports: [{name: metrics, containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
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
metadata: {name: haldane-commands}
spec:
  policyName: haldane-commands
  validationActions: [Deny]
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: haldane-scale}
spec:
  policyName: haldane-scale
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Warn]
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
