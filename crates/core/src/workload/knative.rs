//! Knative's Services and Revisions: what is kept of each, and the list `spec.traffic`.

use serde_json::{Value, json};

use super::deployment::Deployment;
use super::pod::time;
use super::{condition, count, list, our_fields, text};
use crate::rollout::knative::{self, Readiness, Share};
use haldane_base::names::{self, KNATIVE_SERVICE_LABEL};

/// On a Revision, it keeps Knative from collecting it. Unlike any annotation of ours, it restarts no pod.
pub const NO_GC_ANNOTATION: &str = "serving.knative.dev/no-gc";
const ROLLOUT_DURATIONS: [&str; 2] = ["serving.knative.dev/rollout-duration", "serving.knative.dev/rolloutDuration"];

/// A Knative Service's summary, with no template.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    /// The fields that it spells as a Deployment does.
    pub common: Deployment,
    pub rollout: knative::Rollout,
}

/// A Knative Revision's summary.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub service: String,
    pub observed: knative::Revision,
}

/// A digest of what a template and the Revision made from it have alike, whatever defaults Knative adds.
fn fingerprint(spec: &Value) -> String {
    let essence = |container: &Value| json!(["image", "command", "args", "env"].map(|field| &container[field]));
    let mut all = Value::from_iter(list(spec, "/containers").iter().map(essence));
    all.sort_all_objects();
    names::digest(all.to_string().as_bytes())
}

/// Knative's words for a condition that is not true.
fn why_not(condition: &Value) -> Option<String> {
    let words = ["/reason", "/message"].into_iter().filter_map(|field| text(condition, field));
    let words = Vec::from_iter(words.filter(|words| !words.is_empty())).join(": ");
    (condition["status"] != "True").then(|| if words.is_empty() { "it has not said why".into() } else { words })
}

fn share(entry: &Value) -> Share {
    Share { revision: text(entry, "/revisionName").filter(|name| !name.is_empty()), percent: count(entry, "/percent") }
}

fn has_tag(entry: &Value) -> bool {
    entry["tag"].as_str().is_some_and(|tag| !tag.is_empty())
}

impl Service {
    /// Summarises a whole object.
    pub fn read(object: &Value) -> Self {
        let mut common = Deployment::read(object);
        // A restart makes another Revision, whose image's tag may lead to other code, so it is a version.
        if let Some(stamp) = common.stamp.take() {
            common.hash = names::digest(format!("{} {stamp}", common.hash).as_bytes());
        }
        common.config = Vec::new();
        let is_observed = common.pods.current;
        let is_outdated = condition(object, "ConfigurationsReady")["reason"] == "OutOfDate"
            || condition(object, "Ready")["reason"] == "NewObservedGenFailure";
        let entries = list(object, "/spec/traffic").iter();
        let address = text(object, "/status/address/url");
        let rollout = knative::Rollout {
            asked: entries.filter(|entry| !has_tag(entry) || share(entry).percent > 0).map(share).collect(),
            tagged: list(object, "/spec/traffic")
                .iter()
                .filter(|entry| has_tag(entry))
                .filter_map(|entry| share(entry).revision)
                .collect(),
            routed: list(object, "/status/traffic").iter().map(share).collect(),
            route_trouble: match is_observed {
                true => why_not(condition(object, "RoutesReady")),
                false => Some("it has not seen the last change".into()),
            },
            latest: text(object, "/status/latestCreatedRevisionName").filter(|_| is_observed && !is_outdated),
            configuration_trouble: why_not(condition(object, "ConfigurationsReady")),
            fingerprint: fingerprint(&object["spec"]["template"]["spec"]),
            has_rollout_duration: ROLLOUT_DURATIONS
                .iter()
                .any(|name| object["metadata"]["annotations"][name].is_string()),
            domain: address.and_then(|url| Some(url.split_once('.')?.1.to_owned())).unwrap_or_default(),
        };
        Self { common, rollout }
    }
}

impl Revision {
    /// Summarises a Revision, if it is a Service's and is not being deleted.
    pub fn read(object: &Value) -> Option<Self> {
        let (metadata, ready) = (&object["metadata"], condition(object, "Ready"));
        let observed = knative::Revision {
            name: text(metadata, "/name").filter(|_| metadata["deletionTimestamp"].is_null())?,
            fingerprint: fingerprint(&object["spec"]),
            images: list(object, "/status/containerStatuses")
                .iter()
                .filter_map(|it| text(it, "/imageDigest"))
                .collect(),
            created_at: time(metadata, "/creationTimestamp").unwrap_or_default(),
            readiness_since: time(ready, "/lastTransitionTime").unwrap_or_default(),
            readiness: match why_not(ready) {
                None => Readiness::Ready,
                Some(why) if ready["status"] == "False" => Readiness::Failed(why),
                Some(why) => Readiness::Pending(why),
            },
            replicas: count(object, "/status/desiredReplicas"),
            ready: count(object, "/status/actualReplicas"),
            is_kept: metadata["annotations"][NO_GC_ANNOTATION]
                .as_str()
                .is_some_and(|kept| kept.eq_ignore_ascii_case("true")),
            is_kept_by_haldane: our_fields(object).is_some(),
        };
        Some(Self { service: metadata["labels"][KNATIVE_SERVICE_LABEL].as_str()?.into(), observed })
    }
}

/// The Service's `spec.traffic` with these shares. Each of the user's tags stays, and gets no percent.
pub fn traffic(service: &Value, shares: &[Share]) -> Value {
    let entry = |Share { revision, percent }: &Share| match revision {
        Some(name) => json!({"revisionName": name, "latestRevision": false, "percent": percent}),
        None => json!({"latestRevision": true, "percent": percent}),
    };
    let mut tagged = Vec::from_iter(list(service, "/spec/traffic").iter().filter(|entry| has_tag(entry)).cloned());
    tagged.iter_mut().for_each(|entry| entry["percent"] = 0.into());
    shares.iter().map(entry).chain(tagged).collect()
}

/// The Service's `spec.traffic` without the entries that only tag this Revision.
pub fn untagged(service: &Value, revision: &str) -> Value {
    let is_its =
        |entry: &&Value| has_tag(entry) && share(entry) == Share { revision: Some(revision.into()), percent: 0 };
    list(service, "/spec/traffic").iter().filter(|entry| !is_its(entry)).cloned().collect()
}

/// A merge patch that a working guard refuses. It is only ever sent as a dry run.
pub fn guard_test() -> Value {
    json!({"spec": {"traffic": [{"revisionName": "haldane-guard-test", "percent": 100}]}})
}
