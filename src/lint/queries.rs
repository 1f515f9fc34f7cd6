//! The faults of a gate that is valid: it will run, and may not measure what its author thinks.

use super::Rule;
use haldane_api::{Gate, MetricStatus, Shorthand};
use haldane_base::Time;
use haldane_core::analysis::{self, Queries, Subject};
use haldane_core::plan::example_subject;
use haldane_providers::Facts;

/// The cure for a query that does not tell the sides apart.
pub const SAME_QUERY: &str = "it asks the same of canary and stable, so stable's traffic hides a bad canary: use {{ pods }}, {{ workload }} or {{ labels.KEY }}";

/// Whether a metric that counts asks the same whichever side is on trial, and does not name the canary in its own words.
/// A condition is never compared with stable, so its query is rendered for each side in turn.
pub fn reads_whole_service(gate: &Gate) -> bool {
    let subject = example_subject(gate);
    let swapped = Subject { canary: subject.stable.clone().unwrap_or_default(), ..subject.clone() };
    let ask =
        |subject| analysis::request(gate, &MetricStatus::default(), subject, Time::default()).canary_queries().ok();
    let (Some(asked), true) = (ask(&subject), gate.web.is_none() && !gate.advisory) else { return false };
    let mut texts = [&asked.value].into_iter().chain(asked.named.iter().map(|(_, query)| query));
    !texts.any(|text| text.contains("canary") || text.contains("preview")) && ask(&swapped).as_ref() == Some(&asked)
}

/// Each rule that the gate's queries break, with the provider's field at fault and its cure.
pub fn faults(gate: &Gate) -> Vec<(Rule, &'static str, String)> {
    let end = Time(0) + Facts::WINDOW + gate.lag;
    let request = analysis::request(gate, &MetricStatus::default(), &example_subject(gate), end);
    let (Some(source), Ok(Queries { value, total, .. })) = (gate.source(), request.canary_queries()) else {
        return Vec::new();
    };
    let field = match gate.shorthand() {
        Some(Shorthand::Counter) => "counter",
        Some(Shorthand::Histogram { .. }) => "histogram",
        None if gate.is_share() => "bad",
        None => "query",
    };
    let mut faults = Vec::from_iter(analysis::foreign_label(source).map(|cure| (Rule::ForeignLabel, field, cure)));
    // A total that refers to other queries may differ through them.
    let stands_alone =
        |queries: &Queries| queries.call.is_none() && queries.named.is_empty() && queries.data.is_empty();
    let same_field = match request.stable_queries() {
        None if gate.conditions.is_none() => Some(field),
        None if reads_whole_service(gate) => Some(field),
        Some(Ok(stable)) if total.is_some() && stable.total == total && stands_alone(&stable) => Some("total"),
        _ => None,
    };
    faults.extend(same_field.map(|field| (Rule::SameQuery, field, SAME_QUERY.into())));
    // A shorthand's total is ours, and has no fault that its selector lacks.
    let total = total.filter(|_| source.common().total.is_some());
    let mut facts = |field: &'static str, query: &str| {
        let facts = source.facts(query).map_err(|error| faults.push((Rule::Promql, field, error.to_string()))).ok()?;
        if let Some(range) = facts.fixed_range {
            let cure = "overlaps or skips readings, so one blip can breach several times: use [{{ window }}]";
            faults.push((Rule::FixedRange, field, format!("the fixed range [{range}] {cure}")));
        }
        if facts.is_instant {
            let cure = "it has no window, so one old sample can pass every reading, and what happens between two is missed: \
                use max_over_time(…[{{ window }}]) or the like";
            faults.push((Rule::NoWindow, field, cure.into()));
        }
        if let Some((written, regex)) = facts.misread_codes.as_ref().filter(|_| !gate.is_shorthand()) {
            let cure = format!("`{written}` is a regular expression, and matches no such code: write {regex}");
            faults.push((Rule::StatusCodes, field, cure));
        }
        Some(facts)
    };
    let (value, total) = (facts(field, &value).unwrap_or_default(), total.and_then(|total| facts("total", &total)));

    if let Some(matcher) = source.doubtful_codes(&request) {
        faults.push((Rule::StatusCodes, "errors", format!("`{matcher}` matches no HTTP code: write 5.. for those")));
    }
    if value.has_quantile && gate.conditions.is_none() && !gate.counts_requests() {
        let cure = "a quantile of a few requests is their slowest, and rolls good releases back: add `total`";
        faults.push((Rule::QuantileTotal, field, cure.into()));
    }
    if let Some(Facts { filters, any_value, .. }) = total.filter(|_| gate.is_share()) {
        let is_in_total = |(name, _): &&(String, String)| filters.contains(&(name.clone(), String::new()));
        for (_, label) in value.filters.difference(&filters).filter(is_in_total) {
            let why = format!("`bad` filters on {label} and it does not, so a wrong name scores 100% for ever");
            faults.push((Rule::TotalLabels, "total", format!("{why}: add {label}{any_value}")));
        }
    }
    faults
}
