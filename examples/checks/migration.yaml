# Migrates the database before any pod of the new version starts. Stable goes on running against the
# result, and a rollback does not undo it, so each migration must suit both versions.
apiVersion: haldane.dev/v1
kind: Canary
metadata: {name: web}
spec:
  targetRef: {name: web}
  mode: InPlace
  analysis:
    templates: [{name: http, kind: ClusterAnalysisTemplate}]
  checks:
    - name: migrate
      when: BeforeRelease
      timeout: 30m
      job:
        template:
          spec:
            containers:
              - name: web # with no image, it gets that of the new version's container of this name
                args: [migrate]
                envFrom: [{secretRef: {name: web-database}}]
