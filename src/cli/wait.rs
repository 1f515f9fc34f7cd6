//! `haldane wait`

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube::api::ObjectMeta;

use super::connection::{self, call};
use super::screen::Screen;
use super::{Connection, Error, Exit};
use crate::api::{Canary, Span, State};

#[derive(clap::Args)]
pub struct Args {
    /// The Canary
    #[arg(value_parser = connection::name)]
    name: String,
    /// Give up after this long, such as 30m, with exit status 3. The release goes on
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let wait = wait(&args.name, connection);
    let Some(timeout) = args.timeout.filter(|&timeout| timeout > Span::ZERO) else { return wait.await };
    let timed_out =
        Error(Exit::Undecided, format!("{} has no outcome after {timeout}; the release goes on", args.name));
    tokio::time::timeout(timeout.into(), wait).await.unwrap_or(Err(timed_out))
}

async fn wait(name: &str, connection: &Connection) -> Result<Exit, Error> {
    let client = connection.client().await?;
    let canaries = Api::<Canary>::default_namespaced(client.clone());
    let target_name = call(canaries.get(name)).await?.spec.target_ref.name;
    let target = call(Api::<Deployment>::default_namespaced(client).get_metadata(&target_name)).await?.metadata;
    let mut awaited = Awaited { target, hash: None };
    let (mut states, mut screen) = (connection::follow(canaries, name), Screen::default());
    while let Some(Some(canary)) = states.next().await {
        // A status that is older than the template would show the last release's outcome.
        if awaited.is_described_by(&canary) || canary.status.as_ref().is_none_or(|status| status.state.is_none()) {
            screen.show(&canary);
        }
        if let Some(outcome) = awaited.outcome(&canary) {
            return outcome;
        }
    }
    Err(Error(Exit::Undecided, format!("the Canary {name} was deleted")))
}

/// The template that was in the cluster when the wait began.
struct Awaited {
    target: ObjectMeta,
    hash: Option<String>,
}

impl Awaited {
    fn is_described_by(&self, canary: &Canary) -> bool {
        canary.status.as_ref().is_some_and(|status| {
            let saw_target = self.target.uid.as_ref() == Some(&status.target.uid)
                && Some(status.observed_target_generation) >= self.target.generation;
            (saw_target || self.hash.is_some()) && Some(status.observed_generation) >= canary.metadata.generation
        })
    }

    fn outcome(&mut self, canary: &Canary) -> Option<Result<Exit, Error>> {
        let status = canary.status.as_ref().filter(|_| self.is_described_by(canary))?;
        let hash = self.hash.get_or_insert_with(|| status.target.hash.clone());
        let stop = |exit, why: &str| Some(Err(Error(exit, why.into())));
        match status.state? {
            _ if canary.metadata.deletion_timestamp.is_some() => stop(Exit::Undecided, "the Canary is being deleted"),
            State::Invalid => stop(Exit::WrongInput, &status.message),
            _ if *hash != status.target.hash => {
                stop(Exit::Undecided, "another template was applied before this one had an outcome")
            }
            State::Healthy => Some(Ok(Exit::Passed)),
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

    fn exits(statuses: &[Value]) -> Vec<Option<Exit>> {
        let target = ObjectMeta { uid: Some("u".into()), generation: Some(5), ..ObjectMeta::default() };
        let mut awaited = Awaited { target, hash: None };
        let mut exit = |change: &Value| {
            let mut status =
                json!({"observedGeneration": 1, "observedTargetGeneration": 5, "target": {"uid": "u", "hash": "new"}});
            json_patch::merge(&mut status, change);
            let canary =
                json!({"metadata": {"generation": 1}, "spec": {"targetRef": {"name": "web"}}, "status": status});
            awaited
                .outcome(&serde_json::from_value(canary).unwrap())
                .map(|outcome| outcome.unwrap_or_else(|Error(exit, _)| exit))
        };
        statuses.iter().map(&mut exit).collect()
    }

    #[test]
    fn only_the_awaited_templates_outcome_ends_the_wait() {
        let stalled = json!([{"type": "Stalled", "status": "True"}]);
        let cases = [
            (json!({"state": "Healthy"}), Some(Exit::Passed)),
            (json!({"state": "Healthy", "observedTargetGeneration": 4}), None),
            (json!({"state": "Healthy", "observedGeneration": -1}), None),
            (json!({"state": "Healthy", "target": {"uid": "a deleted namesake"}}), None),
            (json!({"state": "AwaitingApproval"}), None),
            (json!({"state": "RollingBack"}), None),
            (json!({"state": "RolledBack"}), Some(Exit::Failed)),
            (json!({"state": "Invalid"}), Some(Exit::WrongInput)),
            (json!({"state": "Holding", "conditions": stalled}), Some(Exit::Undecided)),
        ];
        for (status, want) in cases {
            assert_eq!(exits(std::slice::from_ref(&status)), [want], "{status}");
        }
        let superseded = [json!({"state": "Progressing"}), json!({"state": "Healthy", "target": {"hash": "newer"}})];
        assert_eq!(exits(&superseded), [None, Some(Exit::Undecided)]);
    }
}
