//! Turns one metric into a gate that can fail.

use crate::analysis::{self, Subject, Workload, condition, render};
use haldane_api::{
    Conditions, Gate, Judge, JudgeSpec, Metric, MetricStatus, ONE_PROVIDER, Scalar, Shorthand, Source, Unit,
};
use haldane_base::{Cause, Fault, Span, Time, fault};
use haldane_providers::{Fields, Reach};

/// The shortest time between a metric's readings.
pub const MIN_INTERVAL: Span = Span(100);
const DEFAULT_FLOOR: f64 = 0.001;
/// With more, three times stable's share would be nearly every request.
const HIGHEST_FLOOR: f64 = 0.25;
/// A bare floor this high was almost surely meant as a percentage.
const IMPLAUSIBLE_FLOOR: f64 = 0.05;
const MAX_LABEL_BYTES: usize = 256;
const FALLBACK_MIN_COUNT: u32 = 200;
/// A bare latency bound of this many seconds was almost surely meant as milliseconds.
const IMPLAUSIBLE_SECONDS: f64 = 30.0;

/// A gate that has only the default pace: the settings that a Canary gives to all its metrics, and that each may override.
pub fn default_pace() -> Gate {
    Gate { interval: Span::secs(60), breach_limit: 3, passes: 4, ..Gate::default() }
}

/// A gate that has only a pace: the `usual` one, with the settings that are written in its place.
pub fn paced(usual: &Gate, fields: &Fields, written: [&Option<Scalar>; 5]) -> Result<Gate, Fault> {
    let [interval, breach_limit, passes, warm_up, min_share] = written;
    Ok(Gate {
        interval: fields.duration("interval", interval, MIN_INTERVAL)?.unwrap_or(usual.interval),
        breach_limit: fields.count("breachLimit", breach_limit)?.unwrap_or(usual.breach_limit),
        passes: fields.count("passes", passes)?.unwrap_or(usual.passes),
        warm_up: fields.duration("warmUp", warm_up, Span::ZERO)?.unwrap_or(usual.warm_up),
        min_share: match fields.quantity("minShare", min_share)? {
            Some((share, Unit::Percent | Unit::Number)) if (0.0..1.0).contains(&share) => Some(share),
            Some(_) => {
                return Err(fields.fault("minShare", "write a percentage under 100%, such as 50%, or 0 to turn it off"));
            }
            None => usual.min_share,
        },
        retrial: usual.retrial,
        ..Gate::default()
    })
}

/// Checks one metric and turns it into a gate. It takes from `pace` the settings that it does not override.
pub fn build(metric: &Metric, fields: &Fields, pace: &Gate, reach: &Reach) -> Result<Gate, Fault> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if !(1..=63).contains(&metric.name.len()) || !metric.name.chars().all(is_name) {
        return Err(fields.fault("name", "use 1 to 63 letters, digits, dashes, dots and underscores"));
    }
    let Metric { interval, breach_limit, passes, warm_up, min_share, .. } = metric;
    let mut gate = paced(pace, fields, [interval, breach_limit, passes, warm_up, min_share])?;
    (gate.name, gate.advisory) = (metric.name.clone(), metric.advisory.unwrap_or_default());
    (gate.cluster_scoped, gate.conditions) = (fields.is_shared, conditions(metric, fields)?);
    let fields = &Fields { path: fields.path.clone(), has_conditions: gate.conditions.is_some(), ..*fields };
    let written = Gate::of_source(metric);
    let [source] = Vec::from_iter(written.sources())[..] else { return Err(fault(&fields.path, ONE_PROVIDER)) };
    let source_fields = fields.within(source.field());
    source.plan(&mut gate, &source_fields, reach)?;
    if gate.conditions.is_none() {
        set_bounds(&mut gate, metric, fields)?;
    }
    set_allowances(&mut gate, metric, fields)?;
    gate.versus_stable = margin(metric, fields)?;
    gate.judge = metric.judge.as_ref().map(|written| judge(written, &gate, fields)).transpose()?;
    gate.route_label = route_label(metric, &gate, &fields.within("judge"))?;
    let min_count = fields.count("minCount", &metric.min_count)?;
    if !gate.counts_requests()
        && let Some(field) = min_count.map(|_| "minCount").or(min_share.as_ref().map(|_| "minShare"))
    {
        return Err(fields.fault(field, "nothing counts requests: add a `total` query"));
    }
    gate.min_count = min_count.unwrap_or_else(|| default_min_count(&gate));
    gate.min_share = gate.min_share.filter(|_| gate.counts_requests());
    try_rendering(&gate, &source_fields)?;
    Ok(gate)
}

fn conditions(metric: &Metric, fields: &Fields) -> Result<Option<Box<Conditions>>, Fault> {
    let read = |field: &str, written: &Option<String>| {
        let text = fields.query(render::condition, field, written)?;
        if let Some(variable) = text.iter().flat_map(|text| render::variables(text)).next() {
            return Err(fields.fault(field, render::Error::OutsideQuery(variable)));
        }
        fields.at(field, text.as_deref().map(condition::compile).transpose())?;
        Ok(text)
    };
    let (pass_if, fail_if) = (read("passIf", &metric.pass_if)?, read("failIf", &metric.fail_if)?);
    let allowed = fields.whole("allowedInconclusive", &metric.allowed_inconclusive, 0)?;
    if pass_if.is_none() && fail_if.is_none() {
        let misplaced = fields.fault("allowedInconclusive", "it belongs with passIf and failIf: remove it");
        return allowed.map_or(Ok(None), |_| Err(misplaced));
    }
    let cure = "a metric has either conditions or bounds: remove one of them";
    fields.refuse_first([
        ("min", metric.min.is_some(), cure),
        ("max", metric.max.is_some(), cure),
        ("critical", metric.critical.is_some(), cure),
        ("versusStable", metric.versus_stable.is_some(), cure),
        ("judge", metric.judge.is_some(), cure),
    ])?;
    Ok(Some(Conditions { pass_if, fail_if, allowed_inconclusive: allowed.unwrap_or(0) }.into()))
}

fn set_allowances(gate: &mut Gate, metric: &Metric, fields: &Fields) -> Result<(), Fault> {
    gate.allowed_errors = fields.whole("allowedErrors", &metric.allowed_errors, 0)?;
    gate.allowed_breaches = fields.whole("allowedBreaches", &metric.allowed_breaches, 0)?;
    let Some(allowed) = gate.allowed_breaches else { return Ok(()) };
    if metric.breach_limit.is_none() {
        gate.breach_limit = allowed + 1;
    }
    match fields.count("measurements", &metric.measurements)?.filter(|&count| count <= allowed && !gate.advisory) {
        Some(count) => {
            let cure = format!("it allows {allowed} failures in a count of {count}, so the gate cannot fail: lower it");
            Err(Fault { cause: Cause::AllowsEveryBreach, ..fields.fault("allowedBreaches", cure) })
        }
        None => Ok(()),
    }
}

/// What allows two bad requests. With a judge it is a quarter more, for the phases that it leaves to the bound.
fn default_min_count(gate: &Gate) -> u32 {
    let bad = if gate.judge.is_some() { 2.5 } else { 2.0 };
    let good_share = gate.good_share().filter(|&share| share < 1.0);
    good_share.map_or(FALLBACK_MIN_COUNT, |share| (bad / (1.0 - share) * (1.0 - 1e-9)).ceil() as u32)
}

fn judge(written: &JudgeSpec, gate: &Gate, metric: &Fields) -> Result<Judge, Fault> {
    let (fields, is_histogram) = (metric.within("judge"), gate.quantile().is_some());
    if !gate.is_share() && !is_histogram {
        let cure = "it compares counts, and a `query` gives none: use bad and total, a counter or a histogram, or else versusStable";
        return Err(metric.fault("judge", cure));
    }
    let floor = match fields.quantity("floor", &written.floor)? {
        None => DEFAULT_FLOOR,
        Some((floor, Unit::Number)) if (IMPLAUSIBLE_FLOOR..=HIGHEST_FLOOR).contains(&floor) => {
            return Err(fields.fault("floor", format!("a bare {floor} is a ratio: write {floor}%, or a percentage")));
        }
        Some((floor, Unit::Percent | Unit::Number)) if floor > 0.0 && floor <= HIGHEST_FLOOR => floor,
        Some(_) => return Err(fields.fault("floor", "write a share above 0 and up to 25%, such as 0.1%")),
    };
    let wrong = |cure: &str| Err(fields.fault("slowerThan", cure));
    let slower_than = match fields.quantity("slowerThan", &written.slower_than)? {
        None if !is_histogram => None,
        Some(_) if !is_histogram => return wrong("it belongs with `histogram`: remove it"),
        None if gate.max.is_none() => {
            return wrong("with no max, nothing says which requests are bad: set one of them");
        }
        None => gate.max,
        Some((edge, unit))
            if unit == Unit::Percent || edge <= 0.0 || (unit, gate.unit) == (Unit::Bytes, Unit::Seconds) =>
        {
            return wrong("write a bucket's edge, such as 250ms");
        }
        Some((edge, Unit::Number)) if gate.unit == Unit::Seconds && edge >= IMPLAUSIBLE_SECONDS => {
            return wrong(&bare_seconds(edge));
        }
        Some((edge, _)) => Some(edge),
    };
    Ok(Judge { floor, slower_than })
}

fn route_label(metric: &Metric, gate: &Gate, fields: &Fields) -> Result<Option<String>, Fault> {
    let written = metric.judge.as_ref().and_then(|judge| judge.by.as_ref());
    let Some(label) = written.map(|written| fields.text("by", written)).transpose()?.filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let is_label = label.len() <= MAX_LABEL_BYTES
        && label.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && label.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    let is_counter = matches!(gate.shorthand(), Some(Shorthand::Counter));
    fields.refuse_first([
        ("by", !is_counter, "it belongs with a Prometheus `counter`, whose errors it splits: remove it"),
        ("by", !is_label, "write the name of one label, such as route"),
    ])?;
    Ok(Some(label))
}

fn bare_seconds(value: f64) -> String {
    format!("a bare {value} is in seconds: write {value}ms, or {value}s if that is meant")
}

fn set_bounds(gate: &mut Gate, metric: &Metric, fields: &Fields) -> Result<(), Fault> {
    let is_latency = matches!(gate.shorthand(), Some(Shorthand::Histogram { is_latency: true, .. }));
    let mut unit = match is_latency {
        _ if gate.is_share() => Unit::Percent,
        true => Unit::Seconds,
        false => Unit::Number,
    };
    let mut read = |field: &str, written: &Option<Scalar>| {
        let written = written.clone().filter(|written| !fields.is_unset(written));
        let Some((value, written_in)) = fields.quantity(field, &written)? else { return Ok(None) };
        let wrong = |cure: &str| Err(fields.fault(field, cure));
        match (unit, written_in) {
            // Flagger's queries mostly give percentages and milliseconds, which 99% and 500ms are not.
            (_, Unit::Percent | Unit::Seconds) if fields.is_foreign => {
                wrong("write a bare number, in the query's own unit, as in Flagger's thresholdRange")
            }
            (Unit::Percent, Unit::Number) if value > 1.0 && value <= 100.0 => {
                wrong(&format!("{value} is more than the whole: write {value}%"))
            }
            (Unit::Seconds, Unit::Number) if is_latency && value >= IMPLAUSIBLE_SECONDS => wrong(&bare_seconds(value)),
            (Unit::Percent, Unit::Seconds | Unit::Bytes) => {
                wrong("this metric is a share: write a percentage, such as 99%")
            }
            (Unit::Seconds, Unit::Percent | Unit::Bytes) => {
                wrong("this metric is a time: write a duration, such as 500ms")
            }
            (Unit::Bytes, Unit::Percent | Unit::Seconds) => wrong("this metric is a size: write one such as 512Mi"),
            _ if gate.is_share() && !(0.0..=1.0).contains(&value) => {
                wrong("a share is from 0% to 100%: write one such as 99%")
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

    let never_negative = gate.is_share() || gate.quantile().is_some();
    let is_compared = metric.versus_stable.is_some() || metric.judge.is_some();
    let inside = |value| min.is_none_or(|min| value > min) && max.is_none_or(|max| value < max);
    fields.refuse_first([
        ("min", min.is_none() && max.is_none(), "without a bound the gate cannot fail: set min or max"),
        (
            "max",
            gate.is_share() && max.is_some(),
            "the value is the good share of requests: set min instead, such as 99%",
        ),
        ("min", min.zip(max).is_some_and(|(min, max)| min > max), "it is above max, so nothing could pass: swap them"),
        (
            "min",
            never_negative && max.is_none() && min.is_some_and(|min| min <= 0.0) && !is_compared,
            "no value is below it, so the gate cannot fail: raise it",
        ),
        ("critical", critical.is_some_and(inside), "it is inside the bound: put it below min or above max"),
    ])
}

fn margin(metric: &Metric, fields: &Fields) -> Result<Option<f64>, Fault> {
    match fields.quantity("versusStable", &metric.versus_stable)? {
        None => Ok(None),
        Some((margin, Unit::Percent)) if margin >= 1.0 && metric.max.is_none() => {
            Err(fields.fault("versusStable", "no value falls that far below stable: use less than 100%"))
        }
        Some((margin, Unit::Percent)) if margin >= 0.0 => Ok(Some(margin)),
        Some((margin, Unit::Number)) if (0.0..1.0).contains(&margin) => Ok(Some(margin)),
        Some(_) => Err(fields.fault("versusStable", "write a percentage of stable's value, such as 20%")),
    }
}

/// A canary and a stable that have every label that the gate reads, each with a value of its own.
pub fn example_subject(gate: &Gate) -> Subject {
    let variables: Vec<String> = gate.sources().flat_map(Source::templates).flat_map(render::variables).collect();
    let side = |name: &str| {
        let labels = variables
            .iter()
            .filter_map(|variable| Some((variable.strip_prefix("labels.")?.to_owned(), name.to_owned())));
        Workload::named(name, labels.collect())
    };
    Subject {
        namespace: "default".into(),
        target: "web".into(),
        canary: side("web-v2"),
        stable: Some(side("web-v1")),
        ..Subject::default()
    }
}

/// Finds unknown variables and malformed shorthands and paths now, and not at the first reading.
fn try_rendering(gate: &Gate, fields: &Fields) -> Result<(), Fault> {
    let request = analysis::request(gate, &MetricStatus::default(), &example_subject(gate), Time::default());
    let queries = request.canary_queries().map_err(|Fault { field, cure, .. }| fields.fault(&field, cure))?;
    if let Some(comparison) = gate.comparison().filter(|_| request.stable_queries().is_none()) {
        let cure = "would compare it with itself: use {{ pods }} or {{ workload }} in it";
        return Err(fault(&fields.path, format!("{comparison} {cure}")));
    }
    gate.source().map_or(Ok(()), |source| source.check_rendered(gate, queries, fields))
}
