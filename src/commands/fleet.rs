//! Commands to a Fleet.

use kube::{Api, Client, ResourceExt};

use super::{ANSWER_TIME, Error, append, user_name};
use crate::cluster;
use haldane_api::{Command, Decision, Fleet, FleetStatus, Reason};
use haldane_base::names;
use haldane_core::rollout;

/// Records a command for the release that `fleet` shows, in the caller's name. Gives the Fleet once its hub has accepted it.
pub async fn give(client: &Client, fleet: &Fleet, command: Command, warn: fn(&str)) -> Result<Fleet, Error> {
    let (namespace, name, verb) = (fleet.namespace().unwrap_or_default(), fleet.name_any(), command.verb);
    let before = fleet.status.clone().unwrap_or_default();
    let command = Command { phase: Some(before.phase), by: user_name(client).await?, ..command };
    if let Some(why) = rollout::fleet::refusal(&before, &command) {
        return Err(Error::NotNow { verb, name, why });
    }
    let run = names::run(&format!("{}{name}", names::FLEET_PREFIX), before.release);
    let place = append(&Api::namespaced(client.clone(), &namespace), &run, &command).await?;
    let states = cluster::follow(Api::<Fleet>::namespaced(client.clone(), &namespace), &name, warn);
    let has_answered = |now: &FleetStatus| now.release != before.release || now.commands_seen as usize >= place;
    let after = cluster::first_state(states, ANSWER_TIME, |fleet| fleet.status.as_ref().is_some_and(has_answered));
    let after = after.await.ok().flatten().ok_or(Error::Unanswered { verb, who: "hub" })?;
    let is_answer = |note: &&Decision| {
        [Reason::CommandAccepted, Reason::CommandIgnored].contains(&note.reason) && !before.history.contains(note)
    };
    match after.status.iter().flat_map(|status| &status.history).rfind(is_answer) {
        Some(answer) if answer.reason == Reason::CommandAccepted => Ok(after),
        answer => Err(Error::Ignored(answer.map_or("a newer release began first", |answer| &answer.message).into())),
    }
}
