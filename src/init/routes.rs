//! Which of a metric's requests are probes. They always succeed and are fast, so they would pass a canary that no user reached.

use super::{Family, Tally, Target, matches, pattern_of};

/// The `probePaths` of the `http` template.
pub const USUAL_PROBES: &str = "/(healthz?|readyz?|livez?|ping|metrics|actuator/(health|prometheus))(/.*)?";
/// Other paths and names of handlers that can only be probes.
const PROBE_NAMES: &str = r"(?i)(GET )?/?((api|v\d|-|_|q|internal|rails)/)?_*(health(z|y|_?check|-check)?|read(y|yz|iness)|live(z|ness)?|alive|ping|metrics)_*/?|/actuator(/.*)?|grpc\.health\..*";
const GRPC_HEALTH: &str = "grpc.health.v1.Health";
const ROUTE_LABELS: [&str; 13] = [
    "path",
    "route",
    "handler",
    "uri",
    "http_route",
    "grpc_service",
    "endpoint",
    "exported_endpoint",
    "url",
    "url_rule",
    "view",
    "controller",
    "action",
];
/// A probe's path that gets this many times the kubelet's requests has users too.
const BUSY: f64 = 3.0;

/// A metric's label for the route, and the routes that are left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    pub label: String,
    /// The probes' paths, and the other values that are probes.
    pub left_out: Vec<String>,
    /// The probes' paths that stay in, since users call them too.
    pub shared: Vec<String>,
    /// Those that are left out by their names, and get far more requests than probes would make.
    pub busy: Vec<String>,
    /// How many of its values are not left out.
    pub judged: usize,
    /// Its values are paths, and not the names of handlers.
    pub has_paths: bool,
}

fn is_named_as_a_probe(value: &str) -> bool {
    matches(USUAL_PROBES, value) || matches(PROBE_NAMES, value)
}

impl Routes {
    /// None if no label tells the routes apart.
    pub fn of(family: &Family, target: &Target) -> Option<Self> {
        let labels = family.labels();
        let has_paths = |label: &&str| family.values(label).keys().any(|value| value.starts_with('/'));
        let has_probes = |label: &&str| family.values(label).keys().any(|value| is_named_as_a_probe(value));
        let named = || ROUTE_LABELS.into_iter().filter(|label| labels.contains(label));
        let label = named().chain(labels.iter().copied()).find(has_paths).or_else(|| named().find(has_probes));
        let label = label.or_else(|| named().next())?;
        let is_probed = |value: &str| {
            let value = value.trim_start_matches("GET ").trim_matches('/');
            target.probe_paths.iter().any(|path| path.trim_matches('/') == value)
        };
        let (values, mut routes) = (family.values(label), Self { label: label.into(), ..Self::default() });
        // Prometheus scrapes no pod more than once a second.
        let most_checks = target.probe_rate + f64::from(target.replicas);
        for (&value, &(_, rate)) in &values {
            if is_named_as_a_probe(value) {
                routes.left_out.push(value.into());
                routes.busy.extend((rate > BUSY * most_checks).then(|| value.into()));
            } else if is_probed(value) {
                if rate > BUSY * target.probe_rate { &mut routes.shared } else { &mut routes.left_out }
                    .push(value.into());
            }
        }
        routes.judged = values.len() - routes.left_out.len();
        // A path that is not counted today may be in the next version.
        let unseen = target.probe_paths.iter().filter(|path| !values.contains_key(path.as_str()) && *path != "/");
        routes.left_out.extend(unseen.filter(|_| has_paths(&label)).cloned());
        routes
            .left_out
            .extend((label == "grpc_service" && !values.contains_key(GRPC_HEALTH)).then(|| GRPC_HEALTH.into()));
        routes.has_paths = has_paths(&label);
        Some(routes)
    }

    /// A template's usual pattern for probes, with those added that it misses.
    pub fn pattern(&self, usual: &str) -> String {
        let missed = self.left_out.iter().filter(|value| !matches(usual, value));
        missed.fold(usual.into(), |all, value| format!("{all}|{}", pattern_of(value)))
    }
}

/// The label matcher that leaves the probes out, after a comma.
pub fn matcher(routes: Option<&Routes>) -> String {
    routes.map(|routes| format!(",{}!~\"{}\"", routes.label, routes.pattern(USUAL_PROBES))).unwrap_or_default()
}

/// The count and the rate of a family's requests that are not probes.
pub fn users_requests(family: &Family, routes: Option<&Routes>) -> (f64, f64) {
    let is_probe = |tally: &Tally| {
        routes.is_some_and(|routes| tally.labels.get(&routes.label).is_some_and(|it| routes.left_out.contains(it)))
    };
    family
        .series
        .iter()
        .filter(|tally| !is_probe(tally))
        .fold((0.0, 0.0), |(count, rate), it| (count + it.count, rate + it.rate))
}
