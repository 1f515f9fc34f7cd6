//! Turns the chart, as it renders for the canary's release, into one that can stand beside stable.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::manifest::{HOOK, hook_events, is_workload, kind, name, title};
use super::{ChartChange, Refusal};
use haldane_core::plan::documents::text;

/// The label that only the canary's pods have, so that nothing of the canary's selects stable's.
pub const MARK: &str = "haldane.dev/helm-canary";
/// How long a canary pod sleeps before it stops. It must outlast its endpoint, or removing the canary would lose
/// requests.
const DRAIN_SECONDS: u32 = 5;
/// The only kinds that the canary gets its own of, by API group. Stable's own of any other may cover the canary's pods too,
/// and a second could rescale them, take a host, do some work twice, or delete a database when it goes.
const COPIED: [(&str, &str); 9] = [
    ("", "ConfigMap"),
    ("", "Secret"),
    ("", "Service"),
    ("", "ServiceAccount"),
    ("networking.k8s.io", "NetworkPolicy"),
    ("rbac.authorization.k8s.io", "ClusterRole"),
    ("rbac.authorization.k8s.io", "ClusterRoleBinding"),
    ("rbac.authorization.k8s.io", "Role"),
    ("rbac.authorization.k8s.io", "RoleBinding"),
];
const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// The kinds of hook that the canary keeps as plain objects. Such a hook runs nothing, and the pods may need it.
const PASSIVE: [&str; 3] = ["ConfigMap", "Secret", "ServiceAccount"];

/// A Service's selector.
pub type Selector = BTreeMap<String, String>;

/// What the canary's objects are made from.
pub struct Renderings<'a> {
    /// The new chart as it renders for stable, and for the canary. Hooks are among the objects.
    pub next: &'a [Value],
    pub rendered: &'a [Value],
    /// What stable has now.
    pub live: &'a [Value],
    /// The Deployment's place in both renderings.
    pub workload: usize,
    /// The selectors of the Services that send to stable's pods.
    pub selectors: &'a [Selector],
    pub namespace: &'a str,
    pub release: &'a str,
    /// How many pods the canary is to have.
    pub pods: u32,
}

/// The objects of the canary's release, its Deployment again, and the kind and name of each object that it lacks.
pub struct CanaryObjects {
    pub objects: Vec<Value>,
    pub workload: Value,
    pub left_out: Vec<String>,
}

/// Whether a selector matches these labels. An empty one matches none.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    selector
        .as_object()
        .is_some_and(|selector| !selector.is_empty() && selector.iter().all(|(key, value)| labels[key] == *value))
}

/// Keeps the objects that the canary needs its own of, and rewrites them to run beside stable.
pub fn make(renderings: &Renderings, change: &ChartChange) -> Result<CanaryObjects, Refusal> {
    if !renderings.next.iter().map(kind).eq(renderings.rendered.iter().map(kind)) {
        return Err(Refusal::RendersOtherObjects);
    }
    let old_labels = &renderings.rendered[renderings.workload]["spec"]["template"]["metadata"]["labels"];
    let mut new_labels: Map<String, Value> =
        renderings.selectors.iter().flatten().map(|(key, value)| (key.clone(), json!(value))).collect();
    new_labels.insert(MARK.into(), renderings.release.into());

    let (mut objects, mut left_out, mut collisions) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (rendered, twin)) in renderings.rendered.iter().zip(renderings.next).enumerate() {
        let mut object = rendered.clone();
        let is_kept = match hook_events(rendered)[..] {
            [] => index == renderings.workload || is_safe_to_copy(rendered) || is_asked_for(rendered, change)?,
            _ => adapt_hook(&mut object, name(rendered) == name(twin), change),
        };
        if !is_kept {
            check_absence(rendered, &renderings.rendered[renderings.workload], change)?;
            left_out.push(title(rendered));
            continue;
        }
        let place = |object: &Value| {
            (title(object), object["metadata"]["namespace"].as_str().unwrap_or(renderings.namespace).to_owned())
        };
        if renderings.next.iter().chain(renderings.live).any(|stables| place(stables) == place(rendered)) {
            collisions.push(title(rendered));
        }
        json_patch::merge(&mut object, &json!({"metadata": {"annotations": {RESOURCE_POLICY: null}}}));
        if index == renderings.workload {
            adapt_workload(&mut object, &new_labels, renderings.pods)?;
        } else if kind(rendered) == "Service" && is_safe_to_copy(rendered) {
            adapt_service(&mut object, twin, old_labels, &new_labels);
        } else if let Some(selector) =
            object.pointer_mut("/spec/podSelector/matchLabels").filter(|selector| selects(selector, old_labels))
        {
            narrow(selector, &new_labels);
        }
        objects.push(object);
    }
    if !collisions.is_empty() {
        return Err(Refusal::SameNames(collisions.join(", ")));
    }
    let workload = objects.iter().find(|object| is_workload(object)).cloned().unwrap_or_default();
    Ok(CanaryObjects { objects, workload, left_out })
}

fn is_safe_to_copy(object: &Value) -> bool {
    let group = text(object, "/apiVersion").split_once('/').map_or("", |(group, _)| group);
    COPIED.contains(&(group, kind(object)))
}

/// Whether `--copy-kind` names the object's kind.
fn is_asked_for(object: &Value, change: &ChartChange) -> Result<bool, Refusal> {
    if change.more_kinds.iter().all(|wanted| !wanted.eq_ignore_ascii_case(kind(object))) {
        return Ok(false);
    }
    match object["metadata"]["annotations"][RESOURCE_POLICY].as_str() {
        _ if is_workload(object) => Err(Refusal::CopiesWorkload(title(object))),
        Some(policy) if policy.trim().eq_ignore_ascii_case("keep") => Err(Refusal::CopiesKept(title(object))),
        _ => Ok(true),
    }
}

/// Refuses a canary that cannot do without this object.
fn check_absence(object: &Value, workload: &Value, change: &ChartChange) -> Result<(), Refusal> {
    let mut volumes = haldane_core::workload::list(workload, "/spec/template/spec/volumes").iter();
    let is_claim = kind(object) == "PersistentVolumeClaim";
    if is_claim && volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == name(object)) {
        Err(Refusal::NeedsClaim(title(object)))
    } else if change.runs_tests && hook_events(object).iter().any(|event| event.starts_with("test")) {
        Err(Refusal::FixedTestName(title(object)))
    } else {
        Ok(())
    }
}

/// Rewrites a hook for the canary, and says whether the canary keeps it.
fn adapt_hook(object: &mut Value, has_fixed_name: bool, change: &ChartChange) -> bool {
    let events: Vec<String> = hook_events(object).into_iter().map(String::from).collect();
    let has = |event: &str| events.iter().any(|own| own.starts_with(event));
    let annotations = if has("test") && !has_fixed_name {
        json!({"helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded,hook-failed"})
    } else if change.runs_canary_hooks && (has("pre-upgrade") || has("post-upgrade")) {
        // The canary is an install that stands for an upgrade.
        let upgrades =
            events.iter().filter(|event| event.ends_with("-upgrade")).map(|event| event.replace("upgrade", "install"));
        json!({HOOK: Vec::from_iter(upgrades).join(",")})
    } else if PASSIVE.contains(&kind(object)) && (has("pre-install") || has("pre-upgrade")) && !has_fixed_name {
        json!({HOOK: null})
    } else {
        return false;
    };
    json_patch::merge(object, &json!({"metadata": {"annotations": annotations}}));
    true
}

/// Makes a selector select the canary's pods, with their new labels, and no others.
fn narrow(selector: &mut Value, new_labels: &Map<String, Value>) {
    let changed = new_labels.iter().filter(|(key, _)| *key == MARK || !selector[key].is_null());
    let changed = changed.map(|(key, value)| (key.clone(), value.clone())).collect();
    json_patch::merge(selector, &changed);
}

fn adapt_workload(object: &mut Value, new_labels: &Map<String, Value>, pods: u32) -> Result<(), Refusal> {
    for key in haldane_core::workload::list(object, "/spec/selector/matchExpressions").iter().map(|it| text(it, "/key"))
    {
        if new_labels.contains_key(key) {
            return Err(Refusal::SelectsByExpression { object: title(object), key: key.into() });
        }
    }
    let mut selector = object["spec"]["selector"]["matchLabels"].clone();
    narrow(&mut selector, new_labels);
    let spec = json!({"replicas": pods, "selector": {"matchLabels": selector}, "template": {"metadata": {"labels": new_labels}}});
    json_patch::merge(object, &json!({"metadata": {"labels": {MARK: new_labels[MARK]}}, "spec": spec}));
    // Kubernetes refuses a sleep that is longer than the grace period, which is to be the process's own anyway.
    let grace = object.pointer_mut("/spec/template/spec/terminationGracePeriodSeconds");
    if let Some((seconds, grace)) = grace.and_then(|grace| Some((grace.as_u64()?, grace))) {
        *grace = seconds.saturating_add(DRAIN_SECONDS.into()).into();
    }
    let containers = object.pointer_mut("/spec/template/spec/containers").and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten().filter(|container| container["lifecycle"]["preStop"].is_null()) {
        json_patch::merge(container, &json!({"lifecycle": {"preStop": {"sleep": {"seconds": DRAIN_SECONDS}}}}));
    }
    Ok(())
}

/// Rewrites a Service for the canary. One for another workload leads to stable's, since the canary has no copy of it.
fn adapt_service(object: &mut Value, twin: &Value, old_labels: &Value, new_labels: &Map<String, Value>) {
    match object.pointer_mut("/spec/selector") {
        Some(selector) if selects(selector, old_labels) => narrow(selector, new_labels),
        Some(selector) => *selector = twin["spec"]["selector"].clone(),
        None => {}
    }
    if text(object, "/spec/type") == "ExternalName" {
        return;
    }
    // It takes no address, port or DNS name outside the cluster.
    let outside =
        ["externalIPs", "externalTrafficPolicy", "healthCheckNodePort", "allocateLoadBalancerNodePorts", "clusterIPs"];
    if let Some(Value::Object(spec)) = object.get_mut("spec") {
        spec.retain(|key, _| !outside.contains(&key.as_str()) && !key.starts_with("loadBalancer"));
        spec.retain(|key, value| key != "clusterIP" || value == "None");
        spec.insert("type".into(), "ClusterIP".into());
        let ports = spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
        ports.for_each(|port| json_patch::merge(port, &json!({"nodePort": null})));
    }
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| !key.starts_with("external-dns."));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::helm::manifest;

    const CHART: &str = r#"
{kind: Deployment, metadata: {name: REL}, spec: {selector: {matchLabels: {app: web, rel: REL}}, template: {metadata: {labels: {app: web, rel: REL}}, spec: {containers: [{name: c}], volumes: [{secret: {defaultMode: 0400}}]}}}}
---
{kind: Service, metadata: {name: REL}, spec: {type: LoadBalancer, loadBalancerIP: 192.0.2.1, ports: [{port: 80, nodePort: 30080}], selector: {app: web, rel: REL}}}
---
{kind: StatefulSet, metadata: {name: REL-db}}
---
{kind: Service, metadata: {name: REL-db}, spec: {clusterIP: None, selector: {app: db, rel: REL}}}
---
{kind: Ingress, metadata: {name: fixed}}
---
{kind: HorizontalPodAutoscaler, metadata: {name: REL}}
---
{kind: Job, metadata: {name: REL-migrate, annotations: {helm.sh/hook: "pre-install, pre-upgrade"}}}
---
{kind: Secret, metadata: {name: REL, annotations: {helm.sh/hook: pre-install, helm.sh/resource-policy: keep}}, stringData: {password: hunter2}}
"#;

    fn made(chart: &str, runs_hooks: bool) -> Result<CanaryObjects, Refusal> {
        made_with(chart, runs_hooks, &[])
    }

    fn made_with(chart: &str, runs_hooks: bool, more_kinds: &[String]) -> Result<CanaryObjects, Refusal> {
        let [next, rendered] =
            ["web", "web-canary"].map(|release| manifest::parse(&chart.replace("REL", release)).unwrap());
        let selectors = [serde_json::from_value(next[1]["spec"]["selector"].clone()).unwrap()];
        let workload = manifest::choose(&next, Some("web"))?;
        let (next, rendered, selectors, more_kinds) = (&next, &rendered, &selectors, more_kinds.into());
        let renderings =
            Renderings { next, rendered, live: next, workload, selectors, namespace: "shop", release: "web", pods: 2 };
        make(
            &renderings,
            &ChartChange { more_kinds, runs_canary_hooks: runs_hooks, runs_tests: true, ..ChartChange::default() },
        )
    }

    #[test]
    fn the_canary_joins_stables_service_and_claims_nothing_of_stables() {
        let CanaryObjects { objects, left_out, .. } = made(CHART, false).unwrap();
        let [deployment, service, database, secret] = &objects[..] else { panic!("{objects:#?}") };
        let (pod, stables) = (&deployment["spec"]["template"], json!({"app": "web", "rel": "web"}));
        assert!(selects(&stables, &pod["metadata"]["labels"]) && deployment["spec"]["replicas"] == 2);
        for own in [&deployment["spec"]["selector"]["matchLabels"], &service["spec"]["selector"]] {
            assert!(selects(own, &pod["metadata"]["labels"]) && !selects(own, &stables), "{own}");
        }
        assert_eq!(
            (&service["spec"]["type"], &service["spec"]["ports"], &service["spec"]["loadBalancerIP"]),
            (&json!("ClusterIP"), &json!([{"port": 80}]), &Value::Null)
        );
        assert_eq!(
            database["spec"],
            json!({"type": "ClusterIP", "clusterIP": "None", "selector": {"app": "db", "rel": "web"}})
        );
        assert_eq!(
            (&secret["metadata"]["annotations"], &pod["spec"]["volumes"][0]["secret"]["defaultMode"]),
            (&json!({}), &json!(256))
        );
        assert_eq!(
            left_out,
            [
                "StatefulSet web-canary-db",
                "Ingress fixed",
                "HorizontalPodAutoscaler web-canary",
                "Job web-canary-migrate"
            ]
        );
        let shown = manifest::redacted(&objects);
        assert!(shown.contains("password: REDACTED") && !shown.contains("hunter2"));
    }

    #[test]
    fn a_custom_resource_is_copied_only_when_named_and_never_if_it_is_to_be_kept() {
        let cases = [
            ("Database", "{}", "", Ok(false)),
            ("Service", "{}", "", Ok(false)),
            ("Database", "{}", "database", Ok(true)),
            ("Database", "{helm.sh/resource-policy: keep}", "", Ok(false)),
            ("Database", "{helm.sh/resource-policy: keep}", "Database", Err(true)),
        ];
        for (kind, annotations, named, want) in cases {
            let more = format!(
                "{{apiVersion: cloud.example/v1, kind: {kind}, metadata: {{name: REL-data, annotations: {annotations}}}}}"
            );
            let canary =
                made_with(&format!("{CHART}---\n{more}"), false, &[named.into()]).map_err(|why| why.to_string());
            let has_it = |canary: CanaryObjects| canary.objects.iter().any(|object| name(object) == "web-canary-data");
            assert_eq!(canary.map(has_it).map_err(|why| why.contains("is marked to be kept")), want, "{more} {named}");
        }
    }

    #[test]
    fn a_short_grace_period_grows_by_the_sleep() {
        let chart = CHART.replace("{containers:", "{terminationGracePeriodSeconds: 2, containers:");
        let pod = made(&chart, false).unwrap().workload["spec"]["template"]["spec"].take();
        let sleep = &pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"];
        assert_eq!((&pod["terminationGracePeriodSeconds"], sleep), (&json!(7), &json!(5)));
    }

    #[test]
    fn a_hook_runs_in_the_canary_only_when_asked() {
        let objects = made(CHART, true).unwrap().objects;
        assert_eq!(hook_events(objects.iter().find(|object| kind(object) == "Job").unwrap()), ["pre-install"]);
    }

    #[test]
    fn what_cannot_stand_beside_stable_is_refused() {
        let cases = [
            (CHART.replace("name: REL-db}, spec", "name: db}, spec"), "the same Service db as stable"),
            (
                CHART
                    .replace("HorizontalPodAutoscaler", "PersistentVolumeClaim")
                    .replace("volumes: [", "volumes: [{persistentVolumeClaim: {claimName: REL}}, "),
                "would start empty",
            ),
            (
                CHART.replace("name: fixed", "name: fixed, annotations: {helm.sh/hook: test}"),
                "a test with a fixed name",
            ),
            (CHART.replace("kind: Ingress", "kind: Rollout"), "has the Rollout fixed"),
            (CHART.replace("kind: Deployment", "kind: DaemonSet"), "no Deployment"),
            (
                CHART.replace("{matchLabels: {app: web, rel: REL}}", "{matchExpressions: [{key: rel}]}"),
                "use matchLabels",
            ),
        ];
        for (chart, want) in cases {
            assert!(made(&chart, false).err().unwrap().to_string().contains(want), "{want}");
        }
        let several = manifest::choose(&manifest::parse(CHART).unwrap(), None).unwrap_err().to_string();
        assert!(
            several.contains("(Deployment REL, StatefulSet REL-db): name one Deployment with --workload"),
            "{several}"
        );
    }
}
