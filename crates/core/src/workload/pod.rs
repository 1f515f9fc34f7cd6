//! Pods, which haldane never makes itself. It tries one in a dry run, asks a slow one why, and follows them in a release.

use serde_json::{Value, json};

use super::{count, list, text};
use crate::rollout::Pod;
use crate::rollout::checks::CheckPod;
use crate::rollout::named::NamedPod;
use haldane_api::{Exit, InPlaceStatus};
use haldane_base::Time;
use haldane_base::names::{JOB_LABEL, POD_TEMPLATE_HASH_LABEL, PREVIEW_LABEL, REVISION_LABEL};

/// A Deployment's pod. In place, `bindings` say which revision it is of.
pub fn read(pod: &Value, bindings: Option<&InPlaceStatus>) -> Option<Pod> {
    let labels = &pod["metadata"]["labels"];
    let revision = match bindings {
        Some(bindings) => bindings.revision_of(labels[POD_TEMPLATE_HASH_LABEL].as_str()?)?,
        None => labels[REVISION_LABEL].as_str()?.parse().ok()?,
    };
    of_revision(pod, revision)
}

/// A pod of a StatefulSet or a Knative Revision, whose `label` names its revision.
pub fn read_named(pod: &Value, label: &str) -> Option<NamedPod> {
    Some(NamedPod {
        name: text(pod, "/metadata/name")?,
        uid: text(pod, "/metadata/uid")?,
        revision_name: pod["metadata"]["labels"][label].as_str()?.into(),
        live: of_revision(pod, 0),
    })
}

/// None for one that is being deleted, or that its node has given up: those exits are not the version's doing.
fn of_revision(pod: &Value, revision: u32) -> Option<Pod> {
    let condition = |kind: &str| list(pod, "/status/conditions").iter().find(|condition| condition["type"] == kind);
    let is_disrupted = condition("DisruptionTarget").is_some_and(|condition| condition["status"] == "True");
    if is_disrupted || !pod["metadata"]["deletionTimestamp"].is_null() {
        return None;
    }
    let (name, ready) = (text(pod, "/metadata/name")?, condition("Ready").unwrap_or(&Value::Null));
    let (is_ready, changed_at) = (ready["status"] == "True", time(ready, "/lastTransitionTime"));
    let is_sidecar = |status: &&Value| {
        let specs = list(pod, "/spec/initContainers");
        specs.iter().any(|spec| spec["name"] == status["name"] && spec["restartPolicy"] == "Always")
    };
    let (sidecars, inits): (Vec<_>, Vec<_>) = list(pod, "/status/initContainerStatuses").iter().partition(is_sidecar);
    let lasting = || list(pod, "/status/containerStatuses").iter().chain(sidecars.iter().copied());
    let failing = || inits.iter().copied().filter(|status| status["state"]["terminated"]["exitCode"] != 0);
    let last = lasting().chain(failing()).filter_map(|status| last_exit(&name, status)).max_by_key(|(exit, _)| exit.at);
    Some(Pod {
        revision,
        node: text(pod, "/spec/nodeName"),
        created_at: time(pod, "/metadata/creationTimestamp").unwrap_or_default(),
        ready_since: is_ready.then(|| changed_at.unwrap_or_default()),
        unready_since: changed_at.filter(|_| !is_ready),
        // The kubelet writes `Ready: False` with the start time, and dates it anew only after it has been true.
        was_ready: is_ready || time(pod, "/status/startTime").is_some_and(|start| changed_at > Some(start)),
        exits: lasting().map(exits).fold(0, u32::saturating_add),
        init_exits: failing().map(exits).fold(0, u32::saturating_add),
        last_exit_is_previous: last.as_ref().is_some_and(|(_, is_previous)| *is_previous),
        last_exit: last.map(|(exit, _)| exit),
        name,
    })
}

/// What is kept of a Job's pod or a preview pod. None for one that is being deleted.
pub fn read_for_check(pod: &Value) -> Option<CheckPod> {
    let labels = Some(&pod["metadata"]).filter(|metadata| metadata["deletionTimestamp"].is_null())?.get("labels")?;
    let is_ready = |condition: &Value| condition["type"] == "ContainersReady" && condition["status"] == "True";
    Some(CheckPod {
        owner: labels[JOB_LABEL].as_str().or(labels[PREVIEW_LABEL].as_str())?.into(),
        has_run: pod["status"]["phase"] == "Running" || pod["status"]["phase"] == "Succeeded",
        are_containers_ready: list(pod, "/status/conditions").iter().any(is_ready),
        awaits_a_load_balancer: list(pod, "/spec/readinessGates").iter().any(super::preview::is_of_a_load_balancer),
        trouble: failed_container(pod).map(|(exit, _)| exit.to_string()).or_else(|| hindrance(pod)),
    })
}

/// The last exit of a container that failed, and whether the kubelet has gone on from it.
pub fn failed_container(pod: &Value) -> Option<(Exit, bool)> {
    let name = text(pod, "/metadata/name")?;
    let statuses = list(pod, "/status/initContainerStatuses").iter().chain(list(pod, "/status/containerStatuses"));
    let exits = statuses.filter_map(|status| last_exit(&name, status));
    exits.filter(|(exit, _)| exit.exit_code != 0).max_by_key(|(exit, _)| exit.at)
}

pub(super) fn time(object: &Value, pointer: &str) -> Option<Time> {
    text(object, pointer)?.parse().ok()
}

/// `restartCount` rises only when the next container starts, which a back-off can put off for minutes.
fn exits(status: &Value) -> u32 {
    let (state, has_run) = (&status["state"], status["lastState"]["terminated"].is_object());
    let is_down = state["terminated"].is_object() || (state["waiting"].is_object() && has_run);
    count(status, "/restartCount").saturating_add(is_down.into())
}

/// Also gives whether it is the container's previous state.
fn last_exit(pod: &str, status: &Value) -> Option<(Exit, bool)> {
    let present = status.pointer("/state/terminated");
    let ended = present.or(status.pointer("/lastState/terminated"))?;
    let exit = Exit {
        pod: pod.into(),
        container: text(status, "/name")?,
        at: time(ended, "/finishedAt").unwrap_or_default(),
        exit_code: ended["exitCode"].as_i64().and_then(|code| code.try_into().ok()).unwrap_or(-1),
        reason: text(ended, "/reason").unwrap_or_default().chars().take(64).collect(),
    };
    Some((exit, present.is_none()))
}

/// One of the Deployment's, as its ReplicaSet would make it.
pub fn of(deployment: &Value) -> Value {
    let (mut pod, name) =
        (deployment["spec"]["template"].clone(), text(deployment, "/metadata/name").unwrap_or_default());
    let metadata = json!({"name": null, "generateName": format!("{name}-")});
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
    pod
}

/// Why it is pending, in Kubernetes' words.
pub fn hindrance(pod: &Value) -> Option<String> {
    let is_unscheduled = |condition: &&Value| condition["type"] == "PodScheduled" && condition["status"] == "False";
    if let Some(condition) = list(pod, "/status/conditions").iter().find(is_unscheduled) {
        let why = text(condition, "/message")?;
        return Some(format!("a pod cannot be scheduled: {}", why.split(" preemption:").next()?.trim_end_matches('.')));
    }
    let containers = list(pod, "/status/initContainerStatuses").iter().chain(list(pod, "/status/containerStatuses"));
    containers.filter_map(|container| text(container, "/state/waiting/message")).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "2026-01-01T00:00:00Z";
    const LATER: &str = "2026-01-01T00:01:00Z";

    fn pod(ready: &str, changed_at: &str, change: Value) -> Option<Pod> {
        let conditions = json!([{"type": "Ready", "status": ready, "lastTransitionTime": changed_at}]);
        let mut pod = json!({
            "metadata": {"name": "web-v2-a", "labels": {REVISION_LABEL: "2"}},
            "spec": {"initContainers": [{"name": "migrate"}, {"name": "proxy", "restartPolicy": "Always"}]},
            "status": {"startTime": START, "conditions": conditions},
        });
        json_patch::merge(&mut pod, &change);
        read(&pod, None)
    }

    fn ended(code: i32, reason: &str) -> Value {
        json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": LATER}})
    }

    #[test]
    fn an_exit_counts_from_when_it_happens_and_only_once() {
        let (waiting, running, killed) = (json!({"waiting": {}}), json!({"running": {}}), ended(137, "OOMKilled"));
        let cases = [
            (0, &waiting, &Value::Null, 0, false),
            (0, &killed, &Value::Null, 1, false),
            (0, &waiting, &killed, 1, true),
            (1, &running, &killed, 1, true),
            (1, &killed, &killed, 2, false),
        ];
        for (restarts, state, last, exits, is_previous) in cases {
            let status = json!([{"name": "web", "restartCount": restarts, "state": state, "lastState": last}]);
            let pod = pod("False", LATER, json!({"status": {"containerStatuses": status}})).unwrap();
            assert_eq!((pod.exits, pod.last_exit_is_previous), (exits, is_previous), "{status}");
            let words = (exits > 0).then_some("the container web of web-v2-a exited with code 137 (OOMKilled)");
            assert_eq!(pod.last_exit.map(|exit| exit.to_string()).as_deref(), words);
        }
    }

    #[test]
    fn a_sidecar_is_a_container_and_an_init_container_that_completes_has_not_failed() {
        for (name, code, want) in [("proxy", 0, (1, 0)), ("migrate", 1, (0, 1)), ("migrate", 0, (0, 0))] {
            let status = json!({"initContainerStatuses": [{"name": name, "state": ended(code, "")}]});
            let pod = pod("False", START, json!({"status": status})).unwrap();
            assert_eq!((pod.exits, pod.init_exits), want, "{name} {code}");
        }
    }

    #[test]
    fn a_pod_was_ready_if_its_condition_has_changed_and_one_that_is_going_is_left_out() {
        let was_ready = |ready, changed_at| pod(ready, changed_at, json!({})).unwrap().was_ready;
        assert_eq!(
            [was_ready("False", START), was_ready("False", LATER), was_ready("True", START)],
            [false, true, true]
        );
        let drained = json!({"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}});
        assert_eq!(pod("True", START, drained), None);
        assert_eq!(pod("True", START, json!({"metadata": {"deletionTimestamp": LATER}})), None);
    }
}
