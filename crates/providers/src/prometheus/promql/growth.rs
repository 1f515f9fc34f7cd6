//! How much each series of a shorthand grew in a window.

use super::selector::{Selector, label};
use super::{Scope, range};
use haldane_base::Span;

/// Prometheus takes a series with no sample for this long to be gone, so by then each pod has been scraped.
const LONGEST_SCRAPE_INTERVAL: Span = Span::secs(300);

/// What a series' samples are.
#[derive(Clone, Copy, PartialEq)]
pub enum Samples {
    Numbers,
    NativeHistograms,
}

/// The PromQL for how much each of `series` grew in the window. It is a part of `whole`, the selector as it was written.
///
/// `increase()` alone misses a series that is born non-zero, and what happened between the last window's last sample
/// and this one's first.
pub fn growth(series: &Selector, whole: &Selector, samples: Samples, scope: &Scope) -> String {
    let since_warm_up = scope.since_warm_up.filter(|&since| since - scope.window < LONGEST_SCRAPE_INTERVAL);
    let since_replaced = scope.since_replaced.filter(|&since| since - scope.window < Span::secs(3600));
    let (window, lookback) = (
        range(scope.window),
        since_warm_up.or(since_replaced).map_or("1h".into(), |since| range(since - scope.window)),
    );
    let last = format!("last_over_time({series}[{window}])");
    let baseline = format!("last_over_time({series}[{lookback}] offset {window})");
    let increase = format!("increase({series}[{window}])");
    let mut cases = vec![format!("({increase} and resets({series}[{window}]) > 0)")];
    cases.push(match samples {
        Samples::Numbers => format!("({last} - {baseline} >= 0)"),
        Samples::NativeHistograms => {
            format!("(({last} - {baseline}) and histogram_count({last}) >= histogram_count({baseline}))")
        }
    });
    if let Some(since) = since_warm_up {
        let since_first = match samples {
            Samples::Numbers => format!("{last} - min_over_time({series}[{window}])"),
            Samples::NativeHistograms => format!("{increase} or 0 * {last}"),
        };
        let from_warm_up = format!("last_over_time({series}[1h] offset {})", range(since));
        let in_first_scrape = in_first_scrape(series, whole, since, scope);
        cases.push(format!("(({since_first}) and ({from_warm_up} or {in_first_scrape}) unless {baseline})"));
    }
    cases.push(last);
    cases.join(" or ")
}

/// The series that were in their pod's first scrape after a warm-up, whose sample holds requests from inside it.
/// One that was born later has fewer samples than the others, and all its requests count.
fn in_first_scrape(series: &Selector, whole: &Selector, since_warm_up: Span, scope: &Scope) -> String {
    let (since, target) = (range(since_warm_up), format!("job, instance, {}", label(scope.pod_label(whole))));
    // With its probes, a pod has a series at every scrape.
    let matchers = whole.matchers.iter().filter(|matcher| !matcher.is_negative()).cloned().collect();
    let any = Selector { name: series.name.clone(), matchers };
    format!(
        "count_over_time({series}[{since}]) == on ({target}) group_left () max by ({target}) (count_over_time({any}[{since}]))"
    )
}
