//! `<service>-stable` and `<service>-canary`, made from the user's Service.

use serde_json::{Value, json};

use super::{Id, Kind, RouteObjects, Wanted, items, set};
use crate::plan::Problem;
use haldane_api::{Leg, Routing, Sides};
use haldane_base::names::{CANARY_LABEL, POD_TEMPLATE_HASH_LABEL, REVISION_LABEL, ROUTING_ANNOTATION};

/// The fields that decide how a request reaches a pod. They are set when the Service is made, since some cannot change.
const COPIED: [&str; 6] = [
    "ipFamilies",
    "ipFamilyPolicy",
    "sessionAffinity",
    "sessionAffinityConfig",
    "internalTrafficPolicy",
    "trafficDistribution",
];

fn users(routing: &Routing) -> Id {
    Id::users(Kind::Service, &routing.service, "service")
}

fn ours(routing: &Routing, leg: Leg) -> Id {
    Id::ours(Kind::Service, routing.service_for(leg))
}

/// The user's Service, and the two that are made from it.
pub fn objects(routing: &Routing) -> Vec<Id> {
    vec![users(routing), ours(routing, Leg::Stable), ours(routing, Leg::Canary)]
}

/// Whether this Canary has made either of its two Services.
pub fn exist(route_objects: &RouteObjects) -> bool {
    Leg::BOTH.into_iter().any(|leg| route_objects.get(&ours(route_objects.routing, leg)).is_some())
}

/// The routing that one of our Services was made for. With the status lost, nothing else may name it.
pub fn made_for(service: &Value) -> Option<Routing> {
    let metadata = &service["metadata"];
    let routing: Routing = serde_json::from_str(metadata["annotations"][ROUTING_ANNOTATION].as_str()?).ok()?;
    let is_a_side = Leg::BOTH.into_iter().any(|leg| metadata["name"] == routing.service_for(leg));
    (is_a_side && metadata["deletionTimestamp"].is_null()).then_some(routing)
}

/// Refuses a user's Service that does not select the Deployment's pods.
pub fn check(route_objects: &RouteObjects) -> Result<(), Problem> {
    let id = users(route_objects.routing);
    let selector = &route_objects.require(&id)?["spec"]["selector"];
    match route_objects.unmatched(selector) {
        _ if !selector.is_object() => Err(id.unusable("selects no pods: name the one that selects the Deployment's")),
        Some(label) => Err(id.unusable(format!(
            "selects {label}, which the Deployment's pods lack: take it out of the selector, or name another Service"
        ))),
        None => Ok(()),
    }
}

/// These labels, narrowed to one revision or else widened to all.
pub fn narrowed(mut labels: Value, route_objects: &RouteObjects, revision: Option<u32>) -> Value {
    // A revision that has no ReplicaSet has no pod either.
    let hash =
        route_objects.bindings.zip(revision).map(|(bindings, number)| bindings.hash_of(number).unwrap_or("none"));
    set(&mut labels, POD_TEMPLATE_HASH_LABEL, hash);
    let revision = revision.filter(|_| hash.is_none());
    set(&mut labels, CANARY_LABEL, revision.map(|_| route_objects.canary));
    set(&mut labels, REVISION_LABEL, revision.map(|number| number.to_string()));
    labels
}

/// The two Services as they should be for these revisions, or their absence for `None`.
pub fn wanted(route_objects: &RouteObjects, sides: Option<Sides>) -> Result<Vec<Wanted>, Problem> {
    let service = |leg| {
        let id = ours(route_objects.routing, leg);
        let Some(sides) = sides else { return Ok((id, None)) };
        // Ours must still be able to follow the pods when the user's is gone.
        let live = route_objects.get(&id);
        let like =
            &route_objects.require(&users(route_objects.routing)).or_else(|missing| live.ok_or(missing))?["spec"];
        let mut ports = items(&like["ports"]).to_vec();
        ports.iter_mut().for_each(|port| set(port, "nodePort", Value::Null));
        let selector = narrowed(like["selector"].clone(), route_objects, sides.of(leg));
        let mut spec = json!({"selector": selector, "ports": (!ports.is_empty()).then_some(ports)});
        if live.is_none() {
            COPIED.iter().for_each(|field| set(&mut spec, field, like[field].clone()));
            set(&mut spec, "clusterIP", like["clusterIP"].as_str().filter(|address| *address == "None"));
        }
        let mut service = route_objects.made(&id, spec);
        if let Some(service) = service.as_mut().filter(|_| live.is_none()) {
            service["metadata"]["annotations"] = json!({ROUTING_ANNOTATION: json!(route_objects.routing).to_string()});
        }
        Ok((id, service))
    };
    Leg::BOTH.into_iter().map(service).collect()
}
