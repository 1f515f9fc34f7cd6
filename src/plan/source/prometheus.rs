//! A Prometheus metric.

use super::{aws_host, check_form, connection};
use crate::analysis::render;
use crate::api::{Prometheus, Range, Scalar, SigV4, Source, Unit};
use crate::base::Span;
use crate::plan::{Fields, Problem, Reach};

const MAX_POINTS: i64 = 11_000;

pub fn build(written: &Prometheus, fields: &Fields, reach: &Reach) -> Result<Prometheus, Problem> {
    let (counter, histogram) = (written.counter.is_some(), written.histogram.is_some());
    check_form(Source::Prometheus(written), usize::from(counter) + usize::from(histogram), fields)?;
    let mismatches = [
        ("total", written.total.is_some() && (counter || histogram), "the shorthand counts requests itself: remove it"),
        ("errors", counter && written.errors.is_none(), "`counter` needs it: add matchers such as code=~\"5..\""),
        ("errors", !counter && written.errors.is_some(), "it belongs with `counter`: remove it"),
        ("quantile", !histogram && written.quantile.is_some(), "it belongs with `histogram`: remove it"),
        ("unit", !histogram && written.unit.is_some(), "it belongs with `histogram`: remove it"),
        ("range", !fields.has_conditions && written.range.is_some(), "only a condition can read it: use passIf"),
    ];
    if let Some((field, _, cure)) = mismatches.into_iter().find(|(_, wrong, _)| *wrong) {
        return Err(fields.problem(field, cure));
    }
    let quantile = match fields.quantity("quantile", &written.quantile)? {
        None => histogram.then_some(0.99),
        Some((quantile, unit)) if quantile > 0.0 && quantile < 1.0 && unit != Unit::Seconds => Some(quantile),
        Some(_) => return Err(fields.problem("quantile", "write a number between 0 and 1, such as 0.99")),
    };
    let unit = written.unit.as_deref().map(|unit| fields.text("unit", unit)).transpose()?;
    if let Some(unit) = unit.as_deref().filter(|unit| !["s", "ms"].contains(unit)) {
        return Err(fields.problem("unit", format!("`{unit}` is not a unit of buckets: use s or ms")));
    }
    let address = written.address.as_deref().map(|address| fields.destination("address", address)).transpose()?;
    reach.prometheus(address.as_deref()).map_err(|cure| fields.problem("address", cure))?;
    let query = |field, template| {
        let query = fields.query(render::promql, field, template)?;
        let packed = query.as_deref().unwrap_or_default().replace([' ', '\n'], "").replace(['\'', '`'], "\"");
        if packed.contains("=\"{{pods}}") {
            return Err(
                fields.problem(field, "{{ pods }} is a regular expression, which no name equals: write =~ for =")
            );
        }
        Ok(query)
    };
    Ok(Prometheus {
        address,
        query: query("query", &written.query)?,
        bad: query("bad", &written.bad)?,
        total: query("total", &written.total)?,
        counter: query("counter", &written.counter)?,
        errors: query("errors", &written.errors)?,
        histogram: query("histogram", &written.histogram)?,
        quantile: quantile.map(|quantile| Scalar(quantile.to_string())),
        unit,
        lag: None,
        secret_ref: written.secret_ref.clone(),
        headers: connection::headers(&written.headers, fields, reach)?,
        credentials: connection::credentials(&written.credentials, &written.secret_ref, fields, reach)?,
        insecure: written.insecure.filter(|&insecure| insecure),
        timeout: connection::timeout(&written.timeout, fields)?,
        range: written.range.as_deref().map(|written| range(written, &fields.within("range"))).transpose()?,
        last_series: written.last_series,
        sigv4: written.sigv4.as_ref().map(|written| sigv4(written, &fields.within("sigv4"))).transpose()?,
    })
}

fn sigv4(written: &SigV4, fields: &Fields) -> Result<SigV4, Problem> {
    let region = fields.text("region", &written.region)?;
    aws_host(&region).map_err(|cure| fields.problem("region", cure))?;
    Ok(SigV4 { region })
}

fn range(written: &Range, fields: &Fields) -> Result<Box<Range>, Problem> {
    let span = |field, written: Option<&Scalar>, least| {
        fields.duration(field, &written.cloned(), least).map(Option::unwrap_or_default)
    };
    let (since, until) =
        (span("since", Some(&written.since), Span(1))?, span("until", written.until.as_ref(), Span::ZERO)?);
    let step = span("step", Some(&written.step), Span(1))?;
    if since <= until {
        return Err(fields.problem("since", "the range ends before it starts: start it earlier"));
    }
    if (since - until).0 / step.0 >= MAX_POINTS {
        return Err(fields.problem("step", format!("that is over {MAX_POINTS} points: lengthen it")));
    }
    let [since, until, step] = [since, until, step].map(|span| Scalar(span.to_string()));
    Ok(Range { since, until: Some(until), step }.into())
}
