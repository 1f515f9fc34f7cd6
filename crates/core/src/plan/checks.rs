//! Plans the checks of a Canary and of its templates.

use serde_json::Value;

use super::foreign::metric_name;
use crate::workload::{job, list};
use haldane_api::{Check, CheckSpec, MAX_CHECKS, When};
use haldane_base::{Fault, Span, at_most, fault};
use haldane_providers::Fields;

const MAX_JOB_BYTES: usize = 32 * 1024;
const ALL_CHECKS: &str = "spec.checks, with those of its templates";

/// Plans the list at `checks` of an object. Only a template's Jobs take arguments.
pub fn build(specs: &[CheckSpec], owner: &Fields, is_in_template: bool) -> Result<Vec<Check>, Fault> {
    at_most(MAX_CHECKS, specs.len(), &format!("{}.checks", owner.path))?;
    let check = |(index, spec): (usize, &CheckSpec)| {
        let fields = owner.within(&format!("checks[{index}]"));
        let is_repeated = specs[..index].iter().any(|earlier| earlier.name == spec.name);
        let is_zero = |value: &Value| *value == 0 || value == "0";
        fields.refuse_first([
            (
                "name",
                spec.name.is_empty() || metric_name(&spec.name) != spec.name,
                "use up to 63 letters, digits, dashes, dots and underscores",
            ),
            ("name", is_repeated, "an earlier check has it: rename one"),
            ("job", spec.job.to_string().len() > MAX_JOB_BYTES, "it is over 32 KiB: move its scripts to a ConfigMap"),
            (
                "job.template.spec.containers",
                list(&spec.job, "/template/spec/containers").is_empty(),
                "there is none: write a JobSpec, which starts with `template`",
            ),
            ("job.completions", is_zero(&spec.job["completions"]), "with 0 the Job passes without running: remove it"),
            ("job.suspend", spec.job["suspend"] == true, "the Job would never run: remove it"),
        ])?;
        let args = if is_in_template { arguments(spec, &fields)? } else { Default::default() };
        let timeout = fields.duration("timeout", &spec.timeout, Span::secs(1))?;
        let (name, advisory) = (spec.name.clone(), spec.advisory == Some(true));
        Ok(Check { name, when: spec.when, timeout, advisory, phases: None, job: spec.job.clone(), args })
    };
    specs.iter().enumerate().map(check).collect()
}

/// The values of the arguments that a Job reads.
fn arguments(spec: &CheckSpec, fields: &Fields) -> Result<std::collections::BTreeMap<String, String>, Fault> {
    let value = |name: String| match fields.args.get(&name) {
        None => {
            Err(fields.fault("job", format!("`{name}` is not an argument: declare it in the template's spec.args")))
        }
        Some(arg) if let Some(variable) = job::foreign_variable(&arg.value) => {
            let cure = format!(
                "the argument {name} is {{{{ {variable} }}}}, and a Job takes only {}: give a value, or use a secretKeyRef for a secret",
                job::VARIABLES.join(", ")
            );
            Err(fields.fault("job", cure))
        }
        Some(arg) => Ok((name, arg.value.clone())),
    };
    job::argument_names(&spec.job).into_iter().map(value).collect()
}

/// Adds the checks of some phases, or with None of all. One that runs before or after them is the whole release's.
pub fn add(all: &mut Vec<Check>, more: Vec<Check>, phases: Option<&[u32]>) -> Result<(), Fault> {
    for check in more {
        let phases = phases.filter(|_| matches!(check.when, When::EachPhase | When::Throughout)).map(Vec::from);
        match all.iter_mut().find(|known| known.name == check.name) {
            Some(known) if (Check { phases: None, ..known.clone() }) == check => {
                known.phases = known.phases.take().zip(phases).map(|(some, others)| [some, others].concat());
            }
            Some(_) => return Err(fault(ALL_CHECKS, format!("two that differ are named {}: rename one", check.name))),
            None => all.push(Check { phases, ..check }),
        }
    }
    at_most(MAX_CHECKS, all.len(), ALL_CHECKS)
}

/// Whether a check could stop a bad release in the phase with this number, or before it.
pub fn gate(checks: &[Check], phase: u32) -> bool {
    checks.iter().any(|check| check.can_reject() && check.is_in_phase(phase))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::plan::{self, Policy, Reach};
    use haldane_api::{Plan, TemplateRef, TemplateSpec};

    fn check(name: &str, when: &str, change: Value) -> Value {
        let mut check =
            json!({"name": name, "when": when, "job": {"template": {"spec": {"containers": [{"name": "c"}]}}}});
        json_patch::merge(&mut check, &change);
        check
    }

    fn plan(mut spec: Value, is_enforced: bool) -> Result<Plan, String> {
        let reads = json!({"job": {"template": {"metadata": {"labels": {"suite": "{{args.suite}}"}}}}});
        let checks = [check("e2e", "EachPhase", reads), check("migrate", "BeforeRelease", json!({}))];
        let template: TemplateSpec =
            serde_json::from_value(json!({"args": [{"name": "suite", "default": "quick"}], "checks": checks})).unwrap();
        let policy = is_enforced.then_some(Policy { name: "floor", template: &template, allow_args: &[] });
        spec["targetRef"] = json!({"name": "web"});
        let spec = serde_json::from_value(spec).unwrap();
        plan::build(&spec, &|_: &TemplateRef| Some(&template), policy.as_slice(), &Reach::offline())
            .map_err(|problem| problem.message)
    }

    #[test]
    fn a_check_is_a_gate_and_a_wrong_one_is_refused_by_its_field() {
        let own = |when, change| json!({"checks": [check("smoke", when, change)]});
        let listing = |reference: Value| json!({"analysis": {"templates": [reference]}});
        let cases = [
            (own("BeforeTraffic", json!({})), ""),
            (own("Throughout", json!({"job": {"template": {"metadata": {"labels": {"a": "{{ args.x }}"}}}}})), ""),
            (own("AfterPromotion", json!({})), "spec.analysis: nothing could stop a bad release"),
            (own("EachPhase", json!({"advisory": true})), "spec.analysis: nothing could stop a bad release"),
            (own("EachPhase", json!({"name": "a/b"})), "spec.checks[0].name: use up to 63"),
            (own("EachPhase", json!({"timeout": 30})), "spec.checks[0].timeout: `30` needs a unit"),
            (
                own("EachPhase", json!({"job": {"template": null}})),
                "spec.checks[0].job.template.spec.containers: there is none",
            ),
            (
                own("EachPhase", json!({"job": {"completions": 0}})),
                "spec.checks[0].job.completions: with 0 the Job passes",
            ),
            (own("EachPhase", json!({"job": {"a": "x".repeat(40_000)}})), "spec.checks[0].job: it is over 32 KiB"),
            (
                json!({"checks": vec![check("a", "EachPhase", json!({})); 2]}),
                "spec.checks[1].name: an earlier check has it",
            ),
            (listing(json!({"name": "t"})), "spec.analysis.templates[0].runJobs: t has checks"),
            (listing(json!({"name": "t", "runJobs": true})), ""),
            (listing(json!({"name": "t", "kind": "ClusterAnalysisTemplate"})), ""),
            (
                listing(json!({"name": "t", "kind": "ClusterAnalysisTemplate", "runJobs": false})),
                "spec.analysis.templates[0].runJobs",
            ),
            (
                listing(json!({"name": "t", "runJobs": true, "args": {"suite": "{{ secrets.s/k }}"}})),
                "AnalysisTemplate t: spec.checks[0].job: the argument suite is {{ secrets.s/k }}",
            ),
        ];
        for (spec, want) in cases {
            let found = plan(spec, false).err().unwrap_or_default();
            assert!(found.starts_with(want) && found.is_empty() == want.is_empty(), "{want}: {found}");
        }
    }

    #[test]
    fn a_phases_template_checks_that_phase_and_a_policy_checks_all() {
        let listed = json!([{"name": "t", "runJobs": true}]);
        let spec = json!({"phases": [{"percent": 10, "templates": listed}, {"percent": 20}, {"percent": 50, "templates": listed}]});
        let found = |spec, is_enforced| {
            json!(Vec::from_iter(plan(spec, is_enforced).unwrap().checks.into_iter().map(|it| (it.name, it.phases))))
        };
        assert_eq!(found(spec.clone(), false), json!([["e2e", [1, 3]], ["migrate", null]]));
        assert_eq!(found(spec, true), json!([["floor/e2e", null], ["floor/migrate", null]]));
    }
}
