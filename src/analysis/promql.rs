//! Expands the `counter` and `histogram` shorthands, so that users need not know PromQL's traps.

use super::{Queries, Slow};
use crate::api::Span;

const SELECTOR_HINT: &str = "write a metric's name and its labels, such as http_requests_total{pod=~\"{{ pods }}\"}";
const MATCHER_HINT: &str = "write label matchers, such as code=~\"5..\"";

struct Matcher<'a> {
    label: &'a str,
    operator: &'a str,
    /// With its quotes.
    value: &'a str,
}

struct Selector<'a> {
    name: &'a str,
    matchers: Vec<Matcher<'a>>,
}

/// An error is the field at fault and its cure.
pub type Fault = (&'static str, String);

/// What a reading asks of a shorthand.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub window: Span,
    /// The value of `{{ pods }}`, where each pod's counts are wanted.
    pub pods: Option<String>,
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

/// The pod's label is the one that is matched with `{{ pods }}`, or else the usual one.
fn by_pod(selector: &Selector, series: &str, scope: &Scope) -> Option<ByPod> {
    let pods = scope.pods.as_ref()?;
    let picks_pods = |matcher: &&Matcher| matcher.operator == "=~" && matcher.value.contains(pods);
    let label = selector.matchers.iter().find(picks_pods).map_or("pod", |matcher| matcher.label);
    Some(ByPod {
        label: label.into(),
        series: format!("count by ({label}) ({series})"),
        requests: format!("sum by ({label}) ({})", growth(series, scope.window)),
    })
}

pub fn counter(selector: &str, errors: &str, scope: &Scope) -> Result<Queries, Fault> {
    let window = scope.window;
    let selector = parse_selector(selector).ok_or(("counter", SELECTOR_HINT.into()))?;
    let errors = errors.trim();
    let errors = errors.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(errors);
    let errors = parse_matchers(errors).filter(|all| !all.is_empty()).ok_or(("errors", MATCHER_HINT.into()))?;
    if let Some(Matcher { label, .. }) = errors.iter().find(|matcher| matcher.value.len() == 2) {
        let cure = "a misspelt label could not be told from no errors, so write `bad` and `total` instead";
        return Err(("errors", format!("`{label}` is compared with an empty string: {cure}")));
    }
    // Without this, an app that says `status` for `code` would have a total and never an error.
    // `!~` needs no such help: it takes a request with no such label for an error.
    let labelled: Vec<String> = errors
        .iter()
        .filter(|matcher| matcher.operator != "!~")
        .map(|matcher| format!("{}!=\"\"", matcher.label))
        .collect();
    let failed: Vec<String> = errors.iter().map(Matcher::with_status_classes).chain(labelled.clone()).collect();
    let sum = |extra: &[String]| format!("sum({})", growth(&selector.with("", extra), window));
    Ok(Queries {
        value: sum(&failed),
        total: Some(sum(&labelled)),
        by_pod: by_pod(&selector, &selector.with("", &labelled), scope),
        ..Queries::default()
    })
}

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

pub fn is_same_edge(one: f64, other: f64) -> bool {
    (one - other).abs() <= other.abs() * 1e-9
}

pub fn histogram(
    selector: &str,
    quantile: &str,
    in_millis: bool,
    slower_than: Option<f64>,
    scope: &Scope,
) -> Result<Queries, Fault> {
    let window = scope.window;
    let mut selector = parse_selector(selector).ok_or(("histogram", SELECTOR_HINT.into()))?;
    selector.name = selector.name.trim_end_matches("_bucket");
    let buckets = |extra: &[String]| format!("sum by (le) ({})", growth(&selector.with("_bucket", extra), window));
    let total = format!("sum({})", growth(&selector.with("_bucket", &["le=\"+Inf\"".into()]), window));
    let (scale, per_second) = if in_millis { (" / 1000", 1000.0) } else { ("", 1.0) };
    Ok(Queries {
        value: format!("histogram_quantile({quantile}, {}){scale}", buckets(&[])),
        // histogram_quantile never exceeds the highest finite bucket, however slow the requests are.
        overflow: Some(format!("max({}) < {quantile} * {total}", buckets(&["le!=\"+Inf\"".into()]))),
        total: Some(total),
        by_pod: by_pod(&selector, &selector.with("_bucket", &["le=\"+Inf\"".into()]), scope),
        buckets: slower_than.map(|slower_than| Buckets { query: buckets(&[]), slower_than, per_second }),
        ..Queries::default()
    })
}

/// Gives a series for each of the histogram's bucket edges.
pub fn edges(selector: &str, window: Span) -> Option<String> {
    let mut selector = parse_selector(selector)?;
    selector.name = selector.name.trim_end_matches("_bucket");
    Some(format!("count by (le) (last_over_time({}[{}]))", selector.with("_bucket", &[]), range(window)))
}

/// How much each series grew in the window. `increase()` alone misses a series that is born
/// non-zero, and what happened between the last window's last sample and this one's first.
fn growth(series: &str, window: Span) -> String {
    let window = range(window);
    let last = format!("last_over_time({series}[{window}])");
    let restarted = format!("increase({series}[{window}]) and resets({series}[{window}]) > 0");
    format!("({restarted}) or ({last} - last_over_time({series}[1h] offset {window}) >= 0) or {last}")
}

pub fn range(window: Span) -> String {
    format!("{}ms", window.0.max(1))
}

impl Matcher<'_> {
    fn text(&self) -> String {
        [self.label, self.operator, self.value].concat()
    }

    /// People write `5xx`, which as a regex matches no code and so would never see an error. `5..` matches both.
    fn with_status_classes(&self) -> String {
        let widen = |text: String, class: char| {
            text.replace(&format!("{class}xx"), &format!("{class}.."))
                .replace(&format!("{class}XX"), &format!("{class}.."))
        };
        let value =
            if self.operator.ends_with('~') { ('1'..='5').fold(self.value.into(), widen) } else { self.value.into() };
        [self.label, self.operator, &value].concat()
    }
}

impl Selector<'_> {
    fn with(&self, suffix: &str, extra: &[String]) -> String {
        let matchers: Vec<String> = self.matchers.iter().map(Matcher::text).chain(extra.iter().cloned()).collect();
        format!("{}{suffix}{{{}}}", self.name, matchers.join(","))
    }
}

fn split_name(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_:.".contains(c)).unwrap_or(text.len());
    (end > 0).then(|| (&text[..end], text[end..].trim_start()))
}

fn parse_selector(text: &str) -> Option<Selector<'_>> {
    let (name, labels) = split_name(text.trim_end())?;
    let matchers = if labels.is_empty() { labels } else { labels.strip_prefix('{')?.strip_suffix('}')? };
    Some(Selector { name, matchers: parse_matchers(matchers)? })
}

fn parse_matchers(mut rest: &str) -> Option<Vec<Matcher<'_>>> {
    let mut matchers = Vec::new();
    while !rest.trim().is_empty() {
        let (label, after) = split_name(rest)?;
        let operator = ["=~", "!~", "!=", "="].into_iter().find(|operator| after.starts_with(operator))?;
        let (value, after) = split_string(after[operator.len()..].trim_start())?;
        matchers.push(Matcher { label, operator, value });
        let after = after.trim_start();
        rest = if after.is_empty() { after } else { after.strip_prefix(',')? };
    }
    Some(matchers)
}

fn split_string(text: &str) -> Option<(&str, &str)> {
    let mut chars = text.char_indices();
    let (_, quote) = chars.next().filter(|(_, c)| "\"'`".contains(*c))?;
    while let Some((at, c)) = chars.next() {
        if c == quote {
            return Some(text.split_at(at + 1));
        } else if c == '\\' && quote != '`' {
            chars.next();
        }
    }
    None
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
            assert_eq!(counter(selector, "a=\"b\"", &over(1)).unwrap_err().0, "counter", "{selector}");
        }
        for errors in ["", "5..", "code=500", "error_type!=\"\""] {
            assert_eq!(counter("m", errors, &over(1)).unwrap_err().0, "errors", "{errors}");
        }
    }
}
