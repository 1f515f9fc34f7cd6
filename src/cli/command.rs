//! `haldane abort`, `retry`, `approve`, `promote`, `pause`, `resume`, `rollback` and `note`

use std::time::Duration;

use kube::{Api, Client, ResourceExt};

use super::{Connection, Error, Exit, screen, values, view};
use crate::cluster;
use crate::commands;
use crate::wait::Awaited;
use haldane_api::{Canary, CanaryStatus, Command, Reason, Verb};
use haldane_core::analysis::retrial;

const START_TIME: Duration = Duration::from_secs(30);

/// What every command to a Canary takes, or to a Fleet.
#[derive(clap::Args)]
pub struct CommandArgs<const TO_FLEET: bool = false> {
    #[arg(value_parser = values::name, help = if TO_FLEET { "The Fleet" } else { "The Canary" })]
    pub name: String,
    /// Why, for the release's record
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}

/// The flags that only some verbs take.
#[derive(Default)]
pub struct Flags {
    pub now: bool,
    pub full: bool,
    pub to: Option<u32>,
}

/// Records a command for a Canary's release, and waits until the controller has acted on it.
pub async fn run(args: CommandArgs, verb: Verb, flags: Flags, connection: &Connection) -> Result<Exit, Error> {
    let CommandArgs { name, note } = args;
    let (now, full) = (flags.now.then_some(true), flags.full.then_some(true));
    let command = Command { note, to: flags.to, now, full, ..Command::new(verb, String::new()) };
    commands::check_note(&command)?;
    let client = connection.client().await?;
    let canary = cluster::get(&Api::<Canary>::default_namespaced(client.clone()), &name).await?;
    let canary = once_started(&client, canary, verb).await;
    let (command, after) = commands::canary::give(&client, &canary, command, screen::warn).await?;
    if let Some(warning) = canary.status.as_ref().and_then(|before| promotes_a_breach(&name, &command, before)) {
        screen::warn(&warning);
    }
    screen::print(&format!("{} was accepted for {name}.", command.typed()));
    screen::print(&view::line(&after));
    Ok(Exit::Passed)
}

/// The Canary once its release has started. A command that follows a deploy is meant for that deploy's release, which
/// takes a moment to start.
async fn once_started(client: &Client, canary: Canary, verb: Verb) -> Canary {
    let is_releasing = canary.status.as_ref().is_some_and(|status| status.release.is_some());
    let waits = matches!(verb, Verb::Promote | Verb::Retry | Verb::Rollback)
        || (matches!(verb, Verb::Abort | Verb::Pause) && !is_releasing);
    if !waits {
        return canary;
    }
    let Ok(awaited) = Awaited::now(client, &canary).await else { return canary };
    let has_started = |canary: &Canary| {
        awaited.is_described_by(canary)
            && canary.status.as_ref().is_some_and(|status| status.reason != Some(Reason::Preparing))
    };
    if has_started(&canary) {
        return canary;
    }
    let states = cluster::follow(Api::default_namespaced(client.clone()), &canary.name_any(), screen::warn);
    cluster::first_state(states, START_TIME, has_started).await.ok().flatten().unwrap_or(canary)
}

/// A hotfix's `promote --full` falls on the release that it was to replace, if the deploy before it failed.
fn promotes_a_breach(name: &str, command: &Command, before: &CanaryStatus) -> Option<String> {
    let canary = before.canary.as_ref().filter(|_| matches!(command.verb, Verb::Promote | Verb::Override))?;
    let breach =
        before.metrics.iter().find(|metric| (metric.breaches > 0 || retrial::has_begun(metric)) && !metric.advisory)?;
    command.version.is_none().then(|| {
        format!(
            "this promotes v{}, which has breached: {}. If you meant another version, run `haldane abort {name}`, or `haldane rollback {name}` once it is promoted",
            canary.revision, breach.message
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_promoting_the_very_version_that_breaches_is_warned_of() {
        let cases = [
            (Verb::Promote, None, 1, true),
            (Verb::Promote, None, 0, false),
            (Verb::Promote, Some("new"), 1, false),
            (Verb::Abort, None, 1, false),
        ];
        for (verb, version, breaches, want) in cases {
            let status = json!({"canary": {"revision": 3}, "metrics": [{"breaches": breaches, "message": "m is 91%"}]});
            let command = Command { version: version.map(String::from), ..Command::new(verb, String::new()) };
            let warning = promotes_a_breach("web", &command, &serde_json::from_value(status).unwrap());
            assert_eq!(warning.is_some_and(|it| it.contains("v3, which has breached: m is 91%")), want, "{verb}");
        }
    }
}
