//! Checks that windows and Freezes hold what they must. A simulated window is daily and in UTC, so it needs no zone.

use super::Auditor;
use crate::world::World;
use haldane_api::{Activity, Command, Reason, Verb, Window};
use haldane_core::rollout::{Step, Write};

/// A version that a person has let out of hours, and whether through Freezes too.
pub struct Exemption {
    hash: String,
    from_freezes: bool,
}

fn is_open(window: &Window, minute: i64) -> bool {
    let minutes = |text: &str| text[..2].parse::<i64>().unwrap() * 60 + text[3..].parse::<i64>().unwrap();
    let (from, to) = (minutes(&window.from.0), minutes(&window.to.0));
    if from < to { (from..to).contains(&minute) } else { !(to..from).contains(&minute) }
}

impl Auditor {
    /// Notes a command that was accepted. True if it was for a version that has yet to start.
    pub(super) fn note_exemption(&mut self, world: &World, command: &Command) -> bool {
        let is_waiting = world.status.blackout.as_ref().is_some_and(|blackout| blackout.holds_new_version);
        let running = world.status.canary.as_ref().map(|canary| &canary.hash);
        let is_for_the_next = is_waiting && command.is_full_promotion();
        let hash = if is_for_the_next { command.version.as_ref() } else { running };
        if let Some(hash) = hash.filter(|_| command.is_full_promotion() || command.verb == Verb::Rollback) {
            self.exemptions.push(Exemption { hash: hash.clone(), from_freezes: command.verb != Verb::Promote });
        }
        is_for_the_next
    }

    /// Whether a person has hurried this version.
    pub(super) fn is_exempt(&self, hash: &str) -> bool {
        self.exemptions.iter().any(|exemption| exemption.hash == hash)
    }

    fn is_held(&self, world: &World, hash: &str) -> bool {
        let now = world.now;
        let is_frozen = world
            .freezes
            .iter()
            .any(|freeze| freeze.from.is_none_or(|from| from <= now) && freeze.until.is_none_or(|until| now < until));
        let plan = world.plan.as_ref().ok().or(world.status.plan.as_ref());
        let (windows, minute) = (plan.map_or(&[][..], |plan| &plan.windows), now.0 / 60_000 % (24 * 60));
        let is_shut = !windows.is_empty() && !windows.iter().any(|window| is_open(window, minute));
        let overrides = self.exemptions.iter().any(|exemption| exemption.hash == hash && exemption.from_freezes);
        (is_frozen && !overrides) || (is_shut && !self.is_exempt(hash))
    }

    pub(super) fn check_hours(&mut self, world: &World, step: &Step) {
        let (before, after) = (&world.status, &step.status);
        for note in &step.notes {
            let side = match note.reason {
                Reason::ReleaseStarted => &after.canary,
                Reason::Advanced | Reason::Promoted | Reason::HoldLimit => &before.canary,
                _ => continue,
            };
            let is_held = side.as_ref().is_some_and(|side| self.is_held(world, &side.hash));
            self.check(!is_held, || format!("hours: {} at {}, in a blackout", note.reason, world.now));
        }
        let on_trial = after.canary.as_ref().filter(|_| after.activity == Activity::Releasing);
        let is_held = on_trial.is_some_and(|canary| self.is_held(world, &canary.hash));
        let is_told = after.blackout.is_some() || world.target_is_deleted;
        self.check(!is_held || is_told, || "hours: the status hides a blackout".into());
        if let Some(canary) = on_trial.filter(|_| is_held) {
            let pods = world.cluster.deployments.get(&canary.revision);
            let grows = step.writes.iter().any(|write| {
                matches!(write, Write::Scale { owner, replicas }
                    if owner.is(canary.revision) && pods.is_some_and(|pods| *replicas > pods.replicas.max(pods.cached.replicas)))
            });
            self.check(!grows, || format!("hours: v{} gets more pods in a blackout", canary.revision));
        }
        let is_wanted =
            |hash: &String| on_trial.is_some_and(|canary| canary.hash == *hash) || after.target.hotfix.is_some();
        self.exemptions.retain(|exemption| is_wanted(&exemption.hash));
    }
}
