//! `haldane wait`

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use kube::{Api, Client, ResourceExt};

use super::connection::{self, call};
use super::screen::{Screen, complain};
use super::{Connection, Error, Exit, view};
use crate::api::{AnalysisRun, Canary, ConfigKind, ConfigRecord, Reason, State};
use crate::base::{Span, names};

pub const UNHEARD: &str = "the latest change has not been seen yet: is `haldane controller` running?";
const UNHEARD_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The Canary
    #[arg(value_parser = connection::name)]
    name: String,
    /// Give up after this long, such as 30m, with exit status 3. The release goes on
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Exit with 0 after a rollback that a person asked for, with `haldane rollback` or `haldane abort`
    #[arg(long)]
    allow_manual_rollback: bool,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let wait = wait(&args, connection);
    let Some(timeout) = args.timeout.filter(|&timeout| timeout > Span::ZERO) else { return wait.await };
    let timed_out = Error(Exit::Undecided, format!("{} has no outcome after {timeout}", args.name));
    tokio::time::timeout(timeout.into(), wait).await.unwrap_or(Err(timed_out))
}

async fn wait(args: &Args, connection: &Connection) -> Result<Exit, Error> {
    let name = &args.name;
    let client = connection.client().await?;
    let canaries = Api::<Canary>::default_namespaced(client.clone());
    let mut awaited = Awaited::now(&client, &call(canaries.get(name)).await?).await?;
    let (mut states, mut screen) = (connection::follow(canaries, name), Screen::default());
    let mut is_heard = false;
    loop {
        let state = tokio::select! {
            state = states.next() => state,
            () = tokio::time::sleep(UNHEARD_TIME), if !is_heard => {
                is_heard = true;
                complain("warning", UNHEARD);
                continue;
            }
        };
        let Some(Some(canary)) = state else { break };
        // A status that is older than the template would show the last release's outcome.
        if awaited.is_described_by(&canary) {
            is_heard = true;
            screen.show(&canary);
        }
        if let Some(outcome) = awaited.outcome(&canary, args.allow_manual_rollback) {
            canary.status.as_ref().and_then(view::missing_metrics).inspect(|missing| complain("warning", missing));
            return outcome;
        }
    }
    Err(Error(Exit::Undecided, format!("the Canary {name} was deleted")))
}

/// The template, the config and the commands that were in the cluster when the wait began.
pub struct Awaited {
    target: ObjectMeta,
    /// The latest run's number, and how many commands it had.
    commands: (u32, usize),
    /// Each object that the status was behind on: as the status had it, and its version by then, if it had one.
    config: Vec<(ConfigRecord, Option<u128>)>,
    hash: Option<String>,
}

/// Empty for an object that does not exist.
async fn version_of<K>(client: &Client, name: &str) -> Result<String, Error>
where
    K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>
        + Clone
        + serde::de::DeserializeOwned
        + std::fmt::Debug,
{
    let found = call(Api::<K>::default_namespaced(client.clone()).get_metadata_opt(name)).await?;
    Ok(found.and_then(|found| found.metadata.resource_version).unwrap_or_default())
}

impl Awaited {
    pub async fn now(client: &Client, canary: &Canary) -> Result<Self, Error> {
        let (name, revision) =
            (&canary.spec.target_ref.name, canary.status.as_ref().map_or(0, |status| status.last_revision));
        let target = call(Api::<Deployment>::default_namespaced(client.clone()).get_metadata_opt(name)).await?;
        let target = target.ok_or_else(|| {
            Error::input(format!("spec.targetRef.name: there is no Deployment {name}: apply it, or correct the Canary"))
        })?;
        // Whoever may not read runs has given no command either.
        let run = call(
            Api::<AnalysisRun>::default_namespaced(client.clone()).get_opt(&names::run(&canary.name_any(), revision)),
        )
        .await;
        let commands = run.ok().flatten().map_or(0, |run| run.spec.commands.len());
        let mut config = Vec::new();
        for record in canary.status.iter().flat_map(|status| &status.target.config) {
            let live = match record.kind {
                ConfigKind::ConfigMap => version_of::<ConfigMap>(client, &record.name).await,
                ConfigKind::Secret => version_of::<Secret>(client, &record.name).await,
            };
            // Whoever may not read it has not changed it either.
            config.extend(
                live.ok()
                    .filter(|live| *live != record.resource_version)
                    .map(|live| (record.clone(), live.parse().ok())),
            );
        }
        Ok(Self { target: target.metadata, commands: (revision, commands), config, hash: None })
    }

    pub fn is_described_by(&self, canary: &Canary) -> bool {
        canary.status.as_ref().is_some_and(|status| {
            let saw_commands =
                status.last_revision != self.commands.0 || status.commands_seen as usize >= self.commands.1;
            let saw_target = self.target.uid.as_ref() == Some(&status.target.uid)
                && Some(status.observed_target_generation) >= self.target.generation;
            let is_behind = |(before, live): &(ConfigRecord, Option<u128>)| {
                let now = status.target.config.iter().find(|now| (now.kind, &now.name) == (before.kind, &before.name));
                now.is_some_and(|now| {
                    now == before
                        || now
                            .resource_version
                            .parse()
                            .ok()
                            .zip(*live)
                            .is_some_and(|(seen, live): (u128, _)| seen < live)
                })
            };
            ((saw_target && saw_commands && !self.config.iter().any(is_behind)) || self.hash.is_some())
                && Some(status.observed_generation) >= canary.metadata.generation
        })
    }

    fn outcome(&mut self, canary: &Canary, allows_manual_rollback: bool) -> Option<Result<Exit, Error>> {
        let status = canary.status.as_ref().filter(|_| self.is_described_by(canary))?;
        // The rest of the change that is waited for may still be on its way.
        let is_forming = matches!(status.reason, Some(Reason::Preparing | Reason::ConfigMissing));
        if is_forming && self.hash.is_none() {
            return None;
        }
        let hash = self.hash.get_or_insert_with(|| status.target.hash.clone());
        let stop = |exit, why: &str| Some(Err(Error(exit, why.into())));
        let was_asked_for = matches!(status.reason, Some(Reason::Undone | Reason::Aborted));
        match status.state? {
            _ if canary.metadata.deletion_timestamp.is_some() => stop(Exit::Undecided, "the Canary is being deleted"),
            State::Invalid => stop(Exit::WrongInput, &status.message),
            _ if *hash != status.target.hash => {
                stop(Exit::Undecided, "another template was applied before this one had an outcome")
            }
            State::Healthy => Some(Ok(Exit::Passed)),
            State::RolledBack if was_asked_for && allows_manual_rollback => Some(Ok(Exit::Passed)),
            State::RolledBack => Some(Ok(Exit::Failed)),
            State::RollingBack if status.is_stalled() && status.rejected_hash.is_some() => Some(Ok(Exit::Failed)),
            _ if status.is_stalled() => stop(Exit::Undecided, "it is stalled, and needs a person"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn settings(version: &str) -> ConfigRecord {
        ConfigRecord { kind: ConfigKind::ConfigMap, name: "settings".into(), resource_version: version.into() }
    }

    fn exits(statuses: &[Value]) -> Vec<Option<Exit>> {
        exits_with(false, statuses)
    }

    fn exits_with(allows_manual_rollback: bool, statuses: &[Value]) -> Vec<Option<Exit>> {
        let target = ObjectMeta { uid: Some("u".into()), generation: Some(5), ..ObjectMeta::default() };
        let mut awaited = Awaited { target, commands: (0, 1), config: vec![(settings("7"), Some(9))], hash: None };
        let mut exit = |change: &Value| {
            let mut status = json!({"commandsSeen": 1, "observedGeneration": 1, "observedTargetGeneration": 5, "target": {"uid": "u", "hash": "new"}});
            json_patch::merge(&mut status, change);
            let canary =
                json!({"metadata": {"generation": 1}, "spec": {"targetRef": {"name": "web"}}, "status": status});
            awaited
                .outcome(&serde_json::from_value(canary).unwrap(), allows_manual_rollback)
                .map(|outcome| outcome.unwrap_or_else(|Error(exit, _)| exit))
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
                exits_with(is_allowed, &[json!({"state": state, "reason": reason})]),
                [want],
                "{state} {reason}"
            );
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
