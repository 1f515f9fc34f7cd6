//! Turns one reading into a verdict, with no regard to the readings before it.

use statrs::function::beta::checked_beta_reg;

use super::condition::{self, Outcome};
use super::judge::Sample;
use super::promql::is_same_edge;
use super::quantity::{show, show_apart, show_exact};
use super::{Answers, Reading, Reply, Slow};
use crate::api::{Counts, Gate, Unit, Verdict};

/// A share breaches once a service exactly on the bound would look this bad less often than this.
const CHANCE: f64 = 0.05;
/// With this many times `minCount`, a share outside the bound breaches whatever the chance.
const PLENTY: f64 = 10.0;
/// The judge keeps a phase open for longer, which gives chance more tries.
const PLENTY_WITH_JUDGE: f64 = 20.0;
/// Two counts that are each estimated, as by `increase()`, can put `bad` a little over `total`, but not this many times.
const MOST_BAD_OF_TOTAL: f64 = 1.25;
/// More requests than any service has, and few enough to add up.
const MOST_REQUESTS: f64 = 1e15;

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
    pub beats_stable: bool,
}

/// Why a probe found nothing. Series with no traffic are found all the same.
pub fn missing(reading: &Reading) -> Option<String> {
    let gate = &reading.request.gate;
    let why = match gate.conditions {
        Some(_) => outcome(gate, &reading.canary).err(),
        None => measure(gate, &reading.canary).err().filter(|_| !is_idle(&reading.canary)),
    };
    why.map(|(_, cause)| format!("{} {cause}", gate.name))
}

fn outcome(gate: &Gate, reply: &Reply) -> Result<Outcome, (Verdict, String)> {
    let answers = reply.as_ref().map_err(unread)?;
    answers.outcome.ok_or_else(|| match answers.value {
        Some(value) => (Verdict::NoData, format!("has no data: its query gave {value}")),
        None => (Verdict::NoData, format!("has no data: {}", unmatched(gate))),
    })
}

fn unread(error: &String) -> (Verdict, String) {
    (Verdict::Error, format!("could not be read: {error}"))
}

fn unmatched(gate: &Gate) -> String {
    match gate.source().and_then(super::foreign_label) {
        Some(why) => format!("nothing matches, and {why}"),
        None if gate.web.is_some() => "its path matches nothing in the reply".into(),
        None => "no series matches its query".into(),
    }
}

fn is_idle(reply: &Reply) -> bool {
    reply.as_ref().is_ok_and(|answers| answers.total == Some(0.0))
}

/// The bad and all requests of a share, or of a histogram that has a judge, with its edge.
pub fn counts(gate: &Gate, reply: &Reply) -> Option<(Counts, Option<f64>)> {
    let measure = measure(gate, reply).ok()?;
    let (bad, total) = (measure.slow.map(|slow| slow.count).or(measure.bad)?, measure.total?);
    let counts = Counts { bad: bad.min(MOST_REQUESTS), total: total.clamp(1.0, MOST_REQUESTS) };
    Some((counts, measure.slow.map(|slow| slow.edge)))
}

/// What the judge can compare in a reading that has a verdict, or why it is skipped. None if stable went unread.
pub fn sample(gate: &Gate, reading: &Reading) -> Option<Result<Sample, &'static str>> {
    const NO_EDGE: &str = "the histograms of the two sides share no bucket edge";
    if reading.request.subject.stable_only_excuses {
        return Some(Err("stable has too few pods left to compare with"));
    }
    let Some(stable) = &reading.stable else {
        return reading.request.subject.stable.is_none().then_some(Err("there is no stable to compare with"));
    };
    let Some((canary, edge)) = counts(gate, &reading.canary) else { return Some(Err(NO_EDGE)) };
    if is_idle(stable) {
        return Some(Err("stable has no requests"));
    }
    measure(gate, stable).ok()?;
    let alike = counts(gate, stable).filter(|(_, stable_edge)| *stable_edge == edge);
    Some(alike.map(|(stable, _)| Sample { canary, stable, edge }).ok_or(NO_EDGE))
}

/// Whether the canary's reply may be a breach, which only stable's could excuse.
pub fn needs_stable(gate: &Gate, canary: &Reply) -> bool {
    measure(gate, canary).is_ok_and(|canary| miss(gate, canary).is_some())
}

/// `last_stable` stands in for stable's value while it has no ready pod, or too few for a firm one.
pub fn appraise(gate: &Gate, reading: &Reading, last_stable: Option<f64>) -> Appraisal {
    let stable = reading.stable.as_ref().map(|reply| measure(gate, reply));
    let stable_measure = stable.as_ref().and_then(|stable| stable.as_ref().ok()).copied();
    let firm = stable_measure.filter(|&stable| is_firm(gate, stable));
    let mut appraisal = Appraisal {
        verdict: Verdict::Pending,
        message: String::new(),
        value: None,
        total: None,
        stable: stable_measure.map(|stable| stable.value),
        firm_stable: firm.map(|stable| stable.value),
        inside: false,
        wants_requests: false,
        excused: false,
        critical: false,
        beats_stable: false,
    };
    if let Some(conditions) = &gate.conditions {
        let value = reading.canary.as_ref().ok().and_then(|answers| answers.value).filter(|value| value.is_finite());
        let told = outcome(gate, &reading.canary).map(|outcome| condition::tell(conditions, outcome, value));
        let (verdict, words) = told.unwrap_or_else(|cause| cause);
        return Appraisal { verdict, message: format!("{} {words}", gate.name), value, ..appraisal };
    }
    let canary = match measure(gate, &reading.canary) {
        Ok(canary) => canary,
        Err((verdict, cause)) => return Appraisal { verdict, message: format!("{} {cause}", gate.name), ..appraisal },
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
    let is_unread = reading.request.compares_share() && matches!(stable, Some(Err((Verdict::Error, _))));
    if let Some(Err((verdict, cause))) = stable.as_ref().filter(|_| (is_needed && !only_excuses) || is_unread) {
        appraisal.inside = false;
        if appraisal.verdict == Verdict::Pass {
            appraisal.verdict = *verdict;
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

fn measure(gate: &Gate, reply: &Reply) -> Result<Measure, (Verdict, String)> {
    let answers = reply.as_ref().map_err(unread)?;
    let no_data = |cause: &str| Err((Verdict::NoData, format!("has no data: {cause}")));
    if let Some(why) = impossible(gate, answers) {
        return Err(unread(&why));
    }
    let total = match answers.total {
        _ if !gate.counts_requests() => None,
        None => return no_data(&unmatched(gate)),
        Some(total) if !total.is_finite() => return no_data(&format!("its total is {total}")),
        Some(total) if total <= 0.0 => return no_data("there were no requests"),
        total => total,
    };
    match (answers.value, total) {
        (Some(value), _) if !value.is_finite() => no_data(&format!("its query gave {value}")),
        (bad, Some(total)) if gate.is_share() => {
            let bad = bad.unwrap_or(0.0).clamp(0.0, total);
            Ok(Measure { value: (total - bad) / total, total: Some(total), bad: Some(bad), slow: None, overflow: None })
        }
        (Some(value), _) if answers.overflow.is_some() && gate.max.is_some_and(|max| value < max) => no_data(&format!(
            "it is past the histogram's last bucket, {}, which is below the bound; add a bucket at the bound",
            show(gate.unit, value)
        )),
        (Some(value), _) => {
            let within_total = |(slow, total): (Slow, f64)| Slow { count: slow.count.clamp(0.0, total), ..slow };
            let slow = answers.slow.filter(|slow| slow.count.is_finite()).zip(total).map(within_total);
            // At a bucket's edge, "P99 is over the bound" and "over 1% are slower" are the same.
            let at_bound = slow.filter(|slow| gate.max.is_some_and(|max| is_same_edge(slow.edge, max)));
            let overflow = answers.overflow.map(|inside| total.map_or(1.0, |total| 1.0 - inside / total));
            Ok(Measure { value, total, bad: at_bound.map(|slow| slow.count), slow, overflow })
        }
        (None, _) => no_data(&unmatched(gate)),
    }
}

/// Why no service could have these counts. Rounding may leave one a little under 0.
fn impossible(gate: &Gate, answers: &Answers) -> Option<String> {
    let total = answers.total.filter(|total| total.is_finite() && gate.counts_requests())?;
    let bad = answers.value.filter(|bad| bad.is_finite() && gate.is_share()).unwrap_or(0.0);
    let [bad_text, total_text] = [bad, total].map(|count| show(Unit::Number, count));
    if total <= -0.5 {
        Some(format!("its total is {total_text}, and no count is negative: correct the query"))
    } else if bad <= -0.5 {
        Some(format!("bad is {bad_text}, and no count is negative: correct the query"))
    } else {
        (bad > total * MOST_BAD_OF_TOTAL + 1.0)
            .then(|| format!("bad is {bad_text} and total only {total_text}: make total count the bad requests too"))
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
            // The binomial tail P(X >= bad), in the form that takes fractional counts.
            let unlikely = || checked_beta_reg(bad, total - bad + 1.0, 1.0 - good).is_ok_and(|chance| chance < CHANCE);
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
