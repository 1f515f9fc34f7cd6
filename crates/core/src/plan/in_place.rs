//! What a Canary may not have in place: above all, whatever cannot tell two ReplicaSets of one Deployment apart.

use super::Problem;
use crate::analysis::render;
use haldane_api::{CanarySpec, Gate, Mode, Plan, TargetKind};
use haldane_base::{Fault, fault, names};

const OR_NUMBERED: &str = "or use `mode: Numbered`";

/// Labels and tags whose value is a Deployment's name, with what comes between them and the value.
const OF_A_DEPLOYMENT: [&str; 6] =
    ["destination_workload=", "source_workload=", "deployment=", "deployment_name=", "kube_deployment:", "deployment:"];

/// Refuses the first such setting or metric.
pub fn check(spec: &CanarySpec, plan: &Plan) -> Result<(), Fault> {
    let blind = || plan.every_gate().into_iter().find_map(|gate| Some((&gate.name, why_blind(gate)?)));
    match plan.kind {
        TargetKind::Deployment => {}
        TargetKind::StatefulSet => {
            let refusal =
                |(name, why)| Err(fault("spec.analysis", format!("for a StatefulSet, the metric {name} {why}")));
            return blind().map_or(Ok(()), refusal);
        }
        // Each Revision has a Deployment of its own.
        TargetKind::KnativeService => return Ok(()),
    }
    if spec.revision_label.is_some() {
        let cure = format!("pods that are released in place gain no label: remove it, {OR_NUMBERED}");
        return Err(fault("spec.revisionLabel", cure));
    }
    if spec.replicas.is_some() {
        let cure =
            "in place, the Deployment's own replicas are the budget: remove it, and scale or autoscale the Deployment";
        return Err(fault("spec.replicas", cure));
    }
    if spec.target_ref.name.len() > names::LONGEST_IN_PLACE {
        let most = names::LONGEST_IN_PLACE;
        let cure =
            format!("past {most} characters, the pods of its two versions are named alike: shorten it, {OR_NUMBERED}");
        return Err(fault("spec.targetRef.name", cure));
    }
    blind().map_or(Ok(()), |(name, why)| {
        Err(fault("spec.mode", format!("in place, the metric {name} {why}, {OR_NUMBERED}")))
    })
}

/// The plan for the mode that a Canary runs in. Until a change of mode takes effect, its metrics must suit the old one too,
/// unless the Deployment `is_on_stable` and so has nothing to release.
pub fn for_mode_in_force(
    spec: &CanarySpec,
    in_force: Mode,
    is_on_stable: bool,
    build: impl Fn(&CanarySpec) -> Result<Plan, Problem>,
) -> Result<Plan, Problem> {
    let wanted = build(spec)?;
    if spec.wanted_mode() == in_force {
        return Ok(wanted);
    }
    match build(&CanarySpec { mode: Some(in_force), replicas: None, revision_label: None, ..spec.clone() }) {
        Err(_) if is_on_stable => Ok(wanted),
        Err(problem) => {
            let cure = "The mode changes only while the Deployment has stable's template, so go back to that first";
            Err(Problem::new(problem.reason, format!("{}. {cure}", problem.message)))
        }
        plan => plan,
    }
}

fn why_blind(gate: &Gate) -> Option<String> {
    let templates = Vec::from_iter(gate.source()?.templates());
    let variables = Vec::from_iter(templates.iter().copied().flat_map(render::variables));
    let uses = |wanted: &str| variables.iter().any(|name| name == wanted);
    let is_noise = |c: char| c.is_whitespace() || "\"'`~\\".contains(c);
    let text = templates.join(",").replace(is_noise, "");

    let mut reporters = text.split("reporter=").skip(1).filter_map(|rest| rest.split([',', '}']).next());
    let is_elsewhere = |reporter: &&str| reporter.split('|').any(|one| one == "source") || *reporter == "waypoint";
    if let Some(reporter) = reporters.find(is_elsewhere).filter(|_| uses("podFilter")) {
        let cure = "use the reporter destination";
        return Some(format!("reads Istio's reporter={reporter}, which does not know the pod that answered: {cure}"));
    }
    if let Some(label) = OF_A_DEPLOYMENT.iter().find(|label| text.contains(&format!("{label}{{{{workload}}}}"))) {
        return Some(format!(
            "picks pods by {}, which both sides share, while {{{{ workload }}}} is a ReplicaSet: \
            select by pod with {{{{ pods }}}}, or by ReplicaSet",
            label.trim_end_matches(['=', ':'])
        ));
    }
    let tells_apart = ["pods", "podFilter", "workload", "side", "canaryPattern"].into_iter().any(uses)
        || variables.iter().any(|name| name.starts_with("labels."));
    let shared = ["revision", "deployment"].into_iter().find(|name| uses(name) && !tells_apart)?;
    Some(format!(
        "picks pods by {{{{ {shared} }}}}, which tells no pods apart there: select by pod with {{{{ pods }}}}"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::plan::documents::Documents;
    use crate::plan::{Reach, build};

    #[test]
    fn what_cannot_tell_the_sides_apart_is_refused_by_name() {
        let query = |query: &str| json!({"metrics": [{"name": "m", "prometheus": {"query": query}, "min": 1}]});
        let shipped =
            |name: &str, args| json!({"templates": [{"name": name, "kind": "ClusterAnalysisTemplate", "args": args}]});
        let cases = [
            (json!({"analysis": shipped("http", json!({}))}), ""),
            (json!({"analysis": shipped("istio", json!({}))}), ""),
            (json!({"analysis": shipped("istio-judge", json!({}))}), ""),
            (json!({"analysis": shipped("linkerd", json!({}))}), ""),
            (json!({"analysis": shipped("istio", json!({"reporter": "source"}))}), "reporter=source"),
            (json!({"analysis": shipped("istio", json!({"reporter": "destination|source"}))}), "|source"),
            (json!({"analysis": shipped("istio", json!({"reporter": "waypoint"}))}), "reporter=waypoint"),
            (json!({"analysis": query("up{deployment =~ '{{workload}}'}")}), "picks pods by deployment"),
            (json!({"analysis": query("up{destination_workload='{{ workload }}'}")}), "by destination_workload"),
            (json!({"analysis": query("up{replicaset='{{ workload }}'}")}), ""),
            (json!({"analysis": query("up{rev='{{ revision }}'}")}), "by {{ revision }}"),
            (json!({"analysis": query("up{d='{{ deployment }}'}")}), "by {{ deployment }}"),
            (json!({"analysis": query("up"), "revisionLabel": "version"}), "spec.revisionLabel"),
            (json!({"analysis": query("up"), "replicas": 3}), "spec.replicas"),
            (json!({"analysis": query("up"), "targetRef": {"name": "a".repeat(52)}}), ""),
            (json!({"analysis": query("up"), "targetRef": {"name": "a".repeat(53)}}), "past 52 characters"),
        ];
        let mut known = Documents::default();
        known.read_shipped().unwrap();
        for (change, want) in cases {
            let plan = |mode: &str| {
                let mut spec = json!({"targetRef": {"name": "web"}, "mode": mode});
                json_patch::merge(&mut spec, &change);
                build(&serde_json::from_value(spec).unwrap(), &|wanted| known.template(wanted), &[], &Reach::offline())
            };
            assert!(plan("Numbered").is_ok(), "{change}");
            let found = plan("InPlace").err().map(|problem| problem.message).unwrap_or_default();
            assert!(found.contains(want) && found.is_empty() == want.is_empty(), "{change}: {found}");
        }
    }

    #[test]
    fn until_the_mode_has_changed_a_release_needs_metrics_that_suit_the_old_one() {
        use haldane_api::Mode::{InPlace, Numbered};
        let plan = |mode: &str, query: &str, in_force, is_on_stable| {
            let metric = json!({"name": "m", "prometheus": {"query": query}, "min": 1});
            let spec = serde_json::from_value(
                json!({"targetRef": {"name": "web"}, "mode": mode, "analysis": {"metrics": [metric]}}),
            );
            let built = super::for_mode_in_force(&spec.unwrap(), in_force, is_on_stable, |spec| {
                build(spec, &|_| None, &[], &Reach::offline())
            });
            built.ok().map(|plan| plan.in_place)
        };
        let blind = "up{deployment='{{ workload }}'} or vector(1)";
        assert_eq!(plan("Numbered", blind, InPlace, false), None);
        assert_eq!(plan("Numbered", blind, InPlace, true), Some(false));
        assert_eq!(plan("Numbered", "up", InPlace, false), Some(true));
        assert_eq!(plan("InPlace", "up", Numbered, false), Some(false));
        assert_eq!(plan("InPlace", blind, Numbered, true), None);
    }
}
