//! What each router's objects should be for a split of the requests. There is no I/O here.
//!
//! A user's object is always worked out from its live self: our part is taken out, and the wanted
//! one put in. So no copy of it is kept, and an edit made mid-release stays.

mod gateway;
mod istio;
mod nginx;
mod openshift;
mod services;
mod several;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::plan::Problem;
use crate::rollout::Labels;
use haldane_api::{InPlaceStatus, Reason, Routing, Sides, Split};
use haldane_base::names::{CANARY_LABEL, MANAGER};
pub use services::made_for;
use several::Several;

/// A kind of object that a routing reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr)]
pub enum Kind {
    Service,
    #[strum(to_string = "HTTPRoute")]
    HttpRoute,
    #[strum(to_string = "GRPCRoute")]
    GrpcRoute,
    VirtualService,
    DestinationRule,
    Ingress,
    Route,
}

impl Kind {
    /// The kind's API group and plural. All are at version 1.
    pub const fn resource(self) -> (&'static str, &'static str) {
        match self {
            Self::Service => ("", "services"),
            Self::HttpRoute => ("gateway.networking.k8s.io", "httproutes"),
            Self::GrpcRoute => ("gateway.networking.k8s.io", "grpcroutes"),
            Self::VirtualService => ("networking.istio.io", "virtualservices"),
            Self::DestinationRule => ("networking.istio.io", "destinationrules"),
            Self::Ingress => ("networking.k8s.io", "ingresses"),
            Self::Route => ("route.openshift.io", "routes"),
        }
    }

    /// Whether every cluster has the kind, with no CRD to install.
    pub fn is_built_in(self) -> bool {
        matches!(self, Self::Service | Self::Ingress)
    }

    /// Whether the kind selects the sides' pods, as against splitting the requests.
    pub fn is_for_sides(self) -> bool {
        matches!(self, Self::Service | Self::DestinationRule)
    }

    /// The kind's `apiVersion`.
    pub fn api_version(self) -> String {
        format!("{}/v1", self.resource().0).trim_start_matches('/').into()
    }
}

/// Names one object of a routing, which is either the user's or one that haldane makes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: Kind,
    pub name: String,
    /// The field of `spec.routing` that names it, unless it is one that haldane makes.
    field: Option<&'static str>,
}

impl Id {
    fn users(kind: Kind, name: &str, field: &'static str) -> Self {
        Self { kind, name: name.into(), field: Some(field) }
    }

    fn ours(kind: Kind, name: String) -> Self {
        Self { kind, name, field: None }
    }

    /// A problem with this object, under the field of `spec.routing` that names it.
    pub fn problem(&self, reason: Reason, cure: impl std::fmt::Display) -> Problem {
        let field = self.field.map(|field| format!(".{field}")).unwrap_or_default();
        Problem::new(reason, format!("spec.routing{field}: {cure}"))
    }

    /// The problem for a cluster that lacks the CRD of this object's kind.
    pub fn without_its_kind(&self) -> Problem {
        let cure = format!("the cluster has no {} of {}: install its CRD", self.kind, self.kind.api_version());
        self.problem(Reason::RouteNotFound, cure)
    }

    fn unusable(&self, cure: impl std::fmt::Display) -> Problem {
        self.problem(Reason::RouteUnusable, format!("the {} {} {cure}", self.kind, self.name))
    }
}

/// Why the rules of a user's route cannot be split. The message follows the route's kind and name.
#[derive(Debug, thiserror::Error)]
enum Unsplittable {
    /// With the router's own words for what is missing, and for how to add it.
    #[error("has no {missing} {service}: {cure}, or correct the names")]
    NoBackend { missing: &'static str, service: String, cure: &'static str },
    #[error("has a weight over {0}, which leaves no room to split it: use smaller ones")]
    WeightOver(u64),
    #[error("would need {needed} rules or backends, and may have {most}: move some to another route")]
    TooManyRules { needed: usize, most: usize },
    #[error(
        "gives {service} a weight under {least} beside other backends, which is too coarse to split: raise all in proportion"
    )]
    WeightUnder { service: String, least: u64 },
}

/// One object as it should be, or none if it should not be there.
type Wanted = (Id, Option<Value>);

trait Router {
    /// All that it reads or writes, besides the Services.
    fn objects(&self, routing: &Routing) -> Vec<Id>;
    /// Whether the user's objects lead to the Service, in a way that can be split.
    fn check(&self, route_objects: &RouteObjects) -> Result<(), Problem>;
    /// What tells the sides apart, besides the Services.
    fn sides(&self, _: &RouteObjects, _: Option<Sides>) -> Result<Vec<Wanted>, Problem> {
        Ok(Vec::new())
    }
    /// Its objects as they should be for this split, in the order that they must be written.
    fn split(&self, route_objects: &RouteObjects, split: Option<Split>) -> Result<Vec<Wanted>, Problem>;
    /// The canary's percentage, if the live route is split.
    fn weight(&self, route_objects: &RouteObjects) -> Option<u32>;
    /// Why the live route is not accepted, for a router that says.
    fn refusal(&self, _: &RouteObjects) -> Option<String> {
        None
    }
    /// Whether the user's route keeps a client on the side that it first reached, whatever the weight.
    fn is_sticky(&self, _: &RouteObjects) -> bool {
        false
    }
}

/// The router that the routing names. A new router adds its line here.
fn router(routing: &Routing) -> Box<dyn Router + '_> {
    match routing {
        Routing { gateway: Some(gateway), .. } => Box::new(Several(gateway::Gateway::all(gateway))),
        Routing { nginx: Some(nginx), service, .. } => Box::new(Several(nginx::Nginx::all(nginx, service))),
        Routing { istio: Some(istio), service, .. } => Box::new(Several(istio::Istio::all(istio, service))),
        Routing { openshift: Some(openshift), service, .. } => Box::new(openshift::OpenShift::new(openshift, service)),
        _ => Box::new(NoRouter),
    }
}

/// Stands in where a stored routing names no router that this build knows. It refuses to split, and touches no route.
struct NoRouter;

impl Router for NoRouter {
    fn objects(&self, _: &Routing) -> Vec<Id> {
        Vec::new()
    }

    fn check(&self, _: &RouteObjects) -> Result<(), Problem> {
        Err(Problem::new(Reason::InvalidSpec, "spec.routing: set exactly one of gateway, istio, nginx and openshift"))
    }

    fn split(&self, route_objects: &RouteObjects, split: Option<Split>) -> Result<Vec<Wanted>, Problem> {
        if split.is_some() {
            self.check(route_objects)?;
        }
        Ok(Vec::new())
    }

    fn weight(&self, _: &RouteObjects) -> Option<u32> {
        None
    }
}

/// Every object that a routing reads or writes: the Services, and then its router's.
pub fn objects(routing: &Routing) -> Vec<Id> {
    let mut all = services::objects(routing);
    for id in router(routing).objects(routing) {
        // Several VirtualServices share one DestinationRule.
        if !all.contains(&id) {
            all.push(id);
        }
    }
    all
}

/// A Canary's routing, with the live objects.
pub struct RouteObjects<'a> {
    pub routing: &'a Routing,
    pub namespace: &'a str,
    pub canary: &'a str,
    /// A reference to the user's Deployment, which owns what is made, and its pods' labels.
    pub target: Option<(Value, &'a Labels)>,
    /// In place, which pods each revision has.
    pub bindings: Option<&'a InPlaceStatus>,
    pub objects: &'a BTreeMap<Id, Value>,
}

/// A write to one object of a routing.
#[derive(Debug, PartialEq)]
pub enum Change {
    Create(Value),
    Replace(Value),
    /// Deletes the object if it is at this `resourceVersion`.
    Delete(String),
}

impl RouteObjects<'_> {
    /// Why no release could be routed. `is_open` if one is, so that the route may well be split.
    pub fn problem(&self, is_open: bool) -> Option<Problem> {
        let (router, service) = (router(self.routing), &self.routing.service);
        if let Some((id, theirs)) = self.objects.iter().find(|(id, _)| self.get(id).is_none()) {
            return Some(id.unusable(match theirs["metadata"]["labels"][CANARY_LABEL].as_str() {
                // `a-b` with `c` spells what `a` with `b-c` does.
                Some(other) if id.kind == Kind::Ingress => {
                    format!("is in use by the Canary {other}, whose Ingress and Service spell the same name: rename one of the two Ingresses")
                }
                Some(other) => format!("is in use by the Canary {other}: give each Canary a Service of its own"),
                None => "is someone else's, and haldane needs that name: rename it".into(),
            }));
        }
        let all = objects(self.routing);
        if let Some(problem) = all.iter().filter(|id| id.field.is_some()).find_map(|id| self.require(id).err()) {
            return Some(problem);
        }
        if !is_open && !self.has_services() {
            // Whatever looks like haldane's part would be lost when the route is put back.
            let mut put_back = [router.split(self, None), router.sides(self, None)].into_iter().flatten().flatten();
            if let Some((id, _)) = put_back.find(|(id, wanted)| id.field.is_some() && self.get(id) != wanted.as_ref()) {
                let cure = format!("which only haldane may add: lead it to {service} itself");
                return Some(id.unusable(format!("has a part for the stable or the canary of {service}, {cure}")));
            }
        }
        services::check(self).and_then(|()| router.check(self)).err()
    }

    /// The writes that make the Services and subsets select these revisions. `None` removes them.
    pub fn sides(&self, sides: Option<Sides>) -> Result<Vec<(Id, Change)>, Problem> {
        self.changes([services::wanted(self, sides)?, router(self.routing).sides(self, sides)?].concat())
    }

    /// The writes that split the requests like this. `None` puts the route back as the user wrote it.
    pub fn split(&self, split: Option<Split>) -> Result<Vec<(Id, Change)>, Problem> {
        self.changes(router(self.routing).split(self, split)?)
    }

    /// Whether this Canary has made `<service>-stable` or `<service>-canary`.
    pub fn has_services(&self) -> bool {
        services::exist(self)
    }

    /// The canary's percentage of the requests in the live route, if that is split.
    pub fn weight(&self) -> Option<u32> {
        router(self.routing).weight(self)
    }

    /// Why the router has not accepted the live route, if it says so.
    pub fn refusal(&self) -> Option<String> {
        router(self.routing).refusal(self)
    }

    /// Whether the route keeps each client on the side that it first reached.
    pub fn is_sticky(&self) -> bool {
        router(self.routing).is_sticky(self)
    }

    fn changes(&self, wanted: Vec<Wanted>) -> Result<Vec<(Id, Change)>, Problem> {
        let mut changes = Vec::new();
        for (id, wanted) in wanted {
            if changes.iter().any(|(changed, _)| *changed == id) {
                continue;
            }
            let change = match (self.get(&id), wanted) {
                (None, Some(_)) if self.objects.contains_key(&id) => return Err(id.unusable("is someone else's")),
                (None, Some(object)) => Some(Change::Create(object)),
                (Some(live), Some(object)) if *live != object => Some(Change::Replace(object)),
                (Some(live), Some(_)) => id.field.and_then(|_| disowned(live)).map(Change::Replace),
                (Some(live), None) => Some(Change::Delete(text(&live["metadata"]["resourceVersion"]).into())),
                (None, None) => None,
            };
            changes.extend(change.map(|change| (id, change)));
        }
        Ok(changes)
    }

    /// The live object. One that has a name of ours and is somebody else's is never read, and so never written.
    fn get(&self, id: &Id) -> Option<&Value> {
        let live = self.objects.get(id)?;
        (id.field.is_some() || live["metadata"]["labels"][CANARY_LABEL] == self.canary).then_some(live)
    }

    fn require(&self, id: &Id) -> Result<&Value, Problem> {
        let (kind, name, namespace) = (id.kind, &id.name, self.namespace);
        let cure = || format!("there is no {kind} {name} in the namespace {namespace}: apply it, or correct the name");
        self.get(id).ok_or_else(|| id.problem(Reason::RouteNotFound, cure()))
    }

    /// The user's object after an edit. One that is gone has nothing to be put back.
    fn edited(
        &self,
        id: &Id,
        is_needed: bool,
        edit: impl FnOnce(&mut Value) -> Result<(), Unsplittable>,
    ) -> Result<Wanted, Problem> {
        let mut object = if is_needed { Some(self.require(id)?) } else { self.get(id) }.cloned();
        object.as_mut().map(edit).transpose().map_err(|cure| id.unusable(cure))?;
        Ok((id.clone(), object))
    }

    /// One of ours with these fields of its spec. The rest is left as the API server and others have set it.
    fn made(&self, id: &Id, spec: Value) -> Option<Value> {
        let new = |(owner, _): &(Value, _)| {
            let metadata = json!({"name": id.name, "labels": {CANARY_LABEL: self.canary}, "ownerReferences": [owner]});
            json!({"apiVersion": id.kind.api_version(), "kind": id.kind.to_string(), "metadata": metadata})
        };
        let mut object = self.get(id).cloned().or(self.target.as_ref().map(new))?;
        for (field, value) in spec.as_object().into_iter().flatten() {
            set(&mut object["spec"], field, value.clone());
        }
        Some(object)
    }

    /// The first of these labels that the target's pods lack.
    fn unmatched(&self, selector: &Value) -> Option<String> {
        let (_, labels) = self.target.as_ref()?;
        let lacks = |(key, value): &(&String, &Value)| labels.get(key) != value.as_str();
        selector.as_object()?.iter().find(lacks).map(|(key, value)| format!("{key}={}", text(value)))
    }
}

/// The object without haldane's `managedFields`, if it has any. Helm reports a conflict on any field of a user's object
/// that haldane owns.
fn disowned(live: &Value) -> Option<Value> {
    let all = items(&live["metadata"]["managedFields"]);
    let others: Vec<&Value> = all.iter().filter(|entry| entry["manager"] != MANAGER).collect();
    // An empty list asks for no change.
    (1..all.len()).contains(&others.len()).then(|| {
        let mut object = live.clone();
        object["metadata"]["managedFields"] = json!(others);
        object
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn list_at<'a>(object: &'a mut Value, pointer: &str) -> Option<&'a mut Vec<Value>> {
    object.pointer_mut(pointer)?.as_array_mut()
}

/// Sets a field of an object. Null removes the field.
fn set(object: &mut Value, field: &str, value: impl Into<Value>) {
    match (value.into(), object) {
        (Value::Null, Value::Object(fields)) => drop(fields.remove(field)),
        (Value::Null, _) => {}
        (value, Value::Object(fields)) => drop(fields.insert(field.into(), value)),
        (value, other) => *other = json!({field: value}),
    }
}

/// For a `Cookie` header that has this one with the value `always`. Some proxies match the whole header.
fn cookie_pattern(name: &str) -> String {
    format!("^(.*; *)?{name}=always(;.*)?$")
}
