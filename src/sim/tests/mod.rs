mod auditor;
mod random;
mod stories;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::Plan;
use crate::plan::{self, Reach};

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
    Arc::new(plan::build(&serde_json::from_value(spec).unwrap(), &|_, _| None, &[], &Reach::offline()).unwrap())
}
