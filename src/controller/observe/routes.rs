//! What one Canary knows of its route and its Services, and the writes to them. As with config, the
//! watches keep nothing of these kinds, and only say when to read them again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::api::ListParams;
use serde_json::Value;

use super::Snapshot;
use crate::api::{Reason, Route};
use crate::base::{Span, Time};
use crate::controller::client::backoff::Backoff;
use crate::controller::client::{Failure, Key};
use crate::controller::context::Context;
use crate::controller::watches::route_watch;
use crate::plan::Problem;
use crate::rollout::{Labels, RouteState, Write};
use crate::routing::{self, Change, Id, RouteObjects};
use crate::workload::revision;

const FIRST_RETRY: Span = Span(500);
const LONGEST_RETRY: Span = Span::secs(30);

#[derive(Default)]
pub struct RouteCache {
    /// The objects that were asked for, the pod labels that they were held against, and whether the route was open.
    asked: (Vec<Id>, Option<Labels>, bool),
    objects: BTreeMap<Id, Value>,
    /// Between releases the objects are let go, and this is all that is kept of them.
    at_rest: Option<RouteState>,
    unread: BTreeSet<Id>,
    /// Why each of those could not be read, if it will not pass by itself.
    refusal: Option<Problem>,
    failure: Option<String>,
    backoff: Backoff,
    absent_kinds: BTreeSet<routing::Kind>,
}

fn question(Snapshot { seen, target, .. }: &Snapshot) -> (Vec<Id>, Option<Labels>, bool) {
    let objects = seen.router.routing.as_ref().map(routing::objects).unwrap_or_default();
    (objects, target.as_ref().map(|target| target.pod_labels.clone()), seen.status.route.is_some())
}

fn route_objects<'a>(
    snapshot: &'a Snapshot,
    objects: &'a BTreeMap<Id, Value>,
    route: Option<&'a Route>,
) -> Option<RouteObjects<'a>> {
    let seen = &snapshot.seen;
    Some(RouteObjects {
        routing: route.map(|route| &route.routing).or(seen.router.routing.as_ref())?,
        namespace: &seen.namespace,
        canary: &seen.name,
        target: (snapshot.target.as_ref())
            .map(|target| (revision::owned_by(&revision::stub(&seen.target_name, &target.uid)), &target.pod_labels)),
        objects,
    })
}

impl RouteCache {
    /// `changed` has a bit for each kind that the watches have news of.
    pub fn expect(&mut self, snapshot: &Snapshot, changed: u8) {
        let asked = question(snapshot);
        let is_other_routing = self.at_rest.as_ref().is_some_and(|rest| rest.routing != snapshot.seen.router.routing);
        if asked != self.asked || is_other_routing || (changed != 0 && self.at_rest.is_some()) {
            *self = Self { unread: asked.0.iter().cloned().collect(), asked, ..Self::default() };
        } else if changed != 0 {
            self.unread.extend(asked.0.into_iter().filter(|id| changed & route_watch::bit(id.kind) != 0));
        }
    }

    /// When there is something to read.
    pub fn due_at(&self) -> Option<Time> {
        (!self.unread.is_empty()).then_some(self.backoff.until)
    }

    pub async fn refresh(&mut self, context: &Arc<Context>, key: &Key) {
        (self.refusal, self.failure) = (None, None);
        for id in std::mem::take(&mut self.unread) {
            route_watch::ensure(context, id.kind, &key.namespace);
            let Err(failure) = self.read(context, key, &id).await else { continue };
            let why = format!("cannot read the {} {}: {failure}", id.kind, id.name);
            if failure.has_code(403) {
                let cure = format!("{why}. Add the router to the chart's `routers`");
                self.refusal = Some(id.problem(Reason::RouteUnusable, cure));
            } else {
                self.failure = Some(why);
            }
            self.unread.insert(id);
        }
        match self.unread.is_empty() {
            true => self.backoff = Backoff::default(),
            false => self.backoff.extend(Time::now(), FIRST_RETRY, LONGEST_RETRY),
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

    /// Completes the snapshot's `router`.
    pub fn fill(&mut self, snapshot: &mut Snapshot) {
        let router = self.at_rest.clone().unwrap_or_else(|| self.observed(snapshot));
        if snapshot.seen.status.route.is_none() && self.unread.is_empty() {
            (self.objects, self.at_rest) = (BTreeMap::new(), Some(router.clone()));
        }
        let seen = &mut snapshot.seen;
        seen.router = RouteState { endpoints: std::mem::take(&mut seen.router.endpoints), ..router };
        seen.failure = seen.failure.take().or(self.failure.clone());
    }

    fn observed(&self, snapshot: &Snapshot) -> RouteState {
        let route = snapshot.seen.status.route.as_deref();
        let Some(route_objects) = route_objects(snapshot, &self.objects, route) else { return RouteState::default() };
        let absent = self.asked.0.iter().find(|id| self.absent_kinds.contains(&id.kind)).map(Id::without_its_kind);
        let (knows_sides, knows_split) = self.knows();
        let holds = |changes: Result<Vec<_>, _>| changes.is_ok_and(|changes| changes.is_empty());
        RouteState {
            routing: Some(route_objects.routing.clone()),
            problem: match self.unread.is_empty() {
                true => absent.or_else(|| route_objects.problem(route.is_some())),
                false => self.refusal.clone(),
            },
            has_sides: knows_sides
                .then(|| route.map_or(!route_objects.has_services(), |route| holds(route_objects.sides(route.sides)))),
            has_split: knows_split.then(|| holds(route_objects.split(route.and_then(|route| route.split)))),
            refusal: route_objects.refusal(),
            weight: route_objects.weight(),
            is_sticky: route_objects.is_sticky(),
            endpoints: BTreeMap::new(),
        }
    }

    /// Whether the objects of the sides have all been read, and those of the split.
    fn knows(&self) -> (bool, bool) {
        let knows = |sides| self.unread.iter().all(|id| id.kind.is_for_sides() != sides);
        (knows(true), knows(false))
    }

    pub async fn write(
        &mut self,
        context: &Context,
        snapshot: &Snapshot,
        route: Option<&Route>,
        write: &Write,
    ) -> Result<(), Failure> {
        let ((knows_sides, knows_split), namespace) = (self.knows(), &snapshot.seen.namespace);
        // The second round gives up the fields that the first has made ours.
        for _ in 0..2 {
            let route_objects = route_objects(snapshot, &self.objects, route)
                .filter(|_| self.at_rest.is_none())
                .ok_or(Failure::Stale)?;
            let changes = match *write {
                Write::Sides(sides) if knows_sides => route_objects.sides(sides),
                Write::Split(split) if knows_split => route_objects.split(split),
                _ => return Err(Failure::Stale),
            };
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
                        return Err(failure);
                    }
                }
            }
        }
        Ok(())
    }
}
