//! Plays an AnalysisTest's readings through the real engine, on a clock of its own.

mod answers;

use std::collections::BTreeMap;
use std::rc::Rc;

use strum::VariantNames;

use answers::Given;
use haldane_api::{Analysis, Answer, Case, Ending, Finding, Gate, MetricStatus, Plan, Scalar};
use haldane_base::Time;
use haldane_core::analysis::judge::routes;
use haldane_core::analysis::{Answers, CountsByValue, Reading, Request, Subject, Trial};
use haldane_core::plan::documents::NamedTemplate;
use haldane_core::plan::{self, Problem, Reach};

const MAX_LOOKS: usize = 10_000;
const DEFAULT_REPLICAS: u32 = 20;

/// One side's answers, by metric.
type Side = BTreeMap<String, Given>;

/// What is wrong with a case as it is written. The message starts with the field's path within the case.
#[derive(Debug, thiserror::Error)]
pub enum CaseError {
    #[error("args: {}", .0.message.trim_start_matches("args."))]
    Args(#[from] Problem),
    #[error("readings: there is none: add one")]
    NoReadings,
    #[error("readings[{0}].times: write a whole number from 1, and keep a case to {MAX_LOOKS} readings")]
    Times(usize),
    #[error("{path}: the template has no such metric: use one of {known}")]
    UnknownMetric { path: String, known: String },
    /// The cure starts with the answer's field that does not fit the metric.
    #[error("{path}.{cure}")]
    UnfitAnswer { path: String, cure: &'static str },
    #[error("{path}: {why}")]
    NotANumber { path: String, why: String },
    #[error("replicas: write a whole number from 1")]
    Replicas,
    #[error("findings.{0}: use one of {known}", known = Finding::VARIANTS.join(", "))]
    UnknownFinding(String),
    /// An expectation that no readings could fail to meet, or could meet.
    #[error("{0}: {1}")]
    Pointless(String, &'static str),
}

/// Plays one case, and says why it fails if it does.
pub fn run_case(
    template: &NamedTemplate,
    includable: &[NamedTemplate],
    case: &Case,
) -> Result<Option<String>, CaseError> {
    let analysis = Analysis { retrial: Some(case.retrial), ..Analysis::default() };
    let mut plan = plan::of_template(template, includable, case.args.clone(), &analysis, &Reach::offline())?;
    // A look reads every metric, whatever their intervals, and an advisory one is tested as it would count.
    let interval = plan.gates.iter().map(|gate| gate.interval).max().unwrap_or_default();
    for gate in &mut plan.gates {
        *gate = Gate { interval, lag: Default::default(), bucket: Default::default(), advisory: false, ..gate.clone() };
    }
    check_expectations(&plan, case)?;
    let replicas = case.replicas.as_ref().map_or(Some(DEFAULT_REPLICAS), |written| written.0.trim().parse().ok());
    let replicas = replicas.filter(|&replicas| replicas > 0).ok_or(CaseError::Replicas)?;
    let mut looks = Vec::new();
    for (index, look) in case.readings.iter().enumerate() {
        let times = look.times.as_ref().map_or(Some(1), |times| times.0.trim().parse().ok());
        let times =
            times.filter(|times| (1..=MAX_LOOKS - looks.len()).contains(times)).ok_or(CaseError::Times(index))?;
        let side = |side, answers| given(&plan, answers, &format!("readings[{index}].{side}"));
        let both = (side("canary", &look.canary)?, look.stable.as_ref().map(|it| side("stable", it)).transpose()?);
        looks.extend(std::iter::repeat_n(Rc::new(both), times));
    }
    if looks.is_empty() {
        return Err(CaseError::NoReadings);
    }

    let (mut trial, mut now) = (Trial::new(&plan, Time(0)), Time(0));
    let (mut standing, mut windows) = ((None, String::new()), Windows::new());
    trial.budget = Some(replicas);
    for (taken, (canary, stable)) in looks.iter().map(Rc::as_ref).enumerate() {
        if let (Some(ending), why) = &standing {
            return Ok(Some(format!("it was already {ending} after {taken} of {} readings: {why}", looks.len())));
        }
        let subject = Subject { stable: stable.as_ref().map(|_| Default::default()), ..Subject::default() };
        let mut readings = Vec::new();
        while readings.len() < plan.gates.len() {
            now = trial.wake_at();
            readings.extend(trial.take_due(&subject, now).into_iter().map(|request| {
                let name = &request.gate.name;
                windows.extend(canary.get(name).map(|given| ((name.clone(), request.window.start), &given.pods)));
                let reply = |side: &Side, is_canary| {
                    side.get(name).map_or(Ok(Answers::default()), |given| given.reply(&request, is_canary))
                };
                Reading { canary: reply(canary, true), stable: stable.as_ref().map(|it| reply(it, false)), request }
            }));
        }
        trial.record(&readings, now);
        // Nothing else is due so soon after a look.
        let by_pod = Vec::from_iter(trial.take_due(&subject, now).into_iter().map(|it| by_pod(it, &windows)));
        trial.record(&by_pod, now);
        standing = trial.ending(now);
    }
    let ending = standing.0.unwrap_or(Ending::Undecided);
    if ending != case.expect {
        let is_alone = looks.iter().all(|look| look.1.is_none());
        let skipped = plan.gates.iter().find_map(Gate::comparison).filter(|_| is_alone);
        let hint = skipped.map(|comparison| format!("; {comparison} is skipped without `stable`")).unwrap_or_default();
        return Ok(Some(format!("expected {}, but it is {ending}: {}{hint}", case.expect, standing.1)));
    }
    Ok(unmet_expectation(case, &trial.metrics))
}

/// Each pod's requests in the canary's windows, by the metric's name and the window's start.
type Windows<'a> = BTreeMap<(String, Time), &'a CountsByValue>;

/// Answers a retrial's request from the windows that it covers.
fn by_pod(request: Request, windows: &Windows) -> Reading {
    let mut counts_by_pod = CountsByValue::new();
    let covered =
        windows.iter().filter(|((name, start), _)| *name == request.gate.name && *start >= request.window.start);
    for (pod, counts) in covered.flat_map(|(_, pods)| pods.iter()) {
        *counts_by_pod.entry(pod.clone()).or_default() += *counts;
    }
    Reading { request, canary: Ok(Answers { counts_by_pod, ..Answers::default() }), stable: None }
}

fn check_expectations(plan: &Plan, case: &Case) -> Result<(), CaseError> {
    for name in case.verdicts.keys() {
        gate_named(plan, name, &format!("verdicts.{name}"))?;
    }
    for (name, finding) in &case.findings {
        let path = format!("findings.{name}");
        if gate_named(plan, name, &path)?.judge.is_none() {
            return Err(CaseError::Pointless(path, "the metric has no judge: remove it"));
        }
        if !Finding::VARIANTS.contains(&finding.as_str()) {
            return Err(CaseError::UnknownFinding(name.clone()));
        }
    }
    if case.route.is_some() && plan.gates.iter().all(|gate| gate.route_label.is_none()) {
        return Err(CaseError::Pointless("route".into(), "no metric has judge.by: set it, or the argument routeLabel"));
    }
    if case.pod_aside.is_some() && !case.retrial {
        return Err(CaseError::Pointless("podAside".into(), "only a retrial sets a pod aside: add `retrial: true`"));
    }
    Ok(())
}

/// The first thing, beside the ending, that the case expects and the metrics do not show.
fn unmet_expectation(case: &Case, metrics: &[MetricStatus]) -> Option<String> {
    let of_metric = |state: &MetricStatus| {
        let (name, message) = (&state.name, &state.message);
        let verdict = case.verdicts.get(name).map(ToString::to_string).zip(state.verdict.map(|it| it.to_string()));
        let finding = case.findings.get(name).cloned().zip(state.judge.as_ref().map(|it| it.finding.to_string()));
        let (wanted, found) = verdict.into_iter().chain(finding).find(|(wanted, found)| wanted != found)?;
        Some(format!("expected {wanted} of {name}, but it is {found}: {message}"))
    };
    let named = |field: &str, wanted: &Option<Scalar>, found: Option<&String>| {
        let (Scalar(wanted), found) = (wanted.as_ref()?, found.map_or("", String::as_str));
        (wanted != found).then(|| format!("expected {field} to be {wanted:?}, but it is {found:?}"))
    };
    let route = metrics.iter().find_map(|state| routes::suspected(state.judge.as_ref()?)).map(|route| &route.name);
    let pod = metrics.iter().find_map(|state| state.retrial.as_ref()?.pod_aside.as_ref()).map(|pod| &pod.name);
    metrics.iter().find_map(of_metric).or(named("route", &case.route, route)).or(named(
        "podAside",
        &case.pod_aside,
        pod,
    ))
}

fn gate_named<'a>(plan: &'a Plan, name: &str, path: &str) -> Result<&'a Gate, CaseError> {
    let known = || plan.gates.iter().map(|gate| gate.name.as_str()).collect::<Vec<_>>().join(", ");
    let found = plan.gates.iter().find(|gate| gate.name == name);
    found.ok_or_else(|| CaseError::UnknownMetric { path: path.into(), known: known() })
}

/// Checks one side's answers. `path` is where they are in the case.
fn given(plan: &Plan, answers: &BTreeMap<String, Answer>, path: &str) -> Result<Side, CaseError> {
    let one = |(name, answer): (&String, &Answer)| {
        let path = format!("{path}.{name}");
        Ok((name.clone(), Given::new(gate_named(plan, name, &path)?, answer, &path)?))
    };
    answers.iter().map(one).collect()
}
