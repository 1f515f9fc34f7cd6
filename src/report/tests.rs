use serde_json::{Value, json};

use super::markdown::{self, Folds};
use super::*;

const HOSTILE: &str = "a|b\n# <img src=x> [y](z)";

fn run(revision: u32, commands: Value, status: Value) -> AnalysisRun {
    let metadata =
        json!({"namespace": "shop", "name": format!("web-v{revision}"), "creationTimestamp": "2026-01-01T00:00:00Z"});
    let spec = json!({"revision": revision, "commands": commands});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

fn reading(minute: u32, verdict: &str, value: Option<f64>) -> Value {
    let at = format!("2026-01-01T00:{minute:02}:00Z");
    json!({"metric": "success-rate", "phase": 1, "from": at, "to": at, "verdict": verdict, "value": value, "stable": 1, "min": 0.99, "unit": "Percent", "message": "words"})
}

fn rolled_back() -> Value {
    let decision = |minute: u32, reason: &str| json!({"at": format!("2026-01-01T00:{minute:02}:00Z"), "reason": reason, "message": "m"});
    json!({
        "outcome": "RolledBack", "reason": "BreachLimit", "endedAt": "2026-01-01T00:05:00Z", "replaces": 1,
        "phases": ["10%", "50%", "100%"], "phase": 2,
        "message": "web-v2 was rolled back: success-rate is 90%", "changeCause": "PR 7",
        "changes": [{"what": "image", "before": "web:1", "after": "web:2"}, {"what": "Secret db", "remark": "changed in url"}],
        "readings": [reading(1, "Pass", Some(1.0)), reading(2, "NoData", None), reading(3, "Breach", Some(0.9))],
        "decisions": [decision(0, "ReleaseStarted"), decision(3, "BreachLimit"), decision(5, "RolledBack"), decision(59, "CommandAccepted")],
        "queries": [{"metric": "success-rate", "selector": "hits{pod=~\"web\"}", "sent": ["sum(expanded)"]}],
    })
}

#[test]
fn markdown_leads_with_why_and_what_changed_and_folds_the_expanded_queries() {
    let report = Report::of(&run(2, json!([]), rolled_back()), &[]);
    let want = "# shop/web-v2: RolledBack

web-v2 was rolled back: success-rate is 90%

- Reason: BreachLimit
- Started: 2026-01-01T00:00:00Z
- Ended: 2026-01-01T00:05:00Z, after 5m
- Compared with: v1, which was stable
- Phases: 10% done, 50% stopped, 100% not reached

## What changed

Change cause: PR 7

| What | Before | After |
|---|---|---|
| image | web:1 | web:2 |
| Secret db |  | changed in url |

## Metrics

| Metric | Start to end | Worst | Last | Stable | Bound | Breaches |
|---|---|---|---|---|---|---|
| success-rate | █·▁ | 90% | 90% | 100% | at least 99% | 1 |
";
    let whole = markdown::render(&report, Folds::Kept);
    assert_eq!(&whole[..want.len()], want);
    let (open, folded) = whole.rsplit_once("<details>").unwrap();
    assert!(
        open.contains("    hits{pod=~\"web\"}") && !open.contains("expanded") && folded.contains("    sum(expanded)")
    );
    assert!(!markdown::render(&report, Folds::LeftOut).contains("expanded"));
}

#[test]
fn a_change_cause_that_the_release_before_had_too_is_doubted() {
    let runs = [1, 2].map(|revision| run(revision, json!([]), rolled_back()));
    assert!(
        markdown::render(&Report::of(&runs[1], &runs), Folds::Kept).contains("as v1's and perhaps left over: PR 7")
    );
}

#[test]
fn a_phase_whose_gate_was_skipped_is_not_called_done() {
    let promote = |phase: u32, full: bool| json!([{"verb": "promote", "by": "ann", "phase": phase, "full": full}]);
    let cases = [
        (json!([]), false, "done done done"),
        (promote(2, false), false, "done skipped done"),
        (promote(2, true), true, "done skipped skipped"),
        (json!([]), true, "skipped skipped skipped"),
    ];
    for (commands, skips_gates, want) in cases {
        let at = "2026-01-01T00:00:00Z";
        let status = json!({
            "phases": ["10%", "50%", "100%"], "skipsGates": skips_gates, "answers": [{"command": 0, "at": at}],
            "decisions": [{"at": at, "reason": "Promoted", "message": ""}],
        });
        let phases = Report::of(&run(2, commands, status), &[]).phases;
        assert_eq!(Vec::from_iter(phases.iter().map(|(_, state)| state.to_string())).join(" "), want);
    }
}

#[test]
fn what_people_wrote_stays_text() {
    let commands = json!([{"verb": "abort", "by": "ann", "now": true, "note": HOSTILE}, {"verb": "note", "by": "bo"}]);
    let mut status = rolled_back();
    json_patch::merge(
        &mut status,
        &json!({
            "message": HOSTILE, "changeCause": HOSTILE, "images": [HOSTILE], "changes": [{"what": HOSTILE, "after": HOSTILE}],
            "answers": [{"command": 0, "at": "2026-01-01T00:00:00.5Z"}],
        }),
    );
    status["readings"][0]["metric"] = HOSTILE.into();
    let report = Report::of(&run(2, commands, status), &[]);
    let people = [
        "| When | Who | Command | Note | Result |\n|---|---|---|---|---|",
        r"| 2026-01-01T00:00:00Z | ann | abort --now | a\|b \# \<img src=x\> \[y\](z) | done |",
        "|  | bo | note |  | not handled |",
    ];
    let markdown = markdown::render(&report, Folds::Kept);
    assert!(markdown.contains(&people.join("\n")) && !markdown.contains(" <img"), "{markdown}");
    let page = html::file(&report);
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img") && !page.contains("<script"));
}

#[test]
fn a_graph_marks_its_breach_its_gap_and_the_decisions_of_the_release_alone() {
    let log = serde_json::from_value(rolled_back()).unwrap();
    let graphs = Graphs::of(None, &log).unwrap();
    let marks = Vec::from_iter(graphs.marks.iter().map(|mark| format!("{:?}", mark.reasons)));
    assert_eq!(marks, ["[BreachLimit]", "[RolledBack]"]);
    let svg = graphs.svg(&graphs.metrics[0]).unwrap();
    assert_eq!(svg.matches(r#"r="5""#).count(), 1, "{svg}");
    assert!(svg.contains("100%") && svg.contains("00:04") && !svg.contains("00:59"), "{svg}");
    for colour in regex::Regex::new(r##"(fill|stroke)="#\w+""##).unwrap().find_iter(&svg) {
        assert!(html::STYLE.contains(&format!("[{}]", colour.as_str())), "no theme has {colour:?}");
    }
}

#[test]
fn any_values_and_times_can_be_drawn() {
    let values = [0.0, 1.0, -3.0, 1e-300, f64::MAX, f64::MIN];
    for (first, second) in values.into_iter().flat_map(|first| values.map(|second| (first, second))) {
        for end in ["2026-01-01T00:00:00Z", "9999-01-01T00:00:00Z", "0001-01-01T00:00:00Z"] {
            let mut readings = [first, second].map(|value| reading(0, "Pass", Some(value)));
            for reading in &mut readings {
                json_patch::merge(reading, &json!({"stable": null, "min": null, "unit": null}));
            }
            readings[1]["to"] = end.into();
            let report = Report::of(&run(2, json!([]), json!({"readings": readings})), &[]);
            assert!(
                html::file(&report).contains("<svg") && markdown::render(&report, Folds::Kept).contains("## Metrics")
            );
        }
    }
}

#[test]
fn a_run_that_an_earlier_release_stored_says_that_it_has_no_comparison() {
    let stored: AnalysisRun = serde_json::from_str(include_str!("../../tests/stored/run.json")).unwrap();
    let page = html::file(&Report::of(&stored, &[]));
    assert!(page.contains("No comparison of the two versions was recorded") && page.contains("RolledBack"));
}
