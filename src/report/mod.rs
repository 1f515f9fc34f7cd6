//! The report of one release, made from its AnalysisRun alone. Markdown, the HTML file and the web page all show it.

pub mod graph;
pub mod html;
pub mod markdown;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use kube::ResourceExt;

use crate::runs::started_at;
use graph::Graphs;
use haldane_api::{
    AnalysisRun, Change, Command, Crash, Decision, FailedCheck, Outcome, QueryRecord, ReadingRecord, Reason, RunStatus,
    Verb,
};
use haldane_base::{Time, counted};

/// Queries that are longer than this together are folded away.
const SHORT_QUERIES: usize = 600;

/// What a report says, before it is given a format. Every text in it is plain, and each format escapes it.
pub struct Report {
    /// The run's namespace and name.
    pub title: String,
    /// Absent while the release runs.
    pub outcome: Option<Outcome>,
    /// Why it ended, or else its last decision.
    pub why: String,
    pub facts: Vec<(&'static str, String)>,
    pub phases: Vec<(String, PhaseState)>,
    pub sections: Vec<Section>,
}

/// How far a release got with one of its phases.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum PhaseState {
    Done,
    Skipped,
    Running,
    Stopped,
    #[strum(serialize = "not reached")]
    NotReached,
}

/// One part of a report, under a heading.
pub struct Section {
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

/// One piece of a section.
pub enum Block {
    Text(String),
    /// A log or a query.
    Code(String),
    Table(&'static [&'static str], Vec<Vec<String>>),
    Graphs(Graphs),
    /// Detail that few readers need, under a title.
    Folded(String, Vec<Block>),
}

/// A table, or nothing if it has no rows.
pub fn table(headings: &'static [&'static str], rows: impl Iterator<Item = Vec<String>>) -> Vec<Block> {
    let rows = Vec::from_iter(rows);
    if rows.is_empty() { Vec::new() } else { vec![Block::Table(headings, rows)] }
}

/// A table of decisions.
pub fn decisions(all: &[Decision]) -> Vec<Block> {
    let row =
        |Decision { at, reason, message }: &Decision| vec![at.to_the_second(), reason.to_string(), message.clone()];
    table(&["When", "Reason", "Message"], all.iter().map(row))
}

impl Report {
    /// The report of `run`, which is one of a Canary's `runs`.
    pub fn of(run: &AnalysisRun, runs: &[AnalysisRun]) -> Self {
        let log = run.status.clone().unwrap_or_default();
        let took = |(start, end): (Time, Time)| format!("{}, after {}", end.to_the_second(), (end - start).rounded());
        let facts = [
            ("Reason", log.reason.map(|reason| reason.to_string())),
            ("Started", started_at(run).map(Time::to_the_second)),
            ("Ended", started_at(run).zip(log.ended_at).map(took)),
            ("Images", Some(log.images.join(", ")).filter(|images| !images.is_empty())),
            ("Compared with", log.replaces.map(|revision| format!("v{revision}, which was stable"))),
        ];
        let sections = [
            ("What changed", changes(run, &log, runs)),
            ("Failed checks", log.failed_checks.iter().flat_map(failed_check).collect()),
            ("Crashes", log.crashes.iter().flat_map(crash).collect()),
            ("Metrics", Graphs::of(started_at(run), &log).map(Block::Graphs).into_iter().collect()),
            ("People", people(&run.spec.commands, &log)),
            ("Decisions", decisions(&log.decisions)),
            ("Readings", readings(&log)),
            ("Queries", queries(&log.queries)),
        ];
        let filled = sections.into_iter().filter(|(_, blocks)| !blocks.is_empty());
        Self {
            title: format!("{}/{}", run.namespace().unwrap_or_default(), run.name_any()),
            outcome: log.outcome,
            why: log.message.clone(),
            facts: facts.into_iter().filter_map(|(fact, value)| Some((fact, value?))).collect(),
            phases: phases(&run.spec.commands, &log),
            sections: filled.map(|(title, blocks)| Section { title, blocks }).collect(),
        }
    }

    /// The outcome in a word or two.
    pub fn outcome_in_words(&self) -> String {
        self.outcome.map_or("still running".into(), |outcome| outcome.to_string())
    }
}

fn phases(commands: &[Command], log: &RunStatus) -> Vec<(String, PhaseState)> {
    let was_promoted = log.decisions.iter().any(|decision| decision.reason == Reason::Promoted);
    let obeyed =
        || log.answers.iter().filter(|it| it.ignored.is_none()).filter_map(|it| commands.get(it.command as usize));
    let skips_the_rest = |command: &&Command| command.is_full_promotion() || command.verb == Verb::Rollback;
    // A hotfix for a version that had yet to start is in the run before this one.
    let all_skipped_from =
        obeyed().filter(skips_the_rest).find_map(|command| command.phase).or(log.skips_gates.then_some(1));
    let was_skipped = |number: u32| {
        all_skipped_from.is_some_and(|first| number >= first)
            || obeyed().any(|it| it.verb == Verb::Promote && it.phase == Some(number))
    };
    let state = |number: u32| match if was_promoted { Ordering::Less } else { Some(number).cmp(&log.phase) } {
        Ordering::Less if was_skipped(number) => PhaseState::Skipped,
        Ordering::Less => PhaseState::Done,
        Ordering::Equal if log.outcome.is_none() && log.reason.is_none() => PhaseState::Running,
        Ordering::Equal => PhaseState::Stopped,
        Ordering::Greater => PhaseState::NotReached,
    };
    log.phases.iter().cloned().zip((1..).map(state)).collect()
}

fn changes(run: &AnalysisRun, log: &RunStatus, runs: &[AnalysisRun]) -> Vec<Block> {
    let cause = log.change_cause.as_ref().map(|cause| {
        // Nothing clears the annotation, so a deploy that sets none inherits the last one's.
        let before = runs.iter().rfind(|other| other.spec.revision < run.spec.revision);
        match before.filter(|before| before.status.as_ref().is_some_and(|it| it.change_cause == log.change_cause)) {
            Some(before) => {
                format!("Change cause, the same as v{}'s and perhaps left over: {cause}", before.spec.revision)
            }
            None => format!("Change cause: {cause}"),
        }
    });
    let row = |Change { what, before, after, remark }: &Change| {
        let value = |value: &Option<String>| value.clone().unwrap_or("(none)".into());
        match remark {
            Some(remark) => vec![what.clone(), String::new(), remark.clone()],
            None => vec![what.clone(), value(before), value(after)],
        }
    };
    let say = |text: &str| vec![Block::Text(text.into())];
    let found = match log.changes.as_deref() {
        None if log.outcome == Some(Outcome::Adopted) => Vec::new(),
        None if log.outcome.is_none() => say("The two versions have not been compared yet."),
        None => say("No comparison of the two versions was recorded."),
        Some([]) => say("Its pod template is the same as stable's, and no change of config was found."),
        Some(changes) => table(&["What", "Before", "After"], changes.iter().map(row)),
    };
    cause.map(Block::Text).into_iter().chain(found).collect()
}

fn log_block(log: &Option<String>, no_log: &Option<String>) -> Block {
    match log.as_deref() {
        None => Block::Text(format!("Its log was not kept: {}", no_log.as_deref().unwrap_or_default())),
        Some("") => Block::Text("Its log is empty.".into()),
        Some(log) => Block::Code(log.into()),
    }
}

fn crash(Crash { exit, log, no_log }: &Crash) -> [Block; 2] {
    [Block::Text(format!("At {}, {exit}:", exit.at.to_the_second())), log_block(log, no_log)]
}

fn failed_check(FailedCheck { name, job, message, log, no_log }: &FailedCheck) -> [Block; 2] {
    [Block::Text(format!("{name}, as the Job {job}: {message}")), log_block(log, no_log)]
}

fn people(commands: &[Command], log: &RunStatus) -> Vec<Block> {
    let row = |(place, command): (u32, &Command)| {
        let answer = log.answers.iter().find(|answer| answer.command == place);
        let result = answer.map_or("not handled".into(), |answer| {
            let is_for_the_next = command.is_full_promotion() && command.version.is_some();
            let done = if is_for_the_next { "done, for the next version and not this one" } else { "done" };
            answer.ignored.as_ref().map_or(done.into(), |why| format!("ignored: {why}"))
        });
        let at = answer.map(|answer| answer.at.to_the_second()).unwrap_or_default();
        vec![at, command.by.clone(), command.typed(), command.note.clone().unwrap_or_default(), result]
    };
    table(&["When", "Who", "Command", "Note", "Result"], (0..).zip(commands).map(row))
}

fn readings(log: &RunStatus) -> Vec<Block> {
    let row = |ReadingRecord { to, phase, verdict, requests, message, .. }: &ReadingRecord| {
        let requests = requests.map(|requests| requests.round().to_string()).unwrap_or_default();
        vec![to.to_the_second(), phase.to_string(), verdict.to_string(), requests, message.clone()]
    };
    let count = counted(log.readings.len() as u32, "reading");
    let title = if log.earlier_readings.is_empty() { count } else { format!("The last {count}") };
    let rows = table(&["Until", "Phase", "Verdict", "Requests", "Reading"], log.readings.iter().map(row));
    if rows.is_empty() { rows } else { vec![Block::Folded(title, rows)] }
}

fn queries(queries: &[QueryRecord]) -> Vec<Block> {
    let (mut plain, mut folded) = (Vec::new(), Vec::new());
    for QueryRecord { metric, selector, sent } in queries.iter().filter(|query| !query.sent.is_empty()) {
        let sent = sent.join("\n");
        if let Some(selector) = selector {
            let one_matcher_a_line = selector.replace("{ ", "{\n  ").replace("\", ", "\",\n  ");
            plain.extend([Block::Text(format!("{metric} reads:")), Block::Code(one_matcher_a_line)]);
        }
        let blocks = if selector.is_none() && sent.len() <= SHORT_QUERIES { &mut plain } else { &mut folded };
        blocks.extend([Block::Text(format!("{metric} last sent:")), Block::Code(sent)]);
    }
    plain.extend((!folded.is_empty()).then(|| Block::Folded("The queries as they were sent".into(), folded)));
    plain
}
