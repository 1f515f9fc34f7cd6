//! Other ways to decide. Each is a model of a rule, and none is the product that it is named after.

use statrs::function::beta::ln_beta;

use super::scenarios::{COMPARED_PHASES, Draws, Look};
use super::{Outcome, Stop};
use haldane_api::Counts;

const BOUND: f64 = 0.01;
const MOST_LOOKS: usize = 40;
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
    ThreeInARow,
    Pooled,
    Threshold,
    SimpleJudge,
    /// The last two together, with this bound.
    Both(f64),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Ruling {
    Advance,
    Hold,
    RollBack,
}

/// What the rules count. Each uses its own part.
#[derive(Default)]
struct Memory {
    looks: Vec<Look>,
    pooled: Look,
    steps: u32,
    in_a_row: [u32; 2],
    breaches: [u32; 2],
    passes: [u32; 2],
    trust: [f64; 2],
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
    worse(rule(0), rule(1))
}

fn worse(one: Ruling, other: Ruling) -> Ruling {
    if one > other { one } else { other }
}

impl Model {
    pub fn play(self, draws: &mut Draws) -> Outcome {
        let (mut memory, mut outcome) = (Memory::default(), Outcome::default());
        for phase in 0..COMPARED_PHASES {
            if matches!(self, Self::AlwaysValid) {
                let Look { canary, stable } = memory.pooled;
                (0..2).for_each(|metric| memory.suspicion[metric] += log_ratio(canary[metric], stable[metric]));
            }
            memory = Memory { failures: memory.failures, suspicion: memory.suspicion, ..Memory::default() };
            for index in 0.. {
                let look = draws.look(phase, index);
                (outcome.looks, outcome.errors) = (outcome.looks + 1, outcome.errors + look.canary[0].bad);
                match self.rule(&mut memory, look) {
                    Ruling::Advance => break,
                    Ruling::Hold if index + 1 < MOST_LOOKS || matches!(self, Self::AlwaysValid) => {}
                    Ruling::Hold => return Outcome { stop: Some(Stop::AtLimit), ..outcome },
                    Ruling::RollBack => return Outcome { stop: Some(Stop::RolledBack), ..outcome },
                }
            }
        }
        Outcome { reached_all_traffic: true, ..outcome }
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
            Self::ThreeInARow => for_both_metrics(|metric| {
                memory.in_a_row[metric] = if breaches[metric] { memory.in_a_row[metric] + 1 } else { 0 };
                memory.passes[metric] += u32::from(!breaches[metric]);
                ruling(memory.in_a_row[metric] >= 3, memory.passes[metric] >= 4)
            }),
            Self::Pooled => memory.threshold(pooled, BOUND),
            Self::Threshold => memory.threshold(look, BOUND),
            Self::SimpleJudge => memory.judge(look),
            Self::Both(bound) => worse(memory.threshold(look, bound), memory.judge(look)),
        }
    }
}

impl Memory {
    fn threshold(&mut self, look: Look, bound: f64) -> Ruling {
        for_both_metrics(|metric| {
            let (canary, stable) = (look.canary[metric].share(), look.stable[metric].share());
            if canary <= bound {
                (self.in_a_row[metric], self.passes[metric]) = (0, self.passes[metric] + 1);
            } else {
                let counts = u32::from(stable <= bound || canary > 2.0 * stable);
                (self.in_a_row[metric], self.passes[metric]) = (self.in_a_row[metric] + counts, 0);
                self.breaches[metric] += counts;
            }
            ruling(self.in_a_row[metric] >= 3 || self.breaches[metric] >= 6, self.passes[metric] >= 4)
        })
    }

    fn judge(&mut self, look: Look) -> Ruling {
        for_both_metrics(|metric| {
            let (canary, stable) = (look.canary[metric], look.stable[metric]);
            if stable.total > 0.0 {
                let step = clamped_step(canary, stable);
                self.suspicion[metric] = (self.suspicion[metric] + step).max(0.0);
                self.trust[metric] =
                    (self.trust[metric] - if canary.share() > 0.05 { step.max(0.0) } else { step }).max(0.0);
            }
            ruling(self.suspicion[metric] >= 6.0, self.trust[metric] >= 3.0)
        })
    }
}

fn clamped_step(canary: Counts, stable: Counts) -> f64 {
    let spread = ((4.0 * canary.total + stable.total) / (1.25 * canary.total + stable.total)).ln();
    let bad = canary.bad + stable.bad + 0.001 * stable.total;
    (canary.bad * (4.0f64 / 1.25).ln() - bad * spread).clamp(-1.0, 2.0)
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

#[test]
fn the_simple_judge_takes_its_known_steps() {
    let cases = [
        ((0.0, 150.0), (0.0, 1350.0), -0.320857),
        ((1.04, 148.5), (2.9, 1362.2), -0.031850),
        ((5.0, 150.0), (3.0, 1350.0), 2.0),
        ((600.0, 3000.0), (5400.0, 27000.0), -1.0),
    ];
    for (canary, stable, want) in cases {
        let [canary, stable] = [canary, stable].map(|(bad, total)| Counts { bad, total });
        assert!((clamped_step(canary, stable) - want).abs() < 1e-6, "{canary:?}");
    }
}
