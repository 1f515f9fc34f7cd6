//! How a retrial changes the verdict on one reading.

use crate::analysis::verdict::{Appraisal, CHANCE, appraise, chance_of_at_least, counts_at_bound};
use crate::analysis::{Answers, Reading};
use haldane_api::{Counts, Gate, Verdict};

/// Beside a stable that is outside its bound, `critical` applies only from this many times stable's bad share.
const CRITICAL_TIMES_STABLE: f64 = 10.0;

/// The verdict on a reading of a gate that has a retrial. A pod that is aside is left out of it, but not of `critical`.
pub fn appraise_with_retrial(gate: &Gate, reading: &Reading, last_stable: Option<f64>) -> Appraisal {
    let leniently = |reading: &Reading| excuse(gate, reading, appraise(gate, reading, last_stable));
    match with_pod_aside(gate, reading).map(|whole| leniently(&whole)) {
        Some(whole) if whole.critical && !whole.excused => whole,
        _ => leniently(reading),
    }
}

/// A share's reading as it would be with no pod aside. A quantile cannot be added up so.
fn with_pod_aside(gate: &Gate, reading: &Reading) -> Option<Reading> {
    let answers = reading.canary.as_ref().ok().filter(|_| gate.is_share() && gate.critical.is_some())?;
    let aside = answers.counts_by_pod.values().next()?;
    let [value, total] = [(answers.value, aside.bad), (answers.total, aside.total)]
        .map(|(others, own)| Some(others.unwrap_or(0.0) + own));
    Some(Reading { canary: Ok(Answers { value, total, ..Answers::default() }), ..reading.clone() })
}

/// A stable with few requests, or one that was scraped a moment earlier, shows only a part of an outage that is shared.
fn excuse(gate: &Gate, reading: &Reading, mut appraisal: Appraisal) -> Appraisal {
    let is_open_to_excuse = appraisal.verdict == Verdict::Breach && !appraisal.excused && appraisal.stable.is_some();
    let stable = reading.stable.as_ref().filter(|_| is_open_to_excuse).and_then(|it| counts_at_bound(gate, it));
    let (Some(stable), Some(canary), Some(good_share)) =
        (stable, counts_at_bound(gate, &reading.canary), gate.good_share())
    else {
        return appraisal;
    };
    let allowed = 1.0 - good_share;
    appraisal.excused = canary.share() > allowed && is_shared(canary, stable, allowed);
    let is_comparable = stable.share() > allowed && canary.share() < CRITICAL_TIMES_STABLE * stable.share();
    if appraisal.critical && (appraisal.excused || is_comparable) {
        (appraisal.critical, appraisal.critical_waived) = (false, true);
        appraisal.message += "; `critical` does not apply, since stable is outside its bound too";
    }
    appraisal
}

/// Whether stable is clearly outside its bound, and the canary is not surely over twice as bad.
fn is_shared(canary: Counts, stable: Counts, allowed: f64) -> bool {
    let part_if_twice_as_bad = 2.0 * canary.total / (2.0 * canary.total + stable.total);
    let may_be_alike = chance_of_at_least(canary.bad, canary.bad + stable.bad, part_if_twice_as_bad) >= CHANCE;
    stable.bad >= 2.0 && stable.share() > 2.0 * allowed && may_be_alike
}
