//! Plays an AnalysisTest's readings through the real engine, on a clock of its own.

use std::collections::BTreeMap;

use crate::analysis::{Answers, Reading, Reply, Slow, Subject, Trial, condition, quantity};
use crate::api::{Analysis, Answer, Case, Ending, Gate, Look, Plan, Scalar};
use crate::base::Time;
use crate::plan::documents::NamedTemplate;
use crate::plan::{self, Reach};

const MAX_LOOKS: usize = 10_000;

type Replies = BTreeMap<String, Reply>;

/// Why the case fails, if it does. An error names the case's field that is wrong.
pub fn run_case(template: &NamedTemplate, includable: &[NamedTemplate], case: &Case) -> Result<Option<String>, String> {
    let mut plan = plan::of_template(template, includable, case.args.clone(), &Analysis::default(), &Reach::offline())
        .map_err(|problem| format!("args: {}", problem.message.trim_start_matches("args.")))?;
    // A look reads every metric, whatever their intervals, and an advisory one is tested as it would count.
    let interval = plan.gates.iter().map(|gate| gate.interval).max().unwrap_or_default();
    for gate in &mut plan.gates {
        *gate = Gate { interval, lag: Default::default(), bucket: Default::default(), advisory: false, ..gate.clone() };
    }
    case.verdicts
        .keys()
        .try_for_each(|name| gate_named(&plan, name).map(drop))
        .map_err(|cure| format!("verdicts.{cure}"))?;
    let mut looks = Vec::new();
    for (index, look) in case.readings.iter().enumerate() {
        let (times, replies) =
            read_look(&plan, look, MAX_LOOKS - looks.len()).map_err(|cure| format!("readings[{index}].{cure}"))?;
        looks.extend(std::iter::repeat_n(replies, times));
    }
    if looks.is_empty() {
        return Err("readings: there is none: add one".into());
    }

    let (mut trial, mut now) = (Trial::new(&plan, Time(0)), Time(0));
    let mut standing = (None, String::new());
    for (taken, (canary, stable)) in looks.iter().enumerate() {
        if let Some(ending) = standing.0 {
            return Ok(Some(format!(
                "it was already {ending} after {taken} of {} readings: {}",
                looks.len(),
                standing.1
            )));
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

fn gate_named<'a>(plan: &'a Plan, name: &str) -> Result<&'a Gate, String> {
    let names = || plan.gates.iter().map(|gate| gate.name.as_str()).collect::<Vec<_>>().join(", ");
    plan.gates
        .iter()
        .find(|gate| gate.name == name)
        .ok_or_else(|| format!("{name}: the template has no such metric: use one of {}", names()))
}

fn read_look(plan: &Plan, look: &Look, most: usize) -> Result<(usize, (Replies, Option<Replies>)), String> {
    let times = look
        .times
        .as_ref()
        .map_or(Some(1), |times| times.0.trim().parse().ok())
        .filter(|times| (1..=most).contains(times));
    let times = times.ok_or(format!("times: write a whole number from 1, and keep a case to {MAX_LOOKS} readings"))?;
    let side = |side: &str, answers: &BTreeMap<String, Answer>| {
        let one = |(name, answer): (&String, &Answer)| {
            Ok((name.clone(), reply(gate_named(plan, name)?, answer).map_err(|cure| format!("{name}.{cure}"))?))
        };
        answers.iter().map(one).collect::<Result<Replies, String>>().map_err(|cure| format!("{side}.{cure}"))
    };
    Ok((
        times,
        (side("canary", &look.canary)?, look.stable.as_ref().map(|answers| side("stable", answers)).transpose()?),
    ))
}

fn reply(gate: &Gate, answer: &Answer) -> Result<Reply, String> {
    let edge = gate.judge.and_then(|judge| judge.slower_than);
    let misplaced = [
        (gate.conditions.is_none() && answer.result.is_some(), "result: only a condition reads it: give value"),
        (answer.value.is_some() && answer.result.is_some(), "result: there is a value too: keep one"),
        (gate.is_share() && answer.value.is_some(), "value: the metric is a share: give bad and total"),
        (!gate.is_share() && edge.is_none() && answer.bad.is_some(), "bad: the metric is not a share: give value"),
        (
            edge.is_some() && answer.value.is_some() && answer.bad.is_none(),
            "bad: the judge counts slow requests: give their number",
        ),
        (
            edge.is_some() && answer.bad.is_some() && answer.value.is_none(),
            "value: the bound is on the quantile: give it too",
        ),
        (!gate.counts_requests() && answer.total.is_some(), "total: the metric counts no requests: remove it"),
        (
            gate.counts_requests() && answer.value.is_some() && answer.total.is_none(),
            "total: the metric counts requests: give their number",
        ),
    ];
    if let Some((_, cure)) = misplaced.into_iter().find(|(wrong, _)| *wrong) {
        return Err(cure.into());
    }
    let number = |field: &str, written: &Option<Scalar>| {
        let parse = |Scalar(text): &Scalar| match text.trim().parse::<bool>() {
            Ok(holds) => Ok(f64::from(holds)),
            Err(_) => text.trim().parse().or_else(|_| quantity::parse(text).map(|(value, _)| value)),
        };
        written.as_ref().map(parse).transpose().map_err(|cure| format!("{field}: {cure}"))
    };
    if let Some(conditions) = gate.conditions.as_deref().filter(|_| answer.error.is_none()) {
        let decide = |result| condition::evaluate(conditions, result);
        return Ok(match (&answer.value, gate.web.is_some()) {
            (None, _) => decide(condition::from_json(answer.result.as_ref().unwrap_or(&serde_json::Value::Null))),
            (Some(_), true) => return Err("value: an endpoint's reply has types: give result".into()),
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
        return Err("bad: it is more than total: correct one".into());
    }
    Ok(answer.error.clone().map_or(Ok(answers), Err))
}
