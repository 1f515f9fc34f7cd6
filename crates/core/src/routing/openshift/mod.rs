//! OpenShift: weights on the user's Route.
//!
//! A weight is at most 256, so the Service's own is shared out and the other backends' stay as they are.

use serde_json::{Value, json};

use super::weights::{leg_of, with_leg};
use super::{Id, Kind, RouteObjects, Router, Unsplittable, Wanted, items, set, text};
use crate::plan::Problem;
use haldane_api::{Leg, OpenShiftRouting, Routing, Split};

/// What OpenShift gives a backend that has no weight.
const DEFAULT_WEIGHT: u64 = 100;
/// With less to share out, a percentage would be off by more than one.
const LEAST_SHARED_WEIGHT: u64 = 50;
/// `spec.to`, and three `alternateBackends`.
const MAX_BACKENDS: usize = 4;
const DISABLE_COOKIES: &str = "haproxy.router.openshift.io/disable_cookies";
const BALANCE: &str = "haproxy.router.openshift.io/balance";

/// The router for one Route of the user's.
pub struct OpenShift<'a> {
    route: Id,
    service: &'a str,
}

fn weight(backend: &Value) -> u64 {
    backend["weight"].as_u64().unwrap_or(DEFAULT_WEIGHT)
}

fn backends(route: &Value) -> Vec<Value> {
    [&route["spec"]["to"]].into_iter().chain(items(&route["spec"]["alternateBackends"])).cloned().collect()
}

impl<'a> OpenShift<'a> {
    /// The router for the Route that `spec.routing.openshift` names, which leads to `service`.
    pub fn new(OpenShiftRouting { route }: &OpenShiftRouting, service: &'a str) -> Self {
        Self { route: Id::users(Kind::Route, route, "openshift.route"), service }
    }

    fn leg(&self, backend: &Value) -> Option<Option<Leg>> {
        leg_of(text(&backend["name"]), self.service)
    }

    /// While the Route is split, this annotation holds `USERS,STABLE`: the weight that the user wrote, and the one that
    /// haldane put in its place. An apply may reset the name and keep either weight, so no sum can tell.
    fn annotation(&self) -> String {
        format!("weight.haldane.dev/{}", self.service)
    }

    /// The backends as the user wrote them.
    fn joined(&self, route: &Value) -> Vec<Value> {
        let noted = text(&route["metadata"]["annotations"][self.annotation()]).split_once(',');
        let noted = noted.and_then(|(users, stable)| users.parse::<u64>().ok().zip(stable.parse::<u64>().ok()));
        let mut backends = backends(route);
        let has_main = backends.iter().any(|backend| matches!(self.leg(backend), Some(None | Some(Leg::Stable))));
        backends.retain(|backend| !has_main || self.leg(backend) != Some(Some(Leg::Canary)));
        if let Some(main) = backends.iter_mut().find(|backend| self.leg(backend).is_some()) {
            set(main, "name", self.service);
            if let Some((users, _)) = noted.filter(|(_, stable)| *stable == weight(main)) {
                set(main, "weight", users);
            }
        }
        backends
    }

    /// Splits joined backends, and gives the annotation's value.
    fn split_backends(&self, backends: &mut Vec<Value>, percent: u32) -> Result<String, Unsplittable> {
        let service = self.service.to_owned();
        let Some(index) = backends.iter().position(|backend| self.leg(backend).is_some() && weight(backend) > 0) else {
            let (missing, cure) = ("backend with a weight that leads to the Service", "name it in spec.to");
            return Err(Unsplittable::NoBackend { missing, service, cure });
        };
        let users = weight(&backends[index]);
        let is_alone = backends.iter().filter(|backend| weight(backend) > 0).count() == 1;
        let whole = if is_alone { DEFAULT_WEIGHT } else { users };
        if whole < LEAST_SHARED_WEIGHT {
            return Err(Unsplittable::WeightUnder { service, least: LEAST_SHARED_WEIGHT });
        }
        let canarys = whole.saturating_mul(percent.min(100).into()).saturating_add(50) / 100;
        set(&mut backends[index], "name", with_leg(self.service, Some(Leg::Stable)));
        set(&mut backends[index], "weight", whole - canarys);
        // A client that has the canary's cookie still reaches it at a weight of 0, so the backend must go.
        if canarys > 0 {
            let name = with_leg(self.service, Some(Leg::Canary));
            backends.insert(index + 1, json!({"kind": "Service", "name": name, "weight": canarys}));
        }
        if backends.len() > MAX_BACKENDS {
            return Err(Unsplittable::TooManyRules { needed: backends.len(), most: MAX_BACKENDS });
        }
        Ok(format!("{users},{}", whole - canarys))
    }

    fn rewrite(&self, route: &mut Value, split: Option<Split>) -> Result<(), Unsplittable> {
        let mut wanted = self.joined(route);
        let noted = split.map(|split| self.split_backends(&mut wanted, split.weight)).transpose()?;
        if let [to, alternates @ ..] = &wanted[..]
            && wanted != backends(route)
        {
            set(&mut route["spec"], "to", to.clone());
            set(&mut route["spec"], "alternateBackends", Some(alternates.to_vec()).filter(|all| !all.is_empty()));
        }
        let mut annotations = route["metadata"]["annotations"].clone();
        if annotations[self.annotation()].as_str() != noted.as_deref() {
            set(&mut annotations, &self.annotation(), noted);
            set(&mut route["metadata"], "annotations", Some(annotations).filter(|all| *all != json!({})));
        }
        Ok(())
    }
}

impl Router for OpenShift<'_> {
    fn objects(&self, _: &Routing) -> Vec<Id> {
        vec![self.route.clone()]
    }

    fn check(&self, route_objects: &RouteObjects) -> Result<(), Problem> {
        let tls = &route_objects.require(&self.route)?["spec"]["tls"];
        if tls["termination"] == "reencrypt" && text(&tls["destinationCACertificate"]).is_empty() {
            return Err(self.route.unusable(format!(
                "re-encrypts with no destinationCACertificate, so the router would ask the pods for a certificate in the name of {}-stable, and answer 503: give it the service CA's certificate there",
                self.service
            )));
        }
        self.split(route_objects, Some(Split { weight: 50, matching: false })).map(drop)
    }

    fn split(&self, route_objects: &RouteObjects, split: Option<Split>) -> Result<Vec<Wanted>, Problem> {
        Ok(vec![route_objects.edited(&self.route, split.is_some(), |route| self.rewrite(route, split))?])
    }

    fn weight(&self, route_objects: &RouteObjects) -> Option<u32> {
        let backends = backends(route_objects.get(&self.route)?);
        let of = |leg| backends.iter().find(|backend| self.leg(backend) == Some(Some(leg))).map(weight);
        let (stable, canary) = (u128::from(of(Leg::Stable)?), u128::from(of(Leg::Canary).unwrap_or(0)));
        (100 * canary + (stable + canary) / 2).checked_div(stable + canary)?.try_into().ok()
    }

    /// `Admitted` has no generation, so this only tells of a Route that no router serves at all.
    fn refusal(&self, route_objects: &RouteObjects) -> Option<String> {
        let routers = items(&route_objects.get(&self.route)?["status"]["ingress"]).iter();
        let conditions = routers.flat_map(|router| items(&router["conditions"]));
        let best = conditions.filter(|it| it["type"] == "Admitted").max_by_key(|it| it["status"] == "True");
        let why = match best {
            Some(condition) if condition["status"] == "True" => return None,
            Some(condition) => format!(": {} {}", text(&condition["reason"]), text(&condition["message"])),
            None => String::new(),
        };
        Some(format!("no router has admitted the Route {}{why}", self.route.name))
    }

    /// With passthrough TLS there is no cookie, but the router balances by the client's address unless it is told otherwise.
    fn is_sticky(&self, route_objects: &RouteObjects) -> bool {
        let Some(route) = route_objects.get(&self.route) else { return false };
        let annotation = |name: &str| text(&route["metadata"]["annotations"][name]);
        route["spec"]["tls"]["termination"] == "passthrough"
            || annotation(BALANCE) == "source"
            || !annotation(DISABLE_COOKIES).eq_ignore_ascii_case("true")
    }
}
