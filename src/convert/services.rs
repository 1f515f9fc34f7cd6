//! What stands in for a Rollout's `canaryService` or `previewService`, which reach only its new pods.

use std::collections::BTreeSet;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Conversion, TO_MEND, template};
use haldane_api::{CanarySpec, Leg, Metric, Scalar, TemplateRef, TemplateSpec};
use haldane_core::analysis::render;
use haldane_core::plan::documents::text;
use haldane_core::plan::foreign::used_variables;
use haldane_core::workload::list;

/// The labels in which Prometheus notes the Service through which it scraped a pod.
const SCRAPE_LABELS: &str = "service|job|instance|kubernetes_name|kubernetes_service";

/// The Rollout's Service for its new pods, if it has one.
pub fn of_new_pods(rollout: &Value) -> Option<&str> {
    let fields = ["/spec/strategy/canary/canaryService", "/spec/strategy/blueGreen/previewService"];
    fields.into_iter().map(|field| text(rollout, field)).find(|name| !name.is_empty())
}

/// The text with `to` for each host that is this Service, and whether there was one. With `is_whole`, `to` has a domain
/// of its own.
fn with_host(text: &str, service: &str, to: &str, is_whole: bool) -> (String, bool) {
    let is_of_a_host = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    let (mut changed, mut was_found) = (String::new(), false);
    for piece in text.split_inclusive(|c| !is_of_a_host(c)) {
        let (host, end) = piece.split_at(piece.trim_end_matches(|c| !is_of_a_host(c)).len());
        match host.strip_prefix(service).filter(|domain| domain.is_empty() || domain.starts_with('.')) {
            Some(domain) => {
                changed.extend([to, if is_whole { "" } else { domain }, end]);
                was_found = true;
            }
            None => changed.push_str(piece),
        }
    }
    (changed, was_found)
}

fn names(text: &str, service: &str) -> bool {
    with_host(text, service, "", false).1
}

/// The arguments of this template that some Rollout among the objects sets to the Service of its new pods.
fn arguments_of(objects: &[Value], name: &str, spec: &TemplateSpec) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for (rollout, service) in objects.iter().filter_map(|object| Some((object, of_new_pods(object)?))) {
        let strategy = &rollout["spec"]["strategy"];
        let of_steps = list(strategy, "/canary/steps").iter().map(|step| &step["analysis"]);
        let others = ["/canary/analysis", "/blueGreen/prePromotionAnalysis", "/blueGreen/postPromotionAnalysis"];
        let lists_it = |analysis: &&Value| list(analysis, "/templates").iter().any(|it| it["templateName"] == name);
        for analysis in of_steps.chain(others.iter().filter_map(|at| strategy.pointer(at))).filter(lists_it) {
            for arg in &spec.args {
                let given = list(analysis, "/args").iter().find(|given| given["name"] == arg.name);
                let value = given.map(|given| text(given, "/value")).or(arg.default.as_ref().map(|it| &*it.0));
                found.extend(value.filter(|value| names(value, service)).map(|_| arg.name.clone()));
            }
        }
    }
    found
}

/// Has each query that picks the pods scraped through such a Service pick the side's pods by name. Gives whether any did.
pub fn pick_pods_instead(objects: &[Value], name: &str, spec: &mut TemplateSpec) -> bool {
    let before = json!(spec.metrics);
    let mut metrics = before.clone();
    for arg in arguments_of(objects, name, spec) {
        let matcher = format!(r#"\b({SCRAPE_LABELS})\s*=~?\s*"\{{\{{\s*args\.{}\s*\}}\}}[^"]*""#, regex::escape(&arg));
        let Ok(matcher) = Regex::new(&matcher) else { continue };
        for query in metrics.as_array_mut().into_iter().flatten().filter_map(|it| it.pointer_mut("/prometheus/query")) {
            // A proxy's own label `service` names where it sent a request.
            let written = query.as_str().filter(|text| !text.contains("nginx_ingress_") && !text.contains("traefik_"));
            if let Some(written) = written {
                *query = matcher.replace_all(written, r#"pod=~"{{ pods }}""#).into_owned().into();
            }
        }
    }
    let changed = (metrics != before).then(|| Vec::<Metric>::deserialize(&metrics).ok()).flatten();
    changed.map(|metrics| spec.metrics = metrics).is_some()
}

/// Points each argument that names that Service at what haldane has in its place, and says what is left to mend.
pub fn map(conversion: &mut Conversion, spec: &mut CanarySpec) {
    let Some(service) = of_new_pods(conversion.theirs) else { return };
    let routed = spec.routing.as_ref().map(|routing| routing.service_for(Leg::Canary));
    let of_phases = spec.phases.iter_mut().flat_map(|phase| phase.templates.iter_mut().flatten());
    for reference in spec.analysis.iter_mut().flat_map(|analysis| &mut analysis.templates).chain(of_phases) {
        let mut known = conversion.templates.iter().map(|(theirs, _)| theirs);
        let converted =
            known.find(|theirs| theirs.name == reference.name).and_then(|it| template::ours(conversion, it).ok());
        let defaults =
            converted.iter().flat_map(|it| &it.args).filter_map(|arg| Some((&arg.name, arg.default.as_ref()?)));
        for (name, default) in defaults.filter(|(_, default)| names(&default.0, service)) {
            reference.args.entry(name.clone()).or_insert(default.clone());
        }
        for (name, Scalar(value)) in reference.args.iter_mut().filter(|(_, value)| names(&value.0, service)) {
            let variable = format!("args.{name}");
            let is_for_jobs =
                converted.as_ref().is_some_and(|it| !used_variables(&it.metrics, &[]).contains(&variable));
            let (host, why) = match &routed {
                _ if is_for_jobs => ("$(HALDANE_HOST)", "which reaches only the new version"),
                Some(routed) => (&**routed, "which haldane makes for each release, with none of your Service's labels"),
                None => continue,
            };
            *value = with_host(value, service, host, is_for_jobs).0;
            conversion
                .note(&format!("The argument {name}"), format!("it named {service}, and now names {host}, {why}"));
        }
        if routed.as_deref() != Some(service) && still_names(reference, converted.as_ref(), service) {
            let cure = match &routed {
                Some(routed) => format!("write {routed}, or in a Job $(HALDANE_HOST)"),
                None => "in a query use pod=~\"{{ pods }}\", and in a Job $(HALDANE_HOST). For a web metric, add spec.routing, whose SERVICE-canary takes its place".into(),
            };
            conversion.note(
                TO_MEND,
                format!(
                    "{} names the Service {service}, which no longer reaches only the new pods: {cure}",
                    reference.name
                ),
            );
        }
    }
}

/// Says so if a query picks pods by a label that the Rollout gives its new pods only while they are new.
pub fn check_labels(conversion: &mut Conversion) {
    let fields = ["/spec/strategy/canary/canaryMetadata/labels", "/spec/strategy/blueGreen/previewMetadata/labels"];
    let (rollout, templates) = (conversion.theirs, conversion.templates);
    for (key, value) in fields.iter().filter_map(|field| rollout.pointer(field)?.as_object()).flatten() {
        let value = value.as_str().unwrap_or_default();
        let forms = [format!("{key}=\\\"{value}\\\""), format!("{key}:{value}")];
        let is_listed = |name: &str| rollout["spec"]["strategy"].to_string().contains(&format!("\"{name}\""));
        for (template, _) in templates.iter().filter(|(template, _)| is_listed(&template.name)) {
            if forms.iter().any(|form| json!(template.spec.metrics).to_string().contains(form)) {
                conversion.note(
                    TO_MEND,
                    format!(
                        "{} picks pods by {key}={value}, which no pod will have: use {{{{ pods }}}}",
                        template.name
                    ),
                );
            }
        }
    }
}

/// Whether the template names the Service once it has its arguments. Of one that is not known, only those can tell.
fn still_names(reference: &TemplateRef, converted: Option<&TemplateSpec>, service: &str) -> bool {
    let Some(template) = converted else { return reference.args.values().any(|value| names(&value.0, service)) };
    let value = |variable: &str| {
        let name = variable.strip_prefix("args.").unwrap_or_default();
        let default = || template.args.iter().find(|arg| arg.name == name)?.default.as_ref();
        Ok(Some(reference.args.get(name).or_else(default).map(|value| value.0.clone()).unwrap_or_default()))
    };
    let mut unread =
        vec![json!(template.metrics), json!(Vec::from_iter(template.checks.iter().map(|check| &check.job)))];
    while let Some(part) = unread.pop() {
        match part {
            Value::Array(items) => unread.extend(items),
            Value::Object(fields) => {
                unread.extend(fields.into_iter().filter(|(key, _)| key != "name").map(|(_, it)| it))
            }
            Value::String(written) if names(&render::text(&written, &value).unwrap_or(written.clone()), service) => {
                return true;
            }
            _ => {}
        }
    }
    false
}
