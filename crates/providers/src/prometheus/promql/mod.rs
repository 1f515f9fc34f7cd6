//! Expands the `counter` and `histogram` shorthands, so that users need not know PromQL's traps.

pub mod counts_by;
mod errors;
mod growth;
mod histogram;
mod selector;

pub use counts_by::{CountQueries, CountsBy};
pub use errors::{doubtful_codes, misread_codes};
pub use histogram::{Buckets, edges, histogram};

use regex::Regex;

use growth::{Samples, growth};
use selector::{Matcher, Selector, label};

use crate::{MAX_ROUTES, Queries, range};
use haldane_base::{Fault, Span, fault};

const SELECTOR_HINT: &str = "write a metric's name and its labels, such as http_requests_total{pod=~\"{{ pods }}\"}";
/// How many of the labels in `errors` a probe lists the values of.
const MAX_LISTED_LABELS: usize = 4;

/// What a reading asks of a shorthand.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub window: Span,
    /// The time to the window's end from the end of a warm-up, or from a pod's replacement if that is later.
    pub since_warm_up: Option<Span>,
    /// The time to the window's end from when a pod took the name of another, whose counts are no baseline for it.
    pub since_replaced: Option<Span>,
    /// The value of `{{ pods }}`.
    pub pods: String,
    /// Each pod's counts are wanted.
    pub by_pod: bool,
    /// The values of the labels in `errors`, or a histogram's edges, are wanted.
    pub lists_values: bool,
    /// Each pod's bad and total requests are wanted, in place of the value.
    pub only_counts_by_pod: bool,
    /// A pod whose requests are counted apart from the others'.
    pub pod_aside: Option<String>,
    /// The label whose values' errors are wanted.
    pub route_label: Option<String>,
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

    /// The selectors, each with one more matcher on its label for the pod.
    fn narrowed(&self, selectors: &[Selector], operator: &'static str, pods: &str) -> Vec<Selector> {
        selectors.iter().map(|one| one.and(&[Matcher::new(self.pod_label(one), operator, pods)])).collect()
    }

    /// Writes one kind of samples' queries: `usual` for the pods that are judged, and `by_pod` for those that are
    /// counted one by one.
    fn queries(
        &self,
        selectors: &[Selector],
        samples: Samples,
        usual: impl Fn(&Writer) -> Queries,
        by_pod: impl Fn(&Writer, &str) -> Option<CountQueries>,
    ) -> Queries {
        let counts_by_pod = |operator, pods| {
            let name = self.pod_label(selectors.first()?);
            let writer = Writer { selectors: &self.narrowed(selectors, operator, pods), samples, scope: self };
            Some(CountsBy { label: name.into(), queries: by_pod(&writer, &label(name))? })
        };
        let of = |selectors: &[Selector]| usual(&Writer { selectors, samples, scope: self });
        match &self.pod_aside {
            // A proxy's series have a label `pod` too, which names the proxy. The total tells whether the histogram is native.
            _ if self.only_counts_by_pod => Queries {
                total: of(selectors).total,
                counts_by_pod: counts_by_pod("=~", &self.pods),
                ..Queries::default()
            },
            // The pod must still have series, or the allowance would see nothing of it.
            Some(pod) => Queries {
                by_pod: of(selectors).by_pod,
                counts_by_pod: counts_by_pod("=", pod),
                ..of(&self.narrowed(selectors, "!=", pod))
            },
            None => of(selectors),
        }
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
            requests: self.total_by(&label(name), alternatives),
        })
    }

    /// Gives a series for each value that the label has had in the window.
    fn label_values(&self, name: &str) -> LabelValues {
        let series = self.any(|whole| format!("last_over_time({whole}[{}])", range(self.scope.window)));
        LabelValues { label: name.into(), query: format!("count by ({}) ({series})", label(name)) }
    }

    /// The requests of the series that meet any of these, for each value of a label.
    fn total_by(&self, by: &str, alternatives: &[Vec<Matcher>]) -> String {
        self.requests(format!("sum by ({by}) ({})", self.growth_of_any(alternatives)))
    }

    fn counter(&self, errors: &[Vec<Matcher>]) -> Queries {
        let (failed, labelled) = failed_and_labelled(errors);
        let mut labels: Vec<&str> = errors.iter().flatten().map(|matcher| matcher.label.as_str()).collect();
        labels.dedup();
        let listed = labels.into_iter().take(MAX_LISTED_LABELS).filter(|_| self.scope.lists_values);
        let by_route = |name: &String| {
            let by = label(name);
            let total = format!("topk({MAX_ROUTES}, {} > 0)", self.total_by(&by, &labelled));
            let bad = format!("{} and on ({by}) {total}", self.total_by(&by, &failed));
            CountsBy { label: name.clone(), queries: CountQueries::Counter { bad, total } }
        };
        Queries {
            value: self.total(&failed),
            total: Some(self.total(&labelled)),
            by_pod: self.by_pod(&labelled),
            counts_by_route: self.scope.route_label.as_ref().map(by_route),
            label_values: listed.map(|name| self.label_values(name)).collect(),
            ..Queries::default()
        }
    }
}

/// The matchers for a counter's failed requests, and those for all of its requests that could have failed.
fn failed_and_labelled(errors: &[Vec<Matcher>]) -> (Vec<Vec<Matcher>>, Vec<Vec<Matcher>>) {
    // Without this, an app that says `status` for `code` would have a total and never an error.
    // `!~` needs no such help: it takes a request with no such label for an error.
    let required = |all: &Vec<Matcher>| {
        let matchers = all.iter().filter(|matcher| matcher.operator != "!~");
        Vec::from_iter(matchers.map(|matcher| Matcher::new(&matcher.label, "!=", "")))
    };
    errors.iter().map(|all| ([all.clone(), required(all)].concat(), required(all))).unzip()
}

/// The queries of a `counter`. A histogram's `_count` is also sought as a native histogram, which has no such series.
pub fn counter(selector: &str, errors: &str, scope: &Scope) -> Result<Queries, Fault> {
    let selectors = Selector::parse_all(selector).ok_or_else(|| fault("counter", SELECTOR_HINT))?;
    let errors = errors::parse(errors).map_err(|error| fault("errors", error))?;
    let by_pod = |writer: &Writer, by: &str| {
        let (failed, labelled) = failed_and_labelled(&errors);
        Some(CountQueries::Counter { bad: writer.total_by(by, &failed), total: writer.total_by(by, &labelled) })
    };
    let queries = |selectors: &[Selector], samples| scope.queries(selectors, samples, |it| it.counter(&errors), by_pod);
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

/// The same query as a VictoriaMetrics from before Prometheus 3 takes it, if that differs: with no quotes on dotted labels.
pub fn with_bare_labels(query: &str) -> Option<String> {
    let quoted = Regex::new(r#"([{,(] ?)"([A-Za-z_][A-Za-z0-9_]*\.[A-Za-z0-9_.]+)"([=!)])"#).ok()?;
    Some(quoted.replace_all(query, "$1$2$3").into_owned()).filter(|bare| bare != query)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Slow;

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
    fn the_queries_by_pod_and_by_route_are_promql_and_only_the_first_read_the_pod_that_is_aside() {
        let route_label = Some("http.route".into());
        let aside = Scope { pods: "web-.*".into(), pod_aside: Some("web-1".into()), route_label, ..over(5) };
        let selector = r#"took_count{"k8s.pod"=~"web-.*"}"#;
        for scope in [Scope { only_counts_by_pod: true, ..aside.clone() }, aside] {
            let both = [counter(selector, "code='500'", &scope), histogram(selector, "0.99", true, Some(0.5), &scope)];
            for mut queries in both.into_iter().flatten().flat_map(|it| [*it.native.clone().unwrap(), it]) {
                let (by_pod, judged) = (queries.counts_by_pod.take().unwrap().into_list(), queries.into_list());
                assert!(by_pod.iter().chain(&judged).all(|it| promql_parser::parser::parse(it).is_ok()), "{by_pod:?}");
                assert!(by_pod.iter().all(|it| it.contains("\"k8s.pod\") (") && !it.contains("!=\"web-1")));
                assert!(by_pod.iter().all(|it| !with_bare_labels(it).unwrap().contains("\"k8s.")), "{by_pod:?}");
                assert_eq!(by_pod[0].contains(r#""k8s.pod"="web-1""#), !scope.only_counts_by_pod);
                assert_eq!(judged.iter().all(|it| it.contains(r#""k8s.pod"!="web-1""#)), !scope.only_counts_by_pod);
            }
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
