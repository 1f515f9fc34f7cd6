//! `analysis.retrial`: what is tried before a breach limit or the judge rolls a release back.
//!
//! The steps are tried in order: roll back if the allowance is spent, set one odd pod aside, start afresh,
//! and else roll back. A failure stands unless a step here clears it, or waits for each pod's counts.

pub(super) mod allowance;
mod odd_pod;
pub(super) mod progress;
#[cfg(test)]
mod tests;
pub(super) mod verdicts;

use super::assess::failure;
use super::{Reading, judge, new_window, render};
use haldane_api::{Gate, MetricStatus, Plan, PodAside, Reason, RetrialStatus};
use haldane_base::Time;

/// With fewer pods, one that is odd is too often the first of many that a bad version will sicken.
pub const LEAST_PODS: u32 = 10;
/// The counts of more pods might not fit in a reply, and one pod among so many moves no metric far.
const MOST_CANARY_PODS: u32 = 200;
/// The first pod, and four swaps.
const MOST_PODS_SET_ASIDE: u32 = 5;
const MOST_FRESH_STARTS: u32 = 5;
const READINGS_TO_WAIT: u32 = 2;

/// What the caller knows of the pods. A caller with no cluster knows nothing, and they are counted from their series.
#[derive(Default)]
pub struct KnownPods<'a> {
    pub budget: Option<u32>,
    pub canary_replicas: Option<u32>,
    /// The name and the node of each of the canary's pods.
    pub nodes: Option<Vec<(&'a str, Option<&'a str>)>>,
}

impl KnownPods<'_> {
    /// Whether the pods are known, and this is not one of them.
    fn lacks(&self, pod: &str) -> bool {
        self.nodes.as_ref().is_some_and(|nodes| nodes.iter().all(|(name, _)| *name != pod))
    }
}

/// A step that the retrial has taken, for an event.
pub type News = (Reason, String);

/// Whether the metric's failure for this reason is one that no retrial undoes, or that its retrial has refused to.
pub(super) fn is_final(gate: &Gate, state: &MetricStatus, reason: Reason) -> bool {
    let may_undo = gate.retrial && matches!(reason, Reason::BreachLimit | Reason::WorseThanStable);
    !may_undo || state.retrial.as_ref().is_none_or(|retrial| retrial.refusal.is_some())
}

/// Whether the metric's next request is the one for each pod's counts.
pub(super) fn asks_by_pod(state: &MetricStatus) -> bool {
    state.retrial.as_ref().is_some_and(|retrial| retrial.asks_by_pod)
}

/// Whether the metric would have rolled back in this phase, so that it must earn its passes whatever its past.
pub fn has_begun(state: &MetricStatus) -> bool {
    state.retrial.as_ref().is_some_and(|retrial| retrial.retried || retrial.asks_by_pod)
}

/// The pod that is aside, if this gate's queries can leave it out. Only those that count requests do, so that a
/// metric such as restarts or memory still sees the pod.
pub(super) fn left_out<'a>(gate: &Gate, state: &'a MetricStatus) -> Option<&'a PodAside> {
    let pod = state.retrial.as_ref()?.pod_aside.as_ref().filter(|_| gate.counts_requests())?;
    let mut variables = gate.sources().flat_map(|source| source.templates()).flat_map(render::variables);
    (gate.is_shorthand() || variables.any(|name| name == "pods")).then_some(pod)
}

/// The status that a new phase starts with. Only the pod that is aside stays.
pub(super) fn for_new_phase(retrial: &RetrialStatus, start: Time) -> RetrialStatus {
    let (pod_aside, pods_set_aside) = (retrial.pod_aside.clone(), retrial.pods_set_aside);
    RetrialStatus { pod_aside, pods_set_aside, calm_at: start, ..RetrialStatus::default() }
}

/// The status of a gate that an edit has changed or added. It gets back nothing that the release has used up.
pub(super) fn after_edit(gate: &Gate, states: &[MetricStatus], now: Time) -> Option<Box<RetrialStatus>> {
    let own = states.iter().find(|state| state.name == gate.name).and_then(|state| state.retrial.as_deref());
    let retrial = match (own, states.iter().find_map(|state| state.retrial.as_deref())) {
        (Some(own), _) => RetrialStatus { asks_by_pod: false, no_odd_pod: None, refusal: None, ..own.clone() },
        (None, Some(other)) => RetrialStatus { fresh_starts: other.fresh_starts, ..for_new_phase(other, now) },
        (None, None) => RetrialStatus { calm_at: now, ..RetrialStatus::default() },
    };
    gate.retrial.then(|| retrial.into())
}

/// Takes the retrial's next step, if a metric would roll back. Call it after `readings` are recorded, and before
/// the phase is assessed.
pub fn retry(
    plan: &Plan,
    states: &mut [MetricStatus],
    readings: &[Reading],
    pods: &KnownPods,
    now: Time,
) -> Option<News> {
    for aside in states.iter_mut().filter_map(|state| state.retrial.as_mut()?.pod_aside.as_mut()) {
        aside.gone |= pods.lacks(&aside.name);
    }
    let (news, asking) = decide(plan, states, readings, pods, now).unwrap_or_default();
    // A metric that went on asking with no use for the answer would be due again at once.
    for (index, retrial) in states.iter_mut().enumerate().filter_map(|(index, it)| Some((index, it.retrial.as_mut()?)))
    {
        retrial.asks_by_pod = asking.contains(&index);
    }
    news
}

/// Gives the step that was taken, or the metrics that must first ask by pod. None if no failure can be undone.
fn decide(
    plan: &Plan,
    states: &mut [MetricStatus],
    readings: &[Reading],
    pods: &KnownPods,
    now: Time,
) -> Option<(Option<News>, Vec<usize>)> {
    let failure_of = |(index, gate): (usize, &Gate)| Some((index, failure(gate, states.get(index)?)?));
    let failures = Vec::from_iter(plan.gates.iter().enumerate().filter(|(_, it)| !it.advisory).filter_map(failure_of));
    let (_, (_, first_failure)) = failures.first()?;
    if failures.iter().any(|(index, (reason, _))| is_final(&plan.gates[*index], &states[*index], *reason)) {
        return None;
    }
    let mut asking = Vec::new();
    for (index, (_, why)) in &failures {
        let (gate, retrial) = (&plan.gates[*index], states[*index].retrial.as_deref_mut()?);
        match next_step(gate, retrial, readings, pods) {
            Step::Refuse(refusal) => {
                retrial.refusal = Some(refusal);
                return None;
            }
            Step::SetAside(pod) => return Some((Some(set_aside(states, pod, why, now)), Vec::new())),
            Step::Ask => asking.push(*index),
            Step::NoOddPod(why) => retrial.no_odd_pod = Some(why),
        }
    }
    if !asking.is_empty() {
        return Some((None, asking));
    }
    for (index, _) in &failures {
        let refusal = why_no_fresh_start(&plan.gates[*index], &states[*index]);
        let retrial = states[*index].retrial.as_deref_mut()?;
        if let Some(why) = refusal {
            retrial.refusal = Some(format!("{why}, and {}", retrial.no_odd_pod.as_deref().unwrap_or_default()));
            return None;
        }
    }
    let no_odd_pod = states[failures[0].0].retrial.as_ref()?.no_odd_pod.clone().unwrap_or_default();
    start_afresh(states, now);
    let message = format!(
        "{first_failure}. That would roll back, and {no_odd_pod}. The phase gets a fresh start: it waits for {READINGS_TO_WAIT} readings, and then counts anew"
    );
    Some((Some((Reason::FreshStart, message)), Vec::new()))
}

/// A phase gets one. It gets another only for what looks like a new blip: `breachLimit` in a row after a recovery.
fn why_no_fresh_start(gate: &Gate, state: &MetricStatus) -> Option<String> {
    let retrial = state.retrial.as_deref()?;
    match retrial.fresh_starts {
        0 => None,
        MOST_FRESH_STARTS.. => Some(format!("this phase has had {MOST_FRESH_STARTS} fresh starts")),
        _ if retrial.recovered && state.breaches >= gate.breach_limit => None,
        _ => Some("the fault has outlasted this phase's fresh start".into()),
    }
}

/// What one metric that would roll back asks for.
enum Step {
    Refuse(String),
    Ask,
    SetAside(PodAside),
    /// With the reason, which can follow "and".
    NoOddPod(String),
}

fn next_step(gate: &Gate, retrial: &RetrialStatus, readings: &[Reading], pods: &KnownPods) -> Step {
    if let Some(spent) = allowance::spent(retrial) {
        return Step::Refuse(spent);
    }
    if let Some(why) = retrial.no_odd_pod.clone().or_else(|| why_no_pod_can_be_set_aside(gate, retrial, pods)) {
        return Step::NoOddPod(why);
    }
    let is_answer = |reading: &&Reading| reading.request.is_by_pod && reading.request.gate == *gate;
    let Some(reading) = readings.iter().find(is_answer).filter(|_| retrial.asks_by_pod) else { return Step::Ask };
    let counts = match &reading.canary {
        Ok(answers) if answers.counts_by_pod.is_empty() => {
            return Step::NoOddPod("the metric's series name none of the canary's pods".into());
        }
        Ok(answers) => &answers.counts_by_pod,
        Err(error) => return Step::NoOddPod(format!("the query by pod failed ({error})")),
    };
    let stable_pods = reading.stable.iter().flatten().map(|answers| answers.counts_by_pod.len()).sum::<usize>();
    let counted = KnownPods {
        budget: pods.budget.or(Some((counts.len() + stable_pods) as u32)),
        canary_replicas: Some(counts.len() as u32),
        nodes: None,
    };
    if let Some(why) = why_no_pod_can_be_set_aside(gate, retrial, &counted) {
        return Step::NoOddPod(why);
    }
    let aside = retrial.pod_aside.as_ref();
    let Some(odd) = odd_pod::oddest(counts, aside.map(|pod| pod.name.as_str())) else {
        return Step::NoOddPod(format!("no {}pod stands out", if aside.is_some() { "other " } else { "" }));
    };
    let node = pods.nodes.iter().flatten().find(|(name, _)| *name == odd.name).and_then(|(_, node)| *node);
    let pod = PodAside {
        name: odd.name.into(),
        node: node.map(String::from),
        gone: pods.lacks(odd.name),
        message: odd.in_words(gate),
    };
    match aside.filter(|aside| odd_pod::is_odd(counts, &aside.name)) {
        Some(aside) => Step::Refuse(format!("it is not one pod: {aside} is still odd, and so is {pod}")),
        None => Step::SetAside(pod),
    }
}

fn why_no_pod_can_be_set_aside(gate: &Gate, retrial: &RetrialStatus, pods: &KnownPods) -> Option<String> {
    Some(match (pods.budget, pods.canary_replicas) {
        _ if !gate.is_shorthand() || retrial.allowance.is_none() => "the metric has no bad requests by pod".into(),
        _ if retrial.pods_set_aside >= MOST_PODS_SET_ASIDE => {
            format!("a pod has been set aside {MOST_PODS_SET_ASIDE} times already")
        }
        (_, Some(..2)) => "it takes two canary pods to tell an odd one".into(),
        (Some(..LEAST_PODS), _) => format!("no pod is set aside among fewer than {LEAST_PODS}"),
        (_, Some(replicas)) if replicas > MOST_CANARY_PODS => {
            format!("no pod is set aside in a canary of over {MOST_CANARY_PODS}")
        }
        _ => return None,
    })
}

fn set_aside(states: &mut [MetricStatus], pod: PodAside, failure: &str, now: Time) -> News {
    let count = states.iter().filter_map(|state| state.retrial.as_ref()).map(|retrial| retrial.pods_set_aside).max();
    for state in states.iter_mut() {
        let Some(retrial) = clear(state, now) else { continue };
        (retrial.pod_aside, retrial.pods_set_aside) = (Some(pod.clone()), count.unwrap_or(0) + 1);
    }
    let message = format!(
        "{failure}. That would roll back, but {pod} {}. It is set aside{}. The other pods are judged afresh",
        pod.message,
        if pod.gone { "" } else { " and keeps serving" }
    );
    (Reason::PodSetAside, message)
}

fn start_afresh(states: &mut [MetricStatus], now: Time) {
    for state in states {
        let routes = state.judge.as_deref().map(judge::routes::after_fresh_start).unwrap_or_default();
        let Some(retrial) = clear(state, now) else { continue };
        (retrial.fresh_starts, retrial.recovered) = (retrial.fresh_starts.saturating_add(1), false);
        (retrial.owes_passes, retrial.readings_to_wait) = (true, READINGS_TO_WAIT);
        if let Some(status) = &mut state.judge {
            status.routes = routes;
        }
    }
}

/// Clears the counters and scores of a metric that has a retrial. Its debt and the hold limit's clocks run on.
fn clear(state: &mut MetricStatus, now: Time) -> Option<&mut RetrialStatus> {
    state.retrial.as_ref()?;
    new_window(state, now);
    (state.breaches, state.phase_breaches, state.all_breaches, state.passes, state.verdicts) = (0, 0, None, 0, 0);
    (state.verdict, state.excused) = (None, false);
    if let Some(status) = &mut state.judge {
        **status = judge::without_evidence(status);
    }
    let retrial = state.retrial.as_deref_mut()?;
    (retrial.retried, retrial.calm_at) = (true, now);
    (retrial.open_charge, retrial.no_odd_pod) = (0.0, None);
    Some(retrial)
}
