//! The queries of the `histogram` shorthand, for classic and for native histograms.

use super::growth::Samples;
use super::selector::{Matcher, Selector};
use super::{CountQueries, SELECTOR_HINT, Scope, Writer};
use crate::{Queries, Slow, is_same_edge};
use haldane_base::{Fault, Span, fault};

/// The query for a histogram's buckets, and where slow requests begin.
/// The edges are compared here, since PromQL cannot tell that `1` is `1.0`, nor find the nearest.
#[derive(Clone, Debug, PartialEq)]
pub struct Buckets {
    pub query: String,
    pub(super) slower_than: f64,
    pub(super) per_second: f64,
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
    let (native, classic) = selectors(selector).ok_or_else(|| fault("histogram", SELECTOR_HINT))?;
    let (scale, per_second) = if in_millis { (" / 1000", 1000.0) } else { ("", 1.0) };
    let histogram = Histogram { quantile, scale, per_second, slower_than };
    let by_pod = |writer: &Writer, by: &str| histogram.buckets(writer, Some(by)).map(CountQueries::Histogram);
    let native = scope.queries(&native, Samples::NativeHistograms, |writer| histogram.native(writer), by_pod);
    let classic = scope.queries(&classic, Samples::Numbers, |writer| histogram.classic(writer), by_pod);
    Ok(Queries { native: Some(Box::new(native)), ..classic })
}

/// What is asked of a histogram.
struct Histogram<'a> {
    quantile: &'a str,
    /// What follows a query to turn its value into seconds.
    scale: &'a str,
    /// How many of the buckets' unit make a second.
    per_second: f64,
    slower_than: Option<f64>,
}

impl Histogram<'_> {
    fn native(&self, writer: &Writer) -> Queries {
        let (quantile, sum, total) = (self.quantile, format!("sum({})", writer.growth(&[])), writer.total(&[vec![]]));
        let value = format!("histogram_quantile({quantile}, {sum})");
        Queries {
            // Only one with custom buckets has a last edge. The margin is for rounding.
            overflow: Some(format!("{} < ({quantile} - 1e-6) * {total}", up_to(&format!("scalar({value})"), &sum))),
            value: value + self.scale,
            by_pod: writer.by_pod(&[vec![]]),
            total: Some(total),
            buckets: self.buckets(writer, None),
            ..Queries::default()
        }
    }

    fn classic(&self, writer: &Writer) -> Queries {
        let by_edge = |more: &[Matcher]| format!("sum by (le) ({})", writer.growth(more));
        let (all, finite) = ([vec![Matcher::new("le", "=", "+Inf")]], [Matcher::new("le", "!=", "+Inf")]);
        let (quantile, total) = (self.quantile, writer.total(&all));
        Queries {
            value: format!("histogram_quantile({quantile}, {}){}", by_edge(&[]), self.scale),
            // histogram_quantile never exceeds the highest finite bucket, however slow the requests are.
            overflow: Some(format!("max({}) < {quantile} * {total}", by_edge(&finite))),
            total: Some(total),
            by_pod: writer.by_pod(&all),
            label_values: Vec::from_iter(writer.scope.lists_values.then(|| writer.label_values("le"))),
            buckets: self.buckets(writer, None),
            ..Queries::default()
        }
    }

    /// The query that counts slow requests, for each value of the label `by` if there is one.
    fn buckets(&self, writer: &Writer, by: Option<&str>) -> Option<Buckets> {
        let (slower_than, growth) = (self.slower_than?, writer.growth(&[]));
        let query = match writer.samples {
            Samples::Numbers => format!("sum by (le{}) ({growth})", by.map(|by| format!(", {by}")).unwrap_or_default()),
            Samples::NativeHistograms => {
                let sum = by.map_or_else(|| format!("sum({growth})"), |by| format!("sum by ({by}) ({growth})"));
                let edge = (slower_than * self.per_second).to_string();
                let bucket =
                    |count: &str, edge: &str| format!("label_replace({count}, \"le\", \"{edge}\", \"\", \"\")");
                format!("{} or {}", bucket(&up_to(&edge, &sum), &edge), bucket(&writer.requests(sum.clone()), "+Inf"))
            }
        };
        Some(Buckets { query, slower_than, per_second: self.per_second })
    }
}

/// The requests of a sum of native histograms that took up to `edge`.
fn up_to(edge: &str, sum: &str) -> String {
    format!("histogram_fraction(-Inf, {edge}, {sum}) * histogram_count({sum})")
}

/// Those of a native histogram, and those of a classic one's buckets.
fn selectors(written: &str) -> Option<(Vec<Selector>, Vec<Selector>)> {
    let both = |selector: &Selector| {
        let name = selector.name.trim_end_matches("_bucket");
        (selector.named(name), selector.named(format!("{name}_bucket")))
    };
    Some(Selector::parse_all(written)?.iter().map(both).unzip())
}

/// The query that gives a series for each of a classic histogram's bucket edges.
pub fn edges(selector: &str, window: Span) -> Option<String> {
    let (selectors, scope) = (&selectors(selector)?.1, &Scope { window, ..Scope::default() });
    Some(Writer { selectors, samples: Samples::Numbers, scope }.label_values("le").query)
}
