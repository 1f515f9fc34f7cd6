# A Canary's series pause while leadership changes hands, so the slow alerts look back two minutes.
groups:
  - name: haldane.alerts
    rules:
      - alert: HaldaneStalled
        expr: |
          max by (namespace, canary) (max_over_time(haldane_canary_stalled[2m])) == 1
          unless on (namespace, canary) max_over_time(haldane_canary_state{state="RolledBack"}[2m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.canary }} needs a person"
          description: "It is invalid, past a deadline or at its hold limit. Run: haldane status {{ $labels.canary }} -n {{ $labels.namespace }}"
      - alert: HaldaneFleetStalled
        expr: |
          max by (namespace, fleet) (
            max_over_time(haldane_fleet_state{state=~"Halted|Invalid"}[2m])
            or max_over_time(haldane_fleet_state{reason="MemberUnreachable"}[2m])
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The Fleet {{ $labels.namespace }}/{{ $labels.fleet }} needs a person"
          description: "It is halted or invalid, or a member does not answer. Run: haldane fleet status {{ $labels.fleet }} -n {{ $labels.namespace }}"
      - alert: HaldaneReleaseStuck
        expr: |
          max by (namespace, canary, state) (
            max_over_time(haldane_canary_state{state=~"Adopting|Holding|RollingBack|HandingBack"}[2m])
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.canary }} has been {{ $labels.state }} for an hour"
          description: "Run: haldane status {{ $labels.canary }} -n {{ $labels.namespace }}"
      - alert: HaldaneRolledBack
        expr: |
          max by (namespace, canary, reason) (
            max_over_time(haldane_canary_state{state=~"RollingBack|RolledBack", reason!~"Reverted|CanaryDeleted"}[2m])
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.canary }} was rolled back: {{ $labels.reason }}"
          description: "The version that was last applied is not the one that runs. Run: haldane status {{ $labels.canary }} -n {{ $labels.namespace }}"
      - alert: HaldaneNoLeader
        # An install that was seen in the last day is missed by name, even beside another that is well.
        expr: |
          group by (namespace, lease) (last_over_time(haldane_leader[1d])) unless on (namespace, lease) haldane_leader == 1
          or absent_over_time(haldane_leader[1d])
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No haldane controller leads
          description: Pods keep serving, but no release starts, advances or rolls back. Look at the controller's pods and logs.
      - alert: HaldaneProviderFailing
        expr: |
          max by (namespace, canary, metric) (haldane_metric_errors) >= 3
          unless on (namespace, canary) haldane_canary_state{state=~"Healthy|RollingBack|RolledBack|Passed|Failed|Undecided"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.metric }} of {{ $labels.namespace }}/{{ $labels.canary }} cannot be read"
          description: "Its queries keep failing, so the canary is not being judged on it. The metric's message has the provider's answer."
      - alert: HaldaneTaskPanicking
        expr: sum by (namespace) (increase(haldane_task_panics_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The haldane controller has met a fault of its own
          description: A release may not advance or roll back. The controller's log names the Canary, which has an Event too.
      - alert: HaldaneNotificationsLost
        expr: sum by (namespace) (increase(haldane_notifications_total{result=~"failed|dropped"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: haldane could not deliver a notification
          description: The controller's log names the receiver and its answer.
