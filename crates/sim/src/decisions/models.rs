//! Other ways to decide. Each is a model of a rule, and none is the product that it is named after.

use statrs::function::beta::ln_beta;

use super::pods::Pods;
use super::{COMPARED_PHASES, Outcome, SHARES};
use haldane_api::Counts;
use haldane_base::{Span, Time};

const BOUND: f64 = 0.01;
const INTERVAL: Span = Span::secs(60);
/// The always-valid test has no end of its own, so it waits for as many requests as haldane does.
const LEAST_REQUESTS: f64 = 250.0;

#[derive(Clone, Copy)]
pub enum Model {
    FirstBreach,
    /// With this many steps at each weight.
    Flagger(u32),
    Argo,
    MannWhitney,
    AlwaysValid,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Ruling {
    Advance,
    Hold,
    RollBack,
}

/// One reading's counts, of errors and of slow requests.
#[derive(Clone, Copy, Default)]
struct Look {
    canary: [Counts; 2],
    stable: [Counts; 2],
}

impl Look {
    fn take(pods: &mut Pods, start: Time) -> Self {
        let mut look = Self::default();
        for (pod, tally) in pods.between(start, start + INTERVAL) {
            let side = if pod.is_canary { &mut look.canary } else { &mut look.stable };
            (0..2).for_each(|metric| side[metric] += tally.counts(metric));
        }
        look
    }
}

impl std::ops::AddAssign for Look {
    fn add_assign(&mut self, more: Self) {
        let ours = self.canary.iter_mut().chain(&mut self.stable);
        ours.zip(more.canary.into_iter().chain(more.stable)).for_each(|(sum, counts)| *sum += counts);
    }
}

/// What the rules count. Each uses its own part.
#[derive(Default)]
struct Memory {
    looks: Vec<Look>,
    pooled: Look,
    steps: u32,
    breaches: [u32; 2],
    /// These two outlast a phase.
    failures: u32,
    suspicion: [f64; 2],
}

fn ruling(rolls_back: bool, advances: bool) -> Ruling {
    match (rolls_back, advances) {
        (true, _) => Ruling::RollBack,
        (false, true) => Ruling::Advance,
        (false, false) => Ruling::Hold,
    }
}

fn for_both_metrics(mut rule: impl FnMut(usize) -> Ruling) -> Ruling {
    let (one, other) = (rule(0), rule(1));
    if one > other { one } else { other }
}

impl Model {
    pub fn play(self, mut pods: Pods) -> Outcome {
        let (mut memory, mut now, mut is_stopped) = (Memory::default(), Time(0), false);
        for (phase, &share) in SHARES.iter().enumerate().take(COMPARED_PHASES) {
            if matches!(self, Self::AlwaysValid) {
                let Look { canary, stable } = memory.pooled;
                (0..2).for_each(|metric| memory.suspicion[metric] += log_ratio(canary[metric], stable[metric]));
            }
            memory = Memory { failures: memory.failures, suspicion: memory.suspicion, ..Memory::default() };
            pods.enter(phase, share, now);
            let mut ruling = Ruling::Hold;
            while ruling == Ruling::Hold {
                ruling = self.rule(&mut memory, Look::take(&mut pods, now));
                now = now + INTERVAL;
            }
            is_stopped = ruling == Ruling::RollBack;
            if is_stopped {
                break;
            }
        }
        Outcome {
            is_stopped,
            reached_last_phase: !is_stopped,
            took: now - Time(0),
            harm: pods.harm,
            asked_by_pod: false,
        }
    }

    fn rule(self, memory: &mut Memory, look: Look) -> Ruling {
        let has_data = look.canary[0].total > 0.0;
        let breaches = look.canary.map(|counts| counts.share() > BOUND);
        memory.pooled += look;
        memory.looks.extend(has_data.then_some(look));
        let (looks, pooled) = (memory.looks.len(), memory.pooled);
        match self {
            Self::Flagger(steps) => {
                *(if has_data && breaches == [false; 2] { &mut memory.steps } else { &mut memory.failures }) += 1;
                ruling(memory.failures >= 3, memory.steps >= steps)
            }
            _ if !has_data => Ruling::Hold,
            Self::FirstBreach => ruling(breaches.contains(&true), looks >= 5),
            Self::Argo => for_both_metrics(|metric| {
                memory.breaches[metric] += u32::from(breaches[metric]);
                ruling(memory.breaches[metric] >= 3, looks >= 5)
            }),
            Self::MannWhitney => {
                for_both_metrics(|metric| ruling(looks >= 10 && ranks_higher(&memory.looks, metric), looks >= 10))
            }
            Self::AlwaysValid => for_both_metrics(|metric| {
                let (canary, stable) = (pooled.canary[metric], pooled.stable[metric]);
                let is_sure = memory.suspicion[metric] + log_ratio(canary, stable) >= 100f64.ln();
                ruling(is_sure && canary.share() > stable.share(), looks >= 10 && canary.total >= LEAST_REQUESTS)
            }),
        }
    }
}

/// Whether the low end of the Hodges-Lehmann interval is over a quarter of its estimate.
fn ranks_higher(looks: &[Look], metric: usize) -> bool {
    let against_each =
        |ours: Look| looks.iter().map(move |theirs| ours.canary[metric].share() - theirs.stable[metric].share());
    let mut differences: Vec<f64> = looks.iter().copied().flat_map(against_each).collect();
    differences.sort_by(f64::total_cmp);
    differences[19] > differences[49].midpoint(differences[50]).abs() / 4.0
}

/// A beta mixture of binomial likelihood ratios, which a canary like stable takes past 100 at most 1% of the time.
fn log_ratio(canary: Counts, stable: Counts) -> f64 {
    const CONCENTRATION: f64 = 10.0;
    if stable.total == 0.0 || canary.total == 0.0 {
        return 0.0;
    }
    let part = canary.total / (canary.total + stable.total);
    let (ours, theirs) = (CONCENTRATION * part, CONCENTRATION * (1.0 - part));
    let mixed = ln_beta(ours + canary.bad, theirs + stable.bad) - ln_beta(ours, theirs);
    mixed - canary.bad * part.ln() - stable.bad * (1.0 - part).ln()
}
