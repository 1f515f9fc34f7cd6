//! Turns one metric into a gate that can fail.

use std::sync::Arc;

use super::{Fields, Problem, Reach};
use crate::analysis::{self, Subject, Workload, render};
use crate::api::{Gate, Metric, Prometheus, Scalar, Span, Time, Unit};

pub const MIN_INTERVAL: Span = Span(100);
const FALLBACK_MIN_COUNT: u32 = 200;
/// A bare latency bound of this many seconds was almost surely meant as milliseconds.
const IMPLAUSIBLE_SECONDS: f64 = 30.0;

/// The settings that a Canary gives to all its metrics, and that each may override.
#[derive(Clone, Copy)]
pub struct Pace {
    interval: Span,
    breach_limit: u32,
    passes: u32,
    warm_up: Span,
}

impl Pace {
    pub const DEFAULT: Self = Self { interval: Span::secs(60), breach_limit: 3, passes: 4, warm_up: Span::ZERO };

    pub fn overridden(
        self,
        fields: &Fields,
        interval: &Option<Scalar>,
        breach_limit: &Option<Scalar>,
        passes: &Option<Scalar>,
        warm_up: &Option<Scalar>,
    ) -> Result<Self, Problem> {
        Ok(Self {
            interval: fields.duration("interval", interval, MIN_INTERVAL)?.unwrap_or(self.interval),
            breach_limit: fields.count("breachLimit", breach_limit)?.unwrap_or(self.breach_limit),
            passes: fields.count("passes", passes)?.unwrap_or(self.passes),
            warm_up: fields.duration("warmUp", warm_up, Span::ZERO)?.unwrap_or(self.warm_up),
        })
    }
}

pub fn build(metric: &Metric, fields: &Fields, pace: Pace, reach: &Reach) -> Result<Gate, Problem> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if !(1..=63).contains(&metric.name.len()) || !metric.name.chars().all(is_name) {
        return Err(fields.problem("name", "use 1 to 63 letters, digits, dashes, dots and underscores"));
    }
    let pace = pace.overridden(fields, &metric.interval, &metric.breach_limit, &metric.passes, &metric.warm_up)?;
    let provider = Fields { path: format!("{}.prometheus", fields.path), args: fields.args };
    let quantile = quantile(&metric.prometheus, &provider)?;
    let mut gate = Gate {
        name: metric.name.clone(),
        prometheus: source(&metric.prometheus, quantile, &provider, reach)?,
        lag: provider.duration("lag", &metric.prometheus.lag, Span::ZERO)?.unwrap_or_default(),
        interval: pace.interval,
        breach_limit: pace.breach_limit,
        passes: pace.passes,
        warm_up: pace.warm_up,
        ..Gate::default()
    };
    set_bounds(&mut gate, metric, fields)?;
    gate.versus_stable = margin(metric, fields)?;
    gate.min_count = match fields.count("minCount", &metric.min_count)? {
        Some(_) if !gate.counts_requests() => {
            return Err(fields.problem("minCount", "nothing counts requests: add a `total` query"));
        }
        Some(count) => count,
        None => default_min_count(quantile.or(gate.min.filter(|_| gate.is_share()))),
    };
    try_rendering(&gate, &provider)?;
    Ok(gate)
}

/// What allows two bad requests.
fn default_min_count(good_share: Option<f64>) -> u32 {
    good_share
        .filter(|&share| share < 1.0)
        .map_or(FALLBACK_MIN_COUNT, |share| (2.0 / (1.0 - share) * (1.0 - 1e-9)).ceil() as u32)
}

fn quantile(source: &Prometheus, fields: &Fields) -> Result<Option<f64>, Problem> {
    match fields.quantity("quantile", &source.quantile)? {
        None => Ok(source.histogram.as_ref().map(|_| 0.99)),
        Some((quantile, unit)) if quantile > 0.0 && quantile < 1.0 && unit != Unit::Seconds => Ok(Some(quantile)),
        Some(_) => Err(fields.problem("quantile", "write a number between 0 and 1, such as 0.99")),
    }
}

fn source(written: &Prometheus, quantile: Option<f64>, fields: &Fields, reach: &Reach) -> Result<Prometheus, Problem> {
    let forms = [&written.query, &written.bad, &written.counter, &written.histogram];
    if forms.iter().filter(|form| form.is_some()).count() != 1 {
        return Err(Problem::at(
            &fields.path,
            "set exactly one of query, bad (with total), counter (with errors) and histogram",
        ));
    }
    let (total, errors, histogram) = (written.total.is_some(), written.errors.is_some(), written.histogram.is_some());
    let mismatches = [
        ("total", written.bad.is_some() && !total, "`bad` needs it: add a query that counts all requests"),
        ("total", total && (written.counter.is_some() || histogram), "the shorthand counts requests itself: remove it"),
        ("errors", written.counter.is_some() && !errors, "`counter` needs it: add matchers such as code=~\"5..\""),
        ("errors", written.counter.is_none() && errors, "it belongs with `counter`: remove it"),
        ("quantile", written.quantile.is_some() && !histogram, "it belongs with `histogram`: remove it"),
        ("unit", written.unit.is_some() && !histogram, "it belongs with `histogram`: remove it"),
    ];
    if let Some((field, _, cure)) = mismatches.into_iter().find(|(_, wrong, _)| *wrong) {
        return Err(fields.problem(field, cure));
    }
    let text = |field, value: &Option<String>| value.as_deref().map(|value| fields.text(field, value)).transpose();
    let unit = text("unit", &written.unit)?;
    if let Some(unit) = unit.as_deref().filter(|unit| !["s", "ms"].contains(unit)) {
        return Err(fields.problem("unit", format!("`{unit}` is not a unit of buckets: use s or ms")));
    }
    let address = text("address", &written.address)?;
    reach.resolve(address.as_deref()).map_err(|cure| fields.problem("address", cure))?;
    Ok(Prometheus {
        address,
        query: fields.query("query", &written.query)?,
        bad: fields.query("bad", &written.bad)?,
        total: fields.query("total", &written.total)?,
        counter: fields.query("counter", &written.counter)?,
        errors: fields.query("errors", &written.errors)?,
        histogram: fields.query("histogram", &written.histogram)?,
        quantile: quantile.map(|quantile| Scalar(quantile.to_string())),
        unit,
        lag: None,
    })
}

fn set_bounds(gate: &mut Gate, metric: &Metric, fields: &Fields) -> Result<(), Problem> {
    let source = &gate.prometheus;
    let is_latency = source.histogram.as_ref().is_some_and(|name| source.unit.is_some() || name.contains("seconds"));
    let mut unit = if gate.is_share() {
        Unit::Percent
    } else if is_latency {
        Unit::Seconds
    } else {
        Unit::Number
    };
    let mut read = |field: &str, written: &Option<Scalar>| {
        let Some((value, written_in)) = fields.quantity(field, written)? else { return Ok(None) };
        let wrong = |cure: String| Err(fields.problem(field, cure));
        match (unit, written_in) {
            (Unit::Percent, Unit::Number) if value > 1.0 && value <= 100.0 => {
                wrong(format!("{value} is more than the whole: write {value}%"))
            }
            (Unit::Seconds, Unit::Number) if is_latency && value >= IMPLAUSIBLE_SECONDS => {
                wrong(format!("a bare {value} is in seconds: write {value}ms, or {value}s if that is meant"))
            }
            (Unit::Percent, Unit::Seconds) => wrong("this metric is a share: write a percentage, such as 99%".into()),
            (Unit::Seconds, Unit::Percent) => wrong("this metric is a time: write a duration, such as 500ms".into()),
            _ if gate.is_share() && !(0.0..=1.0).contains(&value) => {
                wrong("a share is from 0% to 100%: write one such as 99%".into())
            }
            _ => {
                unit = if unit == Unit::Number { written_in } else { unit };
                Ok(Some(value))
            }
        }
    };
    let (min, max, critical) =
        (read("min", &metric.min)?, read("max", &metric.max)?, read("critical", &metric.critical)?);
    (gate.min, gate.max, gate.critical, gate.unit) = (min, max, critical, unit);

    let never_negative = gate.is_share() || gate.prometheus.histogram.is_some();
    let inside = |value| min.is_none_or(|min| value > min) && max.is_none_or(|max| value < max);
    let faults = [
        ("min", min.is_none() && max.is_none(), "without a bound the gate cannot fail: set min or max"),
        (
            "max",
            gate.is_share() && max.is_some(),
            "the value is the good share of requests: set min instead, such as 99%",
        ),
        ("min", min.zip(max).is_some_and(|(min, max)| min > max), "it is above max, so nothing could pass: swap them"),
        (
            "min",
            never_negative && max.is_none() && min.is_some_and(|min| min <= 0.0) && metric.versus_stable.is_none(),
            "no value is below it, so the gate cannot fail: raise it",
        ),
        ("critical", critical.is_some_and(inside), "it is inside the bound: put it below min or above max"),
    ];
    faults.into_iter().find(|(_, wrong, _)| *wrong).map_or(Ok(()), |(field, _, cure)| Err(fields.problem(field, cure)))
}

fn margin(metric: &Metric, fields: &Fields) -> Result<Option<f64>, Problem> {
    match fields.quantity("versusStable", &metric.versus_stable)? {
        None => Ok(None),
        Some((margin, Unit::Percent)) if margin >= 1.0 && metric.max.is_none() => {
            Err(fields.problem("versusStable", "no value falls that far below stable: use less than 100%"))
        }
        Some((margin, Unit::Percent)) if margin >= 0.0 => Ok(Some(margin)),
        Some((margin, Unit::Number)) if (0.0..1.0).contains(&margin) => Ok(Some(margin)),
        Some(_) => Err(fields.problem("versusStable", "write a percentage of stable's value, such as 20%")),
    }
}

/// Finds unknown variables and malformed shorthands now, and not at the first reading.
fn try_rendering(gate: &Gate, fields: &Fields) -> Result<(), Problem> {
    let source = &gate.prometheus;
    let labels = std::cell::RefCell::new(std::collections::BTreeMap::new());
    let collect = |name: &str| {
        labels.borrow_mut().extend(name.strip_prefix("labels.").map(|key| (key.to_owned(), "value".to_owned())));
        Ok(None)
    };
    for query in [&source.query, &source.bad, &source.total, &source.counter, &source.errors, &source.histogram] {
        render::text(query.as_deref().unwrap_or_default(), &collect).map_err(|cure| Problem::at(&fields.path, cure))?;
    }
    let canary = Workload { name: "web-v1".into(), labels: Arc::new(labels.into_inner()) };
    let subject = Subject { namespace: "default".into(), target: "web".into(), canary, stable: None };
    let rendered = analysis::probe(gate, &subject, Time::default()).canary_queries();
    rendered.map(drop).map_err(|(field, cure)| fields.problem(field, cure))
}
