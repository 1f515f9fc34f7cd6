//! How checks reach the new version: a Service for the canary's own pods, and before those exist, a preview pod that
//! has every label and is never ready, so that no Service of the user's sends it a request.

use serde_json::{Value, json};

use super::list;
use haldane_base::names::{CANARY_LABEL, CHECK_LABEL, POD_TEMPLATE_HASH_LABEL, PREVIEW_LABEL, REVISION_LABEL};

/// A Service for these pods, with the ports of the user's. Of two with one number, the first wins. With no port it is headless.
pub fn service(name: &str, canary: &str, selector: Value, users: &[Value]) -> Value {
    let mut ports: Vec<Value> = Vec::new();
    for theirs in users.iter().flat_map(|service| list(service, "/spec/ports")) {
        if ports.iter().all(|port| (&port["port"], &port["protocol"]) != (&theirs["port"], &theirs["protocol"])) {
            let is_free = theirs["name"].is_string() && ports.iter().all(|port| port["name"] != theirs["name"]);
            let name = if is_free { theirs["name"].clone() } else { format!("haldane-{}", ports.len()).into() };
            json_patch::merge(ports.push_mut(theirs.clone()), &json!({"name": name, "nodePort": null}));
        }
    }
    let (is_preview, address) = (selector[PREVIEW_LABEL].is_string(), ports.is_empty().then_some("None"));
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": {CHECK_LABEL: canary}},
        "spec": {"selector": selector, "ports": ports, "clusterIP": address, "publishNotReadyAddresses": is_preview},
    })
}

/// Whether one of the user's Services leads to pods that are not ready. The load balancers of AWS and Google that call
/// pods directly go by their own health checks.
pub fn calls_unready_pods(service: &Value) -> bool {
    const AWS: &str = "service.beta.kubernetes.io/aws-load-balancer";
    let annotations = &service["metadata"]["annotations"];
    service["spec"]["publishNotReadyAddresses"] == true
        || annotations["cloud.google.com/neg-status"].is_string()
        || annotations["alb.ingress.kubernetes.io/target-type"] == "ip"
        || annotations[format!("{AWS}-nlb-target-type")] == "ip"
        || annotations[format!("{AWS}-type")] == "nlb-ip"
}

/// Whether a pod's readiness gate is one that those load balancers add.
pub(super) fn is_of_a_load_balancer(gate: &Value) -> bool {
    let kind = gate["conditionType"].as_str().unwrap_or_default();
    kind.starts_with("target-health.elbv2.k8s.aws/") || kind == "cloud.google.com/load-balancer-neg-ready"
}

/// The labels that select a preview pod.
pub fn selector(name: &str, canary: &str) -> Value {
    json!({CHECK_LABEL: canary, PREVIEW_LABEL: name})
}

/// Gives a pod template a readiness gate that nobody sets.
pub(super) fn keep_unready(template: &mut Value) {
    let mut gates = list(template, "/spec/readinessGates").to_vec();
    gates.push(json!({"conditionType": PREVIEW_LABEL}));
    json_patch::merge(template, &json!({"spec": {"readinessGates": gates}}));
}

/// The ReplicaSet of a preview pod. It needs an owner, or a Deployment that selects it would take it.
pub fn replica_set(name: &str, canary: &str, mut template: Value) -> Value {
    keep_unready(&mut template);
    let of_a_side = json!({CANARY_LABEL: null, REVISION_LABEL: null, POD_TEMPLATE_HASH_LABEL: null});
    json_patch::merge(&mut template, &json!({"metadata": {"labels": of_a_side}}));
    let labels = selector(name, canary);
    json_patch::merge(&mut template, &json!({"metadata": {"labels": labels}}));
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": name, "labels": labels},
        "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_balancer_that_calls_pods_directly_is_known_by_its_annotation() {
        let cases = [
            ("cloud.google.com/neg-status", "{}", true),
            // GKE gives this one to Services that no load balancer uses.
            ("cloud.google.com/neg", r#"{"ingress":true}"#, false),
            ("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "ip", true),
            ("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "instance", false),
        ];
        for (key, value, want) in cases {
            assert_eq!(calls_unready_pods(&json!({"metadata": {"annotations": {key: value}}})), want, "{key}");
        }
    }

    #[test]
    fn the_service_has_each_of_the_users_ports_once() {
        let users = |ports: Value| json!({"spec": {"ports": ports}});
        let web = users(json!([{"port": 80, "targetPort": "http", "nodePort": 30080}]));
        let admin = users(json!([{"name": "http", "port": 80, "targetPort": 9}, {"name": "admin", "port": 90}]));
        let made = service("web-v2-check", "web", json!({}), &[web, admin]);
        let want = json!([{"name": "haldane-0", "port": 80, "targetPort": "http"}, {"name": "admin", "port": 90}]);
        assert_eq!((&made["spec"]["ports"], &made["spec"]["publishNotReadyAddresses"]), (&want, &json!(false)));
        assert_eq!(service("w", "w", json!({}), &[])["spec"]["clusterIP"], "None");
    }
}
