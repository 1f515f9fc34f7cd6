//! What a probe's series say of a gate that finds data, and may still be blind. None of it proves a fault.

use super::promql::{is_same_edge, would_match};
use super::quantity::show_exact;
use super::{Answers, Reading};
use crate::api::Gate;

const MAX_SHOWN_VALUES: usize = 12;
/// A healthy service's usual value for a label, and what a failure is then called.
const VOCABULARIES: [(&str, &[&str]); 4] =
    [("200", &["500"]), ("2xx", &["5xx"]), ("OK", &["Internal", "INTERNAL"]), ("0", &["13"])];

/// One thing that a probe found.
#[derive(Debug, PartialEq)]
pub struct Remark {
    pub message: String,
    /// A person should look at it.
    pub is_warning: bool,
}

/// For a counter, the values that its `errors` reads. For a histogram, a bound that is no bucket's edge.
pub fn remark(reading: &Reading) -> Option<Remark> {
    let (gate, answers) = (&reading.request.gate, reading.canary.as_ref().ok()?);
    let source = gate.prometheus.as_ref().filter(|_| !answers.label_values.is_empty())?;
    let (message, is_warning) = match &source.errors {
        Some(errors) => of_errors(&reading.request.render(errors).ok()?, answers)?,
        None => (off_edge(gate, &edges(gate, answers.label_values.iter().flat_map(|(_, edges)| edges)))?, true),
    };
    Some(Remark { message: format!("for {}, {message}", gate.name), is_warning })
}

fn of_errors(errors: &str, answers: &Answers) -> Option<(String, bool)> {
    let listed = answers.label_values.iter().filter(|(_, values)| !values.is_empty());
    let lists: Vec<String> = listed.map(|(label, values)| list(label, values)).collect();
    let lists = Some(lists.join(", and ")).filter(|lists| !lists.is_empty())?;
    if answers.value.is_some() {
        return Some((lists, false));
    }
    let is_usual = answers.label_values.iter().any(|(label, values)| speaks_alike(errors, label, values));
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
fn speaks_alike(errors: &str, label: &str, values: &[String]) -> bool {
    let linkerds = [("success", &["failure"][..])].into_iter().filter(|_| label == "classification");
    let is_http =
        |usual: &str, value: &str| usual == "200" && value.parse().is_ok_and(|code| (100..500).contains(&code));
    VOCABULARIES.into_iter().chain(linkerds).any(|(usual, failures)| {
        values.iter().any(|value| value == usual || is_http(usual, value))
            && failures.iter().any(|failure| would_match(errors, label, failure))
    })
}

/// The finite ones among a histogram's values of `le`, in seconds and in order.
pub fn edges<'a>(gate: &Gate, values: impl Iterator<Item = &'a String>) -> Vec<f64> {
    let in_millis = gate.prometheus.as_ref().is_some_and(|source| source.unit.as_deref() == Some("ms"));
    let edges = values.filter_map(|edge| edge.parse::<f64>().ok()).filter(|edge| edge.is_finite());
    let mut edges: Vec<f64> = edges.map(|edge| if in_millis { edge / 1000.0 } else { edge }).collect();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::tests::{p99, share};
    use crate::api::Prometheus;
    use crate::base::Time;

    fn remark_on(gate: &Gate, bad: Option<f64>, label: &str, values: &str) -> Option<(String, bool)> {
        let label_values = vec![(label.into(), values.split(' ').map(String::from).collect())];
        let canary = Ok(Answers { value: bad, label_values, ..Answers::default() });
        let request = crate::analysis::probe(gate, &Default::default(), Time(0));
        remark(&Reading { request, canary, stable: None }).map(|remark| (remark.message, remark.is_warning))
    }

    #[test]
    fn errors_that_never_matched_are_a_warning_unless_the_values_show_that_they_would() {
        let cases = [
            (
                "status='error'",
                None,
                "failed ok",
                "status has had the values failed, ok, and none has ever matched status='error': check",
                true,
            ),
            ("status=~'5..'", None, "ok", "and none has ever matched status=~'5..': check", true),
            ("status=~'5'", None, "200 404", "and none has ever matched status=~'5': check", true),
            ("status=~'5..'", None, "", "no series has the label status", true),
            ("status=~'5xx'", None, "204 404", "status has had the values 204, 404, and none has ever matched", false),
            ("status!='OK'", None, "OK", "and none has ever matched", false),
            (
                "status='failed'",
                Some(0.0),
                "failed ok",
                "for success-rate, status has had the values failed, ok",
                false,
            ),
        ];
        for (errors, bad, values, want, is_warning) in cases {
            let source = Prometheus { counter: Some("c".into()), errors: Some(errors.into()), ..Prometheus::default() };
            let remark = remark_on(&Gate { prometheus: Some(source), ..share() }, bad, "status", values).unwrap();
            assert!(remark.0.contains(want) && remark.1 == is_warning, "{remark:?}");
        }
    }

    #[test]
    fn a_bound_between_micrometers_edges_is_a_warning() {
        let want = "for success-rate, 500ms is not a bucket's edge, so a value near it is a guess: use 447.392426ms or 536.870911ms";
        assert_eq!(remark_on(&p99(), Some(0.1), "le", "+Inf 0.447392426 0.536870911"), Some((want.into(), true)));
        assert_eq!(remark_on(&p99(), Some(0.1), "le", "+Inf 0.447392426 0.5"), None);
    }
}
