//! Istio: weights on a VirtualService, by hosts or by a DestinationRule's subsets.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::services::narrowed;
use super::weights::{Joined, Naming, keep_order, leg_of, with_leg};
use super::{Id, Kind, RouteObjects, Router, Unsplittable, Wanted, cookie_pattern, items, list_at, set, text};
use crate::plan::Problem;
use haldane_api::{IstioRouting, Leg, Routing, Sides, Split};

const PROTOCOLS: [&str; 3] = ["http", "tls", "tcp"];
/// Our subsets are `haldane-stable` and `haldane-canary`, after the name of the user's if the route has one.
const SUBSET: &str = "haldane";

/// The router for a VirtualService, which is the user's or ours, and perhaps the user's DestinationRule.
pub struct Istio {
    service: Id,
    /// Every VirtualService of the Canary's, since the rule needs the subsets of them all.
    all_services: Vec<Id>,
    rule: Option<Id>,
}

impl Istio {
    /// A router for each VirtualService that `spec.routing.istio` names. With none, ours is named after `service`.
    pub fn all(routing: &IstioRouting, service: &str) -> Vec<Self> {
        let users = |(field, name)| Id::users(Kind::VirtualService, name, field);
        let mut all_services = Vec::from_iter(routing.all_virtual_services().into_iter().map(users));
        if all_services.is_empty() {
            all_services.push(Id::ours(Kind::VirtualService, format!("{service}-haldane")));
        }
        let rule = routing
            .destination_rule
            .as_ref()
            .map(|name| Id::users(Kind::DestinationRule, name, "istio.destinationRule"));
        let one = |id: &Id| Self { service: id.clone(), all_services: all_services.clone(), rule: rule.clone() };
        all_services.iter().map(one).collect()
    }

    fn is_for_the_service(&self, route_objects: &RouteObjects, rule: &Value) -> bool {
        let host = self.names(route_objects).local(text(&rule["spec"]["host"]));
        host.is_some_and(|(name, _)| name == route_objects.routing.service)
    }

    fn names<'a>(&self, route_objects: &'a RouteObjects) -> Destinations<'a> {
        Destinations { route_objects, by_subsets: self.rule.is_some() }
    }

    /// The user's subsets that these VirtualServices lead to. An empty name is the whole Service.
    fn subsets(&self, route_objects: &RouteObjects, services: &[Id]) -> BTreeSet<String> {
        let names = self.names(route_objects);
        let ours = services
            .iter()
            .flat_map(|id| routes(route_objects.get(id)))
            .flatten()
            .filter(|backend| names.read(backend).is_some());
        let named = ours.map(|backend| split_subset(text(&backend["destination"]["subset"])).0.into());
        named.chain([String::new()]).collect()
    }
}

/// The destinations of each rule of a VirtualService.
fn routes(service: Option<&Value>) -> impl Iterator<Item = &[Value]> {
    let spec = service.map(|service| &service["spec"]).unwrap_or_default();
    PROTOCOLS.into_iter().flat_map(|protocol| items(&spec[protocol])).map(|rule| items(&rule["route"]))
}

struct Destinations<'a> {
    route_objects: &'a RouteObjects<'a>,
    by_subsets: bool,
}

impl Destinations<'_> {
    /// A host's first label, and the rest, if it is a Service of this namespace.
    fn local<'a>(&self, host: &'a str) -> Option<(&'a str, &'a str)> {
        let (name, domain) = host.split_at(host.find('.').unwrap_or(host.len()));
        let here = format!(".{}.svc.", self.route_objects.namespace);
        (domain.is_empty() || domain.starts_with(&here)).then_some((name, domain))
    }
}

/// The user's subset that a subset stands for, and which side it is.
fn split_subset(name: &str) -> (&str, Option<Leg>) {
    let with = |leg| Some((name.strip_suffix(&with_leg(SUBSET, Some(leg)))?.trim_end_matches('-'), Some(leg)));
    Leg::BOTH.into_iter().find_map(with).unwrap_or((name, None))
}

fn subset_name(users: &str, leg: Leg) -> String {
    format!("{users}-{SUBSET}-{leg}").trim_start_matches('-').into()
}

impl Naming for Destinations<'_> {
    fn read(&self, backend: &Value) -> Option<Option<Leg>> {
        let leg = leg_of(self.local(text(&backend["destination"]["host"]))?.0, &self.route_objects.routing.service)?;
        match self.by_subsets {
            true => leg.is_none().then(|| split_subset(text(&backend["destination"]["subset"])).1),
            false => Some(leg),
        }
    }

    fn write(&self, backend: &mut Value, leg: Option<Leg>) {
        let Some(destination) = backend.get_mut("destination") else { return };
        if self.by_subsets {
            let users = split_subset(text(&destination["subset"])).0.to_owned();
            let subset = leg.map(|leg| subset_name(&users, leg)).or((!users.is_empty()).then_some(users));
            set(destination, "subset", subset);
        } else {
            let domain = self.local(text(&destination["host"])).unwrap_or_default().1;
            set(destination, "host", with_leg(&self.route_objects.routing.service, leg) + domain);
        }
    }
}

impl Router for Istio {
    fn objects(&self, _: &Routing) -> Vec<Id> {
        [self.service.clone()].into_iter().chain(self.rule.clone()).collect()
    }

    fn check(&self, route_objects: &RouteObjects) -> Result<(), Problem> {
        let (subsets, service) =
            (self.subsets(route_objects, std::slice::from_ref(&self.service)), &route_objects.routing.service);
        let mut named = subsets.iter().filter(|name| !name.is_empty());
        if let Some(id) = &self.rule {
            let rule = route_objects.require(id)?;
            let spec = &rule["spec"];
            if !self.is_for_the_service(route_objects, rule) {
                return Err(id.unusable(format!("is for {}: name the one for {service}", text(&spec["host"]))));
            }
            for name in named {
                let subset = items(&spec["subsets"]).iter().find(|subset| subset["name"] == **name);
                let subset =
                    subset.ok_or(id.unusable(format!("lacks the subset {name}, which the route leads to: add it")))?;
                if let Some(label) = route_objects.unmatched(&subset["labels"]) {
                    let cure = "which the Deployment's pods lack: take that label out, or the subset out of the route";
                    return Err(id.unusable(format!("has a subset {name} that selects {label}, {cure}")));
                }
            }
        } else if let Some(name) = named.next() {
            let cure = format!("leads to the subset {name}: set spec.routing.istio.destinationRule");
            return Err(self.service.unusable(cure));
        }
        self.split(route_objects, Some(Split { weight: 1, matching: true })).map(drop)
    }

    fn sides(&self, route_objects: &RouteObjects, sides: Option<Sides>) -> Result<Vec<Wanted>, Problem> {
        let edit = |rule: &mut Value| {
            // Another Service's rule may have another Canary's subsets.
            if sides.is_none() && !self.is_for_the_service(route_objects, rule) {
                return Ok(());
            }
            let mut subsets = items(&rule["spec"]["subsets"]).to_vec();
            let before = subsets.len();
            subsets.retain(|subset| split_subset(text(&subset["name"])).1.is_none());
            if let Some(sides) = sides {
                for name in self.subsets(route_objects, &self.all_services) {
                    let users = subsets.iter().find(|subset| subset["name"] == name).cloned().unwrap_or_default();
                    for leg in Leg::BOTH {
                        let subset = subsets.push_mut(users.clone());
                        set(subset, "name", subset_name(&name, leg));
                        set(subset, "labels", narrowed(users["labels"].clone(), route_objects, sides.of(leg)));
                    }
                }
            }
            if let Some(spec) = rule.get_mut("spec").filter(|_| before + subsets.len() > 0) {
                set(spec, "subsets", (!subsets.is_empty()).then_some(subsets));
            }
            Ok(())
        };
        self.rule.iter().map(|id| route_objects.edited(id, sides.is_some(), edit)).collect()
    }

    fn split(&self, route_objects: &RouteObjects, split: Option<Split>) -> Result<Vec<Wanted>, Problem> {
        let (names, host) = (self.names(route_objects), &route_objects.routing.service);
        let edit = |service: &mut Value| rewrite(&names, service, split);
        if self.service.field.is_some() {
            return Ok(vec![route_objects.edited(&self.service, split.is_some(), edit)?]);
        }
        let plain = json!({"hosts": [host], "http": [{"route": [{"destination": {"host": host}}]}]});
        let mut ours = split.and_then(|_| route_objects.made(&self.service, plain));
        ours.as_mut().map(edit).transpose().map_err(|cure| self.service.unusable(cure))?;
        Ok(vec![(self.service.clone(), ours)])
    }

    fn weight(&self, route_objects: &RouteObjects) -> Option<u32> {
        routes(route_objects.get(&self.service)).find_map(|route| self.names(route_objects).percent(route))
    }
}

fn rewrite(names: &Destinations, service: &mut Value, split: Option<Split>) -> Result<(), Unsplittable> {
    let mut leads_there = false;
    for protocol in PROTOCOLS {
        let Some(rules) = list_at(service, &format!("/spec/{protocol}")) else { continue };
        let before = std::mem::take(rules);
        for mut rule in before.clone() {
            let wants_a_header = items(&rule["match"]).iter().any(|one| one["headers"].is_object());
            let mut route = items(&rule["route"]).to_vec();
            if names.is_canary_alone(&route) && wants_a_header {
                continue;
            }
            let joined = names.join(&mut route);
            // A lone destination needs no weight, and gets every request whatever it has.
            if let (Joined::AsWritten, [only]) = (joined, &mut route[..]) {
                set(only, "weight", only["weight"].as_u64().filter(|weight| *weight != 1));
            }
            if let Some((split, users)) = split.zip(leading(names, &route).cloned()) {
                leads_there = true;
                // The first rule that matches wins.
                rules.extend(for_matches(names, &rule, &users).filter(|_| split.matching && protocol == "http"));
                let is_lone = route.len() == 1;
                for backend in route.iter_mut().filter(|backend| backend["weight"].as_u64().unwrap_or(0) == 0) {
                    set(backend, "weight", u64::from(is_lone));
                }
                names.split(&mut route, split.weight, joined)?;
            }
            if !route.is_empty() {
                set(&mut rule, "route", route);
            }
            rules.push(rule);
        }
        keep_order(before, rules);
    }
    if split.is_some() && !leads_there {
        let (missing, cure) = ("route that leads to the host", "add it as a destination");
        return Err(Unsplittable::NoBackend { missing, service: names.route_objects.routing.service.clone(), cure });
    }
    Ok(())
}

/// The first destination that leads to the user's Service and gets requests. Among several, a destination with no
/// weight gets nothing.
fn leading<'a>(names: &Destinations, route: &'a [Value]) -> Option<&'a Value> {
    let gets_requests = |backend: &Value| route.len() == 1 || backend["weight"].as_u64() > Some(0);
    route.iter().find(|backend| names.read(backend) == Some(None) && gets_requests(backend))
}

/// The rule again, for the requests that also have the header or the cookie.
fn for_matches(names: &Destinations, rule: &Value, users: &Value) -> Option<Value> {
    let routing = names.route_objects.routing;
    let header = routing.header.iter().map(|header| (header.name.to_lowercase(), json!({"exact": header.value})));
    let cookie = routing.cookie.iter().map(|name| ("cookie".into(), json!({"regex": cookie_pattern(name)})));
    let any = [json!({})];
    let own = Some(items(&rule["match"])).filter(|own| !own.is_empty()).unwrap_or(&any);
    let mut matches = Vec::new();
    for (name, test) in header.chain(cookie) {
        for one in own.iter().filter(|one| one["headers"][&name].is_null()) {
            let mut headers = one["headers"].clone();
            set(&mut headers, &name, test.clone());
            set(matches.push_mut(one.clone()), "headers", headers);
        }
    }
    let mut copy = Some(rule.clone()).filter(|_| !matches.is_empty())?;
    set(&mut copy, "name", Value::Null);
    set(&mut copy, "match", matches);
    set(&mut copy, "route", names.canary_alone(users, None));
    Some(copy)
}
