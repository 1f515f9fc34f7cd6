# A business metric: the share of checkouts that end in an order, compared with stable's.
# It catches a release that answers 200 and sells nothing.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: conversion
spec:
  args:
    - {name: attempts, default: checkouts_started_total, description: The counter of attempts.}
    - {name: successes, default: orders_placed_total, description: The counter of those that succeeded.}
    - {name: minRate, default: "1%", description: "The lowest rate that passes, whatever stable has."}
    - {name: maxDrop, default: "20%", description: How far below stable's rate it may be.}
    - {name: minAttempts, default: "500", description: How many attempts each side needs for a verdict.}
  metrics:
    - name: conversion
      prometheus:
        # A canary that has sold nothing has no such series, and its rate is 0.
        query: >-
          (sum(increase({{ args.successes }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}])) or vector(0))
          / sum(increase({{ args.attempts }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}]))
        total: sum(increase({{ args.attempts }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}]))
      min: "{{ args.minRate }}"
      versusStable: "{{ args.maxDrop }}"
      minCount: "{{ args.minAttempts }}"
