# For `promtool test rules`. Each series has a sample a minute, and `stale` ends it.
rule_files: [../../deploy/rules/recording.yaml, ../../deploy/rules/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: pods follow their revision through a promotion, and keep their side while no controller leads
    interval: 1m
    input_series:
      - {series: 'haldane_leader{lease="haldane"}', values: 1x10 stale}
      - {series: 'haldane_canary_workload{namespace="shop",canary="hc",target="web",workload="web-v1",side="stable"}', values: 1x4 stale}
      - {series: 'haldane_canary_workload{namespace="shop",canary="hc",target="web",workload="web-v10",side="canary"}', values: 1x4 stale}
      - {series: 'haldane_canary_workload{namespace="shop",canary="hc",target="web",workload="web-v10",side="stable"}', values: _x5 1x5 stale}
      - {series: 'kube_pod_info{namespace="shop",pod="web-v1-5d8f-aaaaa"}', values: 1x30}
      - {series: 'up{namespace="shop",pod="web-v1-5d8f-aaaaa"}', values: 1x30}
      - {series: 'up{namespace="shop",pod="web-v10-77c9-bbbbb"}', values: 0x30}
      - {series: 'up{namespace="other",pod="web-v10-77c9-ccccc"}', values: 1x30}
      - {series: 'up{namespace="shop",pod="web-v1-api-6b6b-ddddd"}', values: 1x30}
    promql_expr_test:
      - expr: sum by (pod, target, side) (haldane:pod:info)
        eval_time: 2m
        exp_samples:
          - {labels: '{pod="web-v1-5d8f-aaaaa",target="web",side="stable"}', value: 1}
          - {labels: '{pod="web-v10-77c9-bbbbb",target="web",side="canary"}', value: 1}
      - &promoted
        expr: sum by (pod, target, side) (haldane:pod:info)
        eval_time: 6m
        exp_samples: [{labels: '{pod="web-v10-77c9-bbbbb",target="web",side="stable"}', value: 1}]
      - {<<: *promoted, eval_time: 30m}

  - name: in place, pods follow their ReplicaSet
    interval: 1m
    input_series:
      - {series: 'haldane_canary_workload{namespace="shop",canary="hc",target="web",workload="web-5d8f",side="stable"}', values: 1x4}
      - {series: 'haldane_canary_workload{namespace="shop",canary="hc",target="web",workload="web-77c9",side="canary"}', values: 1x4}
      - {series: 'kube_pod_info{namespace="shop",pod="web-5d8f-aaaaa"}', values: 1x4}
      - {series: 'up{namespace="shop",pod="web-77c9-bbbbb"}', values: 1x4}
      - {series: 'up{namespace="shop",pod="web-6b6b-ccccc"}', values: 1x4}
    promql_expr_test:
      - expr: sum by (pod, side) (haldane:pod:info)
        eval_time: 2m
        exp_samples:
          - {labels: '{pod="web-5d8f-aaaaa",side="stable"}', value: 1}
          - {labels: '{pod="web-77c9-bbbbb",side="canary"}', value: 1}

  - name: a stall is told across a change of leader, and a rollback is no stall
    interval: 1m
    input_series:
      - {series: 'haldane_canary_stalled{namespace="shop",canary="web",pod="a"}', values: 1x5 stale}
      - {series: 'haldane_canary_stalled{namespace="shop",canary="web",pod="b"}', values: _x7 1x60}
      - {series: 'haldane_canary_state{namespace="shop",canary="web",state="Holding",reason="HoldLimit"}', values: 1x70}
      - {series: 'haldane_canary_stalled{namespace="shop",canary="api"}', values: 1x70}
      - {series: 'haldane_canary_state{namespace="shop",canary="api",state="RolledBack",reason="BreachLimit"}', values: 1x70}
      - {series: 'haldane_canary_state{namespace="shop",canary="cart",state="RollingBack",reason="Reverted"}', values: 1x3 stale}
      - {series: 'haldane_canary_state{namespace="shop",canary="pay",state="AwaitingApproval",reason="ApprovalNeeded"}', values: 1x70}
    promql_expr_test:
      - expr: &firing count by (alertname, canary) (ALERTS{alertstate="firing", canary!=""})
        eval_time: 2m
        exp_samples: [&rolledBack {labels: '{alertname="HaldaneRolledBack",canary="api"}', value: 1}]
      - expr: *firing
        eval_time: 11m
        exp_samples: [*rolledBack, &stalled {labels: '{alertname="HaldaneStalled",canary="web"}', value: 1}]
      - expr: *firing
        eval_time: 61m
        exp_samples: [*rolledBack, *stalled, {labels: '{alertname="HaldaneReleaseStuck",canary="web"}', value: 1}]
    alert_rule_test:
      - alertname: HaldaneRolledBack
        eval_time: 2m
        exp_alerts:
          - exp_labels: {namespace: shop, canary: api, reason: BreachLimit, severity: warning}
            exp_annotations:
              summary: "shop/api was rolled back: BreachLimit"
              description: "The version that was last applied is not the one that runs. Run: haldane status api -n shop"

  - name: no leader is told whether the replicas stand by or are gone, and a failover is not
    interval: 1m
    input_series:
      - {series: 'haldane_leader{lease="haldane",pod="a"}', values: 1x2 0x17 stale}
      - {series: 'haldane_leader{lease="haldane",pod="b"}', values: 0x3 1x5 0x10 stale}
      - {series: 'haldane_leader{lease="another"}', values: 1x30}
    promql_expr_test:
      - {expr: &noLeader 'count(ALERTS{alertstate="firing", alertname="HaldaneNoLeader"})', eval_time: 7m, exp_samples: []}
      - {expr: *noLeader, eval_time: 14m, exp_samples: [{labels: '{}', value: 1}]}
      - {expr: *noLeader, eval_time: 30m, exp_samples: [{labels: '{}', value: 1}]}

  - name: so is a controller that was never scraped
    promql_expr_test:
      - {expr: *noLeader, eval_time: 4m, exp_samples: [{labels: '{}', value: 1}]}

  - name: a provider fails only for a run that is still going, and a lost notification is told
    interval: 1m
    input_series:
      - {series: 'haldane_metric_errors{namespace="shop",canary="web",metric="p99"}', values: 0+1x10}
      - {series: 'haldane_metric_errors{namespace="shop",canary="blip",metric="p99"}', values: 0 1 2 0 1 2 0 1 2 0}
      - {series: 'haldane_metric_errors{namespace="shop",canary="over",metric="p99"}', values: 30x10}
      - {series: 'haldane_canary_state{namespace="shop",canary="over",state="Undecided",reason="Sidecar"}', values: 1x10}
      - {series: haldane_task_panics_total, values: 0x5 1x5}
      - {series: 'haldane_notifications_total{result="sent"}', values: 0+5x10}
      - {series: 'haldane_notifications_total{result="failed"}', values: 0x5 1x5}
      - {series: haldane_leader, values: 1x10}
    promql_expr_test:
      - {expr: &all 'count by (alertname, canary) (ALERTS{alertstate="firing"})', eval_time: 4m, exp_samples: []}
      - expr: *all
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="HaldaneProviderFailing",canary="web"}', value: 1}
          - {labels: '{alertname="HaldaneNotificationsLost"}', value: 1}
          - {labels: '{alertname="HaldaneTaskPanicking"}', value: 1}

  - name: a fleet that is halted or has lost a member alerts, and one that waits for an approval does not
    interval: 1m
    input_series:
      - {series: 'haldane_fleet_state{namespace="shop",fleet="web",state="Halted",reason="MemberFailed"}', values: 1x20}
      - {series: 'haldane_fleet_state{namespace="shop",fleet="api",state="Progressing",reason="MemberUnreachable"}', values: 1x20}
      - {series: 'haldane_fleet_state{namespace="shop",fleet="pay",state="AwaitingApproval",reason="ApprovalNeeded"}', values: 1x20}
    promql_expr_test:
      - expr: &fleets sum by (fleet) (ALERTS{alertname="HaldaneFleetStalled",alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *fleets
        eval_time: 11m
        exp_samples: [{labels: '{fleet="web"}', value: 1}, {labels: '{fleet="api"}', value: 1}]
