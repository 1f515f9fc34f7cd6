//! What a Canary may not have for its target's kind.

use haldane_api::{CanarySpec, Mode, Plan, ReleaseStrategy, TargetKind, When};
use haldane_base::{Fault, Span, fault};
use haldane_providers::Fields;

/// With `-00001` and `-deployment`, it makes the 63 characters of a Deployment's name.
const LONGEST_KNATIVE_NAME: usize = 46;

/// Gives the target's kind, or refuses the first setting that cannot work for it.
pub fn check(spec: &CanarySpec) -> Result<TargetKind, Fault> {
    let kind = spec.target_ref.checked_kind()?;
    let deadline = Fields::plain("spec".into()).duration("progressDeadline", &spec.progress_deadline, Span::secs(1))?;
    let first_phase = |has: fn(&haldane_api::PhaseSpec) -> bool| spec.phases.iter().position(has);
    let (routing, standard) = match kind {
        TargetKind::Deployment if deadline.is_some() => {
            return Err(fault(
                "spec.progressDeadline",
                "a Deployment has its own: remove it, and set progressDeadlineSeconds there",
            ));
        }
        TargetKind::Deployment => return Ok(kind),
        TargetKind::StatefulSet => ("a StatefulSet's requests follow its pods", "a StatefulSet can have no extra pods"),
        TargetKind::KnativeService => ("Knative splits the requests itself", "Knative sizes each Revision itself"),
    };
    let (field, why) = if spec.mode == Some(Mode::Numbered) {
        ("mode", format!("a {kind} is always released in place"))
    } else if spec.routing.is_some() {
        ("routing", routing.into())
    } else if spec.strategy == Some(ReleaseStrategy::Standard) {
        ("strategy", standard.into())
    } else if spec.rollback_surge.is_some() {
        ("rollbackSurge", standard.into())
    } else if spec.replicas.is_some() {
        ("replicas", format!("a {kind} is scaled as it always was"))
    } else if spec.revision_label.is_some() {
        ("revisionLabel", format!("the pods of a {kind} gain no label"))
    } else if !kind.moves_pods() && spec.target_ref.name.len() > LONGEST_KNATIVE_NAME {
        let cure = format!(
            "past {LONGEST_KNATIVE_NAME} characters, Knative hashes its pods' names, so no query can pick them: shorten it"
        );
        return Err(fault("spec.targetRef.name", cure));
    } else if let Some(index) = first_phase(|phase| phase.traffic.is_some()) {
        return Err(fault(
            &format!("spec.phases[{index}].traffic"),
            format!("{routing}, by the phase's percent: remove it"),
        ));
    } else if let Some(index) = first_phase(|phase| phase.count.is_some()).filter(|_| !kind.moves_pods()) {
        return Err(fault(
            &format!("spec.phases[{index}].count"),
            format!("{standard}: give a percent of the requests"),
        ));
    } else {
        return Ok(kind);
    };
    Err(fault(&format!("spec.{field}"), format!("{why}: remove it")))
}

/// Refuses a check that could not keep its promise for this kind.
pub fn check_checks(plan: &Plan) -> Result<(), Fault> {
    let Some(check) = plan.checks.iter().find(|check| check.when == When::BeforeRelease && !plan.kind.moves_pods())
    else {
        return Ok(());
    };
    let cure = format!(
        "{} runs BeforeRelease, but Knative starts a pod as soon as a template is applied: use `when: BeforeTraffic`",
        check.name
    );
    Err(fault("spec.checks", cure))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::plan::{Reach, build};

    #[test]
    fn what_a_kind_cannot_do_is_refused_by_its_field() {
        let (stateful, knative) =
            (json!({"kind": "StatefulSet"}), json!({"kind": "Service", "apiVersion": "serving.knative.dev/v1"}));
        let job = json!({"template": {"spec": {"containers": [{"name": "job"}]}}});
        let migration = json!({"checks": [{"name": "migrate", "when": "BeforeRelease", "job": job}]});
        let by_name = json!({"analysis": {"metrics": [{"name": "m", "prometheus": {"query": "up{deployment='{{ deployment }}'}"}, "min": 1}]}});
        for (target, change, field) in [
            (&stateful, json!({"phases": [{"count": 1, "approval": true}], "progressDeadline": "30m"}), None),
            (&stateful, migration.clone(), None),
            (&knative, json!({"mode": "InPlace"}), None),
            (&knative, by_name.clone(), None),
            (&stateful, by_name, Some("spec.analysis")),
            (&json!({}), json!({"progressDeadline": "30m"}), Some("spec.progressDeadline")),
            (&stateful, json!({"progressDeadline": "soon"}), Some("spec.progressDeadline")),
            (&stateful, json!({"mode": "Numbered"}), Some("spec.mode")),
            (&stateful, json!({"strategy": "Standard"}), Some("spec.strategy")),
            (&stateful, json!({"rollbackSurge": 3}), Some("spec.rollbackSurge")),
            (&stateful, json!({"replicas": 3}), Some("spec.replicas")),
            (&knative, json!({"routing": {"service": "web", "istio": {}}}), Some("spec.routing")),
            (&knative, json!({"phases": [{"percent": 5, "traffic": 1}]}), Some("spec.phases[0].traffic")),
            (&knative, json!({"phases": [{"count": 1}]}), Some("spec.phases[0].count")),
            (&knative, migration, Some("spec.checks")),
            (&json!({"kind": "DaemonSet"}), json!({}), Some("spec.targetRef.kind")),
        ] {
            let mut spec = json!({"targetRef": target, "phases": [{"percent": 50, "approval": true}]});
            spec["targetRef"]["name"] = "web".into();
            json_patch::merge(&mut spec, &change);
            let built = build(&serde_json::from_value(spec.clone()).unwrap(), &|_| None, &[], &Reach::offline());
            assert_eq!(built.as_ref().err().map(|problem| &*problem.field), field, "{spec}");
            assert!(built.is_err() || built.is_ok_and(|plan| plan.in_place));
        }
    }
}
