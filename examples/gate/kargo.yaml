# Ends a promotion only once the Deployment web-canary has passed the sidecar's template http-judge beside web.
# Put it after the steps that deploy.
apiVersion: kargo.akuity.io/v1alpha1
kind: PromotionTask
metadata: {name: haldane}
spec:
  steps:
    - uses: http
      retry: {timeout: 1h, errorThreshold: 5}
      config:
        method: PUT
        url: http://haldane-sidecar.haldane.svc:8780/runs/${{ ctx.project }}.${{ ctx.promotion }}
        headers: [{name: Authorization, value: "Bearer ${{ secret('haldane-token').token }}"}]
        body: '{"template": "http-judge", "namespace": "shop", "canary": "web-canary", "stable": "web"}'
        successExpression: response.body.state == "Passed"
        failureExpression: response.status == 400 || response.status == 401 || response.body.state in ["Failed", "Undecided"]
        errorExpression: response.body.message ?? response.body.error
