//! Checks a metric's provider, and fills the arguments into its queries.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Fields, Problem, Reach};
use crate::analysis::{self, Queries, Subject, Workload, render};
use crate::api::{
    Datadog, Gate, MAX_HEADERS, Metric, MetricStatus, Prometheus, Scalar, SecretRef, Source, Span, Time, Unit, Web,
    names,
};

const DATADOG_LAG: Span = Span::secs(60);
/// A multiple of every bucket that Datadog chooses for a window of a few hours or less.
const DATADOG_BUCKET: Span = Span::secs(60);
const MAX_PATH_BRACKETS: usize = 8;
const RESERVED_HEADERS: [&str; 7] =
    ["authorization", "proxy-authorization", "cookie", "host", "content-length", "transfer-encoding", "connection"];

pub fn set(gate: &mut Gate, metric: &Metric, fields: &Fields, reach: &Reach) -> Result<(), Problem> {
    let lag = |fields: &Fields, written| fields.duration("lag", written, Span::ZERO);
    match (&metric.prometheus, &metric.datadog, &metric.web) {
        (Some(written), None, None) => {
            let fields = fields.within("prometheus");
            gate.prometheus = Some(prometheus(written, &fields, reach)?);
            gate.lag = lag(&fields, &written.lag)?.unwrap_or_default();
        }
        (None, Some(written), None) => {
            let fields = fields.within("datadog");
            let source = datadog(written, &fields, reach)?;
            gate.lag = lag(&fields, &written.lag)?.unwrap_or(DATADOG_LAG);
            gate.bucket = Source::Datadog(&source)
                .templates()
                .map(|query| rollup(query).unwrap_or(DATADOG_BUCKET))
                .max()
                .unwrap_or_default();
            gate.interval = Span((Time(0) + gate.interval).ceil(gate.bucket).0);
            gate.datadog = Some(source);
        }
        (None, None, Some(written)) => {
            let fields = fields.within("web");
            gate.web = Some(web(written, &fields, reach)?);
            gate.lag = lag(&fields, &written.lag)?.unwrap_or_default();
        }
        _ => return Err(Problem::at(&fields.path, "set exactly one of prometheus, datadog and web")),
    }
    Ok(())
}

fn check_form(source: Source, shorthands: usize, fields: &Fields) -> Result<(), Problem> {
    let common = source.common();
    if usize::from(common.query.is_some()) + usize::from(common.bad.is_some()) + shorthands != 1 {
        let others = if matches!(source, Source::Prometheus(_)) { ", counter (with errors), histogram" } else { "" };
        return Err(Problem::at(&fields.path, format!("set exactly one of query{others} and bad (with total)")));
    }
    if common.bad.is_some() && common.total.is_none() {
        return Err(fields.problem("total", "`bad` needs it: add one that counts all requests"));
    }
    match common.secret_ref {
        Some(SecretRef { name }) if !names::is_name(name) => {
            Err(fields.problem("secretRef.name", "write a Secret's name; it takes no arguments"))
        }
        _ => Ok(()),
    }
}

fn prometheus(written: &Prometheus, fields: &Fields, reach: &Reach) -> Result<Prometheus, Problem> {
    let (counter, histogram) = (written.counter.is_some(), written.histogram.is_some());
    check_form(Source::Prometheus(written), usize::from(counter) + usize::from(histogram), fields)?;
    let mismatches = [
        ("total", written.total.is_some() && (counter || histogram), "the shorthand counts requests itself: remove it"),
        ("errors", counter && written.errors.is_none(), "`counter` needs it: add matchers such as code=~\"5..\""),
        ("errors", !counter && written.errors.is_some(), "it belongs with `counter`: remove it"),
        ("quantile", !histogram && written.quantile.is_some(), "it belongs with `histogram`: remove it"),
        ("unit", !histogram && written.unit.is_some(), "it belongs with `histogram`: remove it"),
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
        let query = fields.query(render::query, field, template)?;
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
        headers: headers(&written.headers, fields)?,
    })
}

fn datadog(written: &Datadog, fields: &Fields, reach: &Reach) -> Result<Datadog, Problem> {
    check_form(Source::Datadog(written), 0, fields)?;
    if written.aggregator.is_some() && written.query.is_none() {
        return Err(fields.problem("aggregator", "counts are always summed: remove it"));
    }
    let site = written.site.as_deref().map(|site| fields.destination("site", site)).transpose()?;
    site.as_deref().map(|site| reach.datadog(site)).transpose().map_err(|cure| fields.problem("site", cure))?;
    let query = |field, template| fields.query(render::datadog, field, template);
    Ok(Datadog {
        site,
        query: query("query", &written.query)?,
        bad: query("bad", &written.bad)?,
        total: query("total", &written.total)?,
        lag: None,
        ..written.clone()
    })
}

/// The seconds in `.rollup(sum, 10)` or `.rollup(10)`.
fn rollup(query: &str) -> Option<Span> {
    let (arguments, _) = query.rsplit_once(".rollup(")?.1.split_once(')')?;
    let seconds = arguments.rsplit(',').next()?.trim().parse().ok()?;
    (1..=86_400).contains(&seconds).then(|| Span::secs(seconds))
}

fn web(written: &Web, fields: &Fields, reach: &Reach) -> Result<Web, Problem> {
    check_form(Source::Web(written), 0, fields)?;
    let url = written.url.trim();
    if fields.is_shared && render::variables(url).iter().any(|name| name.starts_with("args.")) {
        return Err(
            fields.problem("url", "a cluster template's addresses and headers take no arguments: write the value")
        );
    }
    let origin = url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
    let origin = origin.split(['?', '#']).next().unwrap_or_default();
    if origin.contains("{{") {
        return Err(fields.problem("url", "variables may stand only after the host and port: write those out"));
    }
    reach.permit(origin).map_err(|cure| fields.problem("url", cure))?;
    let query = |field, template| fields.query(render::query, field, template);
    Ok(Web {
        url: fields.query(render::url, "url", &Some(url.into()))?.unwrap_or_default(),
        body: query("body", &written.body)?,
        headers: headers(&written.headers, fields)?,
        secret_ref: written.secret_ref.clone(),
        query: query("query", &written.query)?,
        bad: query("bad", &written.bad)?,
        total: query("total", &written.total)?,
        lag: None,
    })
}

fn headers(written: &BTreeMap<String, Scalar>, fields: &Fields) -> Result<BTreeMap<String, Scalar>, Problem> {
    super::at_most(MAX_HEADERS, written.len(), &format!("{}.headers", fields.path))?;
    let header = |(name, Scalar(template)): (&String, &Scalar)| {
        let field = format!("headers.{name}");
        let value = fields.destination(&field, template)?;
        if RESERVED_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
            Err(fields.problem(&field, "it cannot be set here: put credentials in a Secret, and name it in secretRef"))
        } else if http::HeaderName::try_from(name).is_err() || http::HeaderValue::try_from(&value).is_err() {
            Err(fields.problem(&field, "it is not a valid header: keep the name to one word and the value to one line"))
        } else {
            Ok((name.clone(), Scalar(value)))
        }
    };
    written.iter().map(header).collect()
}

/// A canary and a stable that have every label that the gate reads, each with a value of its own.
pub fn example_subject(gate: &Gate) -> Subject {
    let variables: Vec<String> =
        gate.source().into_iter().flat_map(Source::templates).flat_map(render::variables).collect();
    let side = |name: &str| {
        let labels = variables
            .iter()
            .filter_map(|variable| Some((variable.strip_prefix("labels.")?.to_owned(), name.to_owned())));
        Workload { name: name.into(), labels: Arc::new(labels.collect()), pods: None }
    };
    Subject { namespace: "default".into(), target: "web".into(), canary: side("web-v2"), stable: Some(side("web-v1")) }
}

/// Finds unknown variables and malformed shorthands and paths now, and not at the first reading.
pub fn try_rendering(gate: &Gate, fields: &Fields) -> Result<(), Problem> {
    let fields = fields.within(gate.source().map_or("", Source::field));
    let request = analysis::request(gate, &MetricStatus::default(), &example_subject(gate), Time::default());
    let queries = request.canary_queries().map_err(|(field, cure)| fields.problem(field, cure))?;
    if let Some(comparison) = gate.comparison().filter(|_| request.stable_queries().is_none()) {
        return Err(Problem::at(
            &fields.path,
            format!("{comparison} would compare it with itself: use {{{{ pods }}}} or {{{{ workload }}}} in it"),
        ));
    }
    let Queries { value, total, call: Some(call), .. } = queries else { return Ok(()) };
    if let Some(Err(error)) = call.body.as_deref().map(serde_json::from_str::<serde_json::Value>) {
        return Err(fields
            .problem("body", format!("it is not JSON ({error}): put each text, and each variable, in double quotes")));
    }
    let paths = [(if gate.is_share() { "bad" } else { "query" }, Some(value)), ("total", total)];
    paths.into_iter().try_for_each(|(field, path)| {
        path.as_deref().map_or(Ok(()), check_path).map_err(|cure| fields.problem(field, cure))
    })
}

/// The limits keep a path's work in step with the reply's size, so that it cannot stall other Canaries.
fn check_path(path: &str) -> Result<(), String> {
    let is_heavy = path.len() > 1024
        || path.matches("..").count() > 1
        || path.matches('$').count() > 1
        || path.matches(['[', '(']).count() > MAX_PATH_BRACKETS;
    if is_heavy || has_union(path) {
        return Err(format!(
            "it is too complex: keep to one $, one .., {MAX_PATH_BRACKETS} brackets and no lists of selectors"
        ));
    }
    jsonpath_rust::parser::parse_json_path(path)
        .map(drop)
        .map_err(|_| "it is not a JSONPath: write one such as $.data.errors".into())
}

/// Whether a comma lists selectors, each of which multiplies the matches. A function's arguments do not.
fn has_union(path: &str) -> bool {
    let mut open = Vec::new();
    render::unquoted(path).any(|c| {
        match c {
            '[' | '(' => open.push(c),
            ']' | ')' => _ = open.pop(),
            _ => {}
        }
        c == ',' && open.last() != Some(&'(')
    })
}
