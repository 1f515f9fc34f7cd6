"""Prints one dashboard's JSON. `make generate` writes them all."""

import json
import sys

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from parts import SOURCE, board, by_side, dashed, graph, listing, number, setting, stacked, states, steps, variable

# Every query aggregates, so that a change of leader, which changes `pod` and `instance`, breaks no line.


def overview() -> dashboard.Dashboard:
    chosen = 'namespace=~"$namespace"'

    def in_states(pattern: str) -> str:
        each = f'max by (namespace, canary) (haldane_canary_state{{{chosen}, state=~"{pattern}"}})'
        return f"count({each}) or vector(0)"

    run_link = (
        "/d/haldane-run?var-datasource=${datasource}&var-namespace=${__data.fields.namespace}"
        "&var-canary=${__data.fields.canary}&${__url_time_range}"
    )
    each_state = f"max by (namespace, canary, state, reason) (haldane_canary_state{{{chosen}}})"
    phase = f"max by (namespace, canary) (haldane_canary_phase{{{chosen}}})"
    with_phase = f"{each_state} * on (namespace, canary) group_left () {phase} or {each_state} * 0"
    unhealthy = f'max by (namespace, canary, state) (haldane_canary_state{{{chosen}, state!="Healthy"}})'
    weight = f'max by (namespace, canary) (haldane_canary_weight{{{chosen}, side="canary"}})'
    breaches = f"max by (namespace, canary, metric) (haldane_metric_breaches{{{chosen}}}) > 0"
    fleets = (
        f"max by (namespace, fleet, state, reason) (haldane_fleet_state{{{chosen}}})"
        f" * on (namespace, fleet) group_left () max by (namespace, fleet) (haldane_fleet_phase{{{chosen}}})"
    )
    members = f"max by (namespace, fleet, member, state) (haldane_fleet_member_state{{{chosen}}})"
    return (
        board("overview", "Overview", "Every Canary, and every workload that a sidecar judges.")
        .with_variable(variable("namespace", "haldane_canary_state", many=True).all_value(".+"))
        .with_panel(number("Healthy", in_states("Healthy"), above="green"))
        .with_panel(number("Releasing", in_states("Progressing|Running"), above="blue"))
        .with_panel(number("Waiting for a person", in_states("AwaitingApproval|Paused"), above="purple"))
        .with_panel(number("Holding", in_states("Holding"), above="orange"))
        .with_panel(number("Rolled back or failed", in_states("RollingBack|RolledBack|Failed"), above="red"))
        .with_panel(number("Invalid", in_states("Invalid"), above="red"))
        .with_panel(
            listing("Canaries", with_phase, ["namespace", "canary", "state", "reason"], "phase").override_by_name(
                "canary", [setting("links", [{"title": "Its runs", "url": run_link}])]
            )
        )
        .with_panel(states("Releases", unhealthy, "{{namespace}}/{{canary}} {{state}}"))
        .with_panel(
            steps(graph("Traffic on the canary", "", {"{{namespace}}/{{canary}}": weight}, "percentunit")).min(0).max(1)
        )
        .with_panel(steps(graph("Breaches in a row", "", {"{{namespace}}/{{canary}} {{metric}}": breaches})).min(0))
        .with_row(dashboard.Row("Fleets"))
        .with_panel(listing("Fleets", fleets, ["namespace", "fleet", "state", "reason"], "phase"))
        .with_panel(states("Members", members, "{{fleet}}/{{member}} {{state}}"))
    )


def run() -> dashboard.Dashboard:
    canary = 'namespace="$namespace", canary="$canary"'
    runs = f'{canary}, run=~"$run"'
    metric = f'{runs}, metric=~"$metric"'

    def marks(name: str, events: str, colour: str) -> dashboard.AnnotationQuery:
        series = f'haldane_run_event_timestamp_seconds{{{runs}, event=~"{events}"}}'
        # Grafana asks once a minute at most, and a phase may be shorter.
        times = f"max by (run, event) (max_over_time({series}[$__rate_interval])) * 1000"
        marked = dashboard.AnnotationQuery().name(name).datasource(SOURCE).enable(True).icon_color(colour)
        return marked.expr(times).use_value_for_time(True).title_format("{{run}}: {{event}}").tag_keys("run")

    values = {
        "{{side}} ({{run}})": f"max by (run, side) (haldane_metric_value{{{metric}}})",
        "{{bound}}": f"max by (bound) (haldane_metric_bound{{{metric}}})",
    }
    breaches = {
        "{{metric}} ({{run}})": f"max by (run, metric) (haldane_metric_breaches{{{metric}}})",
        "limit of {{metric}}": f"max by (metric) (haldane_metric_breach_limit{{{metric}}})",
    }
    passes = {"{{metric}} ({{run}})": f"max by (run, metric) (haldane_metric_passes{{{metric}}})"}
    judge = {
        "{{metric}} to a {{towards}} ({{run}})": "max by (run, metric, towards) "
        f"(haldane_metric_judge_progress{{{metric}}})"
    }
    ratio = {"{{metric}} {{end}} ({{run}})": f"max by (run, metric, end) (haldane_metric_judge_ratio{{{metric}}})"}
    pods = {
        "{{workload}}": f"max by (side) (haldane_canary_ready_pods{{{canary}}})"
        f" * on (side) group_right () max by (side, workload) (haldane_canary_workload{{{canary}}})"
    }
    weights = {"{{side}}": f"max by (side) (haldane_canary_weight{{{canary}}})"}
    state = f"max by (state, reason) (haldane_canary_state{{{canary}}})"
    no_pods = "Empty for the sidecar, which moves no pods."
    return (
        board("run", "Run", "One release, or one run in a sidecar: the canary against stable and against its bounds.")
        .with_variable(variable("namespace", "haldane_canary_state"))
        .with_variable(variable("canary", 'haldane_canary_state{namespace="$namespace"}'))
        .with_variable(variable("run", f"haldane_run_event_timestamp_seconds{{{canary}}}", many=True).all_value(".+"))
        .with_variable(variable("metric", f"haldane_metric_breaches{{{runs}}}", many=True))
        .annotation(marks("Phases", "start|phase .+|end", "blue"))
        .annotation(marks("Rollbacks", "rollback", "red"))
        .with_panel(states("State", state, "{{state}}: {{reason}}"))
        .with_panel(
            dashed(by_side(graph("$metric", "Shares are from 0 to 1, and times are in seconds.", values, "none")), "B")
            .repeat("metric")
            .repeat_direction("h")
            .max_per_row(2)
            .span(24)
        )
        .with_panel(dashed(steps(graph("Breaches in a row", "At the limit, it rolls back.", breaches)), "B").min(0))
        .with_panel(steps(graph("Passes in a row", "Each phase needs its own.", passes)).min(0))
        .with_panel(steps(graph("The judge", "At 100%, it decides.", judge, "percentunit")).min(0).max(1))
        .with_panel(graph("Bad share over stable's", "The judge's 95% interval. At 1 they are alike.", ratio).min(0))
        .with_panel(stacked(steps(graph("Ready pods by version", no_pods, pods))))
        .with_panel(stacked(by_side(graph("Traffic", no_pods, weights, "percentunit"))).max(1))
    )


def controller() -> dashboard.Dashboard:
    def rate(counter: str, label: str) -> dict[str, str]:
        return {f"{{{{{label}}}}}": f"sum by ({label}) (rate(haldane_{counter}_total[$__rate_interval]))"}

    def events(counter: str, label: str) -> dict[str, str]:
        return {f"{{{{{label}}}}}": f"sum by ({label}) (increase(haldane_{counter}_total[$__rate_interval])) > 0"}

    def quantiles(histogram: str, label: str = "") -> dict[str, str]:
        labels, prefix = (f"le, {label}", f"{{{{{label}}}}} ") if label else ("le", "")
        buckets = f"sum by ({labels}) (rate(haldane_{histogram}_seconds_bucket[$__rate_interval]))"
        return {f"{prefix}p{rank}": f"histogram_quantile({rank / 100}, {buckets})" for rank in (50, 99)}

    lost = 'sum(increase(haldane_notifications_total{result!="sent"}[$__range])) or vector(0)'
    leaders = {"{{pod}} {{instance}}": "max by (pod, instance) (haldane_leader)"}
    versions = {"{{version}}": "count by (version) (haldane_build_info)"}
    return (
        board("controller", "Controller", "The health of the controllers and the sidecars themselves.")
        .with_panel(number("Leading", "sum(haldane_leader) or vector(0)", at_zero="red", above="green").span(6))
        .with_panel(
            number("Standing by", "count(haldane_leader == 0) or vector(0)", at_zero="orange", above="green").span(6)
        )
        .with_panel(number("Canaries", "count(haldane_canary_phase) or vector(0)").span(6))
        .with_panel(number("Notifications lost", lost, above="red").decimals(0).span(6))
        .with_panel(graph("Reconcile lag", "From a change or a timer to its step.", quantiles("reconcile_lag"), "s"))
        .with_panel(graph("Reconcile time", "A step, with its writes.", quantiles("reconcile_duration"), "s"))
        .with_panel(graph("Query time", "The queries of one reading.", quantiles("query_duration", "provider"), "s"))
        .with_panel(graph("Failed queries", "Readings in which one failed.", rate("query_errors", "provider"), "ops"))
        .with_panel(stacked(graph("Readings", "By verdict.", rate("readings", "verdict"), "ops")))
        .with_panel(stacked(graph("Decisions", "By the reason of their Event.", events("decisions", "reason"))))
        .with_panel(graph("API writes", "A conflict is tried again at once.", rate("api_writes", "result"), "ops"))
        .with_panel(steps(graph("Leader", "1 for the replica that leads.", leaders)).span(6))
        .with_panel(steps(graph("Versions", "Of controllers and sidecars.", versions)).min(0).span(6))
    )


def main() -> None:
    built = {"overview": overview, "run": run, "controller": controller}[sys.argv[1]]().build()
    document = json.loads(JSONEncoder().encode(built))
    # Grafana gives an imported dashboard its own id, and links to panels by theirs.
    document["id"] = None
    for panel_id, panel in enumerate(document["panels"], start=1):
        panel["id"] = panel_id
    print(json.dumps(document, indent=2, sort_keys=True))


if __name__ == "__main__":
    main()
