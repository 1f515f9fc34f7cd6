//! Whether the canary's counts cover all of it. A pod that hangs or is not scraped counts no errors, so
//! good counts are evidence only if every pod has some, and they add up to the canary's share.

use super::quantity::{show, show_exact};
use super::{Answers, Reading};
use haldane_api::{Coverage, Gap, Gate, Reason, Unit};
use haldane_base::{Time, counted};

pub use haldane_providers::query::{Census, PodCounts, ReadyPod};

/// Low enough for clients that keep their connections, and so come slowly to a new pod.
const DEFAULT_MIN_SHARE: f64 = 1.0 / 3.0;
/// A router splits each request afresh, so the canary gets close to all that it is due.
const DEFAULT_MIN_SHARE_OF_WEIGHT: f64 = 0.8;
/// What an earlier window counts for beside the next. One lucky window opens no gate, and a slow start is forgotten.
const MEMORY: f64 = 0.75;
/// A count this many standard deviations under its mean is no chance.
const DEVIATIONS: f64 = 3.0;
/// With fewer, a quiet pod cannot be told from the usual.
const PODS_TO_COMPARE: usize = 3;
const MAX_NAMED_PODS: usize = 3;

/// The gap that keeps the gate shut, if there is one.
pub fn gap(coverage: &Coverage) -> Option<(Reason, &Gap)> {
    let silent = coverage.silent_pods.as_ref().map(|gap| (Reason::SilentPods, gap));
    silent.or(coverage.low_share.as_ref().map(|gap| (Reason::LowShare, gap)))
}

/// Whether the last reading was checked, and its counts cover the canary.
pub fn allows(coverage: &Coverage) -> bool {
    coverage.checked && gap(coverage).is_none()
}

/// The coverage that a new phase starts with. What is known of stable stays, since the last phase has too little of it.
pub fn for_new_phase(coverage: &Coverage) -> Coverage {
    Coverage { stable_silent: coverage.stable_silent, stable_uneven: coverage.stable_uneven, ..Coverage::default() }
}

/// Updates the coverage from one reading, and gives how many silent pods stable excuses.
/// `is_closed`: the reading has a verdict, so its window will not be read again.
pub fn check(gate: &Gate, coverage: &mut Coverage, reading: &Reading, is_closed: bool) -> usize {
    let (Some(census), Ok(canary)) = (&reading.request.subject.census, &reading.canary) else { return 0 };
    let compared = reading.stable.as_ref().filter(|_| !reading.request.subject.stable_only_excuses);
    let (start, stable) = (reading.request.window.start, compared.and_then(|reply| reply.as_ref().ok()));
    let stable_pods = stable.and_then(|stable| pods_of(&census.stable, stable, start));
    // An open window may be too short for every pod to have had a request.
    if let Some(pods) = stable_pods.as_deref().filter(|_| is_closed || coverage.stable_silent.is_none()) {
        let silent = pods.iter().filter(|(_, counts)| !counts.has_series || counts.requests == Some(0.0));
        let share = silent.count() as f64 / pods.len() as f64;
        // A stable that says nothing at all does not show what is usual.
        coverage.stable_silent = Some(share).filter(|share| *share < 1.0).or(coverage.stable_silent);
    }
    let canary_pods = pods_of(&census.canary, canary, start);
    coverage.silent_pods = canary_pods.as_ref().and_then(|pods| silent_pods(pods, coverage.stable_silent));

    // A stable that is away for a moment leaves the share as it was last found.
    if let Some(stable) = stable {
        let mut requests = [canary.total, stable.total].map(|it| it.filter(|total| total.is_finite()).unwrap_or(0.0));
        requests[0] += requests_aside(gate, reading, census, requests[0]);
        if requests[1] >= f64::from(gate.min_count) {
            let bar = gate.min_share.unwrap_or(DEFAULT_MIN_SHARE);
            coverage.stable_uneven = stable_pods.and_then(|pods| is_uneven(&pods, census.canary.len(), bar));
        }
        check_share(gate, coverage, census, requests, is_closed);
    }
    coverage.checked = true;
    canary_pods.iter().flatten().filter(|(_, counts)| !counts.has_series && coverage.silent_pods.is_none()).count()
}

/// The requests of a pod that is set aside, which are part of what the canary is due. Only a shorthand counts them.
fn requests_aside(gate: &Gate, reading: &Reading, census: &Census, of_the_others: f64) -> f64 {
    match &reading.canary {
        Ok(answers) if gate.is_shorthand() => answers.counts_by_pod.values().map(|counts| counts.total).sum(),
        _ if reading.request.pod_aside.is_some() => of_the_others / (census.canary.len().max(2) - 1) as f64,
        _ => 0.0,
    }
}

/// Those that were ready when the window began. None if the metric's series do not name these pods.
fn pods_of<'a>(ready: &'a [ReadyPod], answers: &Answers, start: Time) -> Option<Vec<(&'a str, PodCounts)>> {
    let found = answers.pods.as_ref().filter(|found| ready.iter().any(|pod| found.contains_key(&pod.name)))?;
    let counts = |pod: &'a ReadyPod| (pod.name.as_str(), found.get(&pod.name).copied().unwrap_or_default());
    Some(Vec::from_iter(ready.iter().filter(|pod| pod.since <= start).map(counts))).filter(|pods| !pods.is_empty())
}

fn silent_pods(pods: &[(&str, PodCounts)], stable_silent: Option<f64>) -> Option<Gap> {
    let silent: Vec<&str> = pods.iter().filter(|(_, counts)| !counts.has_series).map(|(name, _)| *name).collect();
    if silent.len() as f64 <= (stable_silent.unwrap_or(0.0) * pods.len() as f64).round() {
        return None;
    }
    let (named, others) = silent.split_at(silent.len().min(MAX_NAMED_PODS));
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    let message = format!(
        "it has no series for {} of the canary's {}: {}{more}. Such a pod is not scraped, or has answered no request",
        silent.len(),
        counted(pods.len() as u32, "ready pod"),
        named.join(", "),
    );
    Some(Gap { message, doubt: stable_silent.is_none().then(|| "Stable's pods were never compared".into()) })
}

/// Whether as many of stable's pods as the canary has get under `bar` of the mean, as with pinned clients or a leader.
fn is_uneven(pods: &[(&str, PodCounts)], canary_pods: usize, bar: f64) -> Option<bool> {
    let requests = |(_, counts): &(_, PodCounts)| counts.requests.or((!counts.has_series).then_some(0.0));
    let mut requests: Vec<f64> = pods.iter().filter_map(requests).collect();
    if requests.len() < PODS_TO_COMPARE {
        return None;
    }
    requests.sort_by(f64::total_cmp);
    let mean = |counts: &[f64]| counts.iter().sum::<f64>() / counts.len() as f64;
    let (quietest, usual) = (mean(&requests[..canary_pods.clamp(1, requests.len() / 2)]), mean(&requests));
    Some(quietest < bar * usual && is_surely_under(quietest, usual))
}

fn is_surely_under(count: f64, mean: f64) -> bool {
    count + DEVIATIONS * mean.sqrt() < mean
}

fn check_share(gate: &Gate, coverage: &mut Coverage, census: &Census, [canary, stable]: [f64; 2], is_closed: bool) {
    let usual = if census.is_weighted { DEFAULT_MIN_SHARE_OF_WEIGHT } else { DEFAULT_MIN_SHARE };
    let due_share = census.due_share.max(coverage.open_due_share.unwrap_or(0.0));
    coverage.open_due_share = (!is_closed && due_share < 1.0).then_some(due_share);
    let (min_share, due_each) = (gate.min_share.unwrap_or(usual), due_share / (1.0 - due_share));
    let has_earlier = coverage.stable_requests > 0.0;
    let sums = [coverage.canary_requests * MEMORY + canary, coverage.stable_requests * MEMORY + stable];
    let [all_canary, all_stable] = sums.map(|sum| sum.min(f64::from(f32::MAX)));
    if is_closed {
        (coverage.canary_requests, coverage.stable_requests) = (all_canary, all_stable);
    }
    let is_comparable = all_stable >= f64::from(gate.min_count) && due_each > 0.0 && due_each.is_finite();
    let is_low = |canary: f64, stable: f64, is_firm: bool| {
        let least = min_share * due_each * stable;
        if is_firm { canary < least } else { is_surely_under(canary, least) }
    };
    let window_is_low = is_low(canary, stable, is_closed && stable >= f64::from(gate.min_count));
    let (counted, due) = if window_is_low { (canary, due_each * stable) } else { (all_canary, due_each * all_stable) };
    coverage.share_of_due = Some(counted / due).filter(|share| is_comparable && share.is_finite());

    let is_short = window_is_low || is_low(all_canary, all_stable, is_closed || has_earlier);
    coverage.low_share = (is_comparable && is_short && coverage.stable_uneven != Some(true)).then(|| Gap {
        message: format!(
            "the canary counted {counted:.0} requests where it is due {due:.0} beside stable, and analysis.minShare asks for {}. \
             It may hang on requests and never count them, or keep-alive clients may not have reached it yet",
            gate.min_share.map_or(show(Unit::Percent, usual), |written| show_exact(Unit::Percent, written)),
        ),
        doubt: coverage.stable_uneven.is_none().then(|| {
            format!("It takes the counts of {PODS_TO_COMPARE} stable pods to tell whether that is usual for this service")
        }),
    });
}

#[cfg(test)]
mod tests;
