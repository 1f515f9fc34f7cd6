//! How many bad requests a retrial may cost in one phase.

use crate::analysis::verdict::counts;
use crate::analysis::{Reading, is_same_edge};
use haldane_api::{Gate, RetrialStatus};
use haldane_base::Span;

/// So that a service with little traffic gets a retrial at all.
const LEAST_ALLOWANCE: f64 = 10.0;
/// The allowance is as many bad requests as the bound allows the whole service in this time.
const ALLOWED_FOR: Span = Span::secs(30 * 60);
/// The canary owes nothing up to this many times stable's bad share, so a shared outage costs it nothing.
const TIMES_STABLE: f64 = 2.0;
/// A fault is ending if each reading adds under this part of what the last did. All that it can still add is then
/// at most three times that last reading's.
const FADING: f64 = 0.75;

/// One window's part in the allowance.
struct Bill {
    /// The canary's bad requests less those that are allowed, which may be negative.
    charge: f64,
    allowance: f64,
    /// A reading that leaves stable out shows only a part of the service.
    is_of_whole_service: bool,
}

/// The pod that is aside is billed with the others. None if the reading has no counts that the bound applies to.
fn bill(gate: &Gate, reading: &Reading) -> Option<Bill> {
    let (allowed_share, answers) = (1.0 - gate.good_share()?, reading.canary.as_ref().ok()?);
    let (mut canary, _) = counts(gate, &reading.canary).unwrap_or_default();
    answers.counts_by_pod.values().for_each(|aside| canary += *aside);
    let edge = answers.slow.map(|slow| slow.edge);
    let stable = reading.stable.as_ref().and_then(|reply| counts(gate, reply));
    let stable = stable.filter(|(_, stable_edge)| edge.is_none() || *stable_edge == edge).map(|(counts, _)| counts);
    // Past any other edge than the bound, only stable shows how many slow requests are usual.
    let is_at_bound = edge.zip(gate.max).is_none_or(|(edge, max)| is_same_edge(edge, max));
    if canary.total <= 0.0 || (!is_at_bound && stable.is_none()) {
        return None;
    }
    let is_of_whole_service = stable.is_some() || reading.request.subject.stable.is_none();
    let stable = stable.unwrap_or_default();
    let rate = (canary.total + stable.total) / reading.request.window.length().as_secs_f64();
    Some(Bill {
        charge: canary.bad - canary.total * allowed_share.max(TIMES_STABLE * stable.share()),
        allowance: Some(LEAST_ALLOWANCE + allowed_share * rate * ALLOWED_FOR.as_secs_f64())
            .filter(|it| it.is_finite())?,
        is_of_whole_service,
    })
}

/// Adds a window's bad requests to the debt. One that is not closed will be read again, so it is only noted, and only
/// for a pod that is aside: that pod may have all the requests, so that the others never give a verdict.
pub fn charge(gate: &Gate, retrial: &mut RetrialStatus, reading: &Reading, is_closed: bool) {
    let Some(bill) = bill(gate, reading).filter(|_| is_closed || retrial.pod_aside.is_some()) else { return };
    if bill.is_of_whole_service || retrial.allowance.is_none() {
        retrial.allowance = Some(bill.allowance);
    }
    retrial.open_charge = if is_closed { 0.0 } else { bill.charge.max(0.0) };
    if is_closed {
        retrial.fading = bill.charge <= 0.0 || bill.charge < FADING * retrial.last_charge;
        (retrial.debt, retrial.last_charge) = ((retrial.debt + bill.charge).max(0.0), bill.charge);
    }
}

/// Says so if the debt is past the allowance, and the fault is not ending by itself.
pub fn spent(retrial: &RetrialStatus) -> Option<String> {
    let (debt, is_fading) = (retrial.debt + retrial.open_charge, retrial.fading && retrial.open_charge <= 0.0);
    let allowance = retrial.allowance.filter(|&allowance| debt > allowance && !is_fading)?;
    let aside = retrial.pod_aside.as_ref().map(|pod| format!(" with {pod}, which is set aside")).unwrap_or_default();
    Some(format!(
        "the canary has had {debt:.0} bad requests too many in this phase{aside}, and a retrial allows {allowance:.0}"
    ))
}
