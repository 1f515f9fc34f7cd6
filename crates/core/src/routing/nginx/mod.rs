//! ingress-nginx's annotations: a canary Ingress beside the user's, which leads to stable meanwhile.

use serde_json::{Value, json};

use super::weights::{leg_of, with_leg};
use super::{Id, Kind, RouteObjects, Router, Unsplittable, Wanted, items, list_at, set, text};
use crate::plan::Problem;
use haldane_api::{Leg, NginxRouting, Routing, Sides, Split};

const CANARY: &str = "nginx.ingress.kubernetes.io/canary";
const AFFINITY: &str = "nginx.ingress.kubernetes.io/affinity";
/// The annotations that another Ingress for the same paths does not inherit from the main one.
const COPIED: [&str; 7] = [
    "kubernetes.io/ingress.class",
    "nginx.ingress.kubernetes.io/affinity-canary-behavior",
    "nginx.ingress.kubernetes.io/load-balance",
    "nginx.ingress.kubernetes.io/service-upstream",
    "nginx.ingress.kubernetes.io/upstream-hash-by",
    "nginx.ingress.kubernetes.io/upstream-hash-by-subset",
    "nginx.ingress.kubernetes.io/upstream-hash-by-subset-size",
];

/// The router for the user's Ingress, and the two that haldane makes beside it.
pub struct Nginx<'a> {
    main: Id,
    canary: Id,
    /// It only names the Service and stable's, so that ingress-nginx knows both.
    upstreams: Id,
    service: &'a str,
}

impl<'a> Nginx<'a> {
    /// A router for each Ingress that `spec.routing.nginx` names, all of which lead to `service`.
    pub fn all(routing: &NginxRouting, service: &'a str) -> Vec<Self> {
        let one = |(field, ingress): (&'static str, &str)| {
            // One Ingress may lead to the Services of several Canaries.
            let stem = if ingress == service { ingress.into() } else { format!("{ingress}-{service}") };
            let ours = |suffix| Id::ours(Kind::Ingress, format!("{stem}-{suffix}"));
            Self {
                main: Id::users(Kind::Ingress, ingress, field),
                canary: ours("canary"),
                upstreams: ours("haldane"),
                service,
            }
        };
        routing.all_ingresses().into_iter().map(one).collect()
    }

    fn leg(&self, backend: &Value) -> Option<Option<Leg>> {
        leg_of(text(&backend["service"]["name"]), self.service)
    }

    fn legs(&self, ingress: &Value) -> Vec<Option<Leg>> {
        backends(ingress).filter_map(|backend| self.leg(backend)).collect()
    }

    /// ingress-nginx reloads for a backend's new name before its workers have that upstream, and they answer 503
    /// meanwhile, unless another rule has named it all along. No request reaches these rules: a proxy merges the two
    /// slashes before it matches, and no client knows the UID.
    fn upstreams_ingress(&self, route_objects: &RouteObjects, main: &Value) -> Option<Value> {
        let mut paths = Vec::new();
        for port in
            backends(main).filter(|backend| self.leg(backend).is_some()).map(|backend| &backend["service"]["port"])
        {
            for name in [None, Some(Leg::Stable)].map(|leg| with_leg(self.service, leg)) {
                let port_name = port["name"].as_str().map_or(port["number"].to_string(), String::from);
                let path = format!("//haldane/{}/{name}/{port_name}", text(&main["metadata"]["uid"]));
                let backend = json!({"service": {"name": name, "port": port}});
                let entry = json!({"path": path, "pathType": "ImplementationSpecific", "backend": backend});
                if !paths.contains(&entry) {
                    paths.push(entry);
                }
            }
        }
        let mut rule = (!paths.is_empty()).then(|| json!({"http": {"paths": paths}}))?;
        set(&mut rule, "host", main["spec"]["rules"][0]["host"].clone());
        let spec = json!({"ingressClassName": main["spec"]["ingressClassName"], "rules": [rule]});
        let mut ingress = route_objects.made(&self.upstreams, spec)?;
        copy_annotations(main, &mut ingress);
        Some(ingress)
    }

    /// Leads all that leads to the Service, or to a side of it, to this side.
    fn point(&self, ingress: &mut Value, leg: Option<Leg>) {
        let point = |backend: &mut Value| {
            if let Some(service) = self.leg(backend).and_then(|_| backend.get_mut("service")) {
                set(service, "name", with_leg(self.service, leg));
            }
        };
        let rules = list_at(ingress, "/spec/rules").into_iter().flatten();
        let paths = rules.filter_map(|rule| list_at(rule, "/http/paths")).flatten();
        paths.filter_map(|path| path.get_mut("backend")).for_each(point);
        if let Some(backend) = ingress.pointer_mut("/spec/defaultBackend") {
            point(backend);
        }
    }

    fn canary_ingress(&self, route_objects: &RouteObjects, main: &Value, split: Split) -> Option<Value> {
        let mut rules = items(&main["spec"]["rules"]).to_vec();
        let paths = rules.iter_mut().filter_map(|rule| list_at(rule, "/http/paths"));
        paths.for_each(|paths| paths.retain(|path| self.leg(&path["backend"]).is_some()));
        rules.retain(|rule| !items(&rule["http"]["paths"]).is_empty());
        let spec = json!({
            "ingressClassName": main["spec"]["ingressClassName"],
            "defaultBackend": Some(&main["spec"]["defaultBackend"]).filter(|backend| self.leg(backend).is_some()),
            "rules": (!rules.is_empty()).then_some(rules),
        });
        let mut ingress = route_objects.made(&self.canary, spec)?;
        self.point(&mut ingress, Some(Leg::Canary));
        let Routing { header, cookie, .. } = route_objects.routing;
        let (header, cookie) = (header.as_ref().filter(|_| split.matching), cookie.clone().filter(|_| split.matching));
        copy_annotations(main, &mut ingress);
        let annotations = &mut ingress["metadata"]["annotations"];
        for (suffix, value) in [
            ("", Some("true".into())),
            ("-weight", Some(split.weight.to_string())),
            ("-by-header", header.map(|header| header.name.clone())),
            ("-by-header-value", header.map(|header| header.value.0.clone())),
            ("-by-cookie", cookie),
        ] {
            set(annotations, &format!("{CANARY}{suffix}"), value);
        }
        Some(ingress)
    }
}

fn backends(ingress: &Value) -> impl Iterator<Item = &Value> {
    let paths = items(&ingress["spec"]["rules"]).iter().flat_map(|rule| items(&rule["http"]["paths"]));
    paths.map(|path| &path["backend"]).chain([&ingress["spec"]["defaultBackend"]])
}

fn copy_annotations(main: &Value, ours: &mut Value) {
    let mut annotations = ours["metadata"]["annotations"].clone();
    COPIED.iter().for_each(|name| set(&mut annotations, name, main["metadata"]["annotations"][name].clone()));
    set(&mut ours["metadata"], "annotations", Some(annotations).filter(|all| *all != json!({})));
}

impl Router for Nginx<'_> {
    fn objects(&self, _: &Routing) -> Vec<Id> {
        vec![self.main.clone(), self.canary.clone(), self.upstreams.clone()]
    }

    fn check(&self, route_objects: &RouteObjects) -> Result<(), Problem> {
        if route_objects.require(&self.main)?["metadata"]["annotations"][CANARY] == "true" {
            return Err(self.main.unusable("is a canary itself: name the main one"));
        }
        self.split(route_objects, Some(Split::default())).map(drop)
    }

    /// The sides come a settle time before the first split, and go a settle time after the last.
    fn sides(&self, route_objects: &RouteObjects, sides: Option<Sides>) -> Result<Vec<Wanted>, Problem> {
        let wanted = match route_objects.get(&self.main) {
            Some(main) => self.upstreams_ingress(route_objects, main),
            None => route_objects.get(&self.upstreams).cloned(),
        };
        Ok(vec![(self.upstreams.clone(), wanted.filter(|_| sides.is_some()))])
    }

    /// The main one comes first: it has endpoints at every step, and the canary's does nothing without it.
    fn split(&self, route_objects: &RouteObjects, split: Option<Split>) -> Result<Vec<Wanted>, Problem> {
        let main = route_objects.edited(&self.main, split.is_some(), |main| {
            if split.is_some() && self.legs(main).is_empty() {
                let (missing, cure) = ("path that leads to the Service", "add one");
                return Err(Unsplittable::NoBackend { missing, service: self.service.into(), cure });
            }
            // ingress-nginx answers 503 while the main backend has no endpoints, whatever the canary's weight.
            self.point(main, split.filter(|split| split.weight < 100).map(|_| Leg::Stable));
            Ok(())
        })?;
        // A weight of 0 would not move the clients that stick to the canary.
        let split = split.filter(|split| split.weight > 0 || split.matching);
        let canary =
            main.1.as_ref().zip(split).and_then(|(main, split)| self.canary_ingress(route_objects, main, split));
        Ok(vec![main, (self.canary.clone(), canary)])
    }

    fn is_sticky(&self, route_objects: &RouteObjects) -> bool {
        route_objects.get(&self.main).is_some_and(|main| main["metadata"]["annotations"][AFFINITY].is_string())
    }

    fn weight(&self, route_objects: &RouteObjects) -> Option<u32> {
        let weight = |canary: &Value| text(&canary["metadata"]["annotations"][format!("{CANARY}-weight")]).parse().ok();
        let is_split = || self.legs(route_objects.get(&self.main)?).iter().any(Option::is_some).then_some(0);
        route_objects.get(&self.canary).and_then(weight).or_else(is_split).map(|weight: u32| weight.min(100))
    }
}
