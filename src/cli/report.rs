//! One release's record as Markdown.

use kube::ResourceExt;

use super::history::started_at;
use super::screen::{clock, plain};
use haldane_api::{AnalysisRun, Command, Crash, Decision, FailedCheck, ReadingRecord, RunStatus};

/// Escapes what users and providers wrote, so that it stays text, on one line.
fn text(written: &str) -> String {
    let escaped = |c: char| if "\\`*_[]<>|&~!#@".contains(c) { format!("\\{c}") } else { c.into() };
    plain(written).chars().map(escaped).collect()
}

fn section(title: &str, headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Option<String> {
    let line =
        |cells: Vec<String>| format!("| {} |\n", Vec::from_iter(cells.iter().map(|cell| text(cell))).join(" | "));
    let head = format!("## {title}\n\n| {} |\n|{}\n", headings.join(" | "), "---|".repeat(headings.len()));
    let body: String = rows.map(line).collect();
    (!body.is_empty()).then(|| head + &body)
}

/// A code block. It is indented, since a log or a query may hold any fence.
fn indented(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| format!("    {}\n", plain(line.as_ref()))).collect()
}

fn log_block(log: &Option<String>, no_log: &Option<String>) -> String {
    match log.as_deref() {
        None => format!("Its log was not kept: {}\n", text(no_log.as_deref().unwrap_or_default())),
        Some("") => "Its log is empty.\n".into(),
        Some(log) => indented(log.lines()),
    }
}

fn crash(Crash { exit, log, no_log }: &Crash) -> String {
    format!("\nAt {}, {}:\n\n{}", clock(exit.at), text(&exit.to_string()), log_block(log, no_log))
}

fn failed_check(FailedCheck { name, job, message, log, no_log }: &FailedCheck) -> String {
    format!("\n{}, as the Job {}: {}\n\n{}", text(name), text(job), text(message), log_block(log, no_log))
}

/// The report of one release: its outcome, commands, failed checks, crashes, decisions, readings and queries.
pub fn markdown(run: &AnalysisRun) -> String {
    let RunStatus {
        outcome,
        reason,
        ended_at,
        images,
        answers,
        message,
        queries,
        readings,
        decisions,
        crashes,
        failed_checks,
    } = run.status.clone().unwrap_or_default();
    let (namespace, name) = (run.namespace().unwrap_or_default(), run.metadata.name.clone().unwrap_or_default());
    let outcome = outcome.map_or("still running".into(), |outcome| outcome.to_string());
    let facts = [
        ("Reason", reason.map(|reason| reason.to_string())),
        ("Started", started_at(run).map(clock)),
        ("Ended", ended_at.map(clock)),
        ("Images", Some(images.join(", ")).filter(|images| !images.is_empty())),
    ];
    let facts: String =
        facts.into_iter().filter_map(|(fact, value)| Some(format!("- {fact}: {}\n", text(&value?)))).collect();

    let decision = |Decision { at, reason, message }: &Decision| vec![clock(*at), reason.to_string(), message.clone()];
    let command = |(place, command): (u32, &Command)| {
        let answer = answers.iter().find(|answer| answer.command == place);
        let result = answer.map_or("not handled".into(), |answer| {
            answer.ignored.as_ref().map_or("done".into(), |why| format!("ignored: {why}"))
        });
        let at = answer.map(|answer| clock(answer.at)).unwrap_or_default();
        vec![at, command.by.clone(), command.typed(), command.note.clone().unwrap_or_default(), result]
    };
    let reading = |ReadingRecord { to, phase, verdict, requests, message, .. }: &ReadingRecord| {
        let requests = requests.map(|requests| requests.round().to_string()).unwrap_or_default();
        vec![clock(*to), phase.to_string(), verdict.to_string(), requests, message.clone()]
    };
    let sent: String =
        queries.iter().map(|query| format!("\n{}:\n\n{}", text(&query.metric), indented(&query.sent))).collect();
    let commands = (0..).zip(&run.spec.commands).map(command);
    let parts = [
        Some(format!("# {namespace}/{name}: {outcome}\n\n{}\n\n{facts}", text(&message))),
        section("People", &["When", "Who", "Command", "Note", "Result"], commands),
        (!failed_checks.is_empty())
            .then(|| format!("## Failed checks\n{}", failed_checks.iter().map(failed_check).collect::<String>())),
        (!crashes.is_empty()).then(|| format!("## Crashes\n{}", crashes.iter().map(crash).collect::<String>())),
        section("Decisions", &["When", "Reason", "Message"], decisions.iter().map(decision)),
        section("Readings", &["Until", "Phase", "Verdict", "Requests", "Reading"], readings.iter().map(reading)),
        (!sent.is_empty()).then(|| format!("## The last queries\n{sent}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n").trim_end().into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_note_stays_in_its_cell_as_text() {
        let commands = json!([{"verb": "abort", "by": "ann", "now": true, "note": "a|b\n# <img src=x> [y](z)"}, {"verb": "note", "by": "bo"}]);
        let status = json!({"outcome": "RolledBack", "message": "no", "answers": [{"command": 0, "at": "2026-01-01T00:00:00.5Z"}]});
        let run = json!({"metadata": {"namespace": "shop", "name": "web-v2"}, "spec": {"commands": commands}, "status": status});
        let want = [
            "# shop/web-v2: RolledBack\n\nno\n\n\n## People\n",
            "| When | Who | Command | Note | Result |\n|---|---|---|---|---|",
            r"| 2026-01-01T00:00:00Z | ann | abort --now | a\|b \# \<img src=x\> \[y\](z) | done |",
            "|  | bo | note |  | not handled |",
        ];
        assert_eq!(super::markdown(&serde_json::from_value(run).unwrap()), want.join("\n"));
    }
}
