"""What the three dashboards share."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.models import common as common_model
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

# Grafana's sidecar never fills in __inputs, so the data source is a variable.
SOURCE = common_model.DataSourceRef(type_val="prometheus", uid="${datasource}")
SIDE_COLOURS = {"canary": "yellow", "stable": "blue"}
STATE_COLOURS = {
    "green": ["Healthy", "Passed", "Promoted", "Idle"],
    "blue": ["Adopting", "Progressing", "HandingBack", "Running", "Working"],
    "purple": ["Paused", "AwaitingApproval"],
    "orange": ["Holding", "Undecided", "Missing", "Unreachable"],
    "red": ["RollingBack", "RolledBack", "Invalid", "Failed"],
}


def board(name: str, title: str, description: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("haldane").type(model.DashboardLinkType.DASHBOARDS).tags(["haldane"])
    return (
        dashboard.Dashboard(f"haldane / {title}")
        .uid(f"haldane-{name}")
        .description(description)
        .tags(["haldane"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )


def variable(label: str, selector: str, *, many: bool = False) -> dashboard.QueryVariable:
    chosen = (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )
    if not many:
        return chosen
    return chosen.multi(True).include_all(True).current(model.VariableOption(text="All", value="$__all"))


def query(expr: str, legend: str = "", index: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id(ascii_uppercase[index]).expr(expr).legend_format(legend)


def setting(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(id_val=name, value=value)


def colour(name: str) -> model.DynamicConfigValue:
    return setting("color", {"mode": "fixed", "fixedColor": name})


def graph(title: str, description: str, queries: dict[str, str], unit: str = "short") -> timeseries.Panel:
    """`queries` maps each legend to its expression."""
    panel = timeseries.Panel().title(title).description(description).datasource(SOURCE).unit(unit).span(12).height(8)
    legend_below = common.VizLegendOptions().show_legend(True).display_mode(common_model.LegendDisplayMode.LIST)
    panel.legend(legend_below).tooltip(common.VizTooltipOptions().mode(common_model.TooltipDisplayMode.MULTI))
    for index, (legend, expr) in enumerate(queries.items()):
        panel.with_target(query(expr, legend, index).range())
    return panel


def steps(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.line_interpolation(common_model.LineInterpolation.STEP_AFTER).line_width(2)


def by_side(panel: timeseries.Panel) -> timeseries.Panel:
    for side, name in SIDE_COLOURS.items():
        panel.override_by_regexp(f"/^{side}\\b.*/", [colour(name)])
    return steps(panel)


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(common_model.StackingMode.NORMAL)).fill_opacity(40).min(0)


def dashed(panel: timeseries.Panel, ref_id: str) -> timeseries.Panel:
    return panel.override_by_query(ref_id, [colour("red"), setting("custom.lineStyle", {"fill": "dash"})])


def number(title: str, expr: str, *, at_zero: str = "text", above: str = "text") -> stat.Panel:
    levels = [model.Threshold(value=None, color=at_zero), model.Threshold(value=1, color=above)]
    return (
        stat.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(query(expr).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels))
        .graph_mode(common_model.BigValueGraphMode.NONE)
        .span(4)
        .height(4)
    )


def states(title: str, expr: str, legend: str) -> statetimeline.Panel:
    """A bar for each series, while it exists."""
    panel = statetimeline.Panel().title(title).datasource(SOURCE).with_target(query(expr, legend).range())
    panel.show_value(common_model.VisibilityMode.NEVER).legend(common.VizLegendOptions().show_legend(False))
    for name, names in STATE_COLOURS.items():
        panel.override_by_regexp(f"/.*\\b({'|'.join(names)})(:.*)?$/", [colour(name)])
    return panel.merge_values(True).fill_opacity(80).span(24).height(8)


def listing(title: str, expr: str, columns: list[str], value: str | None) -> table.Panel:
    """A row for each series. `value` is the title of its value's column, if it has one."""
    columns_as = {
        "excludeByName": {"Time": True, "Value": value is None},
        "indexByName": {name: index for index, name in enumerate([*columns, "Value"])},
        "renameByName": {"Value": value or ""},
    }
    return (
        table.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(query(expr).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns_as))
        .filterable(True)
        .span(24)
        .height(10)
    )
