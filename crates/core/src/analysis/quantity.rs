//! Values and bounds as people read them.

use haldane_api::Gate;
pub use haldane_base::quantity::*;

/// What a gate asks of its metric, such as `at least 99%`.
pub fn show_bound(gate: &Gate) -> String {
    if let Some(conditions) = &gate.conditions {
        let fails = conditions.fail_if.as_ref().map(|condition| format!("not {condition}"));
        return conditions.pass_if.iter().cloned().chain(fails).collect::<Vec<_>>().join(", and ");
    }
    let show = |value| show_exact(gate.unit, value);
    let bound = match (gate.min, gate.max) {
        (Some(min), Some(max)) => format!("{} to {}", show(min), show(max)),
        (Some(min), None) => format!("at least {}", show(min)),
        (None, max) => format!("at most {}", show(max.unwrap_or(f64::INFINITY))),
    };
    let margin = gate.versus_stable.map(|margin| format!(", within {} of stable", show_exact(Unit::Percent, margin)));
    format!("{bound}{}{}", margin.unwrap_or_default(), if gate.judge.is_some() { ", judged" } else { "" })
}

/// A quantile as `histogram_quantile` gives it, where the bad requests are between `edge` and twice that.
pub fn quantile(quantile: f64, edge: f64, haldane_api::Counts { bad: slow, total }: haldane_api::Counts) -> f64 {
    let (rank, quick) = (quantile * total, total - slow);
    if rank <= quick { edge * rank / quick } else { edge + edge * (rank - quick) / slow }
}
