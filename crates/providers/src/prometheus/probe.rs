//! What a probe's series say of a gate that finds data, and may still be blind. None of it proves a fault.

use super::Prometheus;
use super::promql::would_match;
use crate::{Answers, Gate, Remark, Request, is_same_edge};
use haldane_base::quantity::show_exact;

const MAX_SHOWN_VALUES: usize = 12;
/// A healthy service's usual value for a label, and what a failure is then called.
const KNOWN_CODES: [(&str, &[&str]); 4] =
    [("200", &["500"]), ("2xx", &["5xx"]), ("OK", &["Internal", "INTERNAL"]), ("0", &["13"])];

/// For a counter, the values that its `errors` reads. For a histogram, a bound that is no bucket's edge.
pub fn remark(source: &Prometheus, request: &Request, answers: &Answers) -> Option<Remark> {
    let gate = &request.gate;
    let (message, is_warning) = match &source.errors {
        Some(_) if let Some(missing) = missing_route_label(gate, answers) => (missing, true),
        Some(errors) => of_errors(&request.render(errors).ok()?, answers)?,
        None => (off_edge(gate, &edges(source, answers.label_values.iter().flat_map(|(_, edges)| edges)))?, true),
    };
    Some(Remark { message: format!("for {}, {message}", gate.name), is_warning })
}

fn missing_route_label(gate: &Gate, answers: &Answers) -> Option<String> {
    let label = gate.route_label.as_ref().filter(|_| answers.counts_by_route.keys().eq([""]))?;
    Some(format!(
        "no series has the label {label}, so no route is judged: correct judge.by, or the argument routeLabel"
    ))
}

fn of_errors(errors: &str, answers: &Answers) -> Option<(String, bool)> {
    let listed = answers.label_values.iter().filter(|(_, values)| !values.is_empty());
    let lists: Vec<String> = listed.map(|(label, values)| list(label, values)).collect();
    let lists = Some(lists.join(", and ")).filter(|lists| !lists.is_empty())?;
    if answers.value.is_some() {
        return Some((lists, false));
    }
    let is_usual = answers.label_values.iter().any(|(label, values)| uses_known_codes(errors, label, values));
    let cure = if is_usual { "" } else { ": check that this is how the service names a failure" };
    Some((format!("{lists}, and none has ever matched {errors}{cure}"), !is_usual))
}

fn list(label: &str, values: &[String]) -> String {
    let values: Vec<&str> = values.iter().map(String::as_str).filter(|value| !value.is_empty()).collect();
    let (shown, others) = values.split_at(values.len().min(MAX_SHOWN_VALUES));
    match others.len() {
        _ if shown.is_empty() => format!("no series has the label {label}"),
        0 => format!("{label} has had the values {}", shown.join(", ")),
        more => format!("{label} has had the values {} and {more} more", shown.join(", ")),
    }
}

/// Whether the service's values and `errors` are of one well-known set, so that it has merely had no failure.
fn uses_known_codes(errors: &str, label: &str, values: &[String]) -> bool {
    let linkerds = [("success", &["failure"][..])].into_iter().filter(|_| label == "classification");
    let is_http =
        |usual: &str, value: &str| usual == "200" && value.parse().is_ok_and(|code| (100..500).contains(&code));
    KNOWN_CODES.into_iter().chain(linkerds).any(|(usual, failures)| {
        values.iter().any(|value| value == usual || is_http(usual, value))
            && failures.iter().any(|failure| would_match(errors, label, failure))
    })
}

/// The finite values among a histogram's `le`, in seconds and in order.
pub fn edges<'a>(source: &Prometheus, values: impl Iterator<Item = &'a String>) -> Vec<f64> {
    let edges = values.filter_map(|edge| edge.parse::<f64>().ok()).filter(|edge| edge.is_finite());
    let mut edges: Vec<f64> = edges.map(|edge| if source.is_in_millis() { edge / 1000.0 } else { edge }).collect();
    edges.sort_by(f64::total_cmp);
    edges.dedup();
    edges
}

/// Says so if the gate's `max` is none of these edges.
pub fn off_edge(gate: &Gate, edges: &[f64]) -> Option<String> {
    let max = gate.max.filter(|max| !edges.is_empty() && !edges.iter().any(|edge| is_same_edge(*edge, *max)))?;
    let near = [edges.iter().rfind(|&&edge| edge < max), edges.iter().find(|&&edge| edge > max)];
    let near: Vec<String> = near.into_iter().flatten().map(|&edge| show_exact(gate.unit, edge)).collect();
    Some(format!(
        "{} is not a bucket's edge, so a value near it is a guess: use {}",
        show_exact(gate.unit, max),
        near.join(" or ")
    ))
}
