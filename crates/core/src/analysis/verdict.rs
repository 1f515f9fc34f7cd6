//! Turns one reading into a verdict, with no regard to the readings before it.

use statrs::function::beta::checked_beta_reg;

use super::condition::Outcome;
use super::judge::{Sample, Skip};
use super::quantity::{show, show_apart, show_exact};
use super::{Answers, Reading, Reply, Slow, is_same_edge};
use haldane_api::{Conditions, Counts, Gate, MOST_REQUESTS, Source, Unit, Verdict};

/// A share breaches once a service exactly on the bound would look this bad less often than this.
pub const CHANCE: f64 = 0.05;
/// With this many times `minCount`, a share outside the bound breaches whatever the chance.
const PLENTY: f64 = 10.0;
/// The judge keeps a phase open for longer, which gives chance more tries.
const PLENTY_WITH_JUDGE: f64 = 20.0;
/// Two counts that are each estimated, as by `increase()`, can put `bad` a little over `total`, but not this many times.
const MOST_BAD_OF_TOTAL: f64 = 1.25;
/// Beside load, a stable with this many times fewer requests than `minCount` is idle.
const IDLE_BELOW: f64 = 10.0;

#[derive(Clone, Copy)]
struct Measure {
    value: f64,
    total: Option<f64>,
    /// The requests that count against the bound, where they are known.
    bad: Option<f64>,
    slow: Option<Slow>,
    /// The share of the requests past the last bucket, if the quantile is among them. The true value is then
    /// higher than `value`, by an unknown amount.
    overflow: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Miss {
    Below(f64),
    Above(f64),
}

/// What one reading says of a metric, before it is counted with the readings before it.
#[derive(Default)]
pub struct Appraisal {
    pub verdict: Verdict,
    pub message: String,
    pub value: Option<f64>,
    pub total: Option<f64>,
    pub stable: Option<f64>,
    /// Stable's value, if it had enough requests to be worth remembering.
    pub firm_stable: Option<f64>,
    pub inside: bool,
    pub wants_requests: bool,
    pub excused: bool,
    pub critical: bool,
    /// It is past `critical`, which a retrial keeps from applying.
    pub critical_waived: bool,
    pub beats_stable: bool,
}

/// Why a reply has no value to compare with the bound. The words follow the metric's name.
#[derive(Debug, thiserror::Error)]
enum NoValue {
    #[error("could not be read: {0}")]
    QueryFailed(String),
    #[error("could not be read: {} is {}, and no count is negative: correct the query", .0, show(Unit::Number, *.1))]
    NegativeCount(&'static str, f64),
    #[error("could not be read: bad is {0} and total only {1}: make total count the bad requests too")]
    BadOverTotal(String, String),
    #[error("has no data: no series matches its query")]
    NoSeries,
    #[error("has no data: its path matches nothing in the reply")]
    NoPath,
    #[error("has no data: nothing matches, and {0}")]
    ForeignLabel(String),
    #[error("has no data: there were no requests")]
    NoRequests,
    #[error("has no data: its query gave {0}")]
    ValueNotFinite(f64),
    #[error("has no data: its total is {0}")]
    TotalNotFinite(f64),
    #[error(
        "has no data: it is past the histogram's last bucket, {0}, which is below the bound; add a bucket at the bound"
    )]
    PastLastBucket(String),
}

impl NoValue {
    fn verdict(&self) -> Verdict {
        let is_error = matches!(self, Self::QueryFailed(_) | Self::NegativeCount(..) | Self::BadOverTotal(..));
        if is_error { Verdict::Error } else { Verdict::NoData }
    }
}

/// Why a probe found nothing. Series with no traffic are found all the same.
pub fn missing(reading: &Reading) -> Option<String> {
    let gate = &reading.request.gate;
    let why = match gate.conditions {
        Some(_) => outcome(gate, &reading.canary).err(),
        None => measure(gate, &reading.canary).err().filter(|_| !is_idle(&reading.canary)),
    };
    why.map(|cause| format!("{} {cause}", gate.name))
}

fn outcome(gate: &Gate, reply: &Reply) -> Result<Outcome, NoValue> {
    let answers = reply.as_ref().map_err(|error| NoValue::QueryFailed(error.clone()))?;
    answers.outcome.ok_or_else(|| answers.value.map_or_else(|| unmatched(gate), NoValue::ValueNotFinite))
}

/// The verdict, and the words that follow the metric's name. Only a number is shown, since a reply may hold anything.
fn describe_outcome(conditions: &Conditions, outcome: Outcome, value: Option<f64>) -> (Verdict, String) {
    let Conditions { pass_if, fail_if, .. } = conditions;
    let (verdict, words) = match (outcome, pass_if, fail_if) {
        (Outcome::Passes, Some(condition), _) => (Verdict::Pass, format!("meets `{condition}`")),
        (Outcome::Passes, None, Some(condition)) => (Verdict::Pass, format!("does not meet the failure `{condition}`")),
        (Outcome::Fails, _, Some(condition)) => (Verdict::Breach, format!("meets the failure `{condition}`")),
        (Outcome::Fails, Some(condition), None) => (Verdict::Breach, format!("does not meet `{condition}`")),
        _ => (Verdict::Inconclusive, "meets neither of its conditions".into()),
    };
    (verdict, value.map_or(words.clone(), |value| format!("is {}, which {words}", show(Unit::Number, value))))
}

fn unmatched(gate: &Gate) -> NoValue {
    match gate.source().and_then(super::foreign_label) {
        Some(why) => NoValue::ForeignLabel(why),
        None if gate.sources().all(Source::reads_series) => NoValue::NoSeries,
        None => NoValue::NoPath,
    }
}

fn is_idle(reply: &Reply) -> bool {
    reply.as_ref().is_ok_and(|answers| answers.total == Some(0.0))
}

/// Whether only the canary has requests, from a check. A trickle to stable would make each comparison take for ever.
fn is_idle_beside_load(gate: &Gate, reading: &Reading) -> bool {
    let is_idle = |stable: &Answers| match gate.counts_requests() {
        true => stable.total.is_none_or(|total| total * IDLE_BELOW < f64::from(gate.min_count)),
        false => stable.value.is_none_or(f64::is_nan),
    };
    reading.request.subject.has_own_load && reading.stable.iter().flatten().any(is_idle)
}

/// The bad and all requests of a share, or of a histogram whose slow requests are counted, with its edge.
pub fn counts(gate: &Gate, reply: &Reply) -> Option<(Counts, Option<f64>)> {
    let measure = measure(gate, reply).ok()?;
    let (bad, total) = (measure.slow.map(|slow| slow.count).or(measure.bad)?, measure.total?);
    let counts = Counts { bad: bad.min(MOST_REQUESTS), total: total.clamp(1.0, MOST_REQUESTS) };
    Some((counts, measure.slow.map(|slow| slow.edge)))
}

/// The counts of a reply, if its bad requests are those that count against the bound.
pub fn counts_at_bound(gate: &Gate, reply: &Reply) -> Option<Counts> {
    let measure = measure(gate, reply).ok()?;
    Counts::checked(measure.bad?, measure.total?)
}

/// What the judge can compare in a reading that has a verdict, or why it is skipped. None if stable went unread.
pub fn sample(gate: &Gate, reading: &Reading) -> Option<Result<Sample, Skip>> {
    if reading.request.subject.stable_only_excuses {
        return Some(Err(Skip::FewStablePods));
    }
    let Some(stable) = &reading.stable else {
        return reading.request.subject.stable.is_none().then_some(Err(Skip::NoStable));
    };
    let Some((canary, edge)) = counts(gate, &reading.canary) else { return Some(Err(Skip::NoSharedEdge)) };
    if is_idle(stable) || is_idle_beside_load(gate, reading) {
        return Some(Err(Skip::IdleStable));
    }
    measure(gate, stable).ok()?;
    let alike = counts(gate, stable).filter(|(_, stable_edge)| *stable_edge == edge);
    Some(alike.map(|(stable, _)| Sample { canary, stable, edge }).ok_or(Skip::NoSharedEdge))
}

/// Whether the canary's reply may be a breach, which only stable's could excuse.
pub fn needs_stable(gate: &Gate, canary: &Reply) -> bool {
    measure(gate, canary).is_ok_and(|canary| miss(gate, canary).is_some())
}

/// Turns one reading into a verdict. `last_stable` stands in for stable's value while it has no ready pod, or too few.
pub fn appraise(gate: &Gate, reading: &Reading, last_stable: Option<f64>) -> Appraisal {
    let is_alone = is_idle_beside_load(gate, reading);
    let stable = reading.stable.as_ref().filter(|_| !is_alone).map(|reply| measure(gate, reply));
    let stable_measure = stable.as_ref().and_then(|stable| stable.as_ref().ok()).copied();
    let firm = stable_measure.filter(|&stable| is_firm(gate, stable));
    let [stable_value, firm_stable] = [stable_measure, firm].map(|stable| Some(stable?.value));
    let mut appraisal = Appraisal { stable: stable_value, firm_stable, ..Appraisal::default() };
    if let Some(conditions) = &gate.conditions {
        let value = reading.canary.as_ref().ok().and_then(|answers| answers.value).filter(|value| value.is_finite());
        let told = outcome(gate, &reading.canary).map(|outcome| describe_outcome(conditions, outcome, value));
        let (verdict, words) = told.unwrap_or_else(|cause| (cause.verdict(), cause.to_string()));
        return Appraisal { verdict, message: format!("{} {words}", gate.name), value, ..appraisal };
    }
    let canary = match measure(gate, &reading.canary) {
        Ok(canary) => canary,
        Err(why) => return Appraisal { verdict: why.verdict(), message: format!("{} {why}", gate.name), ..appraisal },
    };
    (appraisal.value, appraisal.total) = (Some(canary.value), canary.total);
    appraisal.wants_requests = !has_enough(gate, canary);
    appraisal.verdict = against_bound(gate, canary);
    let miss = miss(gate, canary);
    let only_excuses = reading.request.subject.stable_only_excuses;
    let compared = stable_measure.filter(|_| !only_excuses);
    let behind = compared.and_then(|stable| behind_stable(gate, canary.value, stable.value));
    appraisal.inside = miss.is_none() && behind.is_none();
    appraisal.message = describe(gate, canary, miss, behind, appraisal.stable);
    if is_alone && gate.counts_requests() {
        appraisal.message +=
            "; stable is idle, so nothing is compared, and only the load's own thresholds can see a hang";
    }

    // A comparison waits for the side with fewer requests.
    let thin_stable = compared.filter(|&stable| gate.versus_stable.is_some() && !has_enough(gate, stable));
    if let Some(stable) =
        thin_stable.filter(|stable| appraisal.verdict != Verdict::Breach && stable.total < canary.total)
    {
        (appraisal.verdict, appraisal.total, appraisal.wants_requests) = (Verdict::Pending, stable.total, true);
    }
    if appraisal.verdict == Verdict::Pass && behind.is_some() {
        appraisal.verdict = Verdict::Breach;
    }
    // The judge is skipped for a stable with no requests.
    let is_needed =
        gate.versus_stable.is_some() || (gate.judge.is_some() && !reading.stable.as_ref().is_some_and(is_idle));
    // The canary's share needs no series of stable's, but a query that fails must not skip that rule.
    let is_unread =
        reading.request.compares_share() && matches!(&stable, Some(Err(cause)) if cause.verdict() == Verdict::Error);
    if let Some(Err(cause)) = stable.as_ref().filter(|_| (is_needed && !only_excuses) || is_unread) {
        appraisal.inside = false;
        if appraisal.verdict == Verdict::Pass {
            appraisal.verdict = cause.verdict();
            appraisal.message += &format!(", but it is compared with stable, which {cause}");
        }
    }
    // A remembered value that is exactly the last bucket's edge was past it too, by as much for all that is known.
    let overflow = |value: f64| canary.overflow.filter(|_| is_same_edge(value, canary.value));
    let remembered =
        last_stable.map(|value| Measure { value, total: None, bad: None, slow: None, overflow: overflow(value) });
    let is_gone = stable.is_none() && reading.request.subject.stable.is_none();
    if let Some(stable) = firm.or(remembered.filter(|_| is_gone || only_excuses)) {
        compare_in_outage(gate, canary, stable, &mut appraisal);
    }
    appraisal.critical = appraisal.verdict == Verdict::Breach && is_critical(gate, canary, miss);
    appraisal
}

/// The binomial tail: the chance of at least `count` in `tries`, at this `share`. The counts may be fractional.
pub fn chance_of_at_least(count: f64, tries: f64, share: f64) -> f64 {
    checked_beta_reg(count, tries - count + 1.0, share).unwrap_or(1.0)
}

fn measure(gate: &Gate, reply: &Reply) -> Result<Measure, NoValue> {
    let answers = reply.as_ref().map_err(|error| NoValue::QueryFailed(error.clone()))?;
    check_counts(gate, answers)?;
    let total = match answers.total {
        _ if !gate.counts_requests() => None,
        None => return Err(unmatched(gate)),
        Some(total) if !total.is_finite() => return Err(NoValue::TotalNotFinite(total)),
        Some(total) if total <= 0.0 => return Err(NoValue::NoRequests),
        total => total,
    };
    match (answers.value, total) {
        (Some(value), _) if !value.is_finite() => Err(NoValue::ValueNotFinite(value)),
        (bad, Some(total)) if gate.is_share() => {
            let bad = bad.unwrap_or(0.0).clamp(0.0, total);
            Ok(Measure { value: (total - bad) / total, total: Some(total), bad: Some(bad), slow: None, overflow: None })
        }
        (Some(value), _) if answers.overflow.is_some() && gate.max.is_some_and(|max| value < max) => {
            Err(NoValue::PastLastBucket(show(gate.unit, value)))
        }
        (Some(value), _) => {
            let within_total = |(slow, total): (Slow, f64)| Slow { count: slow.count.clamp(0.0, total), ..slow };
            let slow = answers.slow.filter(|slow| slow.count.is_finite()).zip(total).map(within_total);
            // At a bucket's edge, "P99 is over the bound" and "over 1% are slower" are the same.
            let at_bound = slow.filter(|slow| gate.max.is_some_and(|max| is_same_edge(slow.edge, max)));
            let overflow = answers.overflow.map(|inside| total.map_or(1.0, |total| 1.0 - inside / total));
            Ok(Measure { value, total, bad: at_bound.map(|slow| slow.count), slow, overflow })
        }
        (None, _) => Err(unmatched(gate)),
    }
}

/// Refuses counts that no service could have. Rounding may leave one a little under 0.
fn check_counts(gate: &Gate, answers: &Answers) -> Result<(), NoValue> {
    let Some(total) = answers.total.filter(|total| total.is_finite() && gate.counts_requests()) else { return Ok(()) };
    match answers.value.filter(|bad| bad.is_finite() && gate.is_share()).unwrap_or(0.0) {
        _ if total <= -0.5 => Err(NoValue::NegativeCount("its total", total)),
        bad if bad <= -0.5 => Err(NoValue::NegativeCount("bad", bad)),
        bad if bad <= total * MOST_BAD_OF_TOTAL + 1.0 => Ok(()),
        bad => Err(NoValue::BadOverTotal(show(Unit::Number, bad), show(Unit::Number, total))),
    }
}

fn has_enough(gate: &Gate, measure: Measure) -> bool {
    measure.total.is_none_or(|total| total >= f64::from(gate.min_count))
}

/// Whether stable's value is more than chance. At an even split its requests are often a few short
/// of the canary's, and a shared outage must still be seen.
fn is_firm(gate: &Gate, stable: Measure) -> bool {
    let nearly_enough =
        stable.bad.is_none() && stable.total.is_some_and(|total| 2.0 * total >= f64::from(gate.min_count));
    nearly_enough || against_bound(gate, stable) != Verdict::Pending
}

fn miss(gate: &Gate, measure: Measure) -> Option<Miss> {
    let below = gate.min.filter(|&min| measure.value < min).map(Miss::Below);
    below.or(gate.max.filter(|&max| measure.value > max || measure.overflow.is_some()).map(Miss::Above))
}

fn against_bound(gate: &Gate, measure: Measure) -> Verdict {
    let miss = miss(gate, measure);
    let is_counted = gate.is_share() || matches!(miss, Some(Miss::Above(_)));
    match (miss, measure.bad.zip(measure.total).zip(gate.good_share()).filter(|_| is_counted)) {
        (Some(_), Some(((bad, total), good))) => {
            let min_count = f64::from(gate.min_count);
            let plenty = min_count * if gate.judge.is_some() { PLENTY_WITH_JUDGE } else { PLENTY };
            let too_many = (min_count - bad) / min_count < good;
            let unlikely = || chance_of_at_least(bad, total, 1.0 - good) < CHANCE;
            if too_many && (total >= plenty || unlikely()) { Verdict::Breach } else { Verdict::Pending }
        }
        _ if !has_enough(gate, measure) => Verdict::Pending,
        (Some(_), _) => Verdict::Breach,
        (None, _) => Verdict::Pass,
    }
}

fn behind_stable(gate: &Gate, canary: f64, stable: f64) -> Option<Miss> {
    let margin = gate.versus_stable?;
    // The slack keeps the margin inclusive, which rounding in the product would not.
    let allowed = stable.abs() * margin * (1.0 + 1e-12);
    let below = gate.min.filter(|_| stable - canary > allowed).map(|_| Miss::Below(margin));
    below.or(gate.max.filter(|_| canary - stable > allowed).map(|_| Miss::Above(margin)))
}

fn compare_in_outage(gate: &Gate, canary: Measure, stable: Measure, appraisal: &mut Appraisal) {
    let Some(stable_miss) = miss(gate, stable) else { return };
    let (twice_as_bad, lower_is_worse) = match stable_miss {
        Miss::Above(_) => (stable.value + stable.value.abs(), false),
        Miss::Below(min) if (0.5..=1.0).contains(&min) => (1.0 - 2.0 * (1.0 - stable.value), true),
        Miss::Below(_) => (stable.value - stable.value.abs() / 2.0, true),
    };
    let lead_over = |other: f64| if lower_is_worse { canary.value - other } else { other - canary.value };
    let canary_miss = miss(gate, canary);
    let same_fault = canary_miss == Some(stable_miss);
    // Past the last bucket the canary could be any number of times as slow, so only the shares past it can be compared.
    let (is_alike, is_better) = match canary.overflow.filter(|_| !lower_is_worse) {
        Some(past) => {
            let stables = stable.overflow.filter(|_| stable.value >= canary.value);
            (stables.is_some_and(|stables| past <= 2.0 * stables), false)
        }
        None => (lead_over(twice_as_bad) >= -1e-12, lead_over(stable.value) > 0.0),
    };
    appraisal.excused = appraisal.verdict == Verdict::Breach && same_fault && is_alike;
    appraisal.beats_stable = (same_fault || canary_miss.is_none()) && is_better;
}

fn is_critical(gate: &Gate, Measure { value, overflow, .. }: Measure, miss: Option<Miss>) -> bool {
    match (gate.critical, miss) {
        (Some(critical), Some(Miss::Below(min))) => critical <= min && value < critical,
        (Some(critical), Some(Miss::Above(max))) => {
            critical >= max && (value > critical || (value == critical && overflow.is_some()))
        }
        _ => false,
    }
}

fn describe(gate: &Gate, canary: Measure, miss: Option<Miss>, behind: Option<Miss>, stable: Option<f64>) -> String {
    let unit = gate.unit;
    let value = match miss {
        _ if canary.overflow.is_some() => format!("over {}", show(unit, canary.value)),
        Some(Miss::Below(bound) | Miss::Above(bound)) => show_apart(unit, canary.value, bound),
        None => show(unit, canary.value),
    };
    let fault = match (miss, behind) {
        (Some(Miss::Below(min)), _) => format!(", below {}", show_exact(unit, min)),
        (Some(Miss::Above(max)), _) => format!(", above {}", show_exact(unit, max)),
        (None, Some(Miss::Below(margin))) => format!(", over {} below stable", show_exact(Unit::Percent, margin)),
        (None, Some(Miss::Above(margin))) => format!(", over {} above stable", show_exact(Unit::Percent, margin)),
        (None, None) => String::new(),
    };
    let stable = stable.map(|stable| format!(" (stable {})", show(unit, stable))).unwrap_or_default();
    format!("{} is {value}{fault}{stable}", gate.name)
}
