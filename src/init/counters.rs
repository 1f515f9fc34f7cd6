//! Chooses the counter of the pods' requests or jobs.

use super::failures::Failures;
use super::routes::{self, Routes};
use super::{Choices, Error, Exports, Family, Target, has_word, listed};
use haldane_api::Unit;
use haldane_core::analysis::quantity::show;

/// What the names start with that runtimes, exporters and Kubernetes give to every pod.
const NOT_THE_SERVICES: [&str; 25] = [
    "go_",
    "process_",
    "python_",
    "jvm_",
    "nodejs_",
    "dotnet_",
    "ruby_",
    "promhttp_",
    "prometheus_",
    "scrape_",
    "container_",
    "kube_",
    "kubelet_",
    "prober_",
    "envoy_",
    "istio_agent_",
    "istio_tcp_",
    "tcp_",
    "tomcat_",
    "logback_",
    "log4j2_",
    "executor_",
    "system_",
    "hikaricp_",
    "control_",
];
const NOT_WORK: [&str; 9] = ["bytes", "size", "active", "inflight", "cpu", "gc", "msg", "started", "created"];
const CALLS_OUT: [&str; 12] = [
    "client",
    "outbound",
    "outgoing",
    "upstream",
    "external",
    "db",
    "database",
    "sql",
    "cache",
    "redis",
    "repository",
    "downstream",
];
const REQUESTS: [&str; 8] = ["http", "request", "requests", "response", "responses", "grpc", "rpc", "api"];
const FAILURES: [&str; 8] = ["error", "errors", "failed", "failure", "failures", "fail", "exception", "exceptions"];

/// The counter of a Spring Boot service.
pub const MICROMETER: &str = "http_server_requests_seconds_count";

/// A counter that can gate a release.
#[derive(Clone, Debug)]
pub struct Counter {
    pub name: String,
    pub failures: Failures,
    pub routes: Option<Routes>,
    /// The matchers that a mesh's metric needs, each after a comma.
    pub fixed_matchers: &'static str,
    /// Since the pods started, without the probes.
    pub count: f64,
    rate: f64,
}

/// Whether a metric is one of those that every pod has.
pub fn is_the_runtimes(name: &str) -> bool {
    NOT_THE_SERVICES.iter().any(|start| name.starts_with(start)) || name.contains(':') || has_word(name, &NOT_WORK)
}

/// Whether a metric's name could be that of a counter of requests or jobs.
pub fn may_count_work(name: &str) -> bool {
    (name.ends_with("_total") || name.ends_with("_count"))
        && !name.ends_with("_seconds_total")
        && !is_the_runtimes(name)
}

/// Lower for a name that is more likely that of the pods' own requests.
pub fn rank_of_name(name: &str) -> (bool, bool) {
    (has_word(name, &CALLS_OUT), !has_word(name, &REQUESTS))
}

/// What picks a pod's incoming requests from a mesh's metric, after a comma.
pub fn fixed_matchers(name: &str, exports: &Exports) -> &'static str {
    match name {
        _ if name.starts_with("istio_") => ",reporter=\"destination\"",
        "grpc_server_handling_seconds" => ",grpc_type=~\"unary|UNARY\"",
        _ if exports.is_linkerd
            && ["response_", "request_", "route_", "inbound_"].iter().any(|start| name.starts_with(start)) =>
        {
            ",direction=\"inbound\",route_name!=\"probe\",target_port!=\"4191\""
        }
        _ => "",
    }
}

/// How many words two names start with alike.
pub fn shared_words(one: &str, other: &str) -> usize {
    let stem = |word: &'_ str| word.trim_end_matches('s').to_owned();
    one.split('_').map(stem).zip(other.split('_').map(stem)).take_while(|(one, other)| one == other).count()
}

impl Counter {
    fn of(family: &Family, exports: &Exports, target: &Target, choices: &Choices) -> Option<Self> {
        let by_label = Failures::by_label(family, choices.status_label.as_deref()).into_iter().next();
        let counts_failures =
            |other: &&Family| has_word(&other.name, &FAILURES) && shared_words(&other.name, &family.name) > 0;
        let twin =
            exports.counters.iter().filter(counts_failures).max_by_key(|other| shared_words(&other.name, &family.name));
        let twin = twin.filter(|_| choices.status_label.is_none()).map(|twin| Failures::Counter(twin.name.clone()));
        let routes = Routes::of(family, target);
        let (count, rate) = routes::users_requests(family, routes.as_ref());
        let (name, fixed_matchers) = (family.name.clone(), fixed_matchers(&family.name, exports));
        Some(Self { name, failures: by_label.or(twin)?, routes, fixed_matchers, count, rate })
    }

    /// Whether it counts jobs, and not requests.
    pub fn is_of_jobs(&self) -> bool {
        !matches!(self.failures, Failures::Codes { .. })
            && !has_word(&self.name, &REQUESTS)
            && self.fixed_matchers.is_empty()
            && self.routes.as_ref().is_none_or(|routes| routes.left_out.is_empty())
    }

    /// Where a probe may count as a request, or a request may be taken for a probe.
    fn doubts_of_probes(&self, target: &Target) -> Vec<String> {
        let (routes, rate) = (self.routes.clone().unwrap_or_default(), show(Unit::Number, target.probe_rate));
        let may_count_probes = !self.is_of_jobs() && self.fixed_matchers.is_empty() && target.probe_rate > 0.0;
        let tells_them_apart = routes.has_paths || !routes.left_out.is_empty() || !routes.shared.is_empty();
        let (name, paths) = (&self.name, listed(&target.probe_paths));
        let doubts = [
            (!routes.shared.is_empty()).then(|| format!(
                "users call the probes' path {} too, so the probes ({rate} a second) count as requests: give them a path of their own",
                listed(&routes.shared)
            )),
            (!routes.busy.is_empty()).then(|| format!(
                "{} is left out as a probe by its name, and gets far more requests than the probes make. If users call it, write a probePaths without it",
                listed(&routes.busy)
            )),
            (may_count_probes && !tells_them_apart).then(|| format!(
                "no label of {name} tells the probes to {paths} apart. If it counts them ({rate} a second), they could pass a canary that no user has reached"
            )),
        ];
        doubts.into_iter().flatten().collect()
    }

    /// Lower for a better one.
    fn rank(&self) -> impl Ord + use<> {
        let by_failures = match self.failures {
            Failures::Codes { .. } => 0,
            Failures::Words { .. } => 1,
            Failures::Counter(_) => 2,
        };
        let (calls_out, is_not_requests) = rank_of_name(&self.name);
        // A histogram's count is as good as the counter beside it, and has the plainer name only by chance.
        let order_of_size = std::cmp::Reverse(self.count.max(1.0).log10().round() as i64);
        (
            calls_out,
            self.count == 0.0,
            !self.fixed_matchers.is_empty(),
            by_failures,
            is_not_requests,
            self.routes.is_none(),
            self.name.ends_with("_count"),
            order_of_size,
        )
    }

    /// Its series for these pods, without the probes.
    pub fn selector(&self, pods: &str, more: &str) -> String {
        format!("{}{{{pods}{}{}{more}}}", self.name, self.fixed_matchers, routes::matcher(self.routes.as_ref()))
    }

    /// PromQL for all its requests, by `rate` or `increase`. A counter of failures is added, in case this one leaves them out.
    pub fn total(&self, pods: &str, function: &str, window: &str) -> String {
        let own = format!("sum({function}({}[{window}]))", self.selector(pods, ""));
        match self.failures {
            Failures::Counter(_) => format!("{own} + ({} or vector(0))", self.failed(pods, function, window)),
            _ => own,
        }
    }

    /// The same for its failures.
    pub fn failed(&self, pods: &str, function: &str, window: &str) -> String {
        let selector = match &self.failures {
            Failures::Counter(name) => format!("{name}{{{pods}}}"),
            by_label => self.selector(pods, &format!(",{}", by_label.matcher().unwrap_or_default())),
        };
        format!("sum({function}({selector}[{window}]))")
    }
}

/// The best counter, or the one that the user has named. What is unsure about it is added to `doubts`.
pub fn choose(
    exports: &Exports,
    target: &Target,
    choices: &Choices,
    doubts: &mut Vec<String>,
) -> Result<Counter, Error> {
    let with_labels = |family: &Family| format!("{} ({})", family.name, listed(family.labels()));
    let all = || listed(exports.counters.iter().map(with_labels));
    let is_meant = |family: &&Family| {
        choices.counter.as_ref().map_or(!has_word(&family.name, &FAILURES), |name| *name == family.name)
    };
    let mut candidates = Vec::from_iter(
        exports.counters.iter().filter(is_meant).filter_map(|it| Counter::of(it, exports, target, choices)),
    );
    candidates.sort_by_key(Counter::rank);
    let Some((best, others)) = candidates.split_first() else {
        let refuse = |flag, name: &String, why| Error::NotAmong { flag, name: name.clone(), why, candidates: all() };
        return Err(match (&choices.counter, &choices.status_label) {
            (Some(name), _) if exports.counters.iter().all(|it| it.name != *name) => {
                refuse("--counter", name, "the pods have no such metric")
            }
            (_, Some(label)) => {
                refuse("--status-label", label, "no counter has that label, with a value for a success")
            }
            _ => Error::NoCounter(all()),
        });
    };
    let is_twin = |other: &&Counter| {
        shared_words(&other.name, &best.name) > 0 && (other.count - best.count).abs() <= best.count / 20.0
    };
    let rivals = Vec::from_iter(others.iter().filter(|other| other.count > 0.0 && !is_twin(other)));
    if !rivals.is_empty() {
        let with_rate = |it: &Counter| format!("{} ({} a second)", it.name, show(Unit::Number, it.rate));
        let rivals = listed(rivals.into_iter().map(with_rate));
        doubts.push(format!(
            "{} is taken for the service's own work. To use one of these, give --counter: {rivals}",
            with_rate(best)
        ));
    }
    if rank_of_name(&best.name).0 && choices.counter.is_none() {
        doubts.push(format!(
            "{} looks like a count of the calls that the pods make, and no better counter was found",
            best.name
        ));
    }
    let family = exports.counters.iter().find(|family| family.name == best.name);
    if let Some([_, others @ ..]) =
        family.map(|family| Failures::by_label(family, choices.status_label.as_deref())).as_deref()
    {
        // Micrometer's `outcome` and `error` only repeat what its code says.
        let labels = Vec::from_iter(
            others.iter().filter_map(|it| Some(it.label_and_pattern()?.0)).filter(|_| best.name != MICROMETER),
        );
        doubts.extend((!labels.is_empty()).then(|| {
            format!("another label may also tell failures. To use it, give --status-label: {}", listed(labels))
        }));
    }
    doubts.extend(best.failures.doubts());
    doubts.extend(best.doubts_of_probes(target));
    Ok(best.clone())
}
