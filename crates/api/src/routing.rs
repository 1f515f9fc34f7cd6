//! Which router splits a Canary's traffic, and what has been asked of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Scalar, schema};
use haldane_base::{Span, Time};

const DEFAULT_SETTLE_TIME: Span = Span::secs(5);

/// Which router splits a Canary's requests, and which of its objects to use.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.gateway), has(self.istio), has(self.nginx)].exists_one(given, given)",
    "message": "set exactly one of gateway, istio and nginx",
}]))]
pub struct Routing {
    /// Your Service, which the route leads to. In a release, haldane makes `<service>-stable` and `<service>-canary` from it.
    #[schemars(length(min = 1, max = 253))]
    pub service: String,
    /// Requests with this header go to the canary, at any weight.
    pub header: Option<HeaderMatch>,
    /// Requests that have a cookie of this name, with the value `always`, go to the canary, at any weight.
    #[schemars(length(min = 1, max = 128))]
    pub cookie: Option<String>,
    /// How long a change takes to reach every proxy, once it is written or accepted. The default is `5s`.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub settle_time: Option<Scalar>,
    /// Weights on a route of the Gateway API.
    pub gateway: Option<GatewayRouting>,
    /// Weights on an Istio VirtualService.
    pub istio: Option<IstioRouting>,
    /// A canary Ingress beside yours, with ingress-nginx's annotations.
    pub nginx: Option<NginxRouting>,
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

/// The Gateway API route to split.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.httpRoute) != has(self.grpcRoute)",
    "message": "set exactly one of httpRoute and grpcRoute",
}]))]
pub struct GatewayRouting {
    /// Your HTTPRoute, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub http_route: Option<String>,
    /// Your GRPCRoute, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub grpc_route: Option<String>,
}

/// The Istio objects to split.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IstioRouting {
    /// Your VirtualService, in this namespace. Without it, haldane makes one for each release.
    #[schemars(length(min = 1, max = 253))]
    pub virtual_service: Option<String>,
    /// Your DestinationRule for the Service. With it, traffic is split by subsets and keeps the rule's policy. Without it, by hosts.
    #[schemars(length(min = 1, max = 253))]
    pub destination_rule: Option<String>,
}

/// The ingress-nginx Ingress to split.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NginxRouting {
    /// Your Ingress, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub ingress: String,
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
        self.settle_time.as_ref().and_then(|Scalar(text)| text.parse().ok()).unwrap_or(DEFAULT_SETTLE_TIME)
    }

    /// Whether both name the same objects, so that one can take over from the other mid-release.
    pub fn has_objects_of(&self, other: &Self) -> bool {
        (&self.service, &self.gateway, &self.istio, &self.nginx)
            == (&other.service, &other.gateway, &other.istio, &other.nginx)
    }
}
