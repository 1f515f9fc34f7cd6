//! The decision table: what all the metrics together say of a phase.

use super::quantity::show_exact;
use super::{Stage, coverage, judge, passes_needed, retrial};
use haldane_api::{DEFAULT_HOLD_LIMIT, Finding, Gap, Gate, MetricStatus, Plan, Reason, RetrialStatus, Source, Verdict};
use haldane_base::{Span, Time};

/// A gate that is still shut after this many verdicts is not going to open.
const VERDICT_LIMIT: u32 = 40;
const NO_TRAFFIC_HINT: &str = "Look for a service with no traffic, a wrong metric or label name, a scrape slower than the interval, \
    or keep-alive clients that never reach new pods";

/// What all the metrics together say of a phase, with the words to show for it.
#[derive(Clone, Debug, PartialEq)]
pub enum Assessment {
    Failed(Reason, String),
    /// `doubt`: why a rollback may be wrong, so that a person must decide. `enforced`: the gate is a policy's.
    AtLimit {
        message: String,
        doubt: Option<String>,
        enforced: bool,
    },
    /// Too many readings met neither of a gate's conditions, so a person must decide.
    Inconclusive(String),
    /// Something is wrong, but not yet wrong enough.
    Held(Reason, String),
    /// Nothing is wrong, and there is not yet enough evidence.
    Gathering(Reason, String),
    Open(String),
}

/// Decides whether a phase passes, fails or goes on. `states` are in the order of the plan's gates.
pub fn assess(plan: &Plan, states: &[MetricStatus], stage: &Stage, now: Time) -> Assessment {
    let metrics = || plan.gates.iter().zip(states).filter(|(gate, _)| !gate.advisory);
    let failures = Vec::from_iter(metrics().filter_map(|(gate, state)| Some((gate, state, failure(gate, state)?))));
    let final_failure = failures.iter().find(|(gate, state, (reason, _))| retrial::is_final(gate, state, *reason));
    let asking = failures.iter().find(|(_, state, _)| retrial::asks_by_pod(state));
    if let Some((.., (_, message))) = asking.filter(|_| final_failure.is_none()) {
        return Assessment::Held(Reason::Retrial, format!("{message}; asking whether one pod is the cause"));
    }
    if let Some((.., (reason, message))) = final_failure.or(failures.first()) {
        return Assessment::Failed(*reason, message.clone());
    }
    if let Some((gate, state)) = metrics().find(|(gate, state)| is_inconclusive(gate, state)) {
        let readings = state.inconclusive.unwrap_or(0);
        return Assessment::Inconclusive(format!(
            "{} was inconclusive on {readings} of this phase's readings",
            gate.name
        ));
    }
    let shut = || metrics().filter(|(gate, state)| stage.is_warming(gate, state) || !is_open(gate, state, stage, now));
    let Some((gate, state)) = shut().min_by_key(|(_, state)| (urgency(state), state.passes)) else {
        return Assessment::Open(evidence(metrics().map(|(_, state)| state)));
    };
    let at_limit = shut()
        .filter(|(gate, _)| stage.runs_clock(gate))
        .filter_map(|(gate, state)| Some((limit(plan, gate, state)?, gate.policy.is_some())));
    // A limit that leaves no doubt decides before one that does.
    if let Some(((message, doubt), enforced)) =
        at_limit.min_by_key(|((_, doubt), enforced)| (doubt.is_some(), !enforced))
    {
        let beats_stable = metrics().any(|(_, state)| state.beats_stable);
        let doubt = doubt.or(beats_stable.then(|| "The canary measures better than stable".into()));
        return Assessment::AtLimit { message, enforced, doubt };
    }
    let held = |reason, spent, hint: &str| {
        let left = hold_limit(plan, gate) - spent;
        let clock = if stage.runs_clock(gate) { super::countdowns::hold_limit(left) } else { String::new() };
        Assessment::Held(reason, format!("{}{clock}{hint}", state.message))
    };
    match (state.verdict, stage.warm_at(gate)) {
        (_, Some(warm)) if stage.is_warming(gate, state) => {
            Assessment::Gathering(Reason::WarmingUp, format!("{} counts from {warm}", gate.name))
        }
        (Some(Verdict::Breach), _) if state.excused => held(Reason::SharedOutage, state.outage, ""),
        (Some(Verdict::Breach), _) if state.breaches > 0 => Assessment::Held(Reason::Breach, state.message.clone()),
        (Some(Verdict::Inconclusive), _) => Assessment::Held(Reason::Inconclusive, state.message.clone()),
        (Some(Verdict::Error), _) => held(Reason::QueryFailed, state.quiet, ""),
        (Some(Verdict::NoData), _) => held(Reason::NoData, state.quiet, &hint(gate, state)),
        _ if let Some((reason, _, spent)) = gap(state) => held(reason, spent, ""),
        _ if is_suspected(state) => Assessment::Held(Reason::Suspicious, state.message.clone()),
        (Some(_), _) if is_starting_afresh(state) => Assessment::Held(Reason::Retrial, state.message.clone()),
        (None, _) if retrial::has_begun(state) => {
            let left = state.retrial.as_deref().and_then(RetrialStatus::allowance_in_words);
            let without = retrial::left_out(gate, state).map(|pod| format!(" without {pod}")).unwrap_or_default();
            let left = left.map(|left| format!("; {left}")).unwrap_or_default();
            Assessment::Held(
                Reason::Retrial,
                format!("the retrial counts anew, and waits for a reading of {}{without}{left}", gate.name),
            )
        }
        (Some(_), _) if state.read_at > Some(state.window_start + gate.lag) || state.passes > 0 => {
            Assessment::Gathering(Reason::Analysing, state.message.clone())
        }
        _ => Assessment::Gathering(Reason::Analysing, format!("waiting for a reading of {}", gate.name)),
    }
}

/// Each metric's last value, and then what each judge found and which pod was left out.
fn evidence<'a>(states: impl Iterator<Item = &'a MetricStatus> + Clone) -> String {
    let values: Vec<&str> = states.clone().map(value_in_words).collect();
    let aside = states.clone().find_map(|state| state.retrial.as_ref()?.pod_aside.as_ref());
    let aside = aside.map(|pod| format!("; {pod} is set aside, since it {}", pod.message)).unwrap_or_default();
    let judged = states.filter_map(|state| Some((&state.name, state.judge.as_ref()?)));
    let judged = judged.filter(|(_, status)| status.finding != Finding::Skipped);
    judged.fold(values.join(", "), |all, (name, status)| format!("{all}; for {name}, {}", status.message)) + &aside
}

fn is_starting_afresh(state: &MetricStatus) -> bool {
    state.retrial.as_ref().is_some_and(|retrial| retrial.owes_passes)
}

fn is_inconclusive(gate: &Gate, state: &MetricStatus) -> bool {
    gate.conditions.as_ref().is_some_and(|conditions| state.inconclusive > Some(conditions.allowed_inconclusive))
}

fn is_suspected(state: &MetricStatus) -> bool {
    state.judge.as_deref().is_some_and(judge::is_suspicious)
}

/// What the last reading's counts leave out, and for how long that has held the phase.
fn gap(state: &MetricStatus) -> Option<(Reason, &Gap, Span)> {
    let coverage = state.coverage.as_deref().filter(|coverage| coverage.checked)?;
    coverage::gap(coverage).map(|(reason, gap)| (reason, gap, coverage.held))
}

fn is_open(gate: &Gate, state: &MetricStatus, stage: &Stage, now: Time) -> bool {
    let is_covered =
        !(stage.needs_coverage && gate.counts_requests()) || state.coverage.as_deref().is_some_and(coverage::allows);
    let is_trusted = gate.judge.is_none() || state.judge.as_deref().is_some_and(judge::allows);
    has_its_passes(gate, state, now) && is_trusted && is_covered
}

/// Whether a metric has enough passes in a row, and a good reading that is still fresh.
pub(super) fn has_its_passes(gate: &Gate, state: &MetricStatus, now: Time) -> bool {
    // A slow query's answer is the newest that can be had until the next has had its time.
    let pace = gate.interval + state.took.unwrap_or_default();
    let fresh = state.read_at.is_some_and(|at| now - at < pace * 2);
    let good = state.verdict == Some(Verdict::Pass) || (state.verdict == Some(Verdict::Pending) && state.inside);
    state.passes >= passes_needed(gate, state) && fresh && good
}

/// Why a metric rolls the release back, if it does.
pub(super) fn failure(gate: &Gate, state: &MetricStatus) -> Option<(Reason, String)> {
    let retrial = state.retrial.as_deref();
    let Some((reason, message)) = breach(gate, state) else {
        let spent = retrial.filter(|retrial| retrial.hides_a_fault()).and_then(retrial::allowance::spent)?;
        return Some((Reason::AllowanceSpent, format!("{}, and {spent}", value_in_words(state))));
    };
    let refusal = retrial.and_then(|retrial| retrial.refusal.as_ref()).map(|why| format!("; no retrial, since {why}"));
    Some((reason, message + &refusal.unwrap_or_default() + &enforcer(gate)))
}

fn value_in_words(state: &MetricStatus) -> &str {
    state.message.split(';').next().unwrap_or_default()
}

fn enforcer(gate: &Gate) -> String {
    gate.policy
        .as_ref()
        .map(|policy| format!(" (enforced by the ClusterAnalysisTemplate {policy})"))
        .unwrap_or_default()
}

fn breach(gate: &Gate, state: &MetricStatus) -> Option<(Reason, String)> {
    let reading = &state.message;
    if let Some(critical) = gate.critical.filter(|_| state.critical) {
        Some((Reason::CriticalBreach, format!("{reading}; past the critical {}", show_exact(gate.unit, critical))))
    } else if state.breaches >= gate.breach_limit
        || gate.allowed_breaches.is_some_and(|most| state.all_breaches > Some(most))
    {
        Some((Reason::BreachLimit, reading.clone()))
    } else if state.phase_breaches >= gate.breach_limit.saturating_mul(2) {
        let (breaches, passes) = (state.phase_breaches, passes_needed(gate, state));
        Some((Reason::BreachLimit, format!("{reading}, and {breaches} in this phase without {passes} passes in a row")))
    } else {
        let worse = state.judge.as_ref().filter(|status| status.finding == Finding::Worse)?;
        Some((Reason::WorseThanStable, format!("{}, and {}", value_in_words(state), worse.message)))
    }
}

/// A Canary may shorten a policy's, and never lengthen it.
fn hold_limit(plan: &Plan, gate: &Gate) -> Span {
    if gate.policy.is_some() { plan.hold_limit.min(DEFAULT_HOLD_LIMIT) } else { plan.hold_limit }
}

/// Why the metric is at the hold limit, if it is, and any doubt that it should roll back.
fn limit(plan: &Plan, gate: &Gate, state: &MetricStatus) -> Option<(String, Option<String>)> {
    let (limit, reading) = (hold_limit(plan, gate), format!("{}{}", state.message, enforcer(gate)));
    let message = if state.quiet >= limit {
        format!("no evidence for {limit}: {reading}{}", hint(gate, state))
    } else if gate.allowed_errors.is_some_and(|allowed| state.errors > allowed) {
        format!("{} queries in a row have failed: {reading}", state.errors)
    } else if state.excused && state.outage >= limit {
        format!("a shared outage has lasted {limit}: {reading}")
    } else if state.verdicts >= VERDICT_LIMIT.max(gate.passes.saturating_mul(2)) {
        format!("the gate is still shut after {} verdicts: {reading}", state.verdicts)
    } else {
        let (_, gap, _) = gap(state).filter(|(.., spent)| *spent >= limit)?;
        return Some((format!("held for {limit}: {reading}"), gap.doubt.clone()));
    };
    Some((message, None))
}

/// The status stores no cause for a lack of data, so after a restart only its message can tell.
fn hint(gate: &Gate, state: &MetricStatus) -> String {
    let no_traffic = state.verdict == Some(Verdict::NoData)
        && state.value.is_none()
        && !state.message.contains("bucket")
        && !state.message.contains("it picks pods by");
    if no_traffic && gate.sources().all(Source::reads_series) { format!(". {NO_TRAFFIC_HINT}") } else { String::new() }
}

/// Which shut metric to tell of: the lowest.
fn urgency(state: &MetricStatus) -> u8 {
    match state.verdict {
        Some(Verdict::Breach) => u8::from(state.excused),
        Some(Verdict::Error | Verdict::Inconclusive) => 2,
        Some(Verdict::NoData) => 3,
        _ if gap(state).is_some() || is_suspected(state) => 4,
        Some(Verdict::Pending) => 5,
        Some(Verdict::Pass) | None => 6,
    }
}
