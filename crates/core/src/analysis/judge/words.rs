//! What the judge has found, for people. No decision reads it.

use statrs::distribution::{ContinuousCDF, LogNormal};

use super::{PATIENCE, progress, routes};
use crate::analysis::quantity::{show, show_exact};
use haldane_api::{Counts, Finding, Gate, JudgeStatus, RouteSuspicion, Unit};

/// Fills in the status's ratio, its interval and its message.
pub fn describe(gate: &Gate, status: &mut JudgeStatus, edge: Option<f64>, shortfall: Option<f64>) {
    let (canary, stable) = (status.canary, status.stable);
    status.ratio = Some(canary.share() / stable.share()).filter(|ratio| ratio.is_finite());
    (status.ratio_low, status.ratio_high) = interval(canary, stable);
    let ratio = match (status.ratio, status.ratio_low, status.ratio_high) {
        (Some(ratio), Some(low), Some(high)) => {
            format!(", {} times as many (95% interval {} to {})", rough(ratio), rough(low), rough(high))
        }
        (None, Some(low), _) => format!(", at least {} times as many (97.5% sure)", rough(low)),
        _ => String::new(),
    };
    let bad = edge.map_or("bad".into(), |edge| format!("over {}", show_exact(gate.unit, edge)));
    let share = |side: Counts| show(Unit::Percent, side.share());
    let found =
        format!("{} of {:.0} requests {bad} against stable's {}{ratio}", share(canary), canary.total, share(stable));
    let [to_rollback, to_pass] = progress(status).map(|part| (part * 100.0).floor());
    let suspicion = if to_rollback > 0.0 { format!(" and {to_rollback}% to a rollback") } else { String::new() };
    status.message = match (status.finding, shortfall) {
        _ if let Some(route) = routes::worse(status) => {
            format!("the judge finds it worse on the route {}: {}", route.name, on_route(route))
        }
        (Finding::Weighing, _) if let Some(route) = routes::suspected(status).filter(|_| routes::holds(status)) => {
            format!(
                "the judge suspects the route {}, and is {to_rollback}% of the way to a rollback: {}",
                route.name,
                on_route(route)
            )
        }
        (Finding::Worse, _) => format!("the judge finds it worse: {found}"),
        (Finding::Trusted, _) => format!("the judge passes it: {found}"),
        (Finding::TooThin, Some(shortfall)) => format!(
            "traffic is too thin for the judge, so the bounds decide: it needs {} times as much to pass within {PATIENCE} readings, and has {found}{}",
            rough((shortfall * 10.0).ceil() / 10.0),
            if stable.total < canary.total {
                format!(". Stable has only {:.0} requests", stable.total)
            } else {
                String::new()
            }
        ),
        _ => format!("the judge is {to_pass}% of the way to a pass{suspicion}: {found}"),
    };
    if let Some(label) = gate.route_label.as_ref().filter(|_| status.route_count == Some(0)) {
        status.message += &format!(". No series has the label {label}, so no route is judged");
    }
    match routes::suspected(status).filter(|_| routes::worse(status).is_none()) {
        Some(route) if status.finding == Finding::Worse => {
            status.message += &format!(". It suspects the route {}: {}", route.name, on_route(route));
        }
        Some(route) if !routes::holds(status) => {
            let (name, verdicts, found) = (&route.name, routes::PATIENCE, on_route(route));
            status.message += &format!(
                ". The route {name} is undecided after {verdicts} verdicts, and no longer holds the gate: {found}"
            );
        }
        _ => {}
    }
}

fn on_route(RouteSuspicion { canary, stable, .. }: &RouteSuspicion) -> String {
    let against = match stable.total > 0.0 {
        true => format!(" against stable's {}", show(Unit::Percent, stable.share())),
        false => ", and stable has had none there".into(),
    };
    format!("{} of {:.0} requests bad{against}", show(Unit::Percent, canary.share()), canary.total)
}

/// The Katz interval, with half a request added to each count so that none is 0.
fn interval(canary: Counts, stable: Counts) -> (Option<f64>, Option<f64>) {
    let parts =
        |side: Counts| ((side.bad + 0.5) / (side.total + 0.5), 1.0 / (side.bad + 0.5) - 1.0 / (side.total + 0.5));
    let ((ours, our_variance), (theirs, their_variance)) = (parts(canary), parts(stable));
    let ratio = LogNormal::new((ours / theirs).ln(), (our_variance + their_variance).sqrt()).ok();
    let end = |at: f64| Some(ratio?.inverse_cdf(at)).filter(|end| end.is_finite() && stable.total > 0.0);
    let high = end(0.975).filter(|_| stable.bad > 0.0);
    if canary.bad > 0.0 { (end(0.025), high) } else { ((stable.bad > 0.0).then_some(0.0), high) }
}

fn rough(number: f64) -> String {
    let step = if number < 1.0 {
        100.0
    } else if number < 10.0 {
        10.0
    } else {
        1.0
    };
    show(Unit::Number, (number * step).round() / step)
}
