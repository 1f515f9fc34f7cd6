//! Which router splits a Canary's traffic, and what has been asked of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Scalar, schema};
use haldane_base::{Span, Time};

/// How many routes each list may name.
pub const MAX_ROUTES: usize = 8;
const DEFAULT_SETTLE_TIME: Span = Span::secs(5);
/// OpenShift's router reloads at most every 5 seconds, and never says that it has.
const OPENSHIFT_SETTLE_TIME: Span = Span::secs(10);

/// Which router splits a Canary's requests, and which of its objects to use.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.gateway), has(self.istio), has(self.nginx), has(self.openshift)].exists_one(given, given)",
    "message": "set exactly one of gateway, istio, nginx and openshift",
}]))]
pub struct Routing {
    /// Your Service, which the route leads to. In a release, haldane makes `<service>-stable` and `<service>-canary` from it.
    #[schemars(length(min = 1, max = 253))]
    pub service: String,
    /// Requests with this header go to the canary, at any weight.
    pub header: Option<Box<HeaderMatch>>,
    /// Requests that have a cookie of this name, with the value `always`, go to the canary, at any weight.
    #[schemars(length(min = 1, max = 128))]
    pub cookie: Option<String>,
    /// How long a change takes to reach every proxy, once it is written or accepted. The default is `5s`, or `10s` on OpenShift.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub settle_time: Option<Scalar>,
    /// Weights on a route of the Gateway API.
    pub gateway: Option<Box<GatewayRouting>>,
    /// Weights on an Istio VirtualService.
    pub istio: Option<Box<IstioRouting>>,
    /// A canary Ingress beside yours, with ingress-nginx's annotations.
    pub nginx: Option<NginxRouting>,
    /// Weights on an OpenShift Route, which can match no header and no cookie.
    pub openshift: Option<Box<OpenShiftRouting>>,
}

/// A header that sends a request to the canary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeaderMatch {
    /// The header's name, such as `x-canary`.
    #[schemars(length(min = 1, max = 128))]
    pub name: String,
    /// The whole value that it must have.
    pub value: Scalar,
}

/// The Gateway API routes to split.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.httpRoute) || has(self.grpcRoute) || has(self.httpRoutes) || has(self.grpcRoutes)",
    "message": "name a route, in httpRoute, grpcRoute, httpRoutes or grpcRoutes",
}]))]
pub struct GatewayRouting {
    /// Your HTTPRoute, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub http_route: Option<String>,
    /// Your GRPCRoute, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub grpc_route: Option<String>,
    /// More of your HTTPRoutes, which move together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ROUTES), inner(length(min = 1, max = 253)))]
    pub http_routes: Vec<String>,
    /// More of your GRPCRoutes, which move together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ROUTES), inner(length(min = 1, max = 253)))]
    pub grpc_routes: Vec<String>,
}

/// The Istio objects to split.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IstioRouting {
    /// Your VirtualService, in this namespace. If you name none, haldane makes one for each release.
    #[schemars(length(min = 1, max = 253))]
    pub virtual_service: Option<String>,
    /// More of your VirtualServices, which move together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ROUTES), inner(length(min = 1, max = 253)))]
    pub virtual_services: Vec<String>,
    /// Your DestinationRule for the Service. With it, traffic is split by subsets and keeps the rule's policy. Without it, by hosts.
    #[schemars(length(min = 1, max = 253))]
    pub destination_rule: Option<String>,
}

/// The ingress-nginx Ingresses to split.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.ingress) || has(self.ingresses)",
    "message": "name an Ingress, in ingress or ingresses",
}]))]
pub struct NginxRouting {
    /// Your Ingress, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub ingress: Option<String>,
    /// More of your Ingresses, which move together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ROUTES), inner(length(min = 1, max = 253)))]
    pub ingresses: Vec<String>,
}

/// The OpenShift Route to split.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OpenShiftRouting {
    /// Your Route, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub route: String,
}

/// What has been asked of the router in a release, and since when it has been seen.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// The routing in force, which outlasts an edit until all is put back.
    pub routing: Routing,
    /// The revision that was stable when it was set up.
    pub opened_for: u32,
    /// What the two Services should select. It is absent while they are removed.
    pub sides: Option<Sides>,
    /// Since when they have been seen to.
    pub sides_at: Option<Time>,
    /// How the route should split requests. It is absent while the route should be as you wrote it.
    pub split: Option<Split>,
    /// Since when it has been seen to, and has been accepted.
    pub split_at: Option<Time>,
    /// The canary that may have pods, since no request reaches them unasked.
    pub admitted: Option<u32>,
    /// It is being put back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub closing: bool,
    /// Since when the router or the endpoints have been waited for.
    pub waiting_since: Option<Time>,
    /// Since when it has been as the user wrote it, while the router has not accepted that.
    pub put_back_at: Option<Time>,
}

/// The revision that each side's Service selects.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sides {
    /// The revision that `<service>-stable` selects. Without one, it selects all that your Service does.
    pub stable: Option<u32>,
    /// The same, for `<service>-canary`.
    pub canary: Option<u32>,
}

/// How the router divides the requests between the sides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Split {
    /// The percentage of requests for `<service>-canary`.
    pub weight: u32,
    /// The header and the cookie lead there too.
    pub matching: bool,
}

/// One of the two Services.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Leg {
    Stable,
    Canary,
}

/// The routes that a single field and its list name together, each once, and each with its field's path.
fn named<'a>(fields: [&'static str; 2], one: &'a Option<String>, more: &'a [String]) -> Vec<(&'static str, &'a str)> {
    let mut all = Vec::from_iter(one.iter().map(|name| (fields[0], name.as_str())));
    for name in more {
        if all.iter().all(|(_, known)| known != name) {
            all.push((fields[1], name));
        }
    }
    all
}

impl GatewayRouting {
    /// Its HTTPRoutes, each after the field that names it.
    pub fn all_http_routes(&self) -> Vec<(&'static str, &str)> {
        named(["gateway.httpRoute", "gateway.httpRoutes"], &self.http_route, &self.http_routes)
    }

    /// Its GRPCRoutes, each after the field that names it.
    pub fn all_grpc_routes(&self) -> Vec<(&'static str, &str)> {
        named(["gateway.grpcRoute", "gateway.grpcRoutes"], &self.grpc_route, &self.grpc_routes)
    }
}

impl IstioRouting {
    /// Its VirtualServices, each after the field that names it.
    pub fn all_virtual_services(&self) -> Vec<(&'static str, &str)> {
        named(["istio.virtualService", "istio.virtualServices"], &self.virtual_service, &self.virtual_services)
    }
}

impl NginxRouting {
    /// Its Ingresses, each after the field that names it.
    pub fn all_ingresses(&self) -> Vec<(&'static str, &str)> {
        named(["nginx.ingress", "nginx.ingresses"], &self.ingress, &self.ingresses)
    }
}

impl Leg {
    /// Stable, and then the canary.
    pub const BOTH: [Self; 2] = [Self::Stable, Self::Canary];
}

impl Sides {
    /// Both select every pod, so that any weight gives the pod ratio.
    pub const WIDE: Self = Self { stable: None, canary: None };

    /// The revision that this side selects, if it is narrowed to one.
    pub fn of(self, leg: Leg) -> Option<u32> {
        match leg {
            Leg::Stable => self.stable,
            Leg::Canary => self.canary,
        }
    }
}

impl Routing {
    /// The name of one side's Service, such as `web-canary`.
    pub fn service_for(&self, leg: Leg) -> String {
        format!("{}-{leg}", self.service)
    }

    /// How long the proxies are given to take up a change.
    pub fn settle_time(&self) -> Span {
        let usual = if self.openshift.is_some() { OPENSHIFT_SETTLE_TIME } else { DEFAULT_SETTLE_TIME };
        self.settle_time.as_ref().and_then(|Scalar(text)| text.parse().ok()).unwrap_or(usual)
    }

    /// Whether both name the same objects, so that one can take over from the other mid-release.
    pub fn has_objects_of(&self, other: &Self) -> bool {
        (&self.service, &self.gateway, &self.istio, &self.nginx, &self.openshift)
            == (&other.service, &other.gateway, &other.istio, &other.nginx, &other.openshift)
    }
}
