//! Approvals and checks from Flagger's webhooks.

use serde_json::{Value, json};

use super::Conversion;
use haldane_api::{CanarySpec, CheckSpec, When};
use haldane_core::plan::documents::text;
use haldane_core::plan::foreign::metric_name;
use haldane_core::workload::list;

/// The name of Flagger's load tester, whose image has the programs that its webhooks' commands call.
const TESTER: &str = "flagger-loadtester";

/// The load tester's image, if its Deployment is among the objects.
pub fn tester_image(objects: &[Value]) -> Option<&str> {
    let containers = objects.iter().flat_map(|object| list(object, "/spec/template/spec/containers"));
    containers.map(|container| text(container, "/image")).find(|image| image.contains(TESTER))
}

/// Adds what each webhook becomes to the Canary, and notes what that is.
pub fn convert(conversion: &mut Conversion, webhooks: &[Value], service: &str, spec: &mut CanarySpec) {
    for (index, webhook) in webhooks.iter().enumerate() {
        let (kind, before_last) = (webhook["type"].as_str().unwrap_or("rollout"), spec.phases.len().saturating_sub(2));
        let last = spec.phases.iter().rposition(|phase| phase.percent < Some(100)).unwrap_or(before_last);
        let (approved, words) = match kind {
            "confirm-promotion" => (last..last + 1, "it is now an approval, which `haldane approve` gives"),
            "confirm-traffic-increase" => {
                (0..last + 1, "it is now an approval in each phase, which `haldane approve` gives")
            }
            "confirm-rollout" => (
                0..0,
                "did not carry over: use spec.windows or a Freeze, or start with a phase that has traffic: 0 and an approval",
            ),
            "rollback" => (0..0, "did not carry over: run `haldane abort`"),
            "event" => (0..0, "did not carry over: use the controller's --notifications"),
            "post-rollout" => (
                0..0,
                "did not carry over: use the controller's --notifications, or checks AfterPromotion and AfterRollback",
            ),
            _ => (0..0, add_check(conversion, webhook, kind == "pre-rollout", service, &mut spec.checks)),
        };
        spec.phases.get_mut(approved).into_iter().flatten().for_each(|phase| phase.approval = Some(true));
        conversion.note(&format!("spec.analysis.webhooks[{index}] ({kind} {})", text(webhook, "/name")), words);
    }
}

/// Makes a check of a command for the load tester, and gives the words for what became of it.
fn add_check(
    conversion: &mut Conversion,
    webhook: &Value,
    is_first: bool,
    service: &str,
    checks: &mut Vec<CheckSpec>,
) -> &'static str {
    let command = text(webhook, "/metadata/cmd");
    let (script, calls_the_canary) = aimed_at_the_canary(command, service, super::namespace(conversion.theirs));
    let (when, words) = match (text(webhook, "/metadata/type"), is_first) {
        ("bash", true) if calls_the_canary => (When::BeforeTraffic, "it is now a check before any traffic"),
        ("bash", true) if !command.is_empty() => (
            When::BeforeTraffic,
            "it is now a check before any traffic, but does not name the canary: make it call $HALDANE_HOST",
        ),
        ("bash", false) if !command.is_empty() => (When::EachPhase, "it is now a check that runs once in each phase"),
        ("" | "cmd", _) if !command.is_empty() => (
            When::Throughout,
            "it is now load, which starts again when it ends. Unlike in Flagger, a command that fails rolls back",
        ),
        _ => {
            return "did not carry over, so it gates nothing and sends no load: write a check for it, or a `web` metric";
        }
    };
    let mut name = metric_name(text(webhook, "/name"));
    if name.is_empty() || checks.iter().any(|check| check.name == name) {
        name = format!("webhook-{}", checks.len() + 1);
    }
    let container = json!({"name": "tester", "image": conversion.tester_image.unwrap_or(TESTER), "command": ["bash", "-c", script]});
    checks.push(CheckSpec {
        name,
        when,
        timeout: None,
        advisory: None,
        job: json!({"template": {"spec": {"containers": [container]}}}),
    });
    conversion.note("spec.checks", "they have the load tester's image, and none of its files or its service account. A webhook's timeout is no check's");
    if script.contains(&format!("{service}-primary")) {
        conversion
            .note(super::TO_MEND, format!("spec.checks: a command calls {service}-primary, which only Flagger makes"));
    }
    if conversion.tester_image.is_none() {
        conversion.note(
            super::TO_MEND,
            format!("spec.checks: in place of {TESTER}, write your load tester's image, or give its Deployment too"),
        );
    }
    words
}

/// The command with our host in place of Flagger's canary Service, and whether it had that. Kubernetes fills in
/// `$(HALDANE_HOST)` even between single quotes, and halves each `$$`.
fn aimed_at_the_canary(command: &str, service: &str, namespace: &str) -> (String, bool) {
    let (theirs, mut script, mut was_found) = (format!("{service}-canary"), String::new(), false);
    let is_of_a_host = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    for piece in command.replace("$$", "$$$$").split_inclusive(|c| !is_of_a_host(c)) {
        let (word, end) = piece.split_at(piece.trim_end_matches(|c| !is_of_a_host(c)).len());
        let is_a_path = script.ends_with('/') && !script.ends_with("//");
        let is_elsewhere = word.split('.').nth(1).is_some_and(|named| named != namespace && !namespace.is_empty());
        let is_theirs = word.split('.').next() == Some(&theirs) && !is_a_path && !is_elsewhere;
        script.extend([if is_theirs { "$(HALDANE_HOST)" } else { word }, end]);
        was_found |= is_theirs;
    }
    (script, was_found)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_canarys_host_is_replaced() {
        let cases = [
            ("hey -z 1m http://web-canary.shop:80/", "hey -z 1m http://$(HALDANE_HOST):80/"),
            ("curl 'web-canary.shop.svc.cluster.local/é' | grep $$", "curl '$(HALDANE_HOST)/é' | grep $$$$"),
            (
                "curl my-web-canary web-canary2 http://x/web-canary",
                "curl my-web-canary web-canary2 http://x/web-canary",
            ),
        ];
        for (command, want) in cases.into_iter().chain([("curl web-canary.prod", "curl web-canary.prod")]) {
            assert_eq!(super::aimed_at_the_canary(command, "web", "shop"), (want.into(), want.contains("HALDANE")));
        }
    }
}
