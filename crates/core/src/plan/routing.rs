//! A Canary's routing. Its words end up in routers' rules and annotations, so they are kept plain.

use haldane_api::{IstioRouting, MAX_ROUTES, NginxRouting, Routing};
use haldane_base::{Fault, Span, fault, names};
use haldane_providers::Fields;

/// Leaves room for `-stable` in a Service's 63 characters.
const MAX_SERVICE: usize = 56;
/// Leaves room for the Service in the canary Ingress's name.
const MAX_OBJECT: usize = 180;
const MAX_WORD: usize = 128;
const MAX_SETTLE_TIME: Span = Span::secs(600);

/// Checks that a Canary names one router, and that its names and words are safe to put in that router's objects.
pub fn check(routing: &Routing) -> Result<(), Fault> {
    let Routing { service, header, cookie, settle_time, gateway, istio, nginx, openshift } = routing;
    let fields = Fields::plain("spec.routing".into());
    let routers = [gateway.is_some(), istio.is_some(), nginx.is_some(), openshift.is_some()];
    if routers.into_iter().filter(|given| *given).count() != 1 {
        return Err(fault("spec.routing", "set exactly one of gateway, istio, nginx and openshift"));
    }
    for (field, is_given) in [("header", header.is_some()), ("cookie", cookie.is_some())] {
        if is_given && openshift.is_some() {
            let cure = format!(
                "an OpenShift Route cannot match a {field}: remove it, and reach the canary by a Route of its own to {service}-canary"
            );
            return Err(fields.fault(field, cure));
        }
    }
    if !names::is_name(service) || service.contains('.') || service.len() > MAX_SERVICE {
        let cure = format!("write the name of a Service in this namespace, of up to {MAX_SERVICE} characters");
        return Err(fields.fault("service", cure));
    }
    let mut objects =
        Vec::from_iter(gateway.iter().flat_map(|it| [it.all_http_routes(), it.all_grpc_routes()].concat()));
    objects.extend(nginx.iter().flat_map(NginxRouting::all_ingresses));
    if objects.is_empty() && (gateway.is_some() || nginx.is_some()) {
        return Err(match gateway {
            Some(_) => fields.fault("gateway", "name a route, in httpRoute, grpcRoute, httpRoutes or grpcRoutes"),
            None => fields.fault("nginx", "name an Ingress, in ingress or ingresses"),
        });
    }
    objects.extend(istio.as_deref().into_iter().flat_map(IstioRouting::all_virtual_services));
    objects.extend(istio.iter().flat_map(|it| &it.destination_rule).map(|name| ("istio.destinationRule", &**name)));
    objects.extend(openshift.iter().map(|it| ("openshift.route", &*it.route)));
    for &(field, name) in &objects {
        if objects.iter().filter(|(other, _)| *other == field).count() > MAX_ROUTES {
            return Err(fields.fault(field, format!("list at most {MAX_ROUTES}")));
        }
        if !names::is_name(name) || name.len() > MAX_OBJECT {
            let cure = format!("write the name of one in this namespace, of up to {MAX_OBJECT} characters");
            return Err(fields.fault(field, cure));
        }
    }
    for (field, word, marks) in [
        ("header.name", header.as_ref().map(|header| &header.name), "-_"),
        ("header.value", header.as_ref().map(|header| &header.value.0), "-_.:/"),
        ("cookie", cookie.as_ref(), "-_"),
    ] {
        let is_plain = |word: &String| word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        if word.is_some_and(|word| !is_plain(word) || !(1..=MAX_WORD).contains(&word.len())) {
            return Err(fields.fault(field, format!("use 1 to {MAX_WORD} letters, digits and any of {marks}")));
        }
    }
    match fields.duration("settleTime", settle_time, Span::ZERO)? {
        Some(time) if time > MAX_SETTLE_TIME => {
            Err(fields.fault("settleTime", format!("{time} would hold up a rollback: use at most {MAX_SETTLE_TIME}")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_routing_names_its_field() {
        let long = format!("service: {}, istio: {{}}", "w".repeat(57));
        let cases = [
            ("service: web, istio: {}, header: {name: X-Canary, value: true}, cookie: beta, settleTime: 1m30s", ""),
            ("service: web", "spec.routing"),
            ("service: web, istio: {}, nginx: {ingress: web}", "spec.routing"),
            ("service: web, gateway: {}", "spec.routing.gateway"),
            ("service: web, gateway: {httpRoute: other/web}", "spec.routing.gateway.httpRoute"),
            ("service: web, gateway: {httpRoute: a, httpRoutes: [a, b], grpcRoutes: [a]}", ""),
            ("service: web, nginx: {ingresses: []}", "spec.routing.nginx"),
            ("service: web, nginx: {ingresses: [a, b, c, d, e, f, g, h, i]}", "spec.routing.nginx.ingresses"),
            ("service: web, istio: {virtualServices: [a, B]}", "spec.routing.istio.virtualServices"),
            ("service: web.shop, istio: {}", "spec.routing.service"),
            (&long, "spec.routing.service"),
            ("service: web, istio: {}, header: {name: 'x: y', value: a}", "spec.routing.header.name"),
            ("service: web, istio: {}, header: {name: x, value: 'a`) || Path(`/'}", "spec.routing.header.value"),
            ("service: web, istio: {}, header: {name: x, value: ''}", "spec.routing.header.value"),
            ("service: web, istio: {}, cookie: '.*'", "spec.routing.cookie"),
            ("service: web, istio: {}, settleTime: 5", "spec.routing.settleTime"),
            ("service: web, istio: {}, settleTime: 1h", "spec.routing.settleTime"),
        ];
        for (written, field) in cases {
            let routing = serde_saphyr::from_str(&format!("{{{written}}}")).unwrap();
            assert_eq!(check(&routing).err().map(|fault| fault.field).unwrap_or_default(), field, "{written}");
        }
    }
}
