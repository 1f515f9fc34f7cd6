//! The page of one Canary: its latest release as it runs, or an earlier one.

use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use kube::{Client, ResourceExt};
use maud::{Markup, html};
use serde::Deserialize;

use super::actions::{self, Accepted, Action, OF_A_CANARY};
use super::forms::Commanded;
use super::layout::{Page, notice};
use super::{Error, Shared, Ui};
use crate::commands::{self, canary::meant_for, canary::proven};
use crate::report::html::{self, badge, prose};
use crate::report::{Block, Report, Section, table};
use crate::{clock, overdue, runs};
use haldane_api::{
    AnalysisRun, Canary, CanaryStatus, CheckStatus, Command, MetricStatus, ReadingRecord, Side, Verb, Verdict,
};
use haldane_base::{Time, names};
use haldane_core::analysis::{passes_needed, quantity};
use haldane_core::rollout;

/// With more pods than this, each square stands for several.
const MOST_SQUARES: u32 = 60;

/// The parts of a path.
#[derive(Deserialize)]
pub struct Address {
    namespace: String,
    name: String,
    revision: Option<u32>,
}

async fn read(ui: &Ui, Address { namespace, name, revision }: &Address) -> Result<(Canary, Vec<AnalysisRun>), Error> {
    let canary = ui.read(namespace, name).await?;
    let runs = runs::list(&ui.client, namespace, name).await?;
    match revision.filter(|&revision| runs.iter().all(|run| run.spec.revision != revision)) {
        Some(revision) => {
            Err(Error::NotFound(format!("{name} has no record of v{revision}. It keeps as many as its historyLimit.")))
        }
        None => Ok((canary, runs)),
    }
}

/// Shows a release.
pub async fn show(ui: Shared, Path(address): Path<Address>, Query(accepted): Query<Accepted>) -> Response {
    ui.respond(read(&ui, &address).await.map(|(canary, runs)| page(&ui, &canary, &runs, address.revision, &accepted)))
}

/// Gives a release's report as a file.
pub async fn download(ui: Shared, Path(address): Path<Address>) -> Response {
    let runs = match read(&ui, &address).await {
        Ok((_, runs)) => runs,
        Err(error) => return ui.respond(Err(error)),
    };
    let file = runs.iter().find(|run| Some(run.spec.revision) == address.revision).map(|run| {
        let disposition = format!("attachment; filename=\"{}.html\"", run.name_any());
        ([(header::CONTENT_DISPOSITION, disposition)], Html(html::file(&Report::of(run, &runs))))
    });
    file.ok_or(axum::http::StatusCode::NOT_FOUND).into_response()
}

fn page(ui: &Ui, canary: &Canary, runs: &[AnalysisRun], revision: Option<u32>, accepted: &Accepted) -> Page {
    let (status, path) = (canary.status.clone().unwrap_or_default(), canary.path());
    let revision = revision.unwrap_or(status.last_revision);
    let (is_latest, run) = (revision == status.last_revision, runs.iter().find(|run| run.spec.revision == revision));
    let mut report = run.map(|run| Report::of(&with_latest_readings(run, &status), runs));
    let is_running = is_latest && status.release.is_some();
    // While a release runs, its graphs matter more than what it changed.
    if let Some(report) = report.as_mut().filter(|_| is_running) {
        report.sections.sort_by_key(|section| section.title != "Metrics");
    }
    let name = format!("{}/{}", canary.namespace().unwrap_or_default(), canary.name_any());
    let live = [("Gates", gates(&status)), ("Checks", checks(&status.checks))]
        .map(|(title, blocks)| Section { title, blocks });
    let main = html! {
        (accepted.notice(OF_A_CANARY))
        @if is_latest {
            header #summary {
                h1 { (name) " " (badge(&state(&status))) }
                p.why aria-live="polite" { (prose(message(&status))) }
                @if let Some(why) = overdue::warning(&status, clock::now()) { (notice("bad", &why)) }
                @for warning in status.warnings() { (notice("wait", warning)) }
            }
            (actions::buttons(ui, &path, OF_A_CANARY.iter().filter(|action| is_offered(action, &status, runs))))
            section #release {
                @if let Some(report) = &report {
                    h2 { "Release v" (revision) " " @if report.outcome.is_some() { (badge(&report.outcome_in_words())) } }
                    @if report.outcome.is_some() && !status.message.starts_with(&report.why) { p { (prose(&report.why)) } }
                    (html::facts(&report.facts))
                    (html::phases(report))
                } @else {
                    h2 { "No release is recorded yet" }
                }
                @if let Some(side) = &status.stable { (pods(canary, "stable", side)) }
                @if let Some(side) = &status.canary { (pods(canary, "canary", side)) }
            }
            @for section in live.iter().filter(|section| !section.blocks.is_empty()) { (html::section(section)) }
        } @else if let Some(report) = &report {
            p #earlier { "This is an earlier release. " a href=(ui.link(&path)) { "See " (name) " as it is now" } "." }
            (html::summary(report))
        }
        @for section in report.iter().flat_map(|report| &report.sections) { (html::section(section)) }
        @if !runs.is_empty() { (releases(ui, &path, runs, &status, revision)) }
    };
    let title = match report.filter(|_| !is_latest) {
        Some(report) => format!("{}: {}", report.title, report.outcome_in_words()),
        None => format!("{name}: {}", state(&status)),
    };
    Page { title, is_live: true, main }
}

fn state(status: &CanaryStatus) -> String {
    status.state.map_or("New".into(), |state| state.to_string())
}

fn message(status: &CanaryStatus) -> &str {
    if status.state.is_some() {
        &status.message
    } else {
        "No controller has seen it yet: is `haldane controller` running?"
    }
}

/// The run is written up to half a minute after a reading, and the status at once.
fn with_latest_readings(run: &AnalysisRun, status: &CanaryStatus) -> AnalysisRun {
    let mut run = run.clone();
    if status.release.is_none() || run.spec.revision != status.last_revision {
        return run;
    }
    let (log, record) = (run.status.get_or_insert_default(), status.release_record());
    (log.phases, log.phase) = (record.phases, record.phase);
    for metric in status.metrics.iter().filter(|metric| matches!(metric.verdict, Some(Verdict::Pass | Verdict::Breach)))
    {
        let last = log.readings.iter().rfind(|reading| reading.metric == metric.name);
        // A verdict closes its window, so the next one starts where that reading ended.
        if last.is_none_or(|last| last.to < metric.window_start) {
            let &MetricStatus { value, min, max, unit, window_start: to, .. } = metric;
            let stable = metric.stable.filter(|_| metric.stable_read_at == metric.read_at);
            let (metric, message, verdict) =
                (metric.name.clone(), metric.message.clone(), metric.verdict.unwrap_or_default());
            let (phase, from, unit) = (status.phase.unwrap_or(1), to, Some(unit));
            log.readings.push(ReadingRecord {
                metric,
                phase,
                from,
                to,
                verdict,
                value,
                stable,
                requests: None,
                min,
                max,
                unit,
                message,
            });
        }
    }
    run
}

/// Whether the controller would accept it, and it would change something.
fn is_offered(action: &Action, status: &CanaryStatus, runs: &[AnalysisRun]) -> bool {
    let release = status.release.as_ref();
    let has_effect = match action.verb {
        Verb::Approve => release.is_some_and(|release| !release.phase.approved),
        Verb::Pause => release.is_some_and(|release| !release.paused),
        Verb::Resume => release.is_some_and(|release| release.paused),
        Verb::Abort => release.is_some() || action.is_forced,
        Verb::Rollback => !destinations(status, runs).is_empty(),
        _ => true,
    };
    has_effect && rollout::refusal(status, &meant_for(status, action.command())).is_none()
}

/// The revisions that `rollback` can go to, with the one that the command line would take first.
fn destinations(status: &CanaryStatus, runs: &[AnalysisRun]) -> Vec<u32> {
    let (mut revisions, stable) =
        (proven(runs, Some(status)), status.stable.as_ref().map_or(0, |stable| stable.revision));
    revisions.sort_by_key(|&revision| (revision > stable, std::cmp::Reverse(revision)));
    revisions
}

fn pods(canary: &Canary, role: &str, side: &Side) -> Markup {
    let target = &canary.spec.target_ref.name;
    let workload = canary
        .status
        .as_ref()
        .map_or(names::workload(target, side.revision), |status| status.workload(target, side.revision));
    let most = canary.status.as_ref().map_or(0, |status| status.budget).max(side.replicas);
    let per_square = most.div_ceil(MOST_SQUARES).max(1);
    html! {
        div.pods.(role) {
            span.squares aria-hidden="true" {
                @for square in 0..side.replicas.div_ceil(per_square) { i.ready[square.saturating_mul(per_square) < side.ready] {} }
            }
            span {
                strong { (role) " v" (side.revision) } ": " (side.ready) " of " (side.replicas) " ready, " (side.traffic) "% of traffic "
                code.muted { (workload) }
            }
        }
    }
}

fn gates(status: &CanaryStatus) -> Vec<Block> {
    let row = |metric: &MetricStatus| {
        let gate = status.plan.as_ref()?.gates.iter().find(|gate| gate.name == metric.name)?;
        let value = |value: Option<f64>| value.map_or("-".into(), |value| quantity::show(metric.unit, value));
        Some(vec![
            metric.name.clone() + if metric.advisory { " (advisory)" } else { "" },
            value(metric.value),
            value(metric.stable),
            metric.bound.clone(),
            metric.verdict.unwrap_or_default().to_string(),
            format!("{} of {}", metric.passes, passes_needed(gate, metric)),
            format!("{} of {}", metric.breaches, gate.breach_limit),
        ])
    };
    let mut blocks = table(
        &["Metric", "Canary", "Stable", "Bound", "Verdict", "Passes", "Breaches"],
        status.metrics.iter().filter_map(row),
    );
    blocks.extend(status.findings().filter(|_| status.plan.is_some()).map(Block::Text));
    blocks
}

fn checks(checks: &[CheckStatus]) -> Vec<Block> {
    let row = |check: &CheckStatus| {
        let name = check.name.clone() + if check.advisory { " (advisory)" } else { "" };
        vec![
            name,
            check.when.to_string(),
            check.state.to_string(),
            check.job.clone().unwrap_or_default(),
            check.message.clone(),
        ]
    };
    table(&["Check", "Moment", "State", "Job", "Message"], checks.iter().map(row))
}

fn releases(ui: &Ui, path: &str, runs: &[AnalysisRun], status: &CanaryStatus, shown: u32) -> Markup {
    let row = |run: &AnalysisRun| {
        let (revision, log) = (run.spec.revision, run.status.clone().unwrap_or_default());
        let is_stable = status.stable.as_ref().is_some_and(|stable| stable.revision == revision);
        vec![
            html! {
                a.name href=(ui.link(&format!("{path}/releases/{revision}"))) aria-current=[(revision == shown).then_some("page")] { "v" (revision) }
                @if is_stable { " " span.tag { "stable" } }
            },
            badge(&log.outcome.map_or("Running".into(), |outcome| outcome.to_string())),
            html! { time { (runs::started_at(run).map(Time::to_the_second).unwrap_or_default()) } },
            html! { (log.images.join(", ")) },
            prose(&log.message),
        ]
    };
    html! {
        section #releases {
            h2 { "Releases" }
            (html::table(&["Release", "Outcome", "Started", "Images", "Why"], runs.iter().rev().map(row)))
            @if runs.iter().any(|run| run.spec.revision == shown) {
                p { a href=(ui.link(&format!("{path}/releases/{shown}/report.html"))) { "Download the report of v" (shown) } }
            }
        }
    }
}

impl Commanded for Canary {
    const ACTIONS: &'static [Action] = OF_A_CANARY;

    fn standing(&self) -> Markup {
        let status = self.status.clone().unwrap_or_default();
        let summary =
            [("Phase", &status.summary.phase), ("Stable", &status.summary.stable), ("Canary", &status.summary.canary)];
        let known = summary.into_iter().filter(|(_, value)| !["", "-"].contains(&value.as_str()));
        html! { p { (badge(&state(&status))) " " (prose(message(&status))) } (html::facts(&Vec::from_iter(known.map(|(fact, value)| (fact, value.to_string()))))) }
    }

    fn release(&self) -> (String, Option<u32>) {
        let status = self.status.clone().unwrap_or_default();
        let stable = status.stable.map_or(0, |stable| stable.revision);
        (format!("{} {stable} {}", status.last_revision, status.target.hash), status.phase)
    }

    async fn choices(&self, client: &Client, action: &Action) -> Result<Vec<(String, String)>, Error> {
        let Some(status) = self.status.as_ref().filter(|_| action.verb == Verb::Rollback) else {
            return Ok(Vec::new());
        };
        let runs = runs::list(client, &self.namespace().unwrap_or_default(), &self.name_any()).await?;
        let choice = |revision: u32| {
            let log = runs.iter().find(|run| run.spec.revision == revision).and_then(|run| run.status.as_ref());
            (revision.to_string(), format!("v{revision}: {}", log.map(|log| log.images.join(", ")).unwrap_or_default()))
        };
        Ok(destinations(status, &runs).into_iter().map(choice).collect())
    }

    async fn give(&self, client: &Client, command: Command, choice: &str) -> Result<(), commands::Error> {
        let to = choice.parse().ok().filter(|_| command.verb == Verb::Rollback);
        commands::canary::give(client, self, Command { to, ..command }, |_| {}).await.map(drop)
    }
}
