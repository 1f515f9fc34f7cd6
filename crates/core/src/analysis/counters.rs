//! Each metric's window and counters, and what a reading does to them.

use super::assess::{failure, has_its_passes};
use super::countdowns::still_needed;
use super::judge::{self, Hearing, routes::Routes};
use super::quantity::show_bound;
use super::verdict::{Appraisal, appraise, sample};
use super::{Reading, coverage, retrial};
use haldane_api::{Coverage, Gate, JudgeStatus, MetricStatus, Plan, ReadingRecord, RetrialStatus, Verdict};
use haldane_base::{Span, Time};

const ERRORS_THAT_CLEAR_PASSES: u32 = 3;
/// A gap between readings that is this much longer than two intervals was our own downtime.
const SLOW_QUERY: Span = Span::secs(30);
/// Each side's turn and the longest `timeout`, one after the other.
const LONGEST_READING: Span = Span::secs(2 * (10 + 300));

/// Where the release stands when a reading arrives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stage {
    pub phase: u32,
    /// The phase has its pods, so passes count.
    pub at_split: bool,
    /// When new pods last turned ready.
    pub warm_from: Option<Time>,
    /// Nothing but the metrics holds the release back, so the hold limit runs.
    pub blocking: bool,
    /// The same for a policy's gates, whose clock no setting of the Canary stops.
    pub policed: bool,
    /// The caller knows the pods, so a gate opens only on counts that were checked against them.
    pub needs_coverage: bool,
}

impl Stage {
    /// Whether time without evidence counts towards this gate's hold limit.
    pub(super) fn runs_clock(&self, gate: &Gate) -> bool {
        self.blocking || (self.policed && gate.policy.is_some())
    }

    /// When this gate's warm-up ends, if it has one.
    pub fn warm_at(&self, gate: &Gate) -> Option<Time> {
        self.warm_from.filter(|_| gate.warm_up > Span::ZERO).map(|from| from + gate.warm_up)
    }

    /// Whether the metric is still in its warm-up.
    pub(super) fn is_warming(&self, gate: &Gate, state: &MetricStatus) -> bool {
        self.warm_at(gate).is_some_and(|warm| state.window_start < warm)
    }
}

/// A metric's counters before its first reading, with a window that opens at `now`.
pub fn start(gate: &Gate, now: Time) -> MetricStatus {
    MetricStatus {
        name: gate.name.clone(),
        bound: show_bound(gate),
        min: gate.min,
        max: gate.max,
        breach_limit: Some(gate.breach_limit),
        unit: gate.unit,
        policy: gate.policy.clone(),
        advisory: gate.advisory,
        judge: gate.judge.map(|_| Box::default()),
        retrial: gate.retrial.then(|| RetrialStatus { calm_at: now, ..RetrialStatus::default() }.into()),
        window_start: now,
        ..MetricStatus::default()
    }
}

/// A gate's state under a new plan. A change costs it its passes, but never what counts against it.
pub fn carried_over(gate: &Gate, old: &Plan, states: &[MetricStatus], now: Time) -> MetricStatus {
    let fresh = MetricStatus { retrial: retrial::after_edit(gate, states, now), ..start(gate, now) };
    match states.iter().find(|state| state.name == gate.name) {
        Some(state) if old.gates.contains(gate) => state.clone(),
        Some(state) => MetricStatus {
            breaches: state.breaches,
            phase_breaches: state.phase_breaches,
            all_breaches: state.all_breaches,
            message: state.message.clone(),
            judge: judge_anew(gate, state),
            coverage: coverage_anew(state),
            ..fresh
        },
        None => fresh,
    }
}

fn judge_anew(gate: &Gate, state: &MetricStatus) -> Option<Box<JudgeStatus>> {
    let mut status = gate.judge.map(|_| state.judge.as_deref().map(judge::for_new_phase).unwrap_or_default())?;
    if gate.route_label.is_none() {
        (status.routes, status.route_count) = (Vec::new(), None);
    }
    Some(status.into())
}

fn coverage_anew(state: &MetricStatus) -> Option<Box<Coverage>> {
    state.coverage.as_deref().map(coverage::for_new_phase).map(Box::new)
}

/// With a judge or after a retrial's fresh start, a metric that has breached must stay good for longer, or a fault that
/// comes and goes would pass.
pub fn passes_needed(gate: &Gate, state: &MetricStatus) -> u32 {
    let owes_passes = state.retrial.as_ref().is_some_and(|retrial| retrial.owes_passes);
    let extra = if owes_passes || (gate.judge.is_some() && state.phase_breaches > 0) { gate.passes / 2 } else { 0 };
    gate.passes.saturating_add(extra)
}

/// When the next reading is to be taken.
pub fn due(gate: &Gate, state: &MetricStatus) -> Time {
    if retrial::asks_by_pod(state) {
        return state.read_at.unwrap_or(state.window_start);
    }
    (last_look(gate, state) - gate.lag + gate.interval).ceil(gate.bucket) + gate.lag
}

fn last_look(gate: &Gate, state: &MetricStatus) -> Time {
    (state.window_start.ceil(gate.bucket) + gate.lag).max(state.read_at.unwrap_or_default())
}

/// Drops the open window, and opens another at `start`.
pub fn new_window(state: &mut MetricStatus, start: Time) {
    // A clock that stepped back must not make windows overlap.
    state.window_start = state.window_start.max(start);
    (state.requests, state.pending) = (0.0, 0);
}

/// The end of a warm-up starts a new window.
pub fn end_warm_up(gate: &Gate, state: &mut MetricStatus, stage: &Stage, now: Time) {
    if let Some(warm) = stage.warm_at(gate).filter(|&warm| warm <= now && state.window_start < warm) {
        new_window(state, warm);
        state.warmed_at = Some(warm);
    }
}

/// Has the metric earn its passes again. Its breaches stay.
pub fn clear_passes(state: &mut MetricStatus) {
    (state.passes, state.pending) = (0, 0);
    state.judge.iter_mut().for_each(|status| judge::withdraw_trust(status));
}

/// For a new phase. The window runs on, and stable's last value is kept.
pub fn clear_counters(gate: &Gate, state: &mut MetricStatus) {
    *state = MetricStatus {
        value: state.value,
        stable: state.stable,
        last_stable: state.last_stable,
        read_at: state.read_at,
        warmed_at: state.warmed_at,
        would_roll_back: state.would_roll_back.take(),
        judge: judge_anew(gate, state),
        coverage: coverage_anew(state),
        retrial: state.retrial.as_deref().map(|it| retrial::for_new_phase(it, state.window_start).into()),
        ..start(gate, state.window_start)
    };
}

/// Counts a reading, unless it was counted before or its window has since been replaced.
pub fn record(
    gate: &Gate,
    state: &mut MetricStatus,
    reading: &Reading,
    stage: &Stage,
    now: Time,
) -> Option<ReadingRecord> {
    let window = reading.request.window;
    let taken = window.end + gate.lag;
    let since_last = taken - last_look(gate, state);
    let is_stale = window.start != state.window_start.ceil(gate.bucket) || since_last == Span::ZERO;
    if is_stale || reading.request.gate != *gate || reading.request.is_by_pod {
        return None;
    }
    let held = if stage.runs_clock(gate) { since_last.min(gate.interval * 2 + SLOW_QUERY) } else { Span::ZERO };
    let warming = stage.is_warming(gate, state);
    let is_waiting = state.retrial.as_ref().is_some_and(|retrial| retrial.readings_to_wait > 0);
    let appraise = if gate.retrial { retrial::verdicts::appraise_with_retrial } else { appraise };
    let appraisal = appraise(gate, reading, state.last_stable);
    remember(state, &appraisal, taken);
    state.took = Some(now - taken).filter(|&took| took > gate.interval && took <= LONGEST_READING);
    if reading.stable.is_some() || reading.request.subject.stable.is_none() {
        (state.stable, state.stable_read_at) = (appraisal.stable, reading.stable.as_ref().map(|_| taken));
        if appraisal.value.is_some() {
            state.beats_stable = appraisal.beats_stable;
        }
    }

    match appraisal.verdict {
        Verdict::Pass | Verdict::Breach | Verdict::Inconclusive => {
            if warming && !state.critical {
                state.message += "; warming up, so it does not count";
            } else if !is_waiting || state.critical {
                count_verdict(gate, state, stage, held);
                tell_the_judge(gate, state, reading, stage);
                let is_stuck = state.judge.as_ref().is_some_and(|status| judge::is_stuck(gate, status));
                state.verdicts += u32::from(stage.runs_clock(gate) && (is_stuck || !has_its_passes(gate, state, now)));
            }
            state.quiet = Span::ZERO;
            new_window(state, window.end);
        }
        Verdict::Pending => {
            let requests = appraisal.total.unwrap_or_default();
            state.quiet = if requests > state.requests { Span::ZERO } else { state.quiet + held };
            state.requests = state.requests.max(requests);
            state.pending += u32::from(appraisal.wants_requests && stage.at_split && !warming);
            state.message += &still_needed(gate, requests, window.length());
        }
        Verdict::NoData | Verdict::Error => state.quiet = state.quiet + held,
    }
    if warming {
        state.quiet = Span::ZERO;
    }
    check_coverage(gate, state, reading, stage.at_split && !warming && !is_waiting, held);
    retrial::progress::follow(gate, state, reading, warming);
    if let Some(status) = state.judge.as_ref().filter(|status| !status.message.is_empty()) {
        state.message += &format!("; {}", status.message);
    }
    if let Some(took) = state.took.filter(|&took| took >= gate.interval * 2) {
        state.message += &format!("; its answer took {}, which is longer than the interval", took.rounded());
    }
    if gate.advisory && state.would_roll_back.is_none() {
        state.would_roll_back = failure(gate, state).map(|(_, why)| why);
    }
    if gate.advisory {
        state.message += "; advisory";
    }
    Some(ReadingRecord {
        metric: gate.name.clone(),
        phase: stage.phase,
        from: window.start,
        to: window.end,
        verdict: appraisal.verdict,
        value: appraisal.value,
        stable: appraisal.stable,
        requests: appraisal.total,
        min: gate.min,
        max: gate.max,
        unit: Some(gate.unit),
        message: state.message.clone(),
    })
}

fn tell_the_judge(gate: &Gate, state: &mut MetricStatus, reading: &Reading, stage: &Stage) {
    let Some(status) = &mut state.judge else { return };
    let Some(sample) = sample(gate, reading) else { return };
    let routes = match (&gate.route_label, &reading.canary, &reading.stable) {
        (Some(_), Ok(canary), Some(Ok(stable))) => {
            Some(Routes { canary: &canary.counts_by_route, stable: &stable.counts_by_route })
        }
        _ => None,
    };
    let (window, is_breach) = (reading.request.window.length(), state.verdict == Some(Verdict::Breach));
    judge::hear(gate, status, &Hearing { sample, routes, window, is_breach, at_split: stage.at_split });
}

/// `counts`: the window is one of the phase's own. `held` is the time since the last reading that the hold limit counts.
fn check_coverage(gate: &Gate, state: &mut MetricStatus, reading: &Reading, counts: bool, held: Span) {
    if let Some(coverage) = state.coverage.as_mut() {
        // A gap that was not checked again is no longer what holds the gate.
        if std::mem::take(&mut coverage.checked) && coverage::gap(coverage).is_some() {
            coverage.held = coverage.held + held;
        }
    }
    let is_closed = state.verdict == Some(Verdict::Pass);
    if !(reading.request.checks_coverage && counts && (is_closed || state.verdict == Some(Verdict::Pending))) {
        return;
    }
    let coverage = state.coverage.get_or_insert_default();
    let excused = coverage::check(gate, coverage, reading, is_closed);
    if excused > 0 {
        state.message +=
            &format!(", with {}, as stable has some too", haldane_base::counted(excused as u32, "silent pod"));
    }
    if let Some((_, gap)) = coverage::gap(coverage) {
        state.message += &format!(", but {}", gap.message);
    }
}

fn remember(state: &mut MetricStatus, appraisal: &Appraisal, taken: Time) {
    state.read_at = Some(taken);
    state.verdict = Some(appraisal.verdict);
    state.message.clone_from(&appraisal.message);
    state.value = appraisal.value;
    state.last_stable = appraisal.firm_stable.or(state.last_stable);
    state.inside = appraisal.inside;
    state.excused = appraisal.excused;
    state.critical = appraisal.critical && !appraisal.excused;
    if let Some(retrial) = &mut state.retrial {
        (retrial.critical_waived, retrial.no_odd_pod) = (appraisal.critical_waived, None);
    }
    state.errors = if appraisal.verdict == Verdict::Error { state.errors.saturating_add(1) } else { 0 };
    if state.errors >= ERRORS_THAT_CLEAR_PASSES {
        clear_passes(state);
    }
}

fn count_verdict(gate: &Gate, state: &mut MetricStatus, stage: &Stage, held: Span) {
    if state.verdict == Some(Verdict::Pass) {
        let needed = passes_needed(gate, state);
        state.breaches = 0;
        if stage.at_split {
            // One lucky window must not be all that a canary shows after it has failed once.
            let stretch = if retrial::has_begun(state) { state.pending.min(1) } else { state.pending };
            state.passes = state.passes.saturating_add(1).saturating_add(stretch).min(needed);
            state.message += &format!("; pass {} of {needed}", state.passes);
        }
        if state.passes >= needed {
            (state.passes, state.phase_breaches) = (gate.passes, 0);
            if let Some(retrial) = &mut state.retrial {
                retrial.owes_passes = false;
            }
        }
        return;
    }
    state.passes = 0;
    if state.verdict == Some(Verdict::Inconclusive) {
        state.inconclusive = Some(state.inconclusive.unwrap_or(0).saturating_add(1));
    } else if state.excused {
        state.outage = state.outage + held;
        state.message += "; stable breaches too";
    } else {
        state.breaches = state.breaches.saturating_add(1);
        state.phase_breaches = state.phase_breaches.saturating_add(1);
        state.all_breaches = gate.allowed_breaches.map(|_| state.all_breaches.unwrap_or(0).saturating_add(1));
        if let Some((breaches, allowed)) = state.all_breaches.zip(gate.allowed_breaches) {
            state.message += &format!("; breach {breaches} in this phase, which allows {allowed}");
        } else if !state.critical && state.breaches <= gate.breach_limit {
            state.message += &format!("; breach {} of {}", state.breaches, gate.breach_limit);
        }
    }
}
