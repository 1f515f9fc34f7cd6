//! The condition `MetricsFound`: tries the gates on stable, so that a wrong query shows before a release.

use super::readings::subject;
use crate::analysis::{self, Reading, probe};
use crate::rollout::{Activity, Draft, report};
use haldane_api::{Gate, Reason};

const CONDITION: &str = "MetricsFound";

/// Sets the condition from the probes that have answered, and asks for those that are missing.
pub fn metrics_found(draft: &mut Draft) {
    let (seen, now) = (draft.seen, draft.now);
    let Ok(plan) = &seen.plan else { return };
    if !matches!(draft.status.activity, Activity::Resting | Activity::Releasing(_)) {
        return;
    }
    let result =
        |gate: &Gate| seen.readings.iter().rfind(|reading| reading.request.is_probe && reading.request.gate == *gate);
    let is_current = draft.status.probed.as_ref() == Some(&plan.digest);
    if is_current && is_found(draft) {
        return;
    }
    let before = draft.status.condition(CONDITION).filter(|_| is_current).map(|condition| condition.reason.clone());
    let gates = plan.every_gate();

    if let Some(results) = gates.iter().copied().map(result).collect::<Option<Vec<_>>>() {
        let (holds, warning, message) = findings(&results);
        let reason = warning.map_or("Found".into(), |reason| reason.to_string());
        draft.status.probed = Some(plan.digest.clone());
        report::set_condition(draft, CONDITION, Some(holds), &reason, &message);
        if let Some(warning) = warning.filter(|_| before.as_deref() != Some(&reason)) {
            draft.warn(warning, message);
        }
    } else if !is_current {
        draft.status.probed = Some(plan.digest.clone());
        report::set_condition(draft, CONDITION, None, "NotTried", "the queries have not been tried on stable yet");
    }

    if let Some(stable) = draft.status.live_stable(seen).filter(|stable| stable.pods.ready > 0 && !is_found(draft)) {
        let subject = subject(seen, plan, stable, None);
        draft.step.probes = gates.iter().map(|gate| analysis::probe(gate, &subject, now)).collect();
    }
}

fn is_found(draft: &Draft) -> bool {
    draft.status.condition(CONDITION).is_some_and(|condition| condition.status == "True")
}

/// Whether every query finds data, the reason for any warning, and the message.
fn findings(results: &[&Reading]) -> (bool, Option<Reason>, String) {
    let missing: Vec<String> = results.iter().copied().filter_map(analysis::missing).collect();
    let mut remarks: Vec<_> = results.iter().copied().filter_map(probe::remark).collect();
    let is_doubtful = remarks.iter().any(|remark| remark.is_warning);
    // The rest would hide what is wrong.
    remarks.retain(|remark| remark.is_warning || (missing.is_empty() && !is_doubtful));
    let (lead, warning) = match missing.is_empty() {
        false => (format!("on stable, {}", missing.join("; ")), Some(Reason::MetricsMissing)),
        true if results.is_empty() => ("there is no metric to try".into(), None),
        true if is_doubtful => {
            ("a gate may be blind, though its queries find data".into(), Some(Reason::MetricsDoubtful))
        }
        true => ("every metric's queries find data on stable".into(), None),
    };
    (missing.is_empty(), warning, remarks.iter().fold(lead, |all, remark| format!("{all}; {}", remark.message)))
}
