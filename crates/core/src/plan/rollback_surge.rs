//! `spec.rollbackSurge`

use crate::rollout::Amount;
use haldane_api::{CanarySpec, Scalar};
use haldane_base::{Fault, fault};

/// The surge that the Canary gives its rollbacks, if it gives any.
pub fn read(spec: &CanarySpec) -> Result<Option<Amount>, Fault> {
    let Some(Scalar(text)) = &spec.rollback_surge else { return Ok(None) };
    let whole = |digits: &str, most| digits.trim().parse().ok().filter(|number| (1..=most).contains(number));
    let amount = match text.trim().strip_suffix('%') {
        Some(percent) => whole(percent, 100).map(Amount::Percent),
        None => whole(text, 1_000_000).map(Amount::Pods),
    };
    amount
        .map(Some)
        .ok_or(fault("spec.rollbackSurge", "write a number of pods from 1, or a whole percentage from 1% to 100%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_pods_or_a_percentage_and_never_nothing() {
        use Amount::{Percent, Pods};
        let cases = [("3", Some(Pods(3))), ("100%", Some(Percent(100))), (" 25 %", Some(Percent(25)))];
        for (text, want) in
            cases.into_iter().chain(["0", "0%", "101%", "-1", "2.5", "all", ""].map(|text| (text, None)))
        {
            let spec = CanarySpec { rollback_surge: Some(text.into()), ..CanarySpec::default() };
            assert_eq!(read(&spec).ok(), want.map(Some), "{text}");
        }
    }
}
