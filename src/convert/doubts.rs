//! What in one of their metrics would not gate here as its author meant.

use regex::Regex;

use super::{Conversion, TO_MEND};
use haldane_api::Metric;

fn has(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
}

/// Notes each doubt about a converted metric's query and conditions.
pub fn note(conversion: &mut Conversion, metric: &Metric) {
    let written = serde_json::json!(metric);
    let Some(query) = written["prometheus"]["query"].as_str() else { return };
    let (pass_if, fail_if) =
        (metric.pass_if.as_deref().unwrap_or_default(), metric.fail_if.as_deref().unwrap_or_default());
    let (name, conditions) = (&metric.name, format!("{pass_if} {fail_if}"));
    let passed_on_nothing = has(r"len\(result\)\s*(==\s*0|<\s*1)|default\(result", pass_if)
        || (pass_if.is_empty() && has(r"len\(result\)\s*(>|!=)\s*0", fail_if));
    let is_upper_bound = has(r"[\])]\s*(<|==\s*0)", &pass_if.replace("len(result)", "")) || has(r"\]\s*>", fail_if);
    let has_fallback = has(r"\bor\b", query);
    if passed_on_nothing && !conditions.replace("len(result)", "").contains("result") {
        conversion.note(TO_MEND, format!("{name}: only an empty result passes it, and no data never passes here: have the query count them, and compare result[0]"));
    } else if passed_on_nothing && is_upper_bound && !has_fallback && !query.contains("histogram_quantile") {
        let cure = "add ` or 0 * TOTAL` to the count, where TOTAL is the same sum over all requests";
        conversion.note(
            TO_MEND,
            format!("{name}: with no errors its query may find no series, and no data never passes here: {cure}"),
        );
    } else if passed_on_nothing {
        conversion.note(
            name,
            "its condition passed on no data, which now holds the release: see that the canary gets requests",
        );
    }
    if has(r"\bor\s+(on\s*\(\s*\)\s*)?vector\([^()]*\)\s*$|clamp_min\(", query) {
        conversion.note(
            name,
            "its query has a value even with no requests, so a canary that gets none, or is not scraped, can pass",
        );
    }
    if has(r"\bresult\s*[<>]", &conditions) && !has(r"^\s*scalar\(", query) {
        conversion.note(
            TO_MEND,
            format!("{name}: Prometheus gives a list, so its condition can never be judged: write result[0]"),
        );
    }
    if has(r#"\b(service|app|job)\s*=~?\s*"\{\{ workload \}\}""#, query) {
        let cure = r#"use pod=~"{{ pods }}""#;
        conversion.note(
            TO_MEND,
            format!("{name}: {{{{ workload }}}} is a name such as web-v7, which no such label has: {cure}"),
        );
    }
}
