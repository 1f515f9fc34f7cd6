//! The Gateway API: weights on the user's HTTPRoute or GRPCRoute.

use serde_json::{Value, json};

use super::weights::{Naming, keep_order, leg_of, with_leg};
use super::{Id, Kind, RouteObjects, Router, Unsplittable, Wanted, cookie_pattern, items, list_at, set, text};
use crate::plan::Problem;
use haldane_api::{GatewayRouting, Leg, Routing, Split};

/// The Gateway API's limit on the number of rules in a route, of backends in a rule, and of headers in a match.
const MAX_ITEMS: usize = 16;

/// The router for one HTTPRoute or GRPCRoute of the user's.
pub struct Gateway(Id);

impl Gateway {
    /// A router for each route that `spec.routing.gateway` names.
    pub fn all(routing: &GatewayRouting) -> Vec<Self> {
        let of = |kind| move |(field, name)| Self(Id::users(kind, name, field));
        let grpc = routing.all_grpc_routes().into_iter().map(of(Kind::GrpcRoute));
        routing.all_http_routes().into_iter().map(of(Kind::HttpRoute)).chain(grpc).collect()
    }
}

struct BackendRefs<'a>(&'a RouteObjects<'a>);

impl Naming for BackendRefs<'_> {
    fn read(&self, backend: &Value) -> Option<Option<Leg>> {
        let is = |field: &str, usual: &str| backend[field].as_str().is_none_or(|given| given == usual);
        let is_a_service_here = is("group", "") && is("kind", "Service") && is("namespace", self.0.namespace);
        leg_of(text(&backend["name"]), &self.0.routing.service).filter(|_| is_a_service_here)
    }

    fn write(&self, backend: &mut Value, leg: Option<Leg>) {
        set(backend, "name", with_leg(&self.0.routing.service, leg));
    }
}

impl Router for Gateway {
    fn objects(&self, _: &Routing) -> Vec<Id> {
        vec![self.0.clone()]
    }

    fn check(&self, route_objects: &RouteObjects) -> Result<(), Problem> {
        self.split(route_objects, Some(Split { weight: 1, matching: true })).map(drop)
    }

    fn split(&self, route_objects: &RouteObjects, split: Option<Split>) -> Result<Vec<Wanted>, Problem> {
        let edit = |route: &mut Value| {
            rewrite(route_objects, self.0.kind, list_at(route, "/spec/rules").unwrap_or(&mut Vec::new()), split)
        };
        Ok(vec![route_objects.edited(&self.0, split.is_some(), edit)?])
    }

    fn weight(&self, route_objects: &RouteObjects) -> Option<u32> {
        let rules = items(&route_objects.get(&self.0)?["spec"]["rules"]);
        rules.iter().find_map(|rule| BackendRefs(route_objects).percent(items(&rule["backendRefs"])))
    }

    fn is_sticky(&self, route_objects: &RouteObjects) -> bool {
        let rules = route_objects.get(&self.0).map_or(&[][..], |route| items(&route["spec"]["rules"]));
        rules.iter().any(|rule| rule["sessionPersistence"].is_object())
    }

    /// Entries for a Gateway that the route has left are never updated, and do not count.
    fn refusal(&self, route_objects: &RouteObjects) -> Option<String> {
        let route = route_objects.get(&self.0)?;
        let of_parent = |parent: &Value| {
            let name = text(&parent["name"]);
            let is_its = |entry: &&Value| {
                entry["parentRef"]["name"] == name
                    && (parent["sectionName"].is_null() || entry["parentRef"]["sectionName"] == parent["sectionName"])
            };
            let entries = items(&route["status"]["parents"]).iter().filter(is_its);
            let is_current = |condition: &&Value| condition["observedGeneration"] == route["metadata"]["generation"];
            let current = entries.flat_map(|entry| items(&entry["conditions"])).filter(is_current);
            ["Accepted", "ResolvedRefs"].into_iter().find_map(|kind| {
                let of_kind = current.clone().filter(|condition| condition["type"] == kind);
                let Some(worst) = of_kind.min_by_key(|condition| condition["status"] == "True") else {
                    return Some(format!(
                        "{name} has not reported on the {} {} as it is now",
                        self.0.kind, self.0.name
                    ));
                };
                let (reason, message) = (text(&worst["reason"]), text(&worst["message"]));
                (worst["status"] != "True").then(|| format!("{name} says {kind} is false: {reason} {message}"))
            })
        };
        items(&route["spec"]["parentRefs"]).iter().find_map(of_parent)
    }
}

fn backend_lists(rules: &mut [Value]) -> impl Iterator<Item = &mut Vec<Value>> {
    rules.iter_mut().filter_map(|rule| list_at(rule, "/backendRefs"))
}

fn rewrite(
    route_objects: &RouteObjects,
    kind: Kind,
    rules: &mut Vec<Value>,
    split: Option<Split>,
) -> Result<(), Unsplittable> {
    let (names, service) = (BackendRefs(route_objects), &route_objects.routing.service);
    let before = rules.clone();
    let wants_a_header = |rule: &Value| items(&rule["matches"]).iter().any(|one| !items(&one["headers"]).is_empty());
    rules.retain(|rule| !(names.is_canary_alone(items(&rule["backendRefs"])) && wants_a_header(rule)));
    let joined: Vec<_> = backend_lists(rules).map(|backends| names.join(backends)).collect();
    let Some(split) = split else { return Ok(()) };
    if rules.iter().all(|rule| names.leading(items(&rule["backendRefs"])).is_none()) {
        let (missing, cure) = ("rule that leads to the Service", "add it to a rule's backendRefs");
        return Err(Unsplittable::NoBackend { missing, service: service.clone(), cure });
    }
    let matching = rules.iter().filter(|_| split.matching).filter_map(|rule| for_matches(route_objects, kind, rule));
    let matching = Vec::from_iter(matching.flat_map(with_one_match_if_needed));
    for (backends, joined) in backend_lists(rules).zip(joined) {
        names.split(backends, split.weight, joined)?;
    }
    // They win by their extra header. At the end they lose any tie, and shift no rule's number in a proxy's metrics.
    rules.extend(matching);
    keep_order(before, rules);
    let most = rules.iter().map(|rule| items(&rule["backendRefs"]).len()).fold(rules.len(), usize::max);
    if most > MAX_ITEMS {
        return Err(Unsplittable::TooManyRules { needed: most, most: MAX_ITEMS });
    }
    Ok(())
}

/// A rule that replaces the matched prefix may have only one match, so it becomes a rule for each.
fn with_one_match_if_needed(rule: Value) -> Vec<Value> {
    let lists = items(&rule["backendRefs"]).iter().chain([&rule]).map(|owner| items(&owner["filters"]));
    let replaces = |filter: &Value| {
        ["urlRewrite", "requestRedirect"].iter().any(|it| filter[it]["path"]["type"] == "ReplacePrefixMatch")
    };
    if !lists.flatten().any(replaces) {
        return vec![rule];
    }
    let with_only = |one: &Value| {
        let mut copy = rule.clone();
        set(&mut copy, "matches", vec![one.clone()]);
        copy
    };
    items(&rule["matches"]).iter().map(with_only).collect()
}

/// The rule again, for the requests that also have the header or the cookie.
fn for_matches(route_objects: &RouteObjects, kind: Kind, rule: &Value) -> Option<Value> {
    let (names, routing) = (BackendRefs(route_objects), route_objects.routing);
    let test = |kind: &str, name: &str, value: &str| json!({"type": kind, "name": name, "value": value});
    let header = routing.header.iter().map(|header| test("Exact", &header.name, &header.value.0));
    let cookie = routing.cookie.iter().map(|name| test("RegularExpression", "cookie", &cookie_pattern(name)));
    // With the default that the API server would fill in.
    let is_http = kind == Kind::HttpRoute;
    let any = [if is_http { json!({"path": {"type": "PathPrefix", "value": "/"}}) } else { json!({}) }];
    let own = Some(items(&rule["matches"])).filter(|own| !own.is_empty()).unwrap_or(&any);
    let mut matches = Vec::new();
    for (extra, one) in header.chain(cookie).flat_map(|extra| own.iter().map(move |one| (extra.clone(), one))) {
        let headers = items(&one["headers"]);
        if headers.iter().all(|header| !text(&header["name"]).eq_ignore_ascii_case(text(&extra["name"]))) {
            set(matches.push_mut(one.clone()), "headers", [headers, &[extra]].concat());
        }
    }
    let backends =
        names.canary_alone(names.leading(items(&rule["backendRefs"])).filter(|_| !matches.is_empty())?, Some(1));
    let mut copy = rule.clone();
    set(&mut copy, "name", Value::Null);
    set(&mut copy, "matches", matches);
    set(&mut copy, "backendRefs", backends);
    Some(copy)
}
