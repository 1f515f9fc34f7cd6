//! The checks that only a StatefulSet or a Knative Service needs.

use serde_json::Value;

use super::{Examination, Note, Refused};
use crate::doctor::name_of;
use haldane_api::Plan;
use haldane_base::counted;
use haldane_core::rollout::{knative, stateful_set};
use haldane_core::workload::knative::Service;
use haldane_core::workload::stateful_set::StatefulSet;

impl Examination<'_> {
    pub(super) fn stateful_set(&mut self, plan: &Plan) {
        let (around, name, budget) = (self.around, self.name, self.budget);
        let rollout = StatefulSet::read(&around.workload).rollout;
        if let Some(problem) = stateful_set::unsupported(name, rollout.partition, budget) {
            return self.say(Refused, "strategy", problem.message);
        }
        if around.canary().is_none() && rollout.current_revision != rollout.update_revision {
            self.warn("target", "it is in a rolling update, and adoption waits for that to end");
        }
        self.say(
            Note,
            "target",
            "adoption restarts no pod. `kubectl rollout status` succeeds at once for any template: use `haldane wait`",
        );
        self.say(
            Note,
            "data",
            "a rollback puts the old version back on the same volumes, and undoes no change to their data",
        );
        if budget == 0 {
            return self.warn("budget", "it has no pods, so a release would wait: scale it up");
        }
        let (pods, floor) = (counted(budget, "pod"), budget - 1);
        let message = format!(
            "{pods}, and never under {floor} available: there is no surge, so each stops before its successor starts"
        );
        self.say(Note, "budget", message);
        self.first_phase(plan);
        let is_whole = rollout.pods.ready >= budget;
        let allows_none = |object: &&Value| is_whole && object["status"]["disruptionsAllowed"] == 0;
        for object in self.covering_disruption_budgets().into_iter().filter(allows_none) {
            let name = name_of(object);
            self.warn(
                "disruption",
                format!(
                    "the PodDisruptionBudget {name} lets no pod stop, so no pod would be replaced: let it lose one"
                ),
            );
        }
    }

    pub(super) fn knative(&mut self) {
        let (service, name) = (&self.around.workload, self.name);
        let rollout = Service::read(service).rollout;
        if let Some(problem) = knative::unsupported(name, &rollout) {
            return self.say(Refused, "strategy", problem.message);
        }
        let mut serving =
            Vec::from_iter(rollout.routed.iter().filter(|share| share.percent > 0).map(|share| &share.revision));
        serving.dedup();
        match serving.len() {
            _ if self.around.canary().is_some() => {}
            1 => self.say(Note, "target", "its traffic is pinned to the Revision that has it, and no pod restarts: leave spec.traffic out of its manifest"),
            _ => self.warn("target", "adoption waits until one Revision has all of its traffic"),
        }
        let annotations = &service["spec"]["template"]["metadata"]["annotations"];
        let least = ["min-scale", "minScale"]
            .iter()
            .find_map(|key| annotations[format!("autoscaling.knative.dev/{key}")].as_str());
        if least.is_none_or(|pods| pods == "0") {
            self.warn("budget", "it may scale to zero: an idle canary gives no evidence, and a rollback to an idle stable is a cold start. Annotate its template autoscaling.knative.dev/min-scale");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::doctor::Surroundings;
    use crate::doctor::examination::examine;
    use haldane_api::{Plan, TargetKind};

    fn said(kind: TargetKind, mut workload: Value, change: Value, disruption_budgets: Vec<Value>) -> String {
        json_patch::merge(&mut workload, &change);
        let around = Surroundings { kind, workload, has_guard: true, disruption_budgets, ..Surroundings::default() };
        let findings = examine(&around, &Plan { kind, in_place: true, ..Plan::default() });
        findings.iter().map(|found| format!("{} {}: {}\n", found.level, found.topic, found.message)).collect()
    }

    #[test]
    fn a_stateful_sets_floor_and_data_are_told_and_what_cannot_work_is_refused() {
        let template = json!({"metadata": {"labels": {"app": "db"}}});
        let set = json!({"metadata": {"name": "db"}, "spec": {"replicas": 3, "template": template}, "status": {"readyReplicas": 3}});
        let pdb = |allowed: u32| {
            vec![
                json!({"spec": {"selector": {"matchLabels": {"app": "db"}}}, "status": {"disruptionsAllowed": allowed}}),
            ]
        };
        for (change, budgets, words, is_said) in [
            (json!({}), vec![], "3 pods, and never under 2 available", true),
            (json!({}), vec![], "undoes no change to their data", true),
            (json!({}), pdb(1), "lets no pod stop", false),
            (json!({}), pdb(0), "lets no pod stop", true),
            (json!({"status": {"updateRevision": "db-2"}}), vec![], "Warning target", true),
            (json!({"spec": {"replicas": 1}}), vec![], "Refused strategy", true),
            (json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}), vec![], "Refused strategy", true),
        ] {
            let said = said(TargetKind::StatefulSet, set.clone(), change, budgets);
            assert_eq!(said.contains(words), is_said, "{words}: {said}");
        }
    }

    #[test]
    fn a_knative_service_is_warned_of_scale_to_zero_and_of_a_split() {
        let least = |pods: Value| json!({"spec": {"template": {"metadata": {"annotations": {"autoscaling.knative.dev/min-scale": pods}}}}});
        let mut service = least("1".into());
        service["status"] =
            json!({"traffic": [{"revisionName": "a", "percent": 100}, {"revisionName": "b", "percent": 0}]});
        let split = json!({"status": {"traffic": [{"revisionName": "a", "percent": 50}, {"revisionName": "b", "percent": 50}]}});
        let gradual = json!({"metadata": {"annotations": {"serving.knative.dev/rollout-duration": "60s"}}});
        for (change, want) in [
            (json!({}), ""),
            (least(Value::Null), "Warning budget"),
            (split, "Warning target"),
            (gradual, "Refused strategy"),
        ] {
            let said = said(TargetKind::KnativeService, service.clone(), change, vec![]);
            let troubles =
                said.lines().filter(|line| !line.starts_with("Note")).filter_map(|line| line.split(':').next());
            assert_eq!(String::from_iter(troubles), want);
        }
    }
}
