//! Commands to a Canary.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use kube::{Api, Client, ResourceExt};

use super::{ANSWER_TIME, Error, append, user_name};
use crate::{cluster, runs};
use haldane_api::{AnalysisRun, Canary, CanaryStatus, Command, Outcome, Reason, Side, Verb};
use haldane_base::names;
use haldane_core::rollout;

/// How long the controller may take to write its answer into the run, after it has acted.
const RECORD_TIME: Duration = Duration::from_secs(3);

/// The command as it is meant for a Canary with this status: for its phase, and through whatever holds it.
pub fn meant_for(status: &CanaryStatus, mut command: Command) -> Command {
    command.phase = status.phase;
    if let Some(blackout) = status.blackout.as_ref().filter(|_| command.is_full_promotion()) {
        command.version = blackout.holds_new_version.then(|| status.target.hash.clone());
        command.verb = if blackout.freeze.is_some() { Verb::Override } else { command.verb };
    }
    command
}

/// Records a command for the release that `canary` shows, in the caller's name, and waits until the controller has acted
/// on it. Gives the command as it was recorded, and the Canary after it.
pub async fn give(
    client: &Client,
    canary: &Canary,
    command: Command,
    warn: fn(&str),
) -> Result<(Command, Canary), Error> {
    let (namespace, name, verb) = (canary.namespace().unwrap_or_default(), canary.name_any(), command.verb);
    let status = canary.status.clone().unwrap_or_default();
    let mut command = Command { by: user_name(client).await?, ..meant_for(&status, command) };
    let not_now = |why: String| Error::NotNow { verb, name: name.clone(), why };
    if let Some(why) = rollout::refusal(&status, &command) {
        return Err(not_now(why.into()));
    }
    if verb == Verb::Rollback {
        let proven = proven(&runs::list(client, &namespace, &name).await?, command.to.is_none().then_some(&status));
        command.to = Some(rollout::destination(&status, &proven, command.to).map_err(|why| not_now(why.to_string()))?);
    }
    let (runs, run) = (Api::namespaced(client.clone(), &namespace), names::run(&name, status.last_revision));
    let place = append(&runs, &run, &command).await;
    let freeze = status.blackout.as_ref().and_then(|blackout| blackout.freeze.as_ref());
    let place = match freeze.filter(|_| command.verb == Verb::Override) {
        Some(freeze) => place
            .map_err(|cause| Error::Frozen { name: name.clone(), freeze: freeze.clone(), cause: cause.into() })
            .inspect(|_| warn(&format!("this goes through the Freeze {freeze}, and is recorded")))?,
        None => place?,
    };

    // So that a `haldane wait` that comes next sees the command's effect.
    let states = cluster::follow(Api::<Canary>::namespaced(client.clone(), &namespace), &name, warn);
    let states = states.take_while(|state| std::future::ready(state.is_some()));
    let has_answered =
        |now: &CanaryStatus| now.last_revision != status.last_revision || now.commands_seen as usize >= place;
    let after = cluster::first_state(states, ANSWER_TIME, |canary| canary.status.as_ref().is_some_and(has_answered));
    let after = after.await.map_err(|_| Error::Unanswered { verb, who: "controller" })?;
    if let Some(why) = why_ignored(runs, &run, place, warn).await {
        return Err(Error::Ignored(format!("the {verb} was ignored: {why}")));
    }
    let after = after.filter(|after| after.status.as_ref().is_some_and(|after| took_effect(&command, &status, after)));
    Ok((command, after.ok_or(Error::TooLate { verb, name })?))
}

/// The controller's reason, if its answer in the run is that it ignored the command at this place.
async fn why_ignored(runs: Api<AnalysisRun>, run: &str, place: usize, warn: fn(&str)) -> Option<String> {
    let answer = |run: &AnalysisRun| {
        run.status.as_ref()?.answers.iter().find(|answer| answer.command as usize + 1 == place).cloned()
    };
    let answered = cluster::first_state(cluster::follow(runs, run, warn), RECORD_TIME, |run| answer(run).is_some());
    answer(&answered.await.ok()??)?.ignored
}

fn took_effect(command: &Command, before: &CanaryStatus, after: &CanaryStatus) -> bool {
    let is_promoted = after.stable.as_ref().is_some_and(|stable| stable.revision == before.last_revision);
    let release = after.release.as_ref().filter(|_| after.last_revision == before.last_revision);
    match command.verb {
        Verb::Note => true,
        Verb::Ignore => false,
        Verb::Rollback if before.release.is_some() => is_promoted || release.is_some_and(|release| release.skip_all),
        Verb::Rollback => after.stable.as_ref().map(|stable| stable.revision) == command.to,
        Verb::Abort | Verb::Cancel => !is_promoted && release.is_none(),
        Verb::Retry | Verb::Rejoin => after.last_revision != before.last_revision || after.rejected_hash.is_none(),
        Verb::Promote | Verb::Override if let Some(version) = &command.version => {
            let has_it = |side: &Option<Side>| side.as_ref().is_some_and(|side| side.hash == *version);
            let is_hurried = after.release.as_ref().is_some_and(|release| release.skip_all);
            after.target.hotfix.is_some() || has_it(&after.stable) || (has_it(&after.canary) && is_hurried)
        }
        Verb::Approve | Verb::Promote | Verb::Override | Verb::Permit => is_promoted || release.is_some(),
        Verb::Pause => release.is_some_and(|release| release.paused),
        Verb::Resume => is_promoted || release.is_some_and(|release| !release.paused),
    }
}

/// The revisions that were stable. With a `status`, not those that its stable only took over from in a change of mode,
/// since going back to one of them would change nothing.
pub fn proven(runs: &[AnalysisRun], status: Option<&CanaryStatus>) -> Vec<u32> {
    let logs = runs.iter().filter_map(|run| Some((run.spec.revision, run.status.as_ref()?)));
    let mut proven = BTreeMap::from_iter(logs.filter(|(_, log)| log.outcome.is_some_and(Outcome::was_stable)));
    let mut same = status.and_then(|status| status.stable.as_ref()).map(|stable| stable.revision);
    while let Some((number, log)) = same.and_then(|number| proven.remove_entry(&number)) {
        let took_over = log.decisions.iter().any(|decision| decision.reason == Reason::ModeChanged);
        same = proven.range(..number).next_back().map(|(before, _)| *before).filter(|_| took_over);
    }
    proven.into_keys().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollback_goes_past_the_revisions_that_only_changed_the_mode() {
        let run = |(revision, reason): (u32, &str)| {
            let log = json!({"outcome": "Adopted", "decisions": [{"at": "2026-01-01T00:00:00Z", "reason": reason, "message": ""}]});
            serde_json::from_value(
                json!({"metadata": {}, "spec": {"canary": "web", "revision": revision}, "status": log}),
            )
            .unwrap()
        };
        let runs = [(1, "Adopted"), (2, "Promoted"), (3, "ModeChanged"), (4, "ModeChanged"), (5, "Promoted")].map(run);
        for (stable, want) in [(5, 4), (4, 1), (3, 1), (2, 1)] {
            let status: CanaryStatus = serde_json::from_value(json!({"stable": {"revision": stable}})).unwrap();
            assert_eq!(rollout::destination(&status, &proven(&runs, Some(&status)), None), Ok(want), "from {stable}");
        }
    }
}
