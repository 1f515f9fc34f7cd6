# Tests the new version before any request of a user can reach it.
apiVersion: haldane.dev/v1
kind: Canary
metadata: {name: web}
spec:
  targetRef: {name: web}
  mode: InPlace
  analysis:
    templates: [{name: http, kind: ClusterAnalysisTemplate}]
  checks:
    - name: smoke
      when: BeforeTraffic
      timeout: 5m
      job:
        template:
          spec:
            containers:
              - name: smoke
                image: busybox:1.37
                command: [sh, -ec]
                args:
                  - |
                    for path in /healthz /; do
                      echo "GET $path"
                      wget -q -O - "http://$HALDANE_HOST$path"
                    done
