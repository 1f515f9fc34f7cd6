//! Turns what was found into a shipped template with arguments, or into metrics of the Canary's own.

use super::bounds::History;
use super::counters::{Counter, MICROMETER};
use super::failures::Failures;
use super::histograms::Histogram;
use super::routes::Routes;
use super::{Exports, Target};
use haldane_api::Unit;
use haldane_base::Span;
use haldane_core::analysis::quantity::show_exact;
use haldane_core::plan::documents::Documents;

/// The counters and histograms that a template has the names of, with the template.
const WELL_KNOWN: [(&str, &str, &str); 5] = [
    (MICROMETER, "http_server_requests_seconds", "micrometer"),
    (OPENTELEMETRY, "http_server_request_duration_seconds", "opentelemetry-http"),
    ("grpc_server_handled_total", "grpc_server_handling_seconds", "grpc"),
    ("istio_requests_total", "istio_request_duration_milliseconds", "istio"),
    ("response_total", "response_latency_ms", "linkerd"),
];
const OPENTELEMETRY: &str = "http_server_request_duration_seconds_count";
/// The `http` templates leave the probes out under these labels, whatever their `pathLabel`.
const ALWAYS_FILTERED: [&str; 3] = ["handler", "route", "uri"];

/// All that was found of one Deployment.
pub struct Findings<'a> {
    pub target: &'a Target,
    pub exports: &'a Exports,
    pub counter: Counter,
    pub histogram: Option<Histogram>,
    pub history: History,
}

/// The bounds, and whether the judge compares with stable.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub allowed_failures: f64,
    pub max_p99: Option<f64>,
    pub is_judged: bool,
}

/// The names and values of a template's arguments, or of a metric's fields.
pub type Fields = Vec<(&'static str, String)>;

/// One metric that is written out in the Canary.
pub struct Metric {
    pub name: &'static str,
    pub prometheus: Fields,
    pub bounds: Fields,
}

/// What the Canary's `analysis` lists.
#[derive(Default)]
pub struct Gate {
    pub template: Option<(String, Fields)>,
    pub metrics: Vec<Metric>,
}

/// The time between readings: four scrapes up to a minute, and never fewer than two.
pub fn interval(scrape: Option<Span>) -> Span {
    scrape.map_or(Span::secs(60), |scrape| (scrape * 4).clamp(Span::secs(5), Span::secs(60)).max(scrape * 2))
}

fn percent(share: f64) -> String {
    show_exact(Unit::Percent, (share * 1e6).round() / 1e6)
}

impl Bounds {
    /// The least share of successes, as it is written.
    pub fn min_success(self) -> String {
        percent(1.0 - self.allowed_failures)
    }

    /// The share of successes below which one reading rolls back.
    fn critical_success(self) -> String {
        let usual = if self.is_judged { 0.7 } else { 0.8 };
        percent(if self.allowed_failures <= 0.1 { usual } else { 0.7 - self.allowed_failures })
    }
}

impl Findings<'_> {
    /// The gate with these bounds. It uses a shipped template wherever one can say the same.
    pub fn gate(&self, bounds: Bounds, shipped: &Documents) -> Gate {
        let latency = self.histogram.as_ref().zip(bounds.max_p99);
        let mut args = vec![
            ("minSuccess", bounds.min_success()),
            ("podLabel", self.exports.pod_label.into()),
            ("namespaceLabel", self.exports.namespace_label.into()),
        ];
        let template = match (self.counter.failures.label_and_pattern(), latency) {
            (Some((label, pattern)), _) if self.counter.is_of_jobs() => {
                args.extend([
                    ("counter", self.counter.name.clone()),
                    ("resultLabel", label.into()),
                    ("failures", pattern),
                ]);
                self.fill("worker", args, shipped)
            }
            (Some((label, pattern)), Some((histogram, max_p99))) => {
                args.extend([
                    ("criticalSuccess", bounds.critical_success()),
                    ("maxP99", show_exact(Unit::Seconds, max_p99)),
                ]);
                args.extend(self.route_label(bounds).map(|label| ("routeLabel", label.into())));
                let ending = if bounds.is_judged { "-judge" } else { "" };
                let well_known =
                    WELL_KNOWN.iter().find(|known| (known.0, known.1) == (&self.counter.name, &histogram.name));
                let of_its_own = well_known.filter(|known| self.has_usual_failures(known.2, label, &pattern));
                let of_its_own =
                    of_its_own.and_then(|known| self.fill(&format!("{}{ending}", known.2), args.clone(), shipped));
                of_its_own.or_else(|| {
                    self.fill(
                        &format!("http{ending}"),
                        [args, self.http_args(histogram, label, pattern)?].concat(),
                        shipped,
                    )
                })
            }
            _ => None,
        };
        let mut metrics = Vec::new();
        if template.is_none() {
            metrics.push(self.success_rate("success-rate", bounds));
        } else if self.counter.is_of_jobs() {
            // The template can only list failures, and the next version may have a new word for one.
            metrics.push(self.success_rate("usual-results", bounds));
        }
        if template.is_none() || self.counter.is_of_jobs() {
            metrics.extend(latency.map(|(histogram, max_p99)| self.p99(histogram, max_p99)));
        }
        // A queue shares nothing out evenly, and the worker template has its own check of that.
        for metric in metrics.iter_mut().filter(|_| template.is_some()) {
            metric.bounds.push(("minShare", "0".into()));
        }
        Gate { template, metrics }
    }

    /// The label for `judge.by`, where the judge has several routes of a `counter` to tell apart.
    pub fn route_label(&self, bounds: Bounds) -> Option<&str> {
        let routes = self.counter.routes.as_ref().filter(|routes| bounds.is_judged && routes.judged > 1)?;
        self.counter.failures.matcher().map(|_| routes.label.as_str())
    }

    /// Whether the service tells its failures, and its routes, as that template takes for granted.
    fn has_usual_failures(&self, template: &str, label: &str, pattern: &str) -> bool {
        let route_label = self.counter.routes.as_ref().map(|routes| routes.label.as_str());
        match template {
            "micrometer" => (label, pattern, route_label) == ("status", "5..", Some("uri")),
            "opentelemetry-http" => label == "http_response_status_code",
            "grpc" => label == "grpc_code",
            _ => !self.counter.fixed_matchers.is_empty(),
        }
    }

    /// The arguments that make the `http` templates read these metrics, if they can.
    fn http_args(&self, histogram: &Histogram, label: &str, pattern: String) -> Option<Fields> {
        let Self { counter, .. } = self;
        let routes = [&counter.routes, &histogram.routes].into_iter().flatten();
        let mut path_labels =
            Vec::from_iter(routes.map(|routes| &routes.label).filter(|it| !ALWAYS_FILTERED.contains(&it.as_str())));
        path_labels.dedup();
        let is_plain =
            counter.fixed_matchers.is_empty() && histogram.fixed_matchers.is_empty() && counter.name != OPENTELEMETRY;
        if !is_plain || !matches!(counter.failures, Failures::Codes { .. }) || path_labels.len() > 1 {
            return None;
        }
        let mut args = vec![
            ("counter", counter.name.clone()),
            ("codeLabel", label.into()),
            ("errorCodes", pattern),
            ("histogram", histogram.name.clone()),
            ("histogramUnit", if histogram.is_in_millis { "ms" } else { "s" }.into()),
        ];
        args.extend(path_labels.first().map(|label| ("pathLabel", label.to_string())));
        Some(args)
    }

    /// The template with those of the arguments that differ from its defaults. None if it is not shipped, or lacks one.
    fn fill(&self, name: &str, mut args: Fields, shipped: &Documents) -> Option<(String, Fields)> {
        let template = &shipped.templates.iter().find(|template| template.name == name)?.spec;
        let default =
            |wanted: &str| Some(template.args.iter().find(|arg| arg.name == wanted)?.default.as_ref()?.0.as_str());
        if let Some(usual) = default("probePaths") {
            let routes = [self.counter.routes.as_ref(), self.histogram.as_ref().and_then(|it| it.routes.as_ref())];
            args.push((
                "probePaths",
                routes.into_iter().flatten().fold(usual.to_owned(), |all, routes: &Routes| routes.pattern(&all)),
            ));
        }
        // The bounds are written even where they are the defaults, since they are what people tune.
        let is_bound = |arg: &str| ["minSuccess", "maxP99"].contains(&arg);
        let is_implied =
            |arg: &str, value: &str| matches!((arg, value), ("podLabel", "pod") | ("namespaceLabel", "namespace"));
        args.retain(|(arg, value)| is_bound(arg) || !(default(arg) == Some(value) || is_implied(arg, value)));
        args.iter().all(|(arg, _)| default(arg).is_some()).then(|| (name.into(), args))
    }

    fn pods(&self) -> String {
        format!(
            "{}=\"{{{{ namespace }}}}\",{}=~\"{{{{ pods }}}}\"",
            self.exports.namespace_label, self.exports.pod_label
        )
    }

    fn success_rate(&self, name: &'static str, bounds: Bounds) -> Metric {
        let (counter, pods) = (&self.counter, self.pods());
        let errors = match &counter.failures {
            // A request that fails before any response has no code there, and is a failure too.
            Failures::Codes { label, .. } if counter.name == OPENTELEMETRY => Some(format!("{label}!~\"[1-4]..\"")),
            failures => failures.matcher(),
        };
        let prometheus = match errors {
            Some(errors) => vec![("counter", counter.selector(&pods, "")), ("errors", errors)],
            None => vec![
                ("bad", counter.failed(&pods, "increase", "{{ window }}")),
                ("total", counter.total(&pods, "increase", "{{ window }}")),
            ],
        };
        Metric {
            name,
            prometheus,
            bounds: vec![("min", bounds.min_success()), ("critical", bounds.critical_success())],
        }
    }

    fn p99(&self, histogram: &Histogram, max: f64) -> Metric {
        let unit = if histogram.is_in_millis { "ms" } else { "s" };
        let prometheus = vec![("histogram", histogram.selector("", &self.pods())), ("unit", unit.into())];
        Metric { name: "p99", prometheus, bounds: vec![("max", show_exact(Unit::Seconds, max))] }
    }
}
