//! What one Canary knows of its route and its Services, and the writes to them. As with config, the
//! watches keep nothing of these kinds, and only say when to read them again.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use kube::api::ListParams;
use serde_json::Value;

use super::Snapshot;
use crate::clock;
use crate::controller::caches::{Caches, Canary, Service};
use crate::controller::client::backoff::Backoff;
use crate::controller::client::{Failure, Key};
use crate::controller::context::Context;
use crate::controller::watches::route_watch;
use haldane_api::{InPlaceStatus, Leg, Reason, Route, Routing};
use haldane_base::{Span, Time};
use haldane_core::plan::{self, Problem};
use haldane_core::rollout::{RouteState, Write};
use haldane_core::routing::{self, Change, Id, RouteObjects};
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::revision;

const FIRST_RETRY: Span = Span(500);
const LONGEST_RETRY: Span = Span::secs(30);

/// The objects of one Canary's route, as they were last read or written.
#[derive(Default)]
pub struct RouteCache {
    /// The digest of what they were read for.
    asked: u64,
    objects: BTreeMap<Id, Value>,
    /// Between releases the objects are let go, and this is all that is kept of them.
    at_rest: Option<AtRest>,
    unread: BTreeSet<Id>,
    /// Why each of those could not be read, if it will not pass by itself.
    refusal: Option<Box<Problem>>,
    /// Why one could not be read, if it may pass by itself.
    pub failure: Option<String>,
    backoff: Backoff,
    absent_kinds: BTreeSet<routing::Kind>,
}

/// How a route stands between releases.
struct AtRest {
    /// The digest of the routing that this holds for.
    routing: u64,
    problem: Option<Box<Problem>>,
    has_sides: Option<bool>,
    has_split: Option<bool>,
    refusal: Option<String>,
    weight: Option<u32>,
    is_sticky: bool,
}

impl AtRest {
    fn of(state: RouteState) -> Self {
        let RouteState { routing, problem, has_sides, has_split, refusal, weight, is_sticky, endpoints: _ } = state;
        let (routing, problem) = (digest_of_routing(routing.as_ref()), problem.map(Box::new));
        Self { routing, problem, has_sides, has_split, refusal, weight, is_sticky }
    }

    fn state(&self) -> RouteState {
        let Self { has_sides, has_split, weight, is_sticky, .. } = *self;
        let (problem, refusal) = (self.problem.as_deref().cloned(), self.refusal.clone());
        RouteState { problem, has_sides, has_split, refusal, weight, is_sticky, ..RouteState::default() }
    }
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn digest_of_routing(routing: Option<&Routing>) -> u64 {
    digest(serde_json::json!(routing))
}

/// What a Canary's route depends on.
pub struct Routed<'a> {
    /// The Canary's.
    pub key: &'a Key,
    /// The user's Deployment, with its name.
    pub target: Option<(&'a str, &'a Deployment)>,
    pub routing: Option<&'a Routing>,
    /// What the status has asked of the router.
    pub route: Option<&'a Route>,
    /// In place, which pods each revision has.
    pub bindings: Option<&'a InPlaceStatus>,
}

/// The ready pods of each side's Service, by revision.
type Endpoints = BTreeMap<(Leg, u32), u32>;

/// The status's routing, or else one that was left behind, or else the Canary's. It counts though the rest of the
/// plan is invalid, since it may have to be put back.
pub fn routing_in_use<'a>(caches: &'a Caches, key: &Key, canary: &'a Canary) -> Option<&'a Routing> {
    let is_sound = |routing: &&Routing| plan::routing::check(routing).is_ok();
    let written = canary
        .spec
        .routing
        .as_deref()
        .filter(is_sound)
        .filter(|_| canary.spec.target_ref.target_kind().is_deployment());
    let made_for = |(_, service): (_, &'a Service)| {
        if let Service::Side { made_for, .. } = service { Some(&**made_for) } else { None }
    };
    let mut sides = caches.services.children(key).into_iter().filter_map(made_for).filter(is_sound);
    let left_over = || sides.find(|old| written.is_none_or(|written| !written.has_objects_of(old)));
    canary.status.route.as_ref().map(|route| &route.routing).or_else(left_over).or(written)
}

/// How the route stands. Nothing is known of objects that have yet to be read.
pub fn state(cache: Option<&RouteCache>, routed: &Routed, endpoints: Endpoints) -> RouteState {
    let cache = cache.filter(|cache| cache.is_for(routed));
    let known = cache.and_then(|cache| cache.at_rest.as_ref().map(AtRest::state).or_else(|| cache.observed(routed)));
    RouteState { endpoints, routing: routed.routing.cloned(), ..known.unwrap_or_default() }
}

impl<'a> Routed<'a> {
    /// What a snapshot says of the route.
    pub fn of(Snapshot { seen, target, .. }: &'a Snapshot, key: &'a Key) -> Self {
        let target = target.as_ref().map(|target| (&*seen.target_name, target));
        Self {
            key,
            target,
            routing: seen.router.routing.as_ref(),
            route: seen.status.route.as_deref(),
            bindings: seen.status.in_place.as_deref(),
        }
    }

    /// Counts the ready pods in the EndpointSlices of the two Services.
    pub fn endpoints(&self, caches: &Caches, revision_of: impl Fn(&str) -> Option<u32>) -> Endpoints {
        let (slices, mut endpoints) = (caches.slices.children(self.key), Endpoints::new());
        let Some(routing) = self.routing else { return endpoints };
        let has_looked = slices.iter().any(|(_, slice)| slice.service == routing.service_for(Leg::Stable));
        endpoints.extend(self.route.filter(|_| has_looked).map(|route| ((Leg::Stable, route.opened_for), 0)));
        for leg in Leg::BOTH {
            // With two IP families, a pod is in two slices.
            let of_leg = slices.iter().filter(|(_, slice)| slice.service == routing.service_for(leg));
            let pods: BTreeSet<&str> = of_leg.flat_map(|(_, slice)| &slice.pods).map(String::as_str).collect();
            for revision in pods.into_iter().filter_map(&revision_of) {
                *endpoints.entry((leg, revision)).or_default() += 1;
            }
        }
        endpoints
    }

    fn ids(&self) -> Vec<Id> {
        self.routing.map(routing::objects).unwrap_or_default()
    }

    /// The digest of the objects to read, the pod labels to hold them against, and whether the route is open.
    fn question(&self) -> u64 {
        digest((self.ids(), self.target.map(|(_, target)| &target.pod_labels), self.route.is_some()))
    }

    fn with(&self, objects: &'a BTreeMap<Id, Value>) -> Option<RouteObjects<'a>> {
        let owner = |name, uid| revision::owned_by(&revision::stub(name, uid));
        let target = self.target.map(|(name, target)| (owner(name, &target.uid), &target.pod_labels));
        let routing = self.route.map(|route| &route.routing).or(self.routing)?;
        Some(RouteObjects {
            routing,
            namespace: &self.key.namespace,
            canary: &self.key.name,
            target,
            bindings: self.bindings,
            objects,
        })
    }
}

impl RouteCache {
    /// Whether what it holds was read for this route.
    pub fn is_for(&self, routed: &Routed) -> bool {
        self.asked == routed.question()
            && self.at_rest.as_ref().is_none_or(|rest| rest.routing == digest_of_routing(routed.routing))
    }

    /// Between releases, keeps only how the route stands.
    pub fn drop_objects_at_rest(&mut self, Snapshot { seen, .. }: &Snapshot) {
        if seen.status.route.is_none() && self.unread.is_empty() {
            *self = Self { asked: self.asked, at_rest: Some(AtRest::of(seen.router.clone())), ..Self::default() };
        }
    }

    fn observed(&self, routed: &Routed) -> Option<RouteState> {
        let (route, live) = (routed.route, routed.with(&self.objects)?);
        let absent = routed.ids().iter().find(|id| self.absent_kinds.contains(&id.kind)).map(Id::without_its_kind);
        let problem = || absent.or_else(|| live.problem(route.is_some()));
        let (knows_sides, knows_split) = self.knows();
        let holds = |changes: Result<Vec<_>, _>| changes.is_ok_and(|changes| changes.is_empty());
        Some(RouteState {
            problem: if self.unread.is_empty() { problem() } else { self.refusal.as_deref().cloned() },
            has_sides: knows_sides.then(|| route.map_or(!live.has_services(), |route| holds(live.sides(route.sides)))),
            has_split: knows_split.then(|| holds(live.split(route.and_then(|route| route.split)))),
            refusal: live.refusal(),
            weight: live.weight(),
            is_sticky: live.is_sticky(),
            ..RouteState::default()
        })
    }

    /// `changed` has a bit for each kind that the watches have news of.
    pub fn expect(&mut self, routed: &Routed, changed: u8) {
        if !self.is_for(routed) || (changed != 0 && self.at_rest.is_some()) {
            *self = Self { unread: routed.ids().into_iter().collect(), asked: routed.question(), ..Self::default() };
        } else if changed != 0 {
            self.unread.extend(routed.ids().into_iter().filter(|id| changed & route_watch::bit(id.kind) != 0));
        }
    }

    /// When there is something to read.
    pub fn due_at(&self) -> Option<Time> {
        (!self.unread.is_empty()).then_some(self.backoff.until)
    }

    /// Reads the objects that are due.
    pub async fn refresh(&mut self, context: &Arc<Context>, key: &Key) {
        (self.refusal, self.failure) = (None, None);
        for id in std::mem::take(&mut self.unread) {
            route_watch::ensure(context, id.kind, &key.namespace);
            let Err(failure) = self.read(context, key, &id).await else { continue };
            let why = format!("cannot read the {} {}: {failure}", id.kind, id.name);
            if failure.has_code(403) {
                let cure = format!("{why}. Add the router to the chart's `routers`");
                self.refusal = Some(id.problem(Reason::RouteUnusable, cure).into());
            } else {
                self.failure = Some(why);
            }
            self.unread.insert(id);
        }
        match self.unread.is_empty() {
            true => self.backoff = Backoff::default(),
            false => self.backoff.extend(clock::now(), FIRST_RETRY, LONGEST_RETRY),
        }
    }

    async fn read(&mut self, context: &Context, key: &Key, id: &Id) -> Result<(), Failure> {
        let (cluster, kind) = (&context.cluster, id.kind.into());
        self.absent_kinds.remove(&id.kind);
        if let Some(object) = cluster.get(kind, &key.sibling(&id.name)).await? {
            self.objects.insert(id.clone(), object);
            return Ok(());
        }
        self.objects.remove(id);
        if !id.kind.is_built_in() {
            match cluster.list(kind, &key.namespace, &ListParams::default().limit(1)).await {
                Err(failure) if failure.has_code(404) => drop(self.absent_kinds.insert(id.kind)),
                listed => drop(listed?),
            }
        }
        Ok(())
    }

    /// Whether the objects of the sides have all been read, and those of the split.
    fn knows(&self) -> (bool, bool) {
        let knows = |sides| self.unread.iter().all(|id| id.kind.is_for_sides() != sides);
        (knows(true), knows(false))
    }

    /// Makes a `Sides` or a `Split` write, on the objects as they were read.
    pub async fn write(&mut self, context: &Context, routed: &Routed<'_>, write: &Write) -> Result<(), Failure> {
        let ((knows_sides, knows_split), namespace) = (self.knows(), &routed.key.namespace);
        // The second round gives up the fields that the first has made ours.
        for _ in 0..2 {
            let route_objects = routed.with(&self.objects).filter(|_| self.at_rest.is_none()).ok_or(Failure::Stale)?;
            let changes = match *write {
                Write::Sides(sides) if knows_sides => route_objects.sides(sides),
                Write::Split(split) if knows_split => route_objects.split(split),
                _ => return Err(Failure::Stale),
            };
            // A rollback matches no header. A route that refuses its weight must not keep that from the others.
            let (is_leaving, mut refusal) = (matches!(write, Write::Split(Some(split)) if !split.matching), None);
            for (id, change) in changes.map_err(|problem| Failure::refused(problem.message))? {
                let (cluster, kind, key) = (&context.cluster, id.kind.into(), Key::new(namespace, &id.name));
                let stored = match change {
                    Change::Create(object) => cluster.create(kind, namespace, &object).await.map(Some),
                    Change::Replace(object) => cluster.replace(kind, &key, &object).await.map(Some),
                    Change::Delete(version) => cluster.delete(kind, &key, &version).await.map(|()| None),
                };
                match stored {
                    Ok(Some(object)) => drop(self.objects.insert(id, object)),
                    Ok(None) => drop(self.objects.remove(&id)),
                    Err(failure) => {
                        self.unread.insert(id);
                        if !is_leaving {
                            return Err(failure);
                        }
                        refusal.get_or_insert(failure);
                    }
                }
            }
            refusal.map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}
