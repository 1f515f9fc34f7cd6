//! How a Canary's status looks to a person.

use console::{Alignment, Color, measure_text_width, pad_str, style};
use kube::ResourceExt;

use super::screen::plain;
use haldane_api::{
    Canary, CanaryStatus, CheckState, CheckStatus, Gate, MetricStatus, Side, State, TargetKind, TargetRef, Verdict,
};
use haldane_base::{Time, counted, names};
use haldane_core::analysis::passes_needed;
use haldane_core::analysis::quantity::show;

const BAR_CELLS: u32 = 40;
const NOT_SEEN: &str = "no controller has seen it yet: is `haldane controller` running?";

/// The lines of a Canary's whole status: its state, warnings, phases, pods, checks and metrics.
pub fn canary(canary: &Canary, width: usize) -> Vec<String> {
    let status = canary.status.clone().unwrap_or_default();
    let paragraph = |text: String| wrap(&plain(&text), width);
    let mut lines = vec![format!("{}  {}", style(canary.name_any()).bold(), state(&status))];
    lines.extend(wrap(&message(&status), width));
    lines.extend(status.warnings().flat_map(|warning| paragraph(format!("Warning: {warning}"))));
    lines.push(String::new());
    lines.extend(phases(&status));
    lines.extend(pods(&status, &canary.spec.target_ref));
    if let Some(hpa) = &status.autoscaling {
        let (budget, name) = (counted(status.budget, "pod"), plain(&hpa.name));
        lines.push(format!("Budget  {budget}, set by the autoscaler {name} within {} to {}", hpa.min, hpa.max));
    }
    let config: Vec<String> =
        status.target.config.iter().map(|source| format!("{} {}", source.kind, source.name)).collect();
    lines.extend((!config.is_empty()).then(|| plain(&format!("Config  {}", config.join(", ")))));
    if !status.checks.is_empty() {
        lines.push(String::new());
        lines.extend(checks(&status.checks));
    }
    if !status.metrics.is_empty() {
        lines.push(String::new());
        lines.extend(metrics(status.plan.as_ref().map_or(&[], |plan| &plan.gates), &status.metrics));
        lines.extend(status.findings().flat_map(paragraph));
    }
    lines
}

/// A Canary's state, phase, pods and message on one line, for logs.
pub fn line(canary: &Canary) -> String {
    let status = canary.status.clone().unwrap_or_default();
    let summary = &status.summary;
    let parts = [("phase", &summary.phase), ("stable", &summary.stable), ("canary", &summary.canary)];
    let known = parts.iter().filter(|(_, value)| !["", "-"].contains(&value.as_str()));
    let place: Vec<String> = known.map(|(name, value)| format!("{name} {value}")).collect();
    let place = if place.is_empty() { String::new() } else { format!(" [{}]", place.join(", ")) };
    format!("{} {}{}: {}", canary.name_any(), state(&status), plain(&place), message(&status))
}

/// A table with a row for each Canary and its images.
pub fn list<'a>(canaries: impl Iterator<Item = (&'a Canary, String)>, names_namespace: bool, now: Time) -> Vec<String> {
    let skipped = usize::from(!names_namespace);
    let row = |(canary, images): (&Canary, String)| {
        let status = canary.status.clone().unwrap_or_default();
        let columns = [&*status.summary.phase, &status.summary.stable, &status.summary.canary, &images].map(plain);
        let age = canary.changed_at().map_or("-".into(), |at| (now - at).roughly());
        let name = [canary.namespace().unwrap_or_default(), canary.name_any(), state(&status)];
        [&name[skipped..], &columns, &[age, message(&status)]].concat()
    };
    let headings = ["NAMESPACE", "NAME", "STATE", "PHASE", "STABLE", "CANARY", "IMAGE", "AGE", "MESSAGE"];
    table(&headings[skipped..], canaries.map(row).collect())
}

fn message(status: &CanaryStatus) -> String {
    if status.state.is_some() { plain(&status.message) } else { NOT_SEEN.into() }
}

fn state(status: &CanaryStatus) -> String {
    let Some(state) = status.state else { return "New".into() };
    let colour = match state {
        State::Healthy => Color::Green,
        State::Holding | State::Paused | State::AwaitingApproval => Color::Yellow,
        State::RollingBack | State::RolledBack | State::Invalid => Color::Red,
        State::Adopting | State::Progressing | State::HandingBack | State::Unknown => Color::Cyan,
    };
    style(state).fg(colour).bold().to_string()
}

/// The text in lines that fit a terminal of this width.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    // Names and times have hyphens, and must stay whole to be copied.
    let options =
        textwrap::Options::new(width.saturating_sub(1).max(20)).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}

fn phases(status: &CanaryStatus) -> Option<String> {
    let (plan, current) = (status.plan.as_ref()?, status.phase?);
    let phase = |(number, phase): (u32, &haldane_api::Phase)| match number.cmp(&current) {
        std::cmp::Ordering::Less => style(format!("✓ {phase}")).green(),
        std::cmp::Ordering::Equal => style(format!("▶ {phase}")).cyan().bold(),
        std::cmp::Ordering::Greater => style(format!("· {phase}")).dim(),
    };
    let all: Vec<String> = (1..).zip(&plan.phases).map(|entry| phase(entry).to_string()).collect();
    Some(format!("Phases  {}", all.join("   ")))
}

fn pods(status: &CanaryStatus, target: &TargetRef) -> Vec<String> {
    let part = match target.target_kind() {
        TargetKind::Deployment => "ReplicaSet",
        TargetKind::StatefulSet => "ControllerRevision",
        TargetKind::KnativeService => "Revision",
    };
    let target = &target.name;
    let Some(stable) = &status.stable else { return Vec::new() };
    let none = Side::default();
    let canary = status.canary.as_ref().unwrap_or(&none);
    let all = u64::from(stable.replicas) + u64::from(canary.replicas);
    // One cell a pod where they fit, and a side with any pod never vanishes.
    let cells = |pods: u32| (u64::from(pods) * all.min(BAR_CELLS.into())).div_ceil(all.max(1)) as usize;
    let bar = |side: &Side, ready: &str| {
        ready.repeat(cells(side.ready)) + &"·".repeat(cells(side.replicas).saturating_sub(cells(side.ready)))
    };
    let legend = |side: &Side, mark: console::StyledObject<&str>, role: &str| {
        let (mut name, workload) = (names::workload(target, side.revision), status.workload(target, side.revision));
        if workload != name {
            name += &format!(" ({part} {workload})");
        }
        format!("        {mark} {role} {name}: {} of {} ready, {}% of traffic", side.ready, side.replicas, side.traffic)
    };
    let mut lines = vec![format!("Pods    {}{}", style(bar(stable, "▒")).blue(), style(bar(canary, "█")).yellow())];
    lines.push(legend(stable, style("▒").blue(), "stable"));
    lines.extend(status.canary.iter().map(|canary| legend(canary, style("█").yellow(), "canary")));
    lines
}

fn checks(checks: &[CheckStatus]) -> Vec<String> {
    let row = |check: &CheckStatus| {
        let colour = match check.state {
            CheckState::Passed => Color::Green,
            CheckState::Failed => Color::Red,
            _ => Color::Cyan,
        };
        vec![
            plain(&check.name) + if check.advisory { " (advisory)" } else { "" },
            check.when.to_string(),
            style(check.state).fg(colour).to_string(),
            plain(check.job.as_deref().unwrap_or("-")),
            plain(&check.message),
        ]
    };
    let heading = format!("CHECK OF v{}", checks.first().map_or(0, |check| check.revision));
    table(&[&heading, "WHEN", "STATE", "JOB", "MESSAGE"], checks.iter().map(row).collect())
}

/// A table of each metric's last reading, with its counts against its gate's limits.
pub fn metrics(gates: &[Gate], metrics: &[MetricStatus]) -> Vec<String> {
    let row = |metric: &MetricStatus| {
        let gate = gates.iter().find(|gate| gate.name == metric.name);
        let value = |value: Option<f64>| value.map_or("-".into(), |value| show(metric.unit, value));
        let of = |count: u32, limit: Option<u32>| limit.map_or(count.to_string(), |limit| format!("{count}/{limit}"));
        vec![
            plain(&metric.name) + if metric.advisory { " (advisory)" } else { "" },
            value(metric.value),
            plain(&metric.bound),
            value(metric.stable),
            metric.verdict.map_or("-".into(), verdict),
            of(metric.passes, gate.map(|gate| passes_needed(gate, metric))),
            of(metric.breaches, gate.map(|gate| gate.breach_limit)),
        ]
    };
    table(&["METRIC", "CANARY", "BOUND", "STABLE", "VERDICT", "PASSES", "BREACHES"], metrics.iter().map(row).collect())
}

/// A verdict's name, in its colour.
pub fn verdict(verdict: Verdict) -> String {
    let colour = match verdict {
        Verdict::Pass => Color::Green,
        Verdict::Breach => Color::Red,
        Verdict::Pending | Verdict::Inconclusive | Verdict::NoData | Verdict::Error => Color::Yellow,
    };
    style(verdict).fg(colour).to_string()
}

/// The text with spaces added up to `width`. Colour codes take no room.
pub fn padded(text: &str, width: usize) -> String {
    pad_str(text, width, Alignment::Left, None).into()
}

/// The lines of a table whose columns are as wide as their widest cells.
pub fn table(headings: &[&str], mut rows: Vec<Vec<String>>) -> Vec<String> {
    rows.insert(0, headings.iter().map(|heading| style(heading).dim().to_string()).collect());
    let widest = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: Vec<usize> = (0..headings.len()).map(widest).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, width)| padded(cell, width + 2)).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_has_the_image_and_the_time_since_the_last_release_began_or_ended() {
        console::set_colors_enabled(false);
        let canary = |name: &str, status| -> Canary {
            let metadata = json!({"namespace": "shop", "name": name, "creationTimestamp": "2026-01-01T00:00:00Z"});
            serde_json::from_value(
                json!({"metadata": metadata, "spec": {"targetRef": {"name": name}}, "status": status}),
            )
            .unwrap()
        };
        let summary = json!({"phase": "-", "stable": "v1 2/2", "canary": "-"});
        let timeline = json!({"startedAt": "2026-01-09T00:00:00Z", "endedAt": "2026-01-09T16:30:00Z"});
        let canaries = [
            canary("web", json!({"state": "RolledBack", "message": "no", "summary": summary, "timeline": timeline})),
            canary("api", json!({"state": "Healthy", "message": "yes", "summary": summary})),
        ];
        let lines =
            |all| list(canaries.iter().map(|it| (it, "app:1".into())), all, "2026-01-10T00:00:00Z".parse().unwrap());
        let want = [
            "NAMESPACE  NAME  STATE       PHASE  STABLE  CANARY  IMAGE  AGE  MESSAGE",
            "shop       web   RolledBack  -      v1 2/2  -       app:1  7h   no",
            "shop       api   Healthy     -      v1 2/2  -       app:1  9d   yes",
        ];
        assert_eq!(lines(true), want);
        assert_eq!(lines(false), want.map(|line| &line[11..]));
    }

    #[test]
    fn a_held_release_shows_its_phases_pods_and_metrics() {
        console::set_colors_enabled(false);
        let held: Canary = serde_json::from_value(json!({
            "metadata": {"name": "web"},
            "spec": {"targetRef": {"name": "web"}},
            "status": {
                "state": "Holding",
                "message": "success-rate is 97.1%\u{1b}[2J",
                "phase": 2,
                "summary": {"phase": "2/3 25%", "stable": "v1 6/6", "canary": "v2 1/2"},
                "stable": {"revision": 1, "replicas": 6, "ready": 6, "traffic": 86},
                "canary": {"revision": 2, "replicas": 2, "ready": 1, "traffic": 14},
                "metrics": [{"name": "success-rate", "value": 0.971, "stable": 0.999, "bound": "at least 99%", "unit": "Percent", "verdict": "Breach", "breaches": 2}],
                "plan": {"phases": [{"percent": 10}, {"percent": 25}, {"percent": 100}], "gates": [{"name": "success-rate", "passes": 4, "breachLimit": 3}]},
            },
        }))
        .unwrap();
        let want = [
            "web  Holding",
            "success-rate is 97.1% [2J",
            "",
            "Phases  ✓ 10%   ▶ 25%   · 100%",
            "Pods    ▒▒▒▒▒▒█·",
            "        ▒ stable web-v1: 6 of 6 ready, 86% of traffic",
            "        █ canary web-v2: 1 of 2 ready, 14% of traffic",
            "",
            "METRIC        CANARY  BOUND         STABLE  VERDICT  PASSES  BREACHES",
            "success-rate  97.1%   at least 99%  99.9%   Breach   0/4     2/3",
        ];
        assert_eq!(canary(&held, 80), want);
        assert_eq!(line(&held), "web Holding [phase 2/3 25%, stable v1 6/6, canary v2 1/2]: success-rate is 97.1% [2J");
    }
}
