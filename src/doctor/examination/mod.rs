//! The checks of a workload and the objects around it. They make no request.

mod other_kinds;

use serde_json::Value;

use super::Level::{self, Note, Refused, Warning};
use super::{Finding, Surroundings, name_of};
use haldane_api::{Mode, Plan, TargetKind, When};
use haldane_base::counted;
use haldane_base::names::{self, VERSIONED_ANNOTATION};
use haldane_core::rollout::{self, Labels, Limits, Strategy};
use haldane_core::routing::RouteObjects;
use haldane_core::workload::autoscaler::{self, Autoscaler};
use haldane_core::workload::config::{self, Reference};
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::disruption::Disruption;
use haldane_core::workload::{guard_policy, labels, list, preview};

/// Labels whose value changes with each version, in most charts and conventions.
const CHANGING_LABELS: [&str; 5] =
    ["version", "app.kubernetes.io/version", "helm.sh/chart", "chart", "tags.datadoghq.com/version"];

struct Examination<'a> {
    around: &'a Surroundings,
    name: &'a str,
    target: Deployment,
    budget: u32,
    mode: Mode,
    findings: Vec<Finding>,
}

/// Runs each check that needs no query.
pub fn examine(around: &Surroundings, plan: &Plan) -> Vec<Finding> {
    let (target, budget) = (Deployment::read(&around.workload), around.budget());
    let mode = if plan.in_place { Mode::InPlace } else { Mode::Numbered };
    let mut examination =
        Examination { around, name: name_of(&around.workload), target, budget, mode, findings: Vec::new() };
    examination.adoption();
    match around.kind {
        TargetKind::Deployment => examination.batches(plan),
        TargetKind::StatefulSet => examination.stateful_set(plan),
        TargetKind::KnativeService => examination.knative(),
    }
    if around.kind.moves_pods() {
        examination.pods();
        examination.services();
        examination.route(plan);
        examination.checks(plan);
        examination.autoscalers();
        examination.disruption_budgets();
    }
    examination.config();
    examination.findings
}

impl<'a> Examination<'a> {
    /// The Services that select the workload's pods, each with its selector.
    fn services_of_the_pods(&self) -> Vec<(&'a Value, Labels)> {
        let selects = |selector: &Labels| {
            !selector.is_empty() && selector.iter().all(|(key, value)| self.target.pod_labels.get(key) == Some(value))
        };
        let services = self.around.services.iter().map(|service| (service, labels(service, "/spec/selector")));
        services.filter(|(_, selector)| selects(selector)).collect()
    }

    fn say(&mut self, level: Level, topic: &'static str, message: impl Into<String>) {
        self.findings.push(level.finding(topic, message));
    }

    fn warn(&mut self, topic: &'static str, message: impl Into<String>) {
        self.say(Warning, topic, message);
    }

    fn adoption(&mut self) {
        let (around, name) = (self.around, self.name);
        if !around.has_guard {
            self.say(
                Refused,
                "install",
                format!(
                    "the admission policy {} is not there: install haldane, on Kubernetes 1.30 or later",
                    guard_policy(around.kind)
                ),
            );
        }
        if let Some(mark) = self.target.mark.clone() {
            self.say(
                Refused,
                "target",
                format!("{name} is a revision of the Canary {}: name your own Deployment", mark.canary),
            );
        }
        let mode = self.mode;
        for problem in around
            .rivals
            .iter()
            .filter(|(rival, _)| rival.fights(mode))
            .filter_map(|(rival, object)| rival.problem(object, around.kind, name))
        {
            self.say(Refused, "target", problem.message);
        }
        if let Some(canary) = around.canary() {
            return self.say(
                Note,
                "target",
                format!("the Canary {0} has it already: see `haldane status {0}`", name_of(canary)),
            );
        }
        if !around.kind.is_deployment() {
            return;
        }
        let status = &around.workload["status"];
        if self.target.paused && mode == Mode::InPlace {
            self.warn(
                "target",
                format!("it is paused, so no release starts: run `kubectl rollout resume deployment/{name}`"),
            );
        } else if self.target.paused {
            self.say(Refused, "target", format!("it is paused: run `kubectl rollout resume deployment/{name}`"));
        } else if status["updatedReplicas"].as_u64() < status["replicas"].as_u64() {
            self.warn("target", "it is in a rolling update, and adoption waits for that to end");
        }
        if mode == Mode::InPlace {
            return self.say(
                Note,
                "target",
                "no pod restarts, and `kubectl rollout status` follows each release to its outcome",
            );
        }
        let first = names::workload(name, 1);
        self.say(Note, "target", format!("its pods are replaced once, to run as {first}, and it rests at 0: use `haldane wait` in place of `kubectl rollout status`. With `mode: InPlace`, which --in-place checks, none of that is needed"));
        let metadata = &around.workload["metadata"];
        let marks =
            ["labels", "annotations"].iter().flat_map(|map| metadata[map].as_object()).flat_map(|map| map.keys());
        if marks.into_iter().any(|key| key.contains("argoproj.io") || key.contains("fluxcd.io")) {
            self.warn("gitops", "a GitOps tool applies it, and would keep resetting its replicas: if Git has them, first give the Canary a spec.replicas, and then take them out");
        }
    }

    fn batches(&mut self, plan: &Plan) {
        let (budget, limits) = (self.budget, Limits::new(self.budget, self.target.strategy));
        if let Some(problem) = rollout::unsupported(self.name, self.target.strategy, budget, plan) {
            return self.say(Refused, "strategy", problem.message);
        }
        if budget == 0 {
            let cure = if self.mode == Mode::InPlace { "scale it up" } else { "give the Canary a spec.replicas" };
            return self.warn("budget", format!("it has no pods, so a release would wait: {cure}"));
        }
        let in_phases = plan.phases.iter().map(|phase| rollout::phase_pods(budget, *phase));
        let ceiling = in_phases.map(|(stable, canary)| stable.saturating_add(canary)).fold(limits.ceiling, u32::max);
        let (pods, floor) = (counted(budget, "pod"), limits.floor);
        self.say(Note, "budget", format!("{pods}, never under {floor} available, and at most {ceiling} in a release"));
        self.quotas(ceiling - budget);
        self.first_phase(plan);
    }

    fn first_phase(&mut self, plan: &Plan) {
        let budget = self.budget;
        let Some(first) = plan.phases.first().filter(|phase| phase.count.is_none() && plan.routing.is_none()) else {
            return;
        };
        let (stable, canary) = rollout::phase_pods(budget, *first);
        let share = 100 * u64::from(canary) / (u64::from(stable) + u64::from(canary));
        if share >= 2 * u64::from(first.percent) {
            let cure = if self.around.kind.is_deployment() { ": spec.routing can give it less" } else { "" };
            self.warn(
                "budget",
                format!(
                    "the first phase is {first}, but with so few pods the canary takes {share}% of the traffic{cure}"
                ),
            );
        }
    }

    fn quotas(&mut self, extra_pods: u32) {
        let is_full = |quota: &Value, resource: &str| {
            let count =
                |field: &str| quota["status"][field][resource].as_str().and_then(|count| count.parse::<u32>().ok());
            count("hard").zip(count("used")).is_some_and(|(hard, used)| hard.saturating_sub(used) < extra_pods)
        };
        for quota in &self.around.quotas {
            let mut resources = quota["status"]["hard"].as_object().into_iter().flatten();
            let is_spent = |(resource, hard): &(&String, &Value)| match resource.trim_start_matches("count/") {
                "pods" => is_full(quota, resource),
                _ => quota["status"]["used"][resource.as_str()] == **hard && *hard != "0",
            };
            if let Some((resource, _)) = resources.find(is_spent) {
                let name = name_of(quota);
                self.warn(
                    "quota",
                    format!("the ResourceQuota {name} has no room for more {resource}, and a release may need some"),
                );
            }
        }
    }

    fn pods(&mut self) {
        let spec = &self.around.workload["spec"]["template"]["spec"];
        let containers = list(spec, "/containers");
        let has = |pointer: &str| containers.iter().any(|container| container.pointer(pointer).is_some());
        if !has("/readinessProbe") {
            self.warn("pods", "no container has a readinessProbe, so a pod counts as capacity before it can serve");
        }
        if !has("/lifecycle/preStop") {
            self.warn(
                "pods",
                "no container has a preStop hook, so each pod that stops may lose requests: add a sleep of 3s",
            );
        }
        let has_host_port =
            containers.iter().flat_map(|container| list(container, "/ports")).any(|port| port["hostPort"].is_number());
        let keeps_apart =
            !list(spec, "/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution").is_empty();
        let has_surge = self.around.kind.is_deployment() && self.target.strategy != Strategy::Recreate;
        if (has_host_port || keeps_apart) && has_surge {
            self.warn(
                "pods",
                "a hostPort or a required anti-affinity keeps its pods apart, so each extra pod needs a free node",
            );
        }
        let is_used = |claim: &&Value| {
            list(spec, "/volumes").iter().any(|volume| volume["persistentVolumeClaim"]["claimName"] == name_of(claim))
        };
        let is_shared = |mode: &Value| mode.as_str().is_some_and(|mode| mode.ends_with("Many"));
        let is_single_node = |claim: &&Value| !list(claim, "/spec/accessModes").iter().any(is_shared);
        for claim in self.around.claims.iter().filter(is_used).filter(is_single_node) {
            self.warn(
                "pods",
                format!("the claim {} mounts on one node only, and both versions would write to it", name_of(claim)),
            );
        }
    }

    fn services(&mut self) {
        let services = self.services_of_the_pods();
        if services.is_empty() {
            self.warn("traffic", "no Service selects its pods, so see that the canary gets work in some other way");
        }
        for (service, selector) in services {
            let name = name_of(service);
            let may_change =
                |key: &&str| CHANGING_LABELS.contains(key) && self.target.selector_keys.iter().all(|own| own != key);
            if let Some(key) = selector.iter().map(|(key, _)| key).find(may_change) {
                self.warn("traffic", format!("the Service {name} selects {key}, so a release that changes that label holds: take it out of the selector"));
            }
            if service["spec"]["sessionAffinity"] == "ClientIP" {
                self.warn(
                    "traffic",
                    format!("the Service {name} keeps each client on one pod, so the canary gets only new clients"),
                );
            }
        }
    }

    fn route(&mut self, plan: &Plan) {
        let (around, canary) = (self.around, self.around.canary());
        let Some((routing, objects)) = plan.routing.as_deref().zip(around.route.as_ref()) else { return };
        let route_objects = RouteObjects {
            routing,
            namespace: around.workload["metadata"]["namespace"].as_str().unwrap_or_default(),
            canary: canary.map_or(self.name, name_of),
            target: Some((Value::Null, &self.target.pod_labels)),
            bindings: None,
            objects,
        };
        let is_open = canary.is_some_and(|canary| canary["status"]["route"].is_object());
        let problem = rollout::too_slow(routing, self.target.deadline).or_else(|| route_objects.problem(is_open));
        match (problem, route_objects.refusal()) {
            (Some(problem), _) => self.say(Refused, "traffic", problem.message),
            (_, Some(refusal)) => self.warn("traffic", format!("a release would wait for the router: {refusal}")),
            _ => self.say(Note, "traffic", format!("the route leads to {}, and can be split", routing.service)),
        }
        for (index, why) in rollout::overloads(plan, self.budget) {
            self.warn("traffic", format!("spec.phases[{index}].traffic: {why}"));
        }
    }

    fn checks(&mut self, plan: &Plan) {
        let gating = Vec::from_iter(plan.checks.iter().filter(|check| check.can_reject()));
        let has_other_gate =
            plan.every_gate().iter().any(|gate| !gate.advisory) || plan.phases.iter().any(|phase| phase.approval);
        if !has_other_gate && !gating.is_empty() && gating.iter().all(|check| check.when == When::BeforeRelease) {
            self.warn("checks", "its only gate ends before the new version runs, so one that fails every request is promoted: add a metric");
        }
        let Some(check) = plan.checks.iter().find(|check| check.when == When::BeforeTraffic) else { return };
        if let Some((service, _)) =
            self.services_of_the_pods().into_iter().find(|(service, _)| preview::calls_unready_pods(service))
        {
            return self.say(Refused, "checks", rollout::checks::leaky_service(&check.name, name_of(service)).message);
        }
        let message = format!(
            "{} runs against one extra pod that is never ready. It still gets work that it pulls, from a queue or under a lease, and requests from an AWS load balancer whose target type is ip",
            check.name
        );
        self.warn("checks", message);
    }

    fn autoscalers(&mut self) {
        let (around, name) = (self.around, self.name);
        if self.mode == Mode::InPlace {
            let is_it = |target: &Value| target["kind"] == around.kind.resource().1 && target["name"] == name;
            for object in around.autoscalers.iter().filter(|object| is_it(&object["spec"]["scaleTargetRef"])) {
                self.say(Note, "autoscaler", format!("{} goes on scaling it, and sets the budget", name_of(object)));
            }
            return;
        }
        let read = |object| Some((object, Autoscaler::read(object).filter(|autoscaler| autoscaler.target == name)?));
        let found: Vec<(&Value, Autoscaler)> = around.autoscalers.iter().filter_map(read).collect();
        let named: Vec<_> = found.iter().map(|(object, autoscaler)| (name_of(object), autoscaler)).collect();
        if let Some(problem) = autoscaler::problem(self.name, &named) {
            return self.say(Refused, "autoscaler", problem.message);
        }
        for (object, _) in found {
            let name = name_of(object);
            self.say(Note, "autoscaler", format!("{name} sets the budget, through a clone for each revision. It would need none if it scaled the Canary"));
            let is_of_service = |metric: &Value| metric["type"] == "External" || metric["type"] == "Object";
            if list(object, "/spec/metrics").iter().any(is_of_service) {
                self.warn("autoscaler", format!("{name} reads a metric of the whole service, so mid-release each side would scale for all of the load: point it at the Canary"));
            }
        }
    }

    fn covering_disruption_budgets(&self) -> Vec<&'a Value> {
        let covers = |object: &&Value| matches!(Disruption::read(object), Some(Disruption::Users { selector, .. }) if selector.matches(&self.target.pod_labels));
        self.around.disruption_budgets.iter().filter(covers).collect()
    }

    fn disruption_budgets(&mut self) {
        match self.covering_disruption_budgets().into_iter().map(name_of).collect::<Vec<_>>()[..] {
            [] => {}
            [one] => self.say(Note, "disruption", format!("the PodDisruptionBudget {one} protects both versions")),
            [one, other, ..] => self.warn(
                "disruption",
                format!(
                    "the PodDisruptionBudgets {one} and {other} both cover its pods, so none can be evicted: keep one"
                ),
            ),
        }
    }

    fn config(&mut self) {
        let annotations = labels(&self.around.workload, "/spec/template/metadata/annotations");
        let (has_checksum, is_in_place) =
            (annotations.iter().any(|(key, _)| key.contains("checksum")), self.mode == Mode::InPlace);
        let ungated = "is not versioned in place, so a change to it reaches both versions with no gate: \
            put its checksum in an annotation of the pod template, such as checksum/config";
        let checksummed = "is not versioned in place: \
            a rollback leaves it as it is, and only a checksum annotation makes a change to it a release";
        let copied = format!(
            "is copied, so a change to it is a release. \
            If changes must reach stable too, annotate it {VERSIONED_ANNOTATION}=false"
        );
        for (Reference { kind, name, optional }, object) in &self.around.config {
            let (level, what) = match object.as_ref().map(|object| config::why_live(*kind, object)) {
                None if *optional && is_in_place => (Note, "is optional and missing".into()),
                None if *optional => (Note, "is optional and missing, and making it starts a release".into()),
                None => (Refused, "does not exist: apply it, or mark it optional".into()),
                Some(Some(why)) => (Note, format!("stays live for both versions, since {why}")),
                Some(None) if is_in_place && has_checksum => (Note, checksummed.into()),
                Some(None) if is_in_place => (Warning, ungated.into()),
                Some(None) => (Note, copied.clone()),
            };
            self.say(level, "config", format!("the {kind} {name} {what}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use haldane_api::{ConfigKind, Phase};

    fn troubles(change: Value, surround: impl FnOnce(&mut Surroundings)) -> Vec<String> {
        troubles_in(false, change, surround)
    }

    fn troubles_in(in_place: bool, change: Value, surround: impl FnOnce(&mut Surroundings)) -> Vec<String> {
        let demo = serde_saphyr::from_multiple::<Value>(include_str!("../../../examples/demo/web.yaml")).unwrap();
        let [mut deployment, service] = demo.try_into().unwrap();
        json_patch::merge(&mut deployment["spec"], &change);
        let mut around =
            Surroundings { workload: deployment, has_guard: true, services: vec![service], ..Surroundings::default() };
        surround(&mut around);
        let phases = [25, 100].map(|percent| Phase { percent, ..Phase::default() }).into();
        let findings = examine(&around, &Plan { phases, in_place, ..Plan::default() }).into_iter();
        findings.filter(|found| found.level != Note).map(|found| format!("{} {}", found.level, found.topic)).collect()
    }

    #[test]
    fn a_sound_deployment_has_no_trouble_and_each_trouble_is_found() {
        let hpa = |metric: &str| json!({"spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "metrics": [{"type": metric}]}});
        let pdb = json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}});
        let quota = |used: &str| json!({"status": {"hard": {"pods": "10"}, "used": {"pods": used}}});
        let missing = |optional| (Reference { kind: ConfigKind::Secret, name: "s".into(), optional }, None);
        let versioned = json!({"template": {"metadata": {"labels": {"version": "1"}}}});
        let settings = || vec![(missing(false).0, Some(json!({})))];
        let checksum = json!({"template": {"metadata": {"annotations": {"checksum/config": "1"}}}});
        let cases = [
            (troubles(json!({}), |around| around.config = settings()), ""),
            (troubles_in(true, json!({}), |around| around.config = settings()), "Warning config"),
            (troubles_in(true, checksum, |around| around.config = settings()), ""),
            (troubles_in(true, json!({}), |around| around.autoscalers = vec![hpa("External"); 2]), ""),
            (
                troubles(json!({}), |around| (around.quotas, around.config) = (vec![quota("8")], vec![missing(true)])),
                "",
            ),
            (
                troubles(json!({}), |around| {
                    (around.autoscalers, around.disruption_budgets) = (vec![hpa("Resource")], vec![pdb.clone()])
                }),
                "",
            ),
            (troubles(json!({}), |around| around.has_guard = false), "Refused install"),
            (troubles(json!({"paused": true}), |_| {}), "Refused target"),
            (troubles(json!({"strategy": {"type": "Recreate"}}), |_| {}), "Refused strategy"),
            (troubles(json!({"replicas": 2}), |_| {}), "Warning budget"),
            (troubles(json!({"template": {"spec": {"containers": [{}]}}}), |_| {}), "Warning pods, Warning pods"),
            (troubles(json!({}), |around| around.services.clear()), "Warning traffic"),
            (
                troubles(versioned, |around| around.services[0]["spec"]["selector"]["version"] = "1".into()),
                "Warning traffic",
            ),
            (troubles(json!({}), |around| around.quotas = vec![quota("9")]), "Warning quota"),
            (troubles(json!({}), |around| around.autoscalers = vec![hpa("External")]), "Warning autoscaler"),
            (troubles(json!({}), |around| around.autoscalers = vec![hpa("Pods"); 2]), "Refused autoscaler"),
            (troubles(json!({}), |around| around.disruption_budgets = vec![pdb.clone(); 2]), "Warning disruption"),
            (troubles(json!({}), |around| around.config = vec![missing(false)]), "Refused config"),
        ];
        for (index, (found, want)) in cases.into_iter().enumerate() {
            assert_eq!(found.join(", "), want, "case {index}");
        }
    }
}
