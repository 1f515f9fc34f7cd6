//! Sends the API server the writes that would split the route, as dry runs.

use serde_json::Value;

use super::Level::{Note, Refused, Warning};
use super::{Finding, Surroundings, name_of};
use crate::cluster::TIMEOUT;
use haldane_api::{Plan, Sides, Split};
use haldane_core::routing::{Change, RouteObjects};
use haldane_core::workload::{labels, revision};

/// A quota and an admission webhook answer 403 too, and only the words tell them apart.
fn is_of_rbac(message: &str) -> bool {
    ["cannot create resource", "cannot update resource"].iter().any(|words| message.contains(words))
}

/// Says which of the writes would be refused. With a release under way, the controller has made the real ones.
pub async fn try_split(client: &kube::Client, plan: &Plan, around: &Surroundings) -> Vec<Finding> {
    let is_open = around.canary().is_some_and(|canary| canary["status"]["route"].is_object());
    let Some((routing, objects)) = plan.routing.as_deref().zip(around.route.as_ref()).filter(|_| !is_open) else {
        return Vec::new();
    };
    let (namespace, pod_labels) =
        (client.default_namespace(), labels(&around.workload, "/spec/template/metadata/labels"));
    let (canary, target) = (
        name_of(around.canary().unwrap_or(&around.workload)),
        Some((revision::owned_by(&around.workload), &pod_labels)),
    );
    let route = RouteObjects { routing, namespace, canary, target, bindings: None, objects };
    let changes = [route.sides(Some(Sides::WIDE)), route.split(Some(Split { weight: 50, matching: true }))];
    let mut findings = Vec::new();
    for (id, change) in changes.into_iter().flatten().flatten() {
        let (group, plural) = id.kind.resource();
        let all = format!(
            "/{}/{}/namespaces/{namespace}/{plural}",
            if group.is_empty() { "api" } else { "apis" },
            id.kind.api_version()
        );
        let (request, object) = match change {
            Change::Create(object) => (http::Request::post(format!("{all}?dryRun=All")), object),
            Change::Replace(object) => (http::Request::put(format!("{all}/{}?dryRun=All", id.name)), object),
            Change::Delete(_) => continue,
        };
        let Ok(request) = request.header("content-type", "application/json").body(object.to_string().into()) else {
            continue;
        };
        let what = format!("the {} {}", id.kind, id.name);
        let untried = |why: &dyn std::fmt::Display| {
            Warning.finding("access", format!("the write to {what} was not tried: {why}"))
        };
        findings.push(match tokio::time::timeout(TIMEOUT, client.request::<Value>(request)).await {
            Ok(Ok(_)) => continue,
            Ok(Err(kube::Error::Api(status)))
                if matches!(status.code, 400 | 403 | 422) && !is_of_rbac(&status.message) =>
            {
                Refused.finding(
                    "traffic",
                    format!("the API server would refuse {what} as haldane writes it: {}", status.message),
                )
            }
            // The caller's rights are not the controller's.
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                Note.finding("access", format!("the write to {what} was not let through for you: {}", status.message))
            }
            Ok(Err(why)) => untried(&why),
            Err(why) => untried(&why),
        });
    }
    findings
}
