//! The Job that runs a check.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::{labels, list, preview, text};
use crate::analysis::render;
use crate::rollout::Service;
use crate::rollout::checks::Job;
use haldane_api::{Check, When};
use haldane_base::Span;
use haldane_base::names::{CHECK_LABEL, JOB_LABEL, REVISION_LABEL, WHEN_LABEL};

/// The variables that a template's argument may stand for in a Job.
pub const VARIABLES: [&str; 5] = ["namespace", "target", "service", "workload", "revision"];

/// Other braces are left alone, since a script may have its own.
static ARGUMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{ *args\.([A-Za-z0-9_.-]+) *\}\}").expect("it is a regular expression"));

/// What one Job is made for.
pub struct Setting<'a> {
    pub name: &'a str,
    pub canary: &'a str,
    pub namespace: &'a str,
    pub revision: u32,
    /// Counted from 1, and 0 before and after the phases.
    pub phase: u32,
    /// The Service that reaches only the new version.
    pub service: &'a str,
    /// When Kubernetes is to end it, even with no controller.
    pub deadline: Option<Span>,
    /// The values of [`VARIABLES`], in their order.
    pub variables: [String; 5],
    /// The new version's pod template.
    pub template: &'a Value,
    /// The user's Services that lead to its pods.
    pub services: Vec<&'a Service>,
}

/// The names in each `{{ args.NAME }}` that it has.
pub fn argument_names(job: &Value) -> Vec<String> {
    ARGUMENT.captures_iter(&job.to_string()).map(|found| found[1].to_owned()).collect()
}

/// The variable that an argument's value stands for, if a Job cannot have it.
pub fn foreign_variable(value: &str) -> Option<&str> {
    render::lone_variable(value).filter(|variable| !VARIABLES.contains(variable))
}

/// The Job, with no owner yet.
pub fn manifest(check: &Check, setting: &Setting) -> Value {
    let mut spec = json!({"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never"}}});
    json_patch::merge(&mut spec, &check.job);
    fill_arguments(&mut spec, check, setting);
    // A drained node is not the version's doing. A migration is not started again behind anyone's back.
    let may_run_again = check.when != When::BeforeRelease && spec["template"]["spec"]["restartPolicy"] == "Never";
    if may_run_again && spec["podFailurePolicy"].is_null() {
        let is_disrupted = json!([{"type": "DisruptionTarget", "status": "True"}]);
        spec["podFailurePolicy"] = json!({"rules": [{"action": "Ignore", "onPodConditions": is_disrupted}]});
    }
    for kind in ["initContainers", "containers"] {
        let containers = spec.pointer_mut(&format!("/template/spec/{kind}")).and_then(Value::as_array_mut);
        containers.into_iter().flatten().filter(|it| it.is_object()).for_each(|it| complete_container(it, setting));
    }
    // People give it the application's labels for a NetworkPolicy's sake, and it must get no user's request for that.
    let own = labels(&spec, "/template/metadata/labels");
    if setting.services.iter().any(|service| service.selects_labels(&own)) {
        preview::keep_unready(&mut spec["template"]);
    }
    let ours = setting.deadline.map(|deadline| deadline.rounded().0 / 1000);
    let seconds = ours.into_iter().chain(spec["activeDeadlineSeconds"].as_i64()).min();
    let marks = json!({CHECK_LABEL: setting.canary, JOB_LABEL: setting.name});
    // A Job that went by itself before its result was stored would have to fail its check.
    let fixed = json!({"activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": null, "template": {"metadata": {"labels": marks}}});
    json_patch::merge(&mut spec, &fixed);
    let labels =
        json!({CHECK_LABEL: setting.canary, WHEN_LABEL: check.when, REVISION_LABEL: setting.revision.to_string()});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": setting.name, "labels": labels}, "spec": spec})
}

/// A value is put into one text, and is not read again, so it can add no field and spell no other argument.
fn fill_arguments(value: &mut Value, check: &Check, setting: &Setting) {
    let argument = |found: &Captures| {
        let Some(value) = check.args.get(&found[1]) else { return found[0].to_owned() };
        let variable = VARIABLES.iter().position(|name| render::lone_variable(value) == Some(name));
        variable.map_or(value, |index| &setting.variables[index]).clone()
    };
    match value {
        Value::String(text) => *text = ARGUMENT.replace_all(text, argument).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| fill_arguments(item, check, setting)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill_arguments(field, check, setting)),
        _ => {}
    }
}

/// Our variables come first, so that the container's own can use them as `$(HALDANE_HOST)`.
fn complete_container(container: &mut Value, setting: &Setting) {
    if container["image"].is_null() {
        let of_version = list(setting.template, "/spec/containers");
        let like = of_version.iter().find(|theirs| theirs["name"] == container["name"]).or(of_version.first());
        container["image"] = like.map(|like| like["image"].clone()).unwrap_or_default();
    }
    let ours = [
        ("HALDANE_HOST", setting.service.into()),
        ("HALDANE_REVISION", setting.revision.to_string()),
        ("HALDANE_PHASE", setting.phase.to_string()),
        ("HALDANE_NAMESPACE", setting.namespace.into()),
    ];
    let ours = ours.into_iter().map(|(name, value)| json!({"name": name, "value": value}));
    if container["env"].is_null() || container["env"].is_array() {
        container["env"] = ours.chain(list(container, "/env").iter().cloned()).collect();
    }
    for field in ["command", "args", "env"] {
        for item in container.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten() {
            let word = if item.is_object() { item.get_mut("value") } else { Some(item) };
            if let Some(word) = word.filter(|word| word.is_number() || word.is_boolean()) {
                *word = word.to_string().into();
            }
        }
    }
}

/// What is kept of a Job.
pub fn read(job: &Value) -> Option<Job> {
    let condition = |kinds: &[&str]| {
        let is_it = |found: &&Value| found["status"] == "True" && kinds.iter().any(|kind| found["type"] == *kind);
        list(job, "/status/conditions").iter().find(is_it)
    };
    let failure = condition(&["Failed", "FailureTarget"]).map(|found| text(found, "/message").unwrap_or_default());
    Some(Job {
        when: serde_json::from_value(job["metadata"]["labels"][WHEN_LABEL].clone()).ok()?,
        ending: failure.map(Err).or(condition(&["Complete"]).map(|_| Ok(()))),
        has_stopped: condition(&["Complete", "Failed"]).is_some(),
        is_suspended: job["spec"]["suspend"] == true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn made(when: When, job: Value, args: &[(&str, &str)]) -> Value {
        let args = args.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let service = Service { selector: labels(&json!({"app": "web"}), ""), ..Service::default() };
        let setting = Setting {
            name: "web-v2-smoke",
            canary: "web",
            namespace: "shop",
            revision: 2,
            phase: 1,
            service: "web-v2-check",
            deadline: Some(Span::secs(75)),
            variables: VARIABLES.map(str::to_uppercase),
            services: vec![&service],
            template: &json!({"spec": {"containers": [{"name": "proxy", "image": "proxy:1"}, {"name": "web", "image": "web:2"}]}}),
        };
        manifest(&Check { when, job, args, ..Check::default() }, &setting)["spec"].take()
    }

    #[test]
    fn a_job_runs_once_stays_for_its_result_and_knows_the_new_version() {
        let container = json!({"name": "web", "args": ["sleep", 5], "env": [{"name": "LOUD", "value": true}]});
        let job = json!({"ttlSecondsAfterFinished": 0, "activeDeadlineSeconds": 900, "template": {"spec": {"containers": [container]}}});
        let spec = made(When::BeforeRelease, job.clone(), &[]);
        let limits = ["backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished", "podFailurePolicy"];
        assert_eq!(json!(limits.map(|field| &spec[field])), json!([0, 75, null, null]));
        let container = &spec["template"]["spec"]["containers"][0];
        assert_eq!((&container["image"], &container["args"]), (&json!("web:2"), &json!(["sleep", "5"])));
        let env = Vec::from_iter(list(container, "/env").iter().map(|variable| &variable["value"]));
        assert_eq!(json!(env), json!(["web-v2-check", "2", "1", "shop", "true"]));
        assert_eq!(made(When::Throughout, job, &[])["podFailurePolicy"]["rules"][0]["action"], "Ignore");
    }

    #[test]
    fn a_pod_that_the_users_service_selects_is_never_ready() {
        for (app, gates) in [("web", 1), ("tests", 0)] {
            let job = json!({"template": {"metadata": {"labels": {"app": app}}, "spec": {"containers": [{}]}}});
            assert_eq!(list(&made(When::EachPhase, job, &[]), "/template/spec/readinessGates").len(), gates);
        }
    }

    #[test]
    fn an_argument_stays_inside_its_text() {
        let words = json!(["{{args.a}}", "in {{ args.b }}", "{{ .metadata.name }}"]);
        let job = json!({"template": {"spec": {"containers": [{"args": words}, "junk"]}}});
        let spec = made(When::EachPhase, job, &[("a", r#"", "{{ args.b }}"#), ("b", "{{ namespace }}")]);
        let want = json!([r#"", "{{ args.b }}"#, "in NAMESPACE", "{{ .metadata.name }}"]);
        assert_eq!(spec["template"]["spec"]["containers"][0]["args"], want);
    }

    #[test]
    fn only_a_true_condition_ends_a_job() {
        let ending = |kind: &str, status: &str| {
            let conditions = json!([{"type": kind, "status": status, "message": "why"}]);
            read(&json!({"metadata": {"labels": {WHEN_LABEL: "EachPhase"}}, "status": {"conditions": conditions}}))
                .unwrap()
                .ending
        };
        let found = [("Complete", "True"), ("Complete", "False"), ("FailureTarget", "True"), ("Suspended", "True")];
        assert_eq!(
            found.map(|(kind, status)| ending(kind, status)),
            [Some(Ok(())), None, Some(Err("why".into())), None]
        );
    }
}
