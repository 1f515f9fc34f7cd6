//! What each reading does to a retrial: its debt, its wait, and whether the metric has recovered.

use super::{allowance, left_out};
use crate::analysis::{Reading, judge, new_window};
use haldane_api::{Gate, MetricStatus, Verdict};

/// Brings the retrial's debt and its wait up to date with a reading that has just been counted.
pub fn follow(gate: &Gate, state: &mut MetricStatus, reading: &Reading, is_warming: bool) {
    let end = reading.request.window.end;
    let is_suspected = state.judge.as_deref().is_some_and(judge::has_suspicion);
    let aside = left_out(gate, state).map(|pod| match state.critical && gate.is_share() && gate.is_shorthand() {
        true => format!("; {pod} is set aside, and `critical` counts it too"),
        false => format!("; without {pod}"),
    });
    let Some(retrial) = state.retrial.as_deref_mut() else { return };
    let (is_waiting, ends_wait) = (retrial.readings_to_wait > 0, retrial.readings_to_wait == 1);
    retrial.readings_to_wait = retrial.readings_to_wait.saturating_sub(1);
    let is_closed = matches!(state.verdict, Some(Verdict::Pass | Verdict::Breach)) || ends_wait;
    if !is_warming || retrial.critical_waived {
        allowance::charge(gate, retrial, reading, is_closed);
    }
    let is_calm = state.verdict == Some(Verdict::Pass) && state.phase_breaches == 0 && !is_suspected;
    retrial.recovered |= is_calm && !is_warming;
    if is_calm || ends_wait {
        retrial.calm_at = end;
    }
    if is_waiting && !state.critical {
        state.message += "; the retrial waits, so it does not count";
    }
    state.message.extend(aside);
    state.message.extend(retrial.allowance_in_words().map(|left| format!("; {left}")));
    if ends_wait {
        new_window(state, end);
    }
}
