//! Expands the `counter` and `histogram` shorthands, so that users need not know PromQL's traps.

mod errors;
mod growth;
mod selector;

pub use errors::{doubtful_codes, misread_codes};

use regex::Regex;

use growth::{Samples, growth};
use selector::{Matcher, Selector, label};

use crate::{Queries, Slow, is_same_edge, range};
use haldane_base::{Fault, Span, fault};

const SELECTOR_HINT: &str = "write a metric's name and its labels, such as http_requests_total{pod=~\"{{ pods }}\"}";
/// How many of the labels in `errors` a probe lists the values of.
const MAX_LISTED_LABELS: usize = 4;

/// What a reading asks of a shorthand.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub window: Span,
    /// The time from the end of a warm-up to the window's end.
    pub since_warm_up: Option<Span>,
    /// The value of `{{ pods }}`.
    pub pods: String,
    /// Each pod's counts are wanted.
    pub by_pod: bool,
    /// The values of the labels in `errors`, or a histogram's edges, are wanted.
    pub lists_values: bool,
}

/// Two queries that each give a series for each pod.
#[derive(Clone, Debug, PartialEq)]
pub struct ByPod {
    pub label: String,
    /// For the pods that have a series at the window's end. A scrape that fails ends them at once.
    pub series: String,
    /// For those that were scraped in the window.
    pub requests: String,
}

/// A query that gives a series for each value of a label.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelValues {
    pub label: String,
    pub query: String,
}

impl Scope {
    /// The one that is matched with `{{ pods }}`, or else the usual one.
    fn pod_label<'a>(&self, selector: &'a Selector) -> &'a str {
        let picks_pods = |matcher: &&Matcher| matcher.operator == "=~" && matcher.value.contains(&self.pods);
        selector.matchers.iter().find(picks_pods).map_or("pod", |matcher| &matcher.label)
    }
}

/// Writes the queries of one shorthand, for one kind of samples.
struct Writer<'a> {
    /// The alternatives, of which there is at least one.
    selectors: &'a [Selector],
    samples: Samples,
    scope: &'a Scope,
}

impl Writer<'_> {
    /// A series that several alternatives select is in the result once.
    fn any(&self, query: impl Fn(&Selector) -> String) -> String {
        self.selectors.iter().map(query).collect::<Vec<_>>().join(" or ")
    }

    fn growth(&self, more: &[Matcher]) -> String {
        self.any(|whole| growth(&whole.and(more), whole, self.samples, self.scope))
    }

    /// The number of requests in a sum of growths.
    fn requests(&self, sum: String) -> String {
        if self.samples == Samples::NativeHistograms { format!("histogram_count({sum})") } else { sum }
    }

    /// That of the series that meet any of these.
    fn growth_of_any(&self, alternatives: &[Vec<Matcher>]) -> String {
        alternatives.iter().map(|more| self.growth(more)).collect::<Vec<_>>().join(" or ")
    }

    fn total(&self, alternatives: &[Vec<Matcher>]) -> String {
        self.requests(format!("sum({})", self.growth_of_any(alternatives)))
    }

    fn by_pod(&self, alternatives: &[Vec<Matcher>]) -> Option<ByPod> {
        let name = self.scope.pod_label(self.selectors.first()?);
        let series = Vec::from_iter(alternatives.iter().map(|more| self.any(|whole| whole.and(more).to_string())));
        self.scope.by_pod.then(|| ByPod {
            label: name.into(),
            series: format!("count by ({}) ({})", label(name), series.join(" or ")),
            requests: self.requests(format!("sum by ({}) ({})", label(name), self.growth_of_any(alternatives))),
        })
    }

    /// Gives a series for each value that the label has had in the window.
    fn label_values(&self, name: &str) -> LabelValues {
        let series = self.any(|whole| format!("last_over_time({whole}[{}])", range(self.scope.window)));
        LabelValues { label: name.into(), query: format!("count by ({}) ({series})", label(name)) }
    }

    fn counter(&self, errors: &[Vec<Matcher>]) -> Queries {
        // Without this, an app that says `status` for `code` would have a total and never an error.
        // `!~` needs no such help: it takes a request with no such label for an error.
        let required = |all: &Vec<Matcher>| {
            let matchers = all.iter().filter(|matcher| matcher.operator != "!~");
            Vec::from_iter(matchers.map(|matcher| Matcher::new(&matcher.label, "!=", "")))
        };
        let failed = Vec::from_iter(errors.iter().map(|all| [all.clone(), required(all)].concat()));
        let labelled = Vec::from_iter(errors.iter().map(required));
        let mut labels: Vec<&str> = errors.iter().flatten().map(|matcher| matcher.label.as_str()).collect();
        labels.dedup();
        let listed = labels.into_iter().take(MAX_LISTED_LABELS).filter(|_| self.scope.lists_values);
        Queries {
            value: self.total(&failed),
            total: Some(self.total(&labelled)),
            by_pod: self.by_pod(&labelled),
            label_values: listed.map(|name| self.label_values(name)).collect(),
            ..Queries::default()
        }
    }
}

/// The queries of a `counter`. A histogram's `_count` is also sought as a native histogram, which has no such series.
pub fn counter(selector: &str, errors: &str, scope: &Scope) -> Result<Queries, Fault> {
    let selectors = Selector::parse_all(selector).ok_or_else(|| fault("counter", SELECTOR_HINT))?;
    let errors = errors::parse(errors).map_err(|error| fault("errors", error))?;
    let queries = |selectors: &[Selector], samples| Writer { selectors, samples, scope }.counter(&errors);
    let natives = Vec::from_iter(selectors.iter().filter_map(|one| Some(one.named(one.name.strip_suffix("_count")?))));
    let native = (!natives.is_empty()).then(|| Box::new(queries(&natives, Samples::NativeHistograms)));
    Ok(Queries { native, ..queries(&selectors, Samples::Numbers) })
}

/// Whether `errors` would match a series that has this value for this label, going by that label alone.
pub fn would_match(errors: &str, label: &str, value: &str) -> bool {
    let matches = |matcher: &Matcher| {
        let is_equal = match matcher.operator.ends_with('~') {
            true => Regex::new(&format!("^(?:{})$", matcher.inner().replace("\\\\", "\\")))
                .is_ok_and(|regex| regex.is_match(value)),
            false => matcher.inner() == value,
        };
        matcher.label == label && is_equal != matcher.is_negative()
    };
    errors::parse(errors).is_ok_and(|alternatives| alternatives.iter().flatten().any(matches))
}

/// The query for a histogram's buckets, and where slow requests begin.
/// The edges are compared here, since PromQL cannot tell that `1` is `1.0`, nor find the nearest.
#[derive(Clone, Debug, PartialEq)]
pub struct Buckets {
    pub query: String,
    slower_than: f64,
    per_second: f64,
}

impl Buckets {
    /// From each `le` and its count: the requests past the highest edge up to `slower_than`, or else past the lowest.
    pub fn slow(&self, series: &[(String, f64)]) -> Option<Slow> {
        let read = |(edge, count): &(String, f64)| Some((edge.parse::<f64>().ok()? / self.per_second, *count));
        let buckets: Vec<(f64, f64)> = series.iter().filter_map(read).collect();
        let edges = || buckets.iter().map(|(edge, _)| *edge).filter(|edge| edge.is_finite());
        let within = edges().filter(|&edge| edge < self.slower_than || is_same_edge(edge, self.slower_than));
        let edge = within.reduce(f64::max).or(edges().reduce(f64::min))?;
        let up_to = |wanted| buckets.iter().filter(|(edge, _)| *edge == wanted).map(|(_, count)| count).sum::<f64>();
        Some(Slow { edge, count: up_to(f64::INFINITY) - up_to(edge) })
    }
}

/// The queries of a `histogram`. It is read from its classic buckets, and if it has none as a native one.
pub fn histogram(
    selector: &str,
    quantile: &str,
    in_millis: bool,
    slower_than: Option<f64>,
    scope: &Scope,
) -> Result<Queries, Fault> {
    let (native, classic) = histogram_selectors(selector).ok_or_else(|| fault("histogram", SELECTOR_HINT))?;
    let (scale, per_second) = if in_millis { (" / 1000", 1000.0) } else { ("", 1.0) };

    let writer = Writer { selectors: &native, samples: Samples::NativeHistograms, scope };
    let (sum, total) = (format!("sum({})", writer.growth(&[])), writer.total(&[vec![]]));
    let value = format!("histogram_quantile({quantile}, {sum})");
    let up_to = |edge: &str| format!("histogram_fraction(-Inf, {edge}, {sum}) * {total}");
    let as_bucket = |count: &str, edge: &str| format!("label_replace({count}, \"le\", \"{edge}\", \"\", \"\")");
    let buckets = slower_than.map(|slower_than| {
        let edge = (slower_than * per_second).to_string();
        let query = format!("{} or {}", as_bucket(&up_to(&edge), &edge), as_bucket(&total, "+Inf"));
        Buckets { query, slower_than, per_second }
    });
    let native = Queries {
        // Only one with custom buckets has a last edge. The margin is for rounding.
        overflow: Some(format!("{} < ({quantile} - 1e-6) * {total}", up_to(&format!("scalar({value})")))),
        value: value + scale,
        by_pod: writer.by_pod(&[vec![]]),
        total: Some(total),
        buckets,
        ..Queries::default()
    };

    let writer = Writer { selectors: &classic, samples: Samples::Numbers, scope };
    let by_edge = |more: &[Matcher]| format!("sum by (le) ({})", writer.growth(more));
    let (all, finite) = ([vec![Matcher::new("le", "=", "+Inf")]], [Matcher::new("le", "!=", "+Inf")]);
    let total = writer.total(&all);
    Ok(Queries {
        value: format!("histogram_quantile({quantile}, {}){scale}", by_edge(&[])),
        // histogram_quantile never exceeds the highest finite bucket, however slow the requests are.
        overflow: Some(format!("max({}) < {quantile} * {total}", by_edge(&finite))),
        total: Some(total),
        by_pod: writer.by_pod(&all),
        label_values: Vec::from_iter(scope.lists_values.then(|| writer.label_values("le"))),
        buckets: slower_than.map(|slower_than| Buckets { query: by_edge(&[]), slower_than, per_second }),
        native: Some(Box::new(native)),
        ..Queries::default()
    })
}

/// Those of a native histogram, and those of a classic one's buckets.
fn histogram_selectors(written: &str) -> Option<(Vec<Selector>, Vec<Selector>)> {
    let both = |selector: &Selector| {
        let name = selector.name.trim_end_matches("_bucket");
        (selector.named(name), selector.named(format!("{name}_bucket")))
    };
    Some(Selector::parse_all(written)?.iter().map(both).unzip())
}

/// The query that gives a series for each of a classic histogram's bucket edges.
pub fn edges(selector: &str, window: Span) -> Option<String> {
    let (selectors, scope) = (&histogram_selectors(selector)?.1, &Scope { window, ..Scope::default() });
    Some(Writer { selectors, samples: Samples::Numbers, scope }.label_values("le").query)
}

/// The same query as a VictoriaMetrics from before Prometheus 3 takes it, if that differs: with no quotes on dotted labels.
pub fn with_bare_labels(query: &str) -> Option<String> {
    let quoted = Regex::new(r#"([{,(] ?)"([A-Za-z_][A-Za-z0-9_]*\.[A-Za-z0-9_.]+)"([=!)])"#).ok()?;
    Some(quoted.replace_all(query, "$1$2$3").into_owned()).filter(|bare| bare != query)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn over(millis: i64) -> Scope {
        Scope { window: Span(millis), ..Scope::default() }
    }

    #[test]
    fn the_total_requires_the_label_that_errors_filters_on() {
        let queries = counter("hits{ pod =~ \"a,}\\\"\", }", "code=~'5..'", &over(60_500)).unwrap();
        let series = r#"hits{pod=~"a,}\"",code!=""}"#;
        let want = "sum((increase(X[W]) and resets(X[W]) > 0) \
            or (last_over_time(X[W]) - last_over_time(X[1h] offset W) >= 0) or last_over_time(X[W]))";
        assert_eq!(queries.total.unwrap(), want.replace('W', "60500ms").replace('X', series));
        assert!(queries.value.contains(r#"hits{pod=~"a,}\"",code=~'5..',code!=""}[60500ms]"#));
    }

    #[test]
    fn a_class_of_status_codes_matches_its_codes() {
        let bad = |errors| counter("hits", errors, &over(1)).unwrap().value;
        assert_eq!(bad("code=~'5xx|4XX'"), bad("code=~'5..|4..'"));
        assert!(bad("status='5xx'").contains("status='5xx'"));
    }

    #[test]
    fn a_series_that_meets_either_alternative_counts_once_and_needs_only_that_ones_labels() {
        let queries = counter("hits", "code=~'5..' or grpc=~'13', a='b'", &over(1)).unwrap();
        let (http, grpc) = (r#"hits{code=~'5..',code!=""}[1ms]"#, r#"hits{grpc=~'13',a='b',grpc!="",a!=""}[1ms]"#);
        assert!(queries.value.contains(&format!("last_over_time({http}) or (increase({grpc})")), "{}", queries.value);
        let total = queries.total.unwrap();
        assert!(total.contains(r#"hits{code!=""}[1ms]) or (increase(hits{grpc!="",a!=""}"#), "{total}");
        assert_eq!([queries.value, total].map(|query| query.matches("sum(").count()), [1, 1]);
    }

    #[test]
    fn every_query_is_promql() {
        let scope =
            Scope { since_warm_up: Some(Span(9)), pods: "web-.*".into(), by_pod: true, lists_values: true, ..over(5) };
        let selector = r#"{"http.took_count", "k8s.pod.name"=~"web-.*", path!="/healthz"}"#;
        let counter = counter(selector, r#""http.code"=~"5.." or b="c""#, &scope).unwrap();
        let histogram = histogram(selector, "0.99", true, Some(0.5), &scope).unwrap();
        assert_eq!(counter.by_pod.as_ref().unwrap().label, "k8s.pod.name");
        let natives = [&counter, &histogram].map(|queries| *queries.native.clone().unwrap());
        let all: Vec<String> = [counter, histogram].into_iter().chain(natives).flat_map(Queries::into_list).collect();
        assert_eq!(all.len(), 25);
        for query in all {
            assert!(promql_parser::parser::parse(&query).is_ok(), "{query}");
            assert!(!with_bare_labels(&query).unwrap().contains("\"k8s."), "{query}");
        }
    }

    #[test]
    fn a_histogram_is_read_from_its_buckets_in_seconds() {
        for name in ["took", "took_bucket"] {
            let queries = histogram(name, "0.99", true, None, &over(0)).unwrap();
            assert!(queries.value.starts_with("histogram_quantile(0.99, sum by (le) ((increase(took_bucket{}[1ms])"));
            assert!(queries.value.ends_with(" / 1000"));
        }
    }

    #[test]
    fn slow_requests_are_those_past_the_nearest_edge_however_it_is_spelt() {
        let series = [("100", 50.0), ("1000", 40.0), ("1000.0", 50.0), ("300", 70.0), ("+Inf", 100.0), ("x", 1.0)];
        let series = series.map(|(edge, count)| (edge.to_owned(), count));
        for (slower_than, edge, count) in [(0.3, 0.3, 30.0), (0.5, 0.3, 30.0), (9.0, 1.0, 10.0), (0.01, 0.1, 50.0)] {
            let buckets = histogram("took", "0.99", true, Some(slower_than), &over(1)).unwrap().buckets.unwrap();
            assert_eq!(buckets.slow(&series), Some(Slow { edge, count }), "{slower_than}");
            assert_eq!(buckets.slow(&series[4..]), None);
        }
    }

    #[test]
    fn only_a_selector_is_a_shorthand() {
        for selector in ["", "rate(m[5m])", "m{a=b}", "m{a=\"b\"}[5m]", "m{a=\"b\" c=\"d\"}", "m{a=\"é", "m{"] {
            assert_eq!(counter(selector, "a=\"b\"", &over(1)).unwrap_err().field, "counter", "{selector}");
        }
        for errors in ["", "5..", "code=500", "error_type!=\"\""] {
            assert_eq!(counter("m", errors, &over(1)).unwrap_err().field, "errors", "{errors}");
        }
    }
}
