//! How the route stands, for the gates and for people.

use super::{admits, planned, settled, weight};
use crate::plan::Problem;
use crate::rollout::batch::Set;
use crate::rollout::goal::Goal;
use crate::rollout::{Draft, Observed, Target};
use haldane_api::{Plan, Reason, Routing, Sides};
use haldane_base::Span;

/// What is wrong with a route that the Canary no longer names must not keep the new one from taking its place.
pub(in crate::rollout) fn problem(seen: &Observed, target: &Target, plan: &Plan) -> Option<Problem> {
    let (read, named) = seen.router.routing.as_ref().zip(plan.routing.as_ref())?;
    too_slow(named, target.deadline).or_else(|| seen.router.problem.clone().filter(|_| read.has_objects_of(named)))
}

/// A batch may wait for two changes to settle, besides its pods.
pub fn too_slow(routing: &Routing, deadline: Span) -> Option<Problem> {
    let least = routing.settle_time() * 3;
    let message = format!(
        "spec.routing.settleTime: with {}, a batch could miss the Deployment's deadline of {deadline}: shorten it, or raise progressDeadlineSeconds to {}",
        routing.settle_time(),
        least.rounded().as_secs_f64()
    );
    (deadline < least).then(|| Problem::new(Reason::InvalidSpec, message))
}

/// What the route is waiting for, if anything.
pub(in crate::rollout) fn delay(draft: &mut Draft, sets: &[Set]) -> Option<String> {
    // It may be a route that the Canary no longer names, of which nothing else would tell.
    let router = &draft.seen.router;
    if let Some(refusal) = router.problem.as_ref().filter(|_| router.has_sides.and(router.has_split).is_none()) {
        return Some(refusal.message.clone());
    }
    let Some(route) = draft.status.route.clone() else {
        return planned(&draft.status).map(|routing| format!("the route to {} is being set up", routing.service));
    };
    let (settled, service) = (settled(draft, &route), &route.routing.service);
    let change = match route.split {
        Some(split) => format!("a weight of {}% for the canary", split.weight),
        None => "the route as you wrote it".into(),
    };
    Some(match &router.refusal {
        Some(refusal) if route.split_at.is_none() && router.has_split == Some(true) => {
            format!("waiting for the router to accept {change}: {refusal}")
        }
        _ if route.sides_at.is_none() && !route.closing => {
            format!("writing the Services {service}-stable and {service}-canary")
        }
        _ if route.split_at.is_none() => format!("writing {change}"),
        _ if !settled.split => format!("waiting for {change} to reach the proxies"),
        _ if route.closing => format!("removing the Services {service}-stable and {service}-canary"),
        _ if !settled.sides => {
            format!("waiting for the Services {service}-stable and {service}-canary to reach the proxies")
        }
        _ => match weight::endpoints_lag(draft, &route, sets) {
            Some(leg) => {
                format!("waiting for ready pods to show in the endpoints of {}", route.routing.service_for(leg))
            }
            None if draft.status.is_releasing() && !admits(&draft.status) => {
                "the new pods start once stable has all the traffic".into()
            }
            None => return None,
        },
    })
}

/// Whether the canary's Service is its alone, and is asked for the phase's share. While a broken stable
/// keeps an earlier canary in place, the pod ratio has to do.
pub(in crate::rollout) fn has_phase_weight(draft: &Draft, target: &Target, goal: &Goal) -> bool {
    let status = &draft.status;
    let (Some(route), Some(share)) = (&status.route, goal.weight) else { return true };
    let is_bypassed = route.sides == Some(Sides::WIDE) && weight::has_leavers(status, route, &goal.sets);
    let wanted = weight::wanted(draft, target, route, goal, None);
    is_bypassed || (route.split == Some(wanted) && wanted.matching && wanted.weight >= share)
}

/// Each Service's share of the requests, with the revision that it selects.
pub(in crate::rollout) fn shares(draft: &Draft) -> Vec<(u32, Option<u32>)> {
    let sides = draft.status.route.as_ref().and_then(|route| route.sides);
    match sides.zip(draft.seen.router.weight) {
        Some((sides, weight)) => vec![(100_u32.saturating_sub(weight), sides.stable), (weight, sides.canary)],
        None => vec![(100, None)],
    }
}
