//! Finds the router for a blue/green Rollout, which names none.

use serde_json::Value;

use super::{Conversion, TO_MEND, namespace};
use haldane_api::Routing;
use haldane_core::plan::documents::text;
use haldane_core::workload::list;

/// Whether a `name` or a `host` anywhere in it is the Service, alone or with its domain.
fn leads_to(value: &Value, service: &str) -> bool {
    let is_it = |(key, value): (&String, &Value)| match value.as_str() {
        Some(name) => ["name", "host"].contains(&key.as_str()) && name.split('.').next() == Some(service),
        None => leads_to(value, service),
    };
    match value {
        Value::Object(fields) => fields.iter().any(is_it),
        Value::Array(items) => items.iter().any(|item| leads_to(item, service)),
        _ => false,
    }
}

/// Each kind of route, with the path to its rules and from a rule to its backends. The first that is found is the router.
const KINDS: [(&str, &str, &str); 4] = [
    ("HTTPRoute", "/spec/rules", "/backendRefs"),
    ("GRPCRoute", "/spec/rules", "/backendRefs"),
    ("VirtualService", "/spec/http", "/route"),
    ("Ingress", "/spec/rules", "/http/paths"),
];

fn is_of_nginx(ingress: &Value) -> bool {
    let classes =
        [&ingress["spec"]["ingressClassName"], &ingress["metadata"]["annotations"]["kubernetes.io/ingress.class"]];
    classes.iter().any(|class| class.as_str().is_some_and(|class| class.contains("nginx")))
}

/// A routing for the routes among the files that lead to this Service, if there are any that haldane can split.
pub fn routing_to(conversion: &mut Conversion, service: &str) -> Option<Routing> {
    let (mut routing, mut left_out) = (Routing { service: service.into(), ..Routing::default() }, Vec::new());
    for (kind, rules, backends) in KINDS {
        let is_its = |route: &&Value| {
            let mut backends = list(route, rules).iter().filter_map(|rule| rule.pointer(backends));
            route["kind"] == kind
                && namespace(route) == namespace(conversion.theirs)
                && backends.any(|it| leads_to(it, service))
        };
        for route in conversion.objects.iter().filter(is_its) {
            let name = text(route, "/metadata/name").to_owned();
            match (kind, routing.gateway.is_some(), routing.istio.is_some()) {
                ("HTTPRoute", ..) => routing.gateway.get_or_insert_default().http_routes.push(name),
                ("GRPCRoute", ..) => routing.gateway.get_or_insert_default().grpc_routes.push(name),
                ("VirtualService", false, _) => routing.istio.get_or_insert_default().virtual_services.push(name),
                ("Ingress", false, false) if is_of_nginx(route) => {
                    routing.nginx.get_or_insert_default().ingresses.push(name)
                }
                _ => left_out.push(format!("the {kind} {name}")),
            }
        }
    }
    let routing = Some(routing).filter(super::has_router)?;
    for route in left_out {
        conversion.note(TO_MEND, format!("{route} also leads to {service} and is not split, so half of its requests would reach the preview: move it to the same router"));
    }
    Some(routing)
}
