//! The route's life: set up before a canary has pods, kept in step with them, and put back at the end.
//!
//! Each change is stored, then written, then seen, and only then, after the routing's settle time, relied on.

mod balance;
mod standing;
mod weight;

pub use balance::overloads;
pub use standing::too_slow;
pub(super) use standing::{delay, has_phase_weight, problem, shares};

use super::batch::{Move, Set};
use super::goal::Goal;
use super::{Draft, Status, Target, Write};
use haldane_api::{Leg, Reason, Route, Routing, Sides, Split};
use haldane_base::{Span, Time};

/// How long, on top of its settle times, a router is waited for before it is worked around.
const PATIENCE: Span = Span::secs(10);
/// A router that never accepts the user's own route again must not keep our Services for ever.
const LAST_PATIENCE: Span = Span::secs(300);

/// Which of the route's two parts have had their time to reach the proxies.
#[derive(Clone, Copy)]
struct Settled {
    sides: bool,
    split: bool,
}

fn planned(status: &Status) -> Option<&Routing> {
    status.plan()?.routing.as_deref()
}

/// The routing for a `haldane rollback` of a finished release, while the version that it replaces has pods.
fn of_undo<'a>(draft: &'a Draft, sets: &[Set]) -> Option<&'a Routing> {
    let status = &draft.status;
    let is_undoing = status.is_rolling_back() && status.rollback()?.reason == Reason::Undone;
    let has_pods = sets.iter().any(|set| set.owner.is(status.canary_number()) && set.pods.replicas > 0);
    let routing = draft.seen.plan.as_ref().ok()?.routing.as_deref();
    routing.filter(|_| is_undoing && has_pods && !status.is_forced() && !draft.seen.deleting)
}

/// Whether the canary may have pods. Until the route keeps requests from them, they would get the pod ratio.
pub fn admits(status: &Status) -> bool {
    match &status.route {
        None => planned(status).is_none(),
        Some(route) => !route.closing && route.admitted == status.canary_number(),
    }
}

/// Notes what the cluster now shows of what was asked.
pub(super) fn acknowledge(draft: &mut Draft) {
    let (router, now) = (&draft.seen.router, draft.now);
    let Some(mut route) = draft.status.route.take() else { return };
    let was_taken = route.split_at.is_some();
    let mark = |at: Option<Time>, holds: Option<bool>| holds.map_or(at, |holds| holds.then(|| at.unwrap_or(now)));
    let awaits_router = route.split.is_none() && !was_taken && router.refusal.is_some();
    route.put_back_at = mark(route.put_back_at, router.has_split).filter(|_| awaits_router);
    let is_given_up = route.put_back_at.is_some_and(|at| draft.reached(at + LAST_PATIENCE));
    let is_excused = route.split.is_none() && (was_taken || is_given_up);
    let lost_sides = route.sides_at.is_some() && route.sides.is_some() && router.has_sides == Some(false);
    route.sides_at = mark(route.sides_at, router.has_sides);
    route.split_at = mark(route.split_at, router.has_split.map(|has| has && (router.refusal.is_none() || is_excused)));
    if was_taken && route.split.is_some() && router.has_split == Some(false) {
        let message = format!(
            "the route to {} was changed or applied again, so its weights are written again",
            route.routing.service
        );
        draft.warn(Reason::RouteReset, message);
    } else if lost_sides {
        let message = format!(
            "{} or one of its sides was changed or deleted, so the sides are made again",
            route.routing.service
        );
        draft.warn(Reason::RouteReset, message);
    }
    draft.status.route = Some(route);
}

fn settled(draft: &mut Draft, route: &Route) -> Settled {
    let mut since = |at: Option<Time>| at.is_some_and(|at| draft.reached(at + route.routing.settle_time()));
    Settled { sides: since(route.sides_at), split: since(route.split_at) }
}

/// The controller's own downtime is not the router's.
fn is_overdue(draft: &mut Draft, route: &Route) -> bool {
    let since = route.waiting_since.map(|since| since.max(draft.seen.running_since));
    since.is_some_and(|since| draft.reached(since + route.routing.settle_time() * 2 + PATIENCE))
}

/// Whether the router has kept a change waiting for too long.
pub(super) fn is_failing(draft: &mut Draft) -> bool {
    draft.status.route.clone().is_some_and(|route| is_overdue(draft, &route))
}

/// Whether a release may be called over. A route that cannot be put back is still tried afterwards.
pub(super) fn is_done(draft: &mut Draft) -> bool {
    draft.status.route.as_ref().is_none_or(|route| route.closing) && (draft.status.route.is_none() || is_failing(draft))
}

fn set_sides(route: &mut Route, sides: Option<Sides>) {
    if std::mem::replace(&mut route.sides, sides) != sides {
        route.sides_at = None;
    }
}

fn set_split(route: &mut Route, split: Option<Split>) {
    if std::mem::replace(&mut route.split, split) != split {
        route.split_at = None;
    }
}

/// Brings the route in line with the pods, and gives `next` back once it would cost no request.
pub(super) fn converge(draft: &mut Draft, target: &Target, goal: &Goal, next: Option<Move>) -> Option<Move> {
    balance::warn(draft);
    let sets = &goal.sets;
    let Some(mut route) = draft.status.route.take().or_else(|| recovered(draft)).or_else(|| opened(draft, sets)) else {
        return next;
    };
    let status = &draft.status;
    let same = planned(status).filter(|routing| routing.has_objects_of(&route.routing)).cloned();
    let (is_wanted, stable) = (same.is_some(), status.stable_number());
    if let Some(edited) = same.filter(|routing| *routing != route.routing && !route.closing) {
        (route.routing, route.split_at) = (edited, None);
    }
    let is_wide = route.sides == Some(Sides::WIDE) && settled(draft, &route).sides;
    let is_spent = !is_wanted && (is_wide || !weight::has_leavers(&draft.status, &route, sets));
    let is_closing = route.closing || stable != Some(route.opened_for) || is_spent;

    let mut next = weight::spare_last_pod(draft, target, &route, sets, next);
    let is_in_step = !is_closing && steer(draft, target, &mut route, goal, next, is_wanted);
    let is_gone = is_closing && close(draft, &mut route);
    let settled = settled(draft, &route);
    let is_unused = route.split.is_none() && settled.split;
    next.take_if(|next| {
        let drops_unready = sets.iter().any(|set| set.owner == next.owner && next.to >= set.pods.ready);
        let is_clear =
            drops_unready || is_unused || is_in_step || (settled.sides && !weight::is_singled_out(&route, next.owner));
        next.to < next.from && draft.status.budget > 0 && !is_clear
    });
    draft.status.route = (!is_gone).then_some(route);
    next
}

/// Puts the route back when the target is gone.
pub(super) fn without_target(draft: &mut Draft) {
    let Some(mut route) = draft.status.route.take().or_else(|| recovered(draft)) else { return };
    draft.status.route = (!close(draft, &mut route)).then_some(route);
}

/// Our Services are there and the status does not know of them, so it was lost.
fn recovered(draft: &Draft) -> Option<Box<Route>> {
    let (router, stable) = (&draft.seen.router, draft.status.stable_number());
    Some(Box::new(Route {
        routing: router.routing.clone().filter(|_| router.has_sides == Some(false))?,
        opened_for: stable.unwrap_or_default(),
        sides: Some(Sides { stable, canary: None }),
        split: router.weight.map(|weight| Split { weight, matching: false }),
        ..Route::default()
    }))
}

/// Only one that has been read whole and found sound, since no other could be put back.
fn opened(draft: &Draft, sets: &[Set]) -> Option<Box<Route>> {
    let (status, router) = (&draft.status, &draft.seen.router);
    let is_sound = router.problem.is_none() && router.has_sides.and(router.has_split).is_some();
    let was_read = |routing: &&Routing| router.routing.as_ref().is_some_and(|read| read.has_objects_of(routing));
    let (stable, canary) = (status.stable.as_ref()?.revision, status.canary()?.revision);
    Some(Box::new(Route {
        routing: planned(status).or(of_undo(draft, sets)).filter(was_read).filter(|_| is_sound)?.clone(),
        opened_for: stable,
        sides: Some(Sides { stable: Some(stable), canary: Some(canary) }),
        // It is as the user wrote it, and has long been.
        split_at: Some(Time::default()),
        ..Route::default()
    }))
}

/// Gives whether the proxies have the split that `next` calls for.
fn steer(
    draft: &mut Draft,
    target: &Target,
    route: &mut Route,
    goal: &Goal,
    next: Option<Move>,
    is_wanted: bool,
) -> bool {
    let sets = &goal.sets;
    let Settled { sides: has_sides, split: has_split } = settled(draft, route);
    let has_endpoints = weight::endpoints_lag(draft, route, sets).is_none();
    let (is_ready, is_wide) = (has_split && has_endpoints, route.sides == Some(Sides::WIDE));
    let (wanted, has_leavers) =
        (weight::wanted(draft, target, route, goal, next), weight::has_leavers(&draft.status, route, sets));
    let is_in_step = is_ready && route.split == Some(wanted);
    route.waiting_since.take_if(|_| is_ready && (has_sides || route.split.is_some()));

    let is_urgent = |now: Split| {
        let is_unwritten = draft.seen.router.has_split == Some(false);
        // In a rollback, a lower weight does not wait for the last one to settle.
        let may_fall = wanted.weight == 0 || is_unwritten || (draft.status.is_rolling_back() && has_endpoints);
        (now.matching && !wanted.matching) || (wanted.weight < now.weight && may_fall)
    };
    let is_undo_ready = of_undo(draft, sets).is_some() && weight::has_canary_endpoints(draft, route, sets);
    let may_start = has_sides && has_endpoints && (is_undo_ready || (is_wanted && (is_wide || !has_leavers)));
    if route.split.map_or(may_start, |now| is_ready || is_urgent(now)) {
        set_split(route, Some(wanted));
    }

    let canary = draft.status.canary_number().filter(|_| is_wanted);
    let exact = Sides { stable: Some(route.opened_for), canary };
    if has_leavers {
        work_around(draft, target, route, sets);
    } else if is_in_step && is_wanted {
        set_sides(route, Some(exact));
    }
    let is_exact = route.sides == Some(exact) && route.sides_at.is_some() && !has_leavers;
    if is_wanted && is_in_step && has_sides && (is_exact || route.sides == Some(Sides::WIDE) && is_wide) {
        admit(draft, route, canary);
    }
    let settled = settled(draft, route);
    if !(settled.split && has_endpoints && (settled.sides || route.split.is_some())) {
        route.waiting_since.get_or_insert(draft.now);
    }
    is_in_step
}

fn admit(draft: &mut Draft, route: &mut Route, canary: Option<u32>) {
    if std::mem::replace(&mut route.admitted, canary) != canary {
        let (now, status) = (draft.now, &mut draft.status);
        status.batch = None;
        // A router's own metrics for the canary's Service still hold the requests of the canary before.
        status.metrics.iter_mut().for_each(|state| crate::analysis::new_window(state, now));
    }
}

/// Old pods must be able to leave though the router fails, and a fix to come in though stable is broken.
/// A Service that selects every pod needs neither.
fn work_around(draft: &mut Draft, target: &Target, route: &mut Route, sets: &[Set]) {
    let status = &draft.status;
    let is_broken = sets.iter().any(|set| set.owner.is(route.opened_for) && set.pods.available < set.pods.replicas);
    let batch = status.batch.filter(|_| is_broken && status.is_releasing());
    let sides = route.sides.unwrap_or_default();
    let is_following = route.split_at.is_some() && weight::endpoints_lag(draft, route, sets).is_none();
    let (wider, why) = if batch.is_some_and(|batch| draft.reached(batch.since + Span(target.deadline.0 / 2))) {
        (
            Sides::WIDE,
            "stable's pods do not turn ready, so requests go by the pod ratio until the last canary is gone".into(),
        )
    } else if route.split.is_some() && !is_following && is_overdue(draft, route) {
        let name = route.routing.service_for(Leg::Canary);
        (
            Sides { canary: None, ..sides },
            format!("the route does not follow, so {name} now selects every pod, and the canary's can leave"),
        )
    } else {
        return;
    };
    if wider != sides {
        set_sides(route, Some(wider));
        draft.warn(Reason::RouteBypassed, why);
    }
}

/// Puts the route back, and then removes the Services. Gives whether that is done.
fn close(draft: &mut Draft, route: &mut Route) -> bool {
    if !std::mem::replace(&mut route.closing, true) {
        route.waiting_since = Some(draft.now);
    }
    set_split(route, None);
    if settled(draft, route).split {
        set_sides(route, None);
    } else if route.sides.is_some() && is_overdue(draft, route) {
        set_sides(route, Some(Sides::WIDE));
    }
    route.sides.is_none() && route.sides_at.is_some()
}

/// They go first: a rollback's first write takes its traffic away.
pub(super) fn write(draft: &mut Draft) {
    let Some(route) = draft.status.route.clone() else { return };
    let (router, before) = (&draft.seen.router, draft.seen.status.route.as_ref());
    // A route that was reset is safe as it is, and must not lead to sides that the proxies lack.
    let may_lead_there = route.split.is_none() || router.weight.is_some() || settled(draft, &route).sides;
    let is_new = |same: fn(&Route, &Route) -> bool| before.is_none_or(|before| !same(before, &route));
    let is_due = |at: Option<Time>, has, is_new| at.is_none() && (has != Some(true) || is_new);
    let split = is_due(route.split_at, router.has_split, is_new(|a, b| (a.split, &a.routing) == (b.split, &b.routing)));
    let sides = is_due(route.sides_at, router.has_sides, is_new(|a, b| a.sides == b.sides));
    let writes =
        [(split && may_lead_there).then_some(Write::Split(route.split)), sides.then_some(Write::Sides(route.sides))];
    draft.step.writes.splice(0..0, writes.into_iter().flatten());
}
