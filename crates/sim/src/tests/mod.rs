mod auditor;
mod capacity;
mod checks;
mod endings;
mod fleet;
mod hours;
mod in_place;
mod judged;
mod meddling;
mod mutants;
mod other_kinds;
mod random;
mod random_other_kinds;
mod record;
mod restores;
mod retrial;
mod rollback_surge;
mod routed;
mod stage;
mod stories;
mod traffic_auditor;
mod ungated;
mod unreported;
mod unstored;

use std::sync::Arc;

use serde_json::{Value, json};

use haldane_api::Plan;
use haldane_core::plan::{self, Reach};

fn judged_metrics() -> Value {
    json!([
        {"name": "success", "prometheus": {"counter": "hits{w='{{ workload }}'}", "errors": "code='500'"}, "min": "99%", "critical": "80%", "judge": {"by": "route"}},
        {"name": "p99", "prometheus": {"histogram": "took_seconds{w='{{ workload }}'}"}, "max": "500ms", "judge": {}},
    ])
}

/// A plan with a success rate and a P99, and `change` laid over its Canary's spec.
fn plan_with(change: Value) -> Arc<Plan> {
    let mut spec = json!({
        "targetRef": {"name": "web"},
        "analysis": {"metrics": [
            {"name": "success", "prometheus": {"counter": "hits", "errors": "code='500'"}, "min": "99%", "critical": "80%"},
            {"name": "p99", "prometheus": {"histogram": "took_seconds"}, "max": "500ms"},
        ]},
    });
    json_patch::merge(&mut spec, &change);
    let template = |name| json!({"metrics": [{"name": name, "prometheus": {"query": "up"}, "min": 1}]});
    let templates = ["smoke", "usual", "restarts"].map(|name| (name, serde_json::from_value(template(name)).unwrap()));
    let find = |wanted: &haldane_api::TemplateRef| {
        templates.iter().find(|(known, _)| *known == wanted.name).map(|(_, template)| template)
    };
    Arc::new(plan::build(&serde_json::from_value(spec).unwrap(), &find, &[], &Reach::offline()).unwrap())
}
