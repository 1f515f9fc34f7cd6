//! How requests reach the Deployment's pods: its Services, and its route.

use serde_json::Value;

use super::{Examination, Level, canary_of, name_of};
use crate::api::Plan;
use crate::rollout::{self, Labels};
use crate::routing::RouteObjects;
use crate::workload::labels;

/// Labels whose value changes with each version, in most charts and conventions.
const CHANGING_LABELS: [&str; 5] =
    ["version", "app.kubernetes.io/version", "helm.sh/chart", "chart", "tags.datadoghq.com/version"];

impl Examination<'_> {
    pub fn services(&mut self) {
        let pods = self.target.pod_labels.clone();
        let selects = |selector: &Labels| {
            !selector.is_empty() && selector.iter().all(|(key, value)| pods.get(key) == Some(value))
        };
        let services = self.around.services.iter().map(|service| (service, labels(service, "/spec/selector")));
        let services: Vec<_> = services.filter(|(_, selector)| selects(selector)).collect();
        if services.is_empty() {
            self.say(
                Level::Warning,
                "traffic",
                "no Service selects its pods, so see that the canary gets work in some other way",
            );
        }
        for (service, selector) in services {
            let name = name_of(service);
            let may_change =
                |key: &&String| CHANGING_LABELS.contains(&key.as_str()) && !self.target.selector_keys.contains(key);
            if let Some(key) = selector.keys().find(may_change) {
                self.say(Level::Warning, "traffic", format!("the Service {name} selects {key}, so a release that changes that label holds: take it out of the selector"));
            }
            if service["spec"]["sessionAffinity"] == "ClientIP" {
                self.say(
                    Level::Warning,
                    "traffic",
                    format!("the Service {name} keeps each client on one pod, so the canary gets only new clients"),
                );
            }
        }
    }

    pub fn route(&mut self, plan: &Plan) {
        let (around, canary) = (self.around, canary_of(self.around));
        let Some((routing, objects)) = plan.routing.as_deref().zip(around.route.as_ref()) else { return };
        let route_objects = RouteObjects {
            routing,
            namespace: around.deployment["metadata"]["namespace"].as_str().unwrap_or_default(),
            canary: canary.map_or(self.name, name_of),
            target: Some((Value::Null, &self.target.pod_labels)),
            objects,
        };
        let is_open = canary.is_some_and(|canary| canary["status"]["route"].is_object());
        match (
            rollout::too_slow(routing, self.target.deadline).or_else(|| route_objects.problem(is_open)),
            route_objects.refusal(),
        ) {
            (Some(problem), _) => self.say(Level::Refused, "traffic", problem.message),
            (_, Some(refusal)) => {
                self.say(Level::Warning, "traffic", format!("a release would wait for the router: {refusal}"))
            }
            _ => self.say(Level::Note, "traffic", format!("the route leads to {}, and can be split", routing.service)),
        }
        for (index, why) in rollout::overloads(plan, self.budget) {
            self.say(Level::Warning, "traffic", format!("spec.phases[{index}].traffic: {why}"));
        }
    }
}
