//! What a probe says of a gate that finds data, and may still miss failures. None of it proves a fault.

use super::{Reading, Remark};
pub use haldane_providers::prometheus::probe::off_edge;

/// What the gate's provider makes of a probe's answers, if anything.
pub fn remark(reading: &Reading) -> Option<Remark> {
    reading.request.gate.source()?.remark(&reading.request, reading.canary.as_ref().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Answers;
    use crate::analysis::tests::{p99, share};
    use haldane_api::{Gate, Prometheus};
    use haldane_base::Time;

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
