//! Whether each phase would get the requests that its gates need, at the rate that the service has now.

use super::{Finding, Level};
use haldane_api::{Counts, Gate, Phase, Plan, Unit};
use haldane_base::Span;
use haldane_core::analysis::quantity::show;
use haldane_core::analysis::{self, Reading, judge};
use haldane_core::rollout;

/// Warns of each gate that would get too few requests to decide. `probes` are readings of the service's recent past.
pub fn enough_requests(plan: &std::sync::Arc<Plan>, budget: u32, probes: &[Reading]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if plan.phases.len() == 1 && plan.every_gate().iter().any(|gate| gate.counts_requests()) {
        let message = "the only phase has no stable to compare with, so a canary that hangs on requests and never counts them passes: add a phase under 100%";
        findings.push(Level::Warning.finding("requests", message));
    }
    for probe in probes.iter().filter(|probe| !probe.request.gate.advisory) {
        let (gate, window) = (&probe.request.gate, probe.request.window.length());
        let total = probe.canary.as_ref().ok().and_then(|answers| answers.total);
        let Some(total) = total.filter(|total| total.is_finite()) else { continue };
        let mut warn = |message| findings.push(Level::Warning.finding("requests", message));
        if total <= 0.0 {
            let name = &gate.name;
            warn(format!(
                "{name} saw no request in {window}, so a release would reach the hold limit: send it traffic"
            ));
            continue;
        }
        let all = Counts { bad: analysis::counts(gate, &probe.canary).map_or(0.0, |(counts, _)| counts.bad), total };
        let gated = (1..).zip(&plan.phases).filter(|(number, _)| plan.in_phase(*number).gates.contains(gate));
        let shares = gated.map(|(number, phase)| (number, *phase, rollout::canary_share(plan, budget, *phase)));
        // A canary at a weight of 0 gets only what is sent to it on purpose.
        let mut troubles = shares.filter(|(.., share)| *share > 0.0).filter_map(|(number, phase, share)| {
            let trouble = too_few(gate, plan.hold_limit, all, window, phase, share)?;
            Some((number, phase, share * total / window.as_secs_f64(), trouble))
        });
        if let Some((number, phase, rate, trouble)) = troubles.next() {
            let later: Vec<String> = troubles.map(|(number, ..): (u32, Phase, _, _)| number.to_string()).collect();
            let later =
                if later.is_empty() { String::new() } else { format!(". Also short: phase {}", later.join(", ")) };
            let rate = show(Unit::Number, rate);
            warn(format!(
                "phase {number} ({phase}) would give the canary {rate} requests a second, by the last {window}, and {trouble}{later}"
            ));
        }
    }
    findings
}

fn too_few(gate: &Gate, hold_limit: Span, all: Counts, window: Span, phase: Phase, share: f64) -> Option<String> {
    let (name, min_count) = (&gate.name, gate.min_count);
    let wait = Span((window.0 as f64 * f64::from(min_count) / (all.total * share)) as i64);
    if wait > hold_limit {
        let cure = "start with a larger phase, or lower minCount";
        return Some(format!("{name} would take {} to get the {min_count} that a pass needs: {cure}", wait.rounded()));
    }
    let stable = Counts { bad: all.bad * (1.0 - share), total: all.total * (1.0 - share) };
    let times =
        judge::shortfall(gate, all.total * share, stable, window).filter(|_| share < 1.0 && !phase.keeps_stable)?;
    Some(format!(
        "the judge of {name} needs {} times as many, so it would leave the phase to the bounds: start with a larger phase, or raise the interval or judge.floor",
        (times * 10.0).ceil() / 10.0
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use haldane_base::Time;
    use haldane_core::analysis::{Answers, Subject};
    use haldane_core::plan::{self, Reach};

    #[test]
    fn a_phase_that_cannot_decide_is_named() {
        let counter = json!({"counter": "hits{pod=~'{{ pods }}'}", "errors": "code='500'"});
        let metric = json!({"name": "m", "prometheus": counter, "min": "99%", "judge": {}});
        let spec =
            serde_json::from_value(json!({"targetRef": {"name": "web"}, "analysis": {"metrics": [metric]}})).unwrap();
        let plan = plan::build(&spec, &|_| None, &[], &Reach::offline()).unwrap().into();
        let at = |rate: f64| {
            let plan: &std::sync::Arc<Plan> = &plan;
            let request = analysis::probe(&plan.gates[0], &Subject::default(), Time(300_000));
            let canary = Ok(Answers { total: Some(rate * 300.0), ..Answers::default() });
            let findings = enough_requests(plan, 100, &[Reading { request, canary, stable: None }]);
            findings.into_iter().map(|finding| finding.message).collect::<String>()
        };
        assert_eq!(at(12.0), "");
        assert!(at(6.0).starts_with(
            "phase 1 (10%) would give the canary 0.6 requests a second, by the last 5m, and the judge of m needs 2 times"
        ));
        assert!(at(1.0).contains("m would take 41m40s to get the 250") && at(1.0).ends_with("Also short: phase 2, 3"));
        assert!(at(0.0).starts_with("m saw no request in 5m"));
    }
}
