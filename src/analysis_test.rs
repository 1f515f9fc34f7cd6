//! Plays an AnalysisTest's readings through the real engine, on a clock of its own.

use std::collections::BTreeMap;

use haldane_api::{Analysis, Answer, Case, Ending, Gate, Plan, Scalar};
use haldane_base::Time;
use haldane_core::analysis::{Answers, Reading, Reply, Slow, Subject, Trial, condition, quantity};
use haldane_core::plan::documents::NamedTemplate;
use haldane_core::plan::{self, Problem, Reach};

const MAX_LOOKS: usize = 10_000;

type Replies = BTreeMap<String, Reply>;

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
}

/// Plays one case, and says why it fails if it does.
pub fn run_case(
    template: &NamedTemplate,
    includable: &[NamedTemplate],
    case: &Case,
) -> Result<Option<String>, CaseError> {
    let mut plan = plan::of_template(template, includable, case.args.clone(), &Analysis::default(), &Reach::offline())?;
    // A look reads every metric, whatever their intervals, and an advisory one is tested as it would count.
    let interval = plan.gates.iter().map(|gate| gate.interval).max().unwrap_or_default();
    for gate in &mut plan.gates {
        *gate = Gate { interval, lag: Default::default(), bucket: Default::default(), advisory: false, ..gate.clone() };
    }
    for name in case.verdicts.keys() {
        gate_named(&plan, name, &format!("verdicts.{name}"))?;
    }
    let mut looks = Vec::new();
    for (index, look) in case.readings.iter().enumerate() {
        let times = look.times.as_ref().map_or(Some(1), |times| times.0.trim().parse().ok());
        let times =
            times.filter(|times| (1..=MAX_LOOKS - looks.len()).contains(times)).ok_or(CaseError::Times(index))?;
        let side = |side, answers| replies(&plan, answers, &format!("readings[{index}].{side}"));
        let both = (side("canary", &look.canary)?, look.stable.as_ref().map(|it| side("stable", it)).transpose()?);
        looks.extend(std::iter::repeat_n(both, times));
    }
    if looks.is_empty() {
        return Err(CaseError::NoReadings);
    }

    let (mut trial, mut now) = (Trial::new(&plan, Time(0)), Time(0));
    let mut standing = (None, String::new());
    for (taken, (canary, stable)) in looks.iter().enumerate() {
        if let (Some(ending), why) = &standing {
            return Ok(Some(format!("it was already {ending} after {taken} of {} readings: {why}", looks.len())));
        }
        let subject = Subject { stable: stable.as_ref().map(|_| Default::default()), ..Subject::default() };
        let mut readings = Vec::new();
        while readings.len() < plan.gates.len() {
            now = trial.wake_at();
            readings.extend(trial.take_due(&subject, now).into_iter().map(|request| {
                let reply =
                    |replies: &Replies| replies.get(&request.gate.name).cloned().unwrap_or(Ok(Answers::default()));
                Reading { canary: reply(canary), stable: stable.as_ref().map(reply), request }
            }));
        }
        trial.record(&readings, now);
        standing = trial.ending(now);
    }
    let ending = standing.0.unwrap_or(Ending::Undecided);
    if ending != case.expect {
        let is_alone = looks.iter().all(|(_, stable)| stable.is_none());
        let skipped = plan.gates.iter().find_map(Gate::comparison).filter(|_| is_alone);
        let hint = skipped.map(|comparison| format!("; {comparison} is skipped without `stable`")).unwrap_or_default();
        return Ok(Some(format!("expected {}, but it is {ending}: {}{hint}", case.expect, standing.1)));
    }
    Ok(trial.metrics.iter().find_map(|state| {
        let (wanted, verdict) = (case.verdicts.get(&state.name)?, state.verdict?);
        (verdict != *wanted)
            .then(|| format!("expected {wanted} of {}, but it is {verdict}: {}", state.name, state.message))
    }))
}

fn gate_named<'a>(plan: &'a Plan, name: &str, path: &str) -> Result<&'a Gate, CaseError> {
    let known = || plan.gates.iter().map(|gate| gate.name.as_str()).collect::<Vec<_>>().join(", ");
    let found = plan.gates.iter().find(|gate| gate.name == name);
    found.ok_or_else(|| CaseError::UnknownMetric { path: path.into(), known: known() })
}

/// One side's replies, by metric. `path` is where its answers are in the case.
fn replies(plan: &Plan, answers: &BTreeMap<String, Answer>, path: &str) -> Result<Replies, CaseError> {
    let one = |(name, answer): (&String, &Answer)| {
        let path = format!("{path}.{name}");
        Ok((name.clone(), reply(gate_named(plan, name, &path)?, answer, &path)?))
    };
    answers.iter().map(one).collect()
}

fn reply(gate: &Gate, answer: &Answer, path: &str) -> Result<Reply, CaseError> {
    let unfit = |cure| Err(CaseError::UnfitAnswer { path: path.into(), cure });
    let edge = gate.judge.and_then(|judge| judge.slower_than);
    let (has_value, has_bad, has_total) = (answer.value.is_some(), answer.bad.is_some(), answer.total.is_some());
    let misplaced = [
        (gate.conditions.is_none() && answer.result.is_some(), "result: only a condition reads it: give value"),
        (has_value && answer.result.is_some(), "result: there is a value too: keep one"),
        (gate.is_share() && has_value, "value: the metric is a share: give bad and total"),
        (!gate.is_share() && edge.is_none() && has_bad, "bad: the metric is not a share: give value"),
        (edge.is_some() && has_value && !has_bad, "bad: the judge counts slow requests: give their number"),
        (edge.is_some() && has_bad && !has_value, "value: the bound is on the quantile: give it too"),
        (!gate.counts_requests() && has_total, "total: the metric counts no requests: remove it"),
        (gate.counts_requests() && has_value && !has_total, "total: the metric counts requests: give their number"),
    ];
    if let Some((_, cure)) = misplaced.into_iter().find(|(wrong, _)| *wrong) {
        return unfit(cure);
    }
    let number = |field: &str, written: &Option<Scalar>| {
        let parse = |Scalar(text): &Scalar| match text.trim().parse::<bool>() {
            Ok(holds) => Ok(f64::from(holds)),
            Err(_) => text.trim().parse().or_else(|_| quantity::parse(text).map(|(value, _)| value)),
        };
        let parsed = written.as_ref().map(parse).transpose();
        parsed.map_err(|why| CaseError::NotANumber { path: format!("{path}.{field}"), why: why.to_string() })
    };
    if let Some(conditions) = gate.conditions.as_deref().filter(|_| answer.error.is_none()) {
        let decide = |result| condition::evaluate(conditions, result);
        return Ok(match (&answer.value, gate.web.is_some()) {
            (None, _) => decide(condition::from_json(answer.result.as_ref().unwrap_or(&serde_json::Value::Null))),
            (Some(_), true) => return unfit("value: an endpoint's reply has types: give result"),
            // Whether the query gives a number or a list of one is for the condition to say.
            (Some(_), false) => {
                let value = number("value", &answer.value)?.unwrap_or(f64::NAN);
                decide(vec![value].into()).or_else(|_| decide(value.into()))
            }
        });
    }
    let bad = number("bad", &answer.bad)?;
    let answers = Answers {
        value: number("value", &answer.value)?.or(bad),
        total: number("total", &answer.total)?,
        slow: edge.zip(bad).map(|(edge, count)| Slow { edge, count }),
        ..Answers::default()
    };
    if bad.zip(answers.total).is_some_and(|(bad, total)| bad > total) {
        return unfit("bad: it is more than total: correct one");
    }
    Ok(answer.error.clone().map_or(Ok(answers), Err))
}
