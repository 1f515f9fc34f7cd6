//! Checks a Prometheus metric's fields and address, and fills its arguments in.

use serde_json::Value;
use url::Url;

use super::{Prometheus, Range, SigV4};
use crate::cloudwatch::aws_host;
use crate::{AddressError, Fields, Provider, Reach, plain_address, render};
use haldane_base::{Fault, Scalar, Span, Unit};

const MAX_POINTS: i64 = 11_000;

/// The fields as a gate stores them: checked, and with their arguments filled in.
pub fn build(written: &Prometheus, fields: &Fields, reach: &Reach) -> Result<Prometheus, Fault> {
    let (counter, histogram) = (written.counter.is_some(), written.histogram.is_some());
    fields.check_form(written.common(), &[("counter (with errors)", counter), ("histogram", histogram)], false)?;
    fields.refuse_first([
        ("total", written.total.is_some() && (counter || histogram), "the shorthand counts requests itself: remove it"),
        ("errors", counter && written.errors.is_none(), "`counter` needs it: add matchers such as code=~\"5..\""),
        ("errors", !counter && written.errors.is_some(), "it belongs with `counter`: remove it"),
        ("quantile", !histogram && written.quantile.is_some(), "it belongs with `histogram`: remove it"),
        ("unit", !histogram && written.unit.is_some(), "it belongs with `histogram`: remove it"),
        ("range", !fields.has_conditions && written.range.is_some(), "only a condition can read it: use passIf"),
    ])?;
    let quantile = match fields.quantity("quantile", &written.quantile)? {
        None => histogram.then_some(0.99),
        Some((quantile, unit)) if quantile > 0.0 && quantile < 1.0 && unit != Unit::Seconds => Some(quantile),
        Some(_) => return Err(fields.fault("quantile", "write a number between 0 and 1, such as 0.99")),
    };
    let unit = written.unit.as_deref().map(|unit| fields.text("unit", unit)).transpose()?;
    if let Some(unit) = unit.as_deref().filter(|unit| !["s", "ms"].contains(unit)) {
        return Err(fields.fault("unit", format!("`{unit}` is not a unit of buckets: use s or ms")));
    }
    let address = written.address.as_deref().map(|address| fields.destination("address", address)).transpose()?;
    fields.at("address", reach.prometheus(address.as_deref()))?;
    let query = |field, template| {
        let query = fields.query(promql, field, template)?;
        let packed = query.as_deref().unwrap_or_default().replace([' ', '\n'], "").replace(['\'', '`'], "\"");
        let cure = "{{ pods }} is a regular expression, which no name equals: write =~ for =";
        if packed.contains("=\"{{pods}}") { Err(fields.fault(field, cure)) } else { Ok(query) }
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

        headers: written.connection().headers(fields, reach)?,
        credentials: written.connection().credentials(fields, reach)?,
        insecure: written.insecure.filter(|&insecure| insecure),
        timeout: written.connection().timeout(fields)?,
        range: written.range.as_deref().map(|written| range(written, &fields.within("range"))).transpose()?,

        sigv4: written.sigv4.as_ref().map(|written| sigv4(written, &fields.within("sigv4"))).transpose()?,
        ..written.clone()
    })
}

fn sigv4(written: &SigV4, fields: &Fields) -> Result<SigV4, Fault> {
    let region = fields.text("region", &written.region)?;
    fields.at("region", aws_host(&region))?;
    Ok(SigV4 { region })
}

fn range(written: &Range, fields: &Fields) -> Result<Box<Range>, Fault> {
    let span = |field, written, least| fields.duration(field, written, least).map(Option::unwrap_or_default);
    let [since, step] = [&written.since, &written.step].map(|span| Some(span.clone()));
    let since = span("since", &since, Span(1))?;
    let (until, step) = (span("until", &written.until, Span::ZERO)?, span("step", &step, Span(1))?);
    if since <= until {
        return Err(fields.fault("since", "the range ends before it starts: start it earlier"));
    }
    if (since - until).0 / step.0 >= MAX_POINTS {
        return Err(fields.fault("step", format!("that is over {MAX_POINTS} points: lengthen it")));
    }
    let [since, until, step] = [since, until, step].map(|span| Scalar(span.to_string()));
    Ok(Range { since, until: Some(until), step }.into())
}

/// Renders PromQL, in which a value that was written as a list is a regular expression for any of its items.
fn promql(template: &str, lookup: &render::Lookup) -> Result<String, render::Error> {
    let unfit = |name: &str, value| render::Error::UnfitValue(name.into(), value, ": give a text, or a list of them");
    render::query(template, &|name| lookup(name)?.map(|value| any_of(&value).ok_or(unfit(name, value))).transpose())
}

fn any_of(value: &str) -> Option<String> {
    let item = |item: &Value| item.as_str().map(String::from).or(item.is_number().then(|| item.to_string()));
    match serde_json::from_str(value) {
        // `[45]` is a class of characters.
        Ok(Value::Array(one)) if matches!(&one[..], [Value::Number(code)] if code.as_u64() < Some(100)) => {
            Some(value.into())
        }
        Ok(Value::Array(items)) if !items.is_empty() => {
            Some(items.iter().map(item).collect::<Option<Vec<_>>>()?.join("|"))
        }
        Ok(Value::Array(_) | Value::Object(_)) => None,
        _ => Some(value.into()),
    }
}

/// Why a metric has no Prometheus that it may query.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("there is no default Prometheus: give --prometheus-url")]
    NoDefault,
    #[error("it has a ? or a #: keep to scheme, host, port and path")]
    QueryOrFragment,
}

impl Reach {
    /// Where to send a query whose metric gives this `address`, and whether that is the default provider.
    pub fn prometheus(&self, address: Option<&str>) -> Result<(Url, bool), ServerError> {
        let (Self::Listed { default, .. } | Self::Trusted { prometheus: default, .. }) = self;
        let named = address.map(plain_address).transpose()?;
        let Some(url) = named.filter(|_| matches!(self, Self::Listed { .. }) || default.is_none()) else {
            return Ok((default.clone().ok_or(ServerError::NoDefault)?, true));
        };
        // The provider's path is appended to the address, and these could steer it elsewhere.
        if url.query().is_some() || url.fragment().is_some() {
            return Err(ServerError::QueryOrFragment);
        }
        // Naming the default must not be a way around its headers, nor to other paths of its host.
        let place = |url: &Url| (url.origin(), url.path().trim_end_matches('/').to_owned());
        match default.as_ref().filter(|default| place(default) == place(&url)) {
            Some(default) => Ok((default.clone(), true)),
            None => Ok((self.permit(url.as_str())?, false)),
        }
    }
}
