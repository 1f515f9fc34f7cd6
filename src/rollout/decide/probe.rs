//! The condition `MetricsFound`: tries the gates on stable, so that a wrong query shows before a release.

use super::readings::subject;
use crate::analysis;
use crate::api::{Activity, Gate, Reason};
use crate::rollout::{Turn, report};

const CONDITION: &str = "MetricsFound";

pub fn metrics_found(turn: &mut Turn) {
    let (seen, now) = (turn.seen, turn.now);
    let Ok(plan) = &seen.plan else { return };
    if !matches!(turn.status().activity, Activity::Resting | Activity::Releasing) {
        return;
    }
    let result =
        |gate: &Gate| seen.readings.iter().rfind(|reading| reading.request.is_probe && reading.request.gate == *gate);
    let is_current = turn.status().probed.as_ref() == Some(&plan.digest);
    let before = turn.status().condition(CONDITION).filter(|_| is_current).map(|condition| condition.status.clone());

    if let Some(results) = plan.gates.iter().map(result).collect::<Option<Vec<_>>>() {
        let missing: Vec<String> = results.into_iter().filter_map(analysis::missing).collect();
        turn.step.status.probed = Some(plan.digest.clone());
        if missing.is_empty() {
            report::set_condition(turn, CONDITION, Some(true), "Found", "every metric's queries find data on stable");
        } else {
            let message = format!("on stable, {}", missing.join("; "));
            report::set_condition(turn, CONDITION, Some(false), &Reason::MetricsMissing.to_string(), &message);
            if before.as_deref() != Some("False") {
                turn.warn(Reason::MetricsMissing, message);
            }
        }
    } else if !is_current {
        turn.step.status.probed = Some(plan.digest.clone());
        report::set_condition(turn, CONDITION, None, "NotTried", "the queries have not been tried on stable yet");
    }

    let found = turn.status().condition(CONDITION).is_some_and(|condition| condition.status == "True");
    if let Some(stable) = seen.live(&turn.status().stable).filter(|stable| stable.pods.ready > 0 && !found) {
        let subject = subject(seen, stable, None);
        turn.step.probes = plan.gates.iter().map(|gate| analysis::probe(gate, &subject, now)).collect();
    }
}
