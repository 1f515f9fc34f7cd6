//! Turns the answers that a case gives into the replies that a provider would.

use std::collections::BTreeMap;

use super::CaseError;
use haldane_api::{Answer, Counts, Gate, Requests, Scalar};
use haldane_core::analysis::{Answers, CountsByValue, MAX_ROUTES, Reply, Request, Slow, condition, quantity};

/// One metric's answer for one side, checked.
#[derive(Clone)]
pub struct Given {
    reply: Reply,
    pub pods: CountsByValue,
}

impl Given {
    /// Checks an answer against its metric. `path` is where it is in the case.
    pub fn new(gate: &Gate, answer: &Answer, path: &str) -> Result<Self, CaseError> {
        let pods = counts_by_value(&answer.pods, &format!("{path}.pods"))?;
        let routes = counts_by_value(&answer.routes, &format!("{path}.routes"))?;
        let has_numbers = answer.value.is_some() || answer.bad.is_some() || answer.total.is_some();
        let is_counted = gate.is_shorthand() && (gate.is_share() || gate.slower_than().is_some());
        let misplaced = [
            (
                !pods.is_empty() && !is_counted,
                "pods: only a counter, or a histogram with a judge or a retrial, has them: remove it",
            ),
            (!pods.is_empty() && has_numbers, "pods: they are added up: remove value, bad and total"),
            (
                pods.keys().any(|pod| !haldane_base::names::is_name(pod)),
                "pods: a pod's name has only lower-case letters, digits, dashes and dots",
            ),
            (
                !routes.is_empty() && gate.route_label.is_none(),
                "routes: the metric has no judge.by: set it, or the argument routeLabel",
            ),
            (routes.len() > MAX_ROUTES, "routes: only the 50 busiest are read: remove some"),
        ];
        if let Some((_, cure)) = misplaced.into_iter().find(|(wrong, _)| *wrong) {
            return Err(CaseError::UnfitAnswer { path: path.into(), cure });
        }
        let reply = match [&pods, &routes].into_iter().find(|parts| !parts.is_empty() && !has_numbers) {
            Some(parts) if answer.error.is_none() => Ok(added_up(gate, parts.values())),
            _ => plain_reply(gate, answer, path)?,
        };
        Ok(Self { reply: reply.map(|answers| Answers { counts_by_route: routes, ..answers }), pods })
    }

    /// The reply to a request, without the pod that it sets aside.
    pub fn reply(&self, request: &Request, is_canary: bool) -> Reply {
        let answers = self.reply.clone()?;
        let mut others = self.pods.clone();
        let aside = request.pod_aside.as_ref().filter(|_| is_canary).and_then(|pod| others.remove_entry(pod));
        let Some(aside) = aside else { return Ok(answers) };
        let (counts_by_pod, counts_by_route) = ([aside].into(), answers.counts_by_route);
        Ok(Answers { counts_by_pod, counts_by_route, ..added_up(&request.gate, others.values()) })
    }
}

/// A histogram's quantile is worked out as Prometheus would, if its edges were at the one for slow requests and at twice that.
fn added_up<'a>(gate: &Gate, parts: impl Iterator<Item = &'a Counts>) -> Answers {
    let mut sum = Counts::default();
    parts.for_each(|part| sum += *part);
    let (edge, Counts { bad, total }) = (gate.slower_than(), sum);
    let value = gate.quantile().zip(edge).map_or(bad, |(quantile, edge)| quantity::quantile(quantile, edge, sum));
    let slow = edge.map(|edge| Slow { edge, count: bad });
    Answers { value: Some(value), total: Some(total), slow, ..Answers::default() }
}

fn counts_by_value(written: &BTreeMap<String, Requests>, path: &str) -> Result<CountsByValue, CaseError> {
    let one = |(name, Requests { bad, total }): (&String, &Requests)| {
        let path = format!("{path}.{name}");
        let (bad, total) = (number(bad, &format!("{path}.bad"))?, number(total, &format!("{path}.total"))?);
        let counts = Counts::checked(bad, total).filter(|counts| *counts == Counts { bad, total });
        Ok((name.clone(), counts.ok_or(CaseError::UnfitAnswer { path, cure: "bad: write a count from 0 to total" })?))
    };
    written.iter().map(one).collect()
}

fn number(Scalar(text): &Scalar, path: &str) -> Result<f64, CaseError> {
    let parsed = match text.trim().parse::<bool>() {
        Ok(holds) => Ok(f64::from(holds)),
        Err(_) => text.trim().parse().or_else(|_| quantity::parse(text).map(|(value, _)| value)),
    };
    parsed.map_err(|why| CaseError::NotANumber { path: path.into(), why: why.to_string() })
}

/// The reply that an answer with no pods and no routes stands for.
fn plain_reply(gate: &Gate, answer: &Answer, path: &str) -> Result<Reply, CaseError> {
    let unfit = |cure| Err(CaseError::UnfitAnswer { path: path.into(), cure });
    let edge = gate.slower_than();
    let (has_value, has_bad, has_total) = (answer.value.is_some(), answer.bad.is_some(), answer.total.is_some());
    let misplaced = [
        (gate.conditions.is_none() && answer.result.is_some(), "result: only a condition reads it: give value"),
        (has_value && answer.result.is_some(), "result: there is a value too: keep one"),
        (gate.is_share() && has_value, "value: the metric is a share: give bad and total"),
        (!gate.is_share() && edge.is_none() && has_bad, "bad: the metric is not a share: give value"),
        (
            edge.is_some() && has_value && !has_bad,
            "bad: the judge or the retrial counts slow requests: give their number",
        ),
        (edge.is_some() && has_bad && !has_value, "value: the bound is on the quantile: give it too"),
        (!gate.counts_requests() && has_total, "total: the metric counts no requests: remove it"),
        (gate.counts_requests() && has_value && !has_total, "total: the metric counts requests: give their number"),
    ];
    if let Some((_, cure)) = misplaced.into_iter().find(|(wrong, _)| *wrong) {
        return unfit(cure);
    }
    let number = |field: &str, written: &Option<Scalar>| {
        written.as_ref().map(|written| number(written, &format!("{path}.{field}"))).transpose()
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
