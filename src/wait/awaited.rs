//! Tells whether a Canary's status is about the change that is waited for, and what its outcome is.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::{Api, Client, ResourceExt};

use super::{Error, Options};
use crate::cluster::{self, call};
use crate::exit::Exit;
use haldane_api::{AnalysisRun, Canary, CanaryStatus, ConfigKind, ConfigRecord, Reason, State};
use haldane_base::names;

/// The template, the config and the commands that were in the cluster when the wait began.
pub struct Awaited {
    target: ObjectMeta,
    /// The latest run's number, and how many commands it had.
    commands: (u32, usize),
    /// Each object that the status was behind on: as the status had it, and its version by then, if it had one.
    config: Vec<(ConfigRecord, Option<u128>)>,
    /// The hash of the awaited version, from the first status that describes it whole.
    hash: Option<String>,
}

impl Awaited {
    /// Reads what the Canary's status must have caught up with before its outcome counts.
    pub async fn now(client: &Client, canary: &Canary) -> Result<Self, Error> {
        let name = &canary.spec.target_ref.name;
        let kind = canary.spec.target_ref.target_kind();
        let target = call(cluster::targets(client, kind).get_metadata_opt(name)).await?;
        let target = target.ok_or_else(|| Error::NoTarget(kind, name.clone()))?;
        let revision = canary.status.as_ref().map_or(0, |status| status.last_revision);
        let runs = Api::<AnalysisRun>::default_namespaced(client.clone());
        // Whoever may not read runs has given no command either.
        let run = cluster::get_opt(&runs, &names::run(&canary.name_any(), revision)).await;
        let commands = run.ok().flatten().map_or(0, |run| run.spec.commands.len());
        let mut config = Vec::new();
        for record in canary.status.iter().flat_map(|status| &status.target.config) {
            let kind = match record.kind {
                ConfigKind::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
                ConfigKind::Secret => ApiResource::erase::<Secret>(&()),
            };
            let objects = Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind);
            // Whoever may not read it has not changed it either.
            let Ok(found) = call(objects.get_metadata_opt(&record.name)).await else { continue };
            let live = found.and_then(|found| found.metadata.resource_version).unwrap_or_default();
            if live != record.resource_version {
                config.push((record.clone(), live.parse().ok()));
            }
        }
        Ok(Self { target: target.metadata, commands: (revision, commands), config, hash: None })
    }

    /// Whether the Canary's status has caught up with the awaited change.
    pub fn is_described_by(&self, canary: &Canary) -> bool {
        let Some(status) = &canary.status else { return false };
        let saw_commands = status.last_revision != self.commands.0 || status.commands_seen as usize >= self.commands.1;
        let saw_target = self.target.uid.as_ref() == Some(&status.target.uid)
            && Some(status.observed_target_generation) >= self.target.generation;
        let is_behind = |(before, live): &(ConfigRecord, Option<u128>)| {
            let now = status.target.config.iter().find(|now| (now.kind, &now.name) == (before.kind, &before.name));
            now.is_some_and(|now| now == before || now.resource_version.parse().is_ok_and(|seen| Some(seen) < *live))
        };
        ((saw_target && saw_commands && !self.config.iter().any(is_behind)) || self.hash.is_some())
            && Some(status.observed_generation) >= canary.metadata.generation
    }

    /// How the wait ends at this state of the Canary, or `None` if it goes on.
    pub(super) fn outcome(&mut self, canary: &Canary, options: Options) -> Option<Result<Exit, Error>> {
        let status = canary.status.as_ref().filter(|_| self.is_described_by(canary))?;
        // The rest of the change that is waited for may still be on its way.
        let is_forming = matches!(status.reason, Some(Reason::Preparing | Reason::ConfigMissing));
        if is_forming && self.hash.is_none() {
            return None;
        }
        let hash = self.hash.get_or_insert_with(|| status.target.hash.clone());

        let was_asked_for = matches!(status.reason, Some(Reason::Undone | Reason::Aborted));
        match status.state? {
            _ if canary.metadata.deletion_timestamp.is_some() => Some(Err(Error::BeingDeleted)),
            State::Invalid => Some(Err(Error::Invalid(status.message.clone()))),
            _ if *hash != status.target.hash => Some(Err(Error::Superseded)),
            State::Healthy => Some(Ok(Exit::Passed)),
            _ if let Some(reached) = options.phase.and_then(|phase| reaches(status, phase)) => Some(reached),
            State::RolledBack if was_asked_for && options.allows_manual_rollback => Some(Ok(Exit::Passed)),
            State::RolledBack => Some(Ok(Exit::Failed)),
            State::RollingBack if status.is_stalled() && status.rejected_hash.is_some() => Some(Ok(Exit::Failed)),
            _ if status.is_stalled() => Some(Err(Error::Stalled)),
            _ => None,
        }
    }
}

/// A pass once the release of the target's version has this phase's pods, or has gone past it.
fn reaches(status: &CanaryStatus, wanted: u32) -> Option<Result<Exit, Error>> {
    let progress = &status.release.as_ref()?.phase;
    let phase =
        status.phase.filter(|_| status.canary.as_ref().is_some_and(|canary| canary.hash == status.target.hash))?;
    let phases = status.plan.as_ref()?.phases.len();
    if wanted as usize > phases {
        return Some(Err(Error::NoSuchPhase(phases)));
    }
    let has_its_pods = progress.split_at.is_some() && progress.unsteady_since.is_none();
    (phase > wanted || (phase == wanted && has_its_pods)).then_some(Ok(Exit::Passed))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::exit::HasExit;

    fn settings(version: &str) -> ConfigRecord {
        ConfigRecord { kind: ConfigKind::ConfigMap, name: "settings".into(), resource_version: version.into() }
    }

    fn exits(statuses: &[Value]) -> Vec<Option<Exit>> {
        exits_with(Options::default(), statuses)
    }

    fn exits_with(options: Options, statuses: &[Value]) -> Vec<Option<Exit>> {
        let target = ObjectMeta { uid: Some("u".into()), generation: Some(5), ..ObjectMeta::default() };
        let mut awaited = Awaited { target, commands: (0, 1), config: vec![(settings("7"), Some(9))], hash: None };
        let mut exit = |change: &Value| {
            let mut status = json!({"commandsSeen": 1, "observedGeneration": 1, "observedTargetGeneration": 5, "target": {"uid": "u", "hash": "new"}});
            json_patch::merge(&mut status, change);
            let canary =
                json!({"metadata": {"generation": 1}, "spec": {"targetRef": {"name": "web"}}, "status": status});
            let outcome = awaited.outcome(&serde_json::from_value(canary).unwrap(), options)?;
            Some(outcome.unwrap_or_else(|error| error.exit()))
        };
        statuses.iter().map(&mut exit).collect()
    }

    #[test]
    fn only_a_rollback_that_was_asked_for_and_has_ended_can_be_allowed() {
        let cases = [
            ("RolledBack", "Undone", true, Some(Exit::Passed)),
            ("RolledBack", "Aborted", true, Some(Exit::Passed)),
            ("RolledBack", "Undone", false, Some(Exit::Failed)),
            ("RolledBack", "BreachLimit", true, Some(Exit::Failed)),
            ("RollingBack", "Undone", true, None),
        ];
        for (state, reason, is_allowed, want) in cases {
            assert_eq!(
                exits_with(
                    Options { allows_manual_rollback: is_allowed, phase: None },
                    &[json!({"state": state, "reason": reason})]
                ),
                [want],
                "{state} {reason}"
            );
        }
    }

    #[test]
    fn a_wait_for_a_phase_ends_when_the_awaited_version_has_its_pods() {
        const NOON: &str = "2026-01-01T12:00:00Z";
        let at = |phase: u32, hash: &str, progress: Value| json!({"state": "Progressing", "phase": phase, "canary": {"hash": hash}, "plan": {"phases": [{}, {}, {}]}, "release": {"phase": progress}});
        let cases = [
            (2, at(1, "new", json!({"splitAt": NOON})), None),
            (2, at(2, "new", json!({})), None),
            (2, at(2, "new", json!({"splitAt": NOON})), Some(Exit::Passed)),
            (2, at(2, "new", json!({"splitAt": NOON, "unsteadySince": NOON})), None),
            (2, at(3, "new", json!({})), Some(Exit::Passed)),
            (2, at(3, "the one before", json!({})), None),
            (4, at(1, "new", json!({})), Some(Exit::WrongInput)),
            (2, json!({"state": "RollingBack", "phase": 3, "canary": {"hash": "new"}}), None),
            (2, json!({"state": "RolledBack"}), Some(Exit::Failed)),
            (2, json!({"state": "Healthy"}), Some(Exit::Passed)),
        ];
        for (phase, status, want) in cases {
            let options = Options { phase: Some(phase), ..Options::default() };
            assert_eq!(exits_with(options, std::slice::from_ref(&status)), [want], "{status}");
        }
    }

    #[test]
    fn only_the_awaited_templates_outcome_ends_the_wait() {
        let stalled = json!([{"type": "Stalled", "status": "True"}]);
        let cases = [
            (json!({"state": "Healthy"}), Some(Exit::Passed)),
            (json!({"state": "Healthy", "observedTargetGeneration": 4}), None),
            (json!({"state": "Healthy", "observedGeneration": -1}), None),
            (json!({"state": "Healthy", "target": {"uid": "a deleted namesake"}}), None),
            (json!({"state": "Healthy", "target": {"config": [settings("7")]}}), None),
            (json!({"state": "Healthy", "target": {"config": [settings("8")]}}), None),
            (json!({"state": "Healthy", "target": {"config": [settings("10")]}}), Some(Exit::Passed)),
            (json!({"state": "AwaitingApproval"}), None),
            (json!({"state": "RollingBack"}), None),
            (json!({"state": "RolledBack", "commandsSeen": 0}), None),
            (json!({"state": "RolledBack"}), Some(Exit::Failed)),
            (json!({"state": "Invalid"}), Some(Exit::WrongInput)),
            (json!({"state": "Holding", "conditions": stalled}), Some(Exit::Undecided)),
        ];
        for (status, want) in cases {
            assert_eq!(exits(std::slice::from_ref(&status)), [want], "{status}");
        }
        let superseded = [json!({"state": "Progressing"}), json!({"state": "Healthy", "target": {"hash": "newer"}})];
        assert_eq!(exits(&superseded), [None, Some(Exit::Undecided)]);
        let completed = [json!({"state": "Progressing", "reason": "Preparing"}), superseded[1].clone()];
        assert_eq!(exits(&completed), [None, Some(Exit::Passed)]);
    }
}
