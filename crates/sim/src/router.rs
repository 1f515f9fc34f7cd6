//! A simulated router, whose proxies and endpoints each lag the cluster.

use std::collections::{BTreeMap, VecDeque};

use super::cluster::Cluster;
use haldane_api::{Leg, Route, Routing, Sides, Split};
use haldane_base::{Span, Time};
use haldane_core::rollout;

/// The two Services, and the route.
pub type Objects = (Option<Sides>, Option<Split>);

/// The route as it is written, and as the proxies have it.
#[derive(Default)]
pub struct SimulatedRouter {
    pub written: Objects,
    /// The routing that the two Services name.
    pub made_for: Option<Routing>,
    /// What the proxies go by.
    pub in_force: Objects,
    /// Writes to the route are refused.
    pub is_broken: bool,
    /// How long it takes to accept a route, if it says. Its proxies follow after that.
    pub accepts_in: Option<Span>,
    accepted_at: Time,
    sides_due: VecDeque<(Time, Option<Sides>)>,
    splits_due: VecDeque<(Time, Option<Split>)>,
    endpoints: BTreeMap<(Leg, u32), u32>,
    endpoints_at: Option<Time>,
}

impl SimulatedRouter {
    /// `lag` is the proxies'.
    pub fn write(&mut self, objects: Objects, now: Time, lag: Span) {
        let (sides, split) = std::mem::replace(&mut self.written, objects);
        if sides != objects.0 {
            self.sides_due.push_back((now + lag, objects.0));
        }
        if split != objects.1 {
            self.accepted_at = now + self.accepts_in.unwrap_or_default();
            self.splits_due.push_back((self.accepted_at + lag, objects.1));
        }
    }

    /// When the proxies or the endpoints next catch up.
    pub fn next_event(&self, now: Time) -> Option<Time> {
        let (sides, split) = (self.sides_due.front().map(|due| due.0), self.splits_due.front().map(|due| due.0));
        [sides, split, self.endpoints_at, Some(self.accepted_at).filter(|at| *at > now)].into_iter().flatten().min()
    }

    /// Gives whether the controller has anything new to see.
    pub fn run(&mut self, cluster: &Cluster, now: Time, lag: impl FnOnce() -> Span) -> bool {
        while let Some((_, sides)) = self.sides_due.pop_front_if(|(at, _)| *at <= now) {
            self.in_force.0 = sides;
        }
        while let Some((_, split)) = self.splits_due.pop_front_if(|(at, _)| *at <= now) {
            self.in_force.1 = split;
        }
        let selects = |leg, number| self.written.0.is_some_and(|sides| sides.of(leg).is_none_or(|only| only == number));
        let pairs = Leg::BOTH.into_iter().flat_map(|leg| cluster.deployments.keys().map(move |&number| (leg, number)));
        let ready = pairs.filter(|&(leg, number)| selects(leg, number)).map(|key| (key, cluster.ready(key.1, now)));
        let endpoints: BTreeMap<_, _> = ready.collect();
        if endpoints != self.endpoints && self.endpoints_at.is_none() {
            self.endpoints_at = Some(now + lag());
        }
        let is_due = self.endpoints_at.take_if(|at| *at <= now).is_some();
        if is_due {
            self.endpoints = endpoints;
        }
        is_due || self.accepted_at == now
    }

    /// The route as a step sees it. `route` is the status's, and `planned` the Canary's.
    pub fn observed(&self, route: Option<&Route>, planned: Option<&Routing>, now: Time) -> rollout::RouteState {
        rollout::RouteState {
            routing: route.map(|route| &route.routing).or(self.made_for.as_ref()).or(planned).cloned(),
            problem: None,
            has_sides: Some(self.written.0 == route.and_then(|route| route.sides)),
            has_split: Some(self.written.1 == route.and_then(|route| route.split)),
            refusal: (now < self.accepted_at).then(|| "it has not reported yet".into()),
            weight: self.written.1.map(|split| split.weight),
            is_sticky: false,
            endpoints: self.endpoints.clone(),
        }
    }

    /// Each part of the requests, with the revisions whose ready pods it is spread over.
    pub fn parts(&self, cluster: &Cluster) -> Vec<(f64, Vec<u32>)> {
        let all = || cluster.deployments.keys().copied().collect();
        let (sides, Some(split)) = self.in_force else { return vec![(1.0, all())] };
        let part = |leg, percent: u32| {
            let selected = sides.map(|sides| sides.of(leg).map_or_else(all, |only| vec![only]));
            (f64::from(percent) / 100.0, selected.unwrap_or_default())
        };
        vec![part(Leg::Stable, 100 - split.weight), part(Leg::Canary, split.weight)]
    }

    /// A revision's share of the requests.
    pub fn share(&self, cluster: &Cluster, revision: u32, now: Time) -> f64 {
        let ready = |number: &u32| f64::from(cluster.ready(*number, now));
        let parts = self.parts(cluster).into_iter().filter(|(_, selected)| selected.contains(&revision));
        parts.map(|(part, selected)| part * ready(&revision) / selected.iter().map(ready).sum::<f64>().max(1.0)).sum()
    }
}
