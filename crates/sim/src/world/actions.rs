//! What a user does to the world: deploys, edits, deletions and commands.

use super::World;
use crate::Behaviour;
use crate::cluster::TARGET;
use haldane_api::{Command, State, Verb};
use haldane_base::version;
use haldane_core::rollout::Target;
#[cfg(test)]
use {crate::cluster::Deployment, haldane_api::Mode, haldane_base::Span};

impl World {
    /// Applies a new version to the user's Deployment.
    pub fn deploy(&mut self, behaviour: Behaviour) {
        self.versions.push(behaviour);
        let hash = self.version(self.versions.len() - 1);
        self.edit_target(|target| target.hash = hash);
    }

    /// The hash of the version at this place in `versions`.
    pub fn version(&self, index: usize) -> String {
        version::of(&index.to_string(), version::config(&self.target.hash).map(|_| index.to_string()).as_deref())
    }

    /// Changes the user's Deployment, whose ReplicaSet follows as far as the guard allows.
    pub fn edit_target(&mut self, edit: impl FnOnce(&mut Target)) {
        edit(&mut self.target);
        self.target.generation += 1;
        self.follow_target();
    }

    pub(super) fn follow_target(&mut self) {
        self.wake(self.now);
        self.wake_kubernetes();
        let sync_at = self.now + self.lag();
        let (target, status) = (&self.target, &self.status);
        let Some(own) = self.cluster.deployments.get_mut(&TARGET) else { return };
        if own.hash != target.hash && !target.paused && (!status.guarded || own.replicas == 0) {
            own.hash.clone_from(&target.hash);
        }
        let may_grow = !status.guarded || (target.replicas <= status.handed_back && own.hash == target.hash);
        if target.replicas < own.replicas || (target.replicas > own.replicas && may_grow) {
            own.scale(target.replicas, sync_at);
        }
    }

    /// A revision's Deployment, with its pods and its clones.
    pub fn delete(&mut self, revision: u32) {
        self.cluster.deployments.remove(&revision);
        self.wake_kubernetes();
        self.autoscalers.clones.remove(&revision);
        self.protections.remove(&revision);
    }

    /// Deletes the user's Deployment, which takes the revisions with it.
    #[cfg(test)]
    pub fn delete_target(&mut self) {
        Vec::from_iter(self.cluster.deployments.keys().copied()).into_iter().for_each(|number| self.delete(number));
        (self.target_is_deleted, self.autoscalers.has_decoy) = (true, false);
        self.wake(self.now);
    }

    /// Makes the user's Deployment again, on the version that it had.
    #[cfg(test)]
    pub fn recreate_target(&mut self, replicas: u32) {
        let mut own = Deployment { hash: self.target.hash.clone(), ..Deployment::default() };
        own.report(self.now, || Span::ZERO);
        self.cluster.deployments.extend((self.mode_in_force() == Mode::Numbered).then_some((TARGET, own)));
        (self.target_is_deleted, self.kubernetes.status) = (false, Default::default());
        self.edit_target(|target| {
            (target.uid, target.paused) = (format!("{}+", target.uid), false);
            (target.replicas, target.replicas_writer) = (replicas, Some("kubectl".into()));
        });
    }

    /// Adds a command to the latest run, and gives it to be filled in.
    pub fn command(&mut self, verb: Verb) -> &mut Command {
        self.wake(self.now);
        let command = Command { phase: self.status.phase, ..Command::new(verb, "the simulation".into()) };
        self.commands.entry(self.status.last_revision).or_default().push_mut(command)
    }

    /// The commands in the newest AnalysisRun, oldest first.
    pub fn latest_commands(&self) -> &[Command] {
        self.commands.get(&self.status.last_revision).map_or(&[], Vec::as_slice)
    }

    /// Whether the controller has answered every command.
    pub fn has_heard_all(&self) -> bool {
        self.latest_commands().len() <= self.status.commands_seen as usize
    }

    /// Approves, if the release waits for that and no command is unanswered.
    pub fn approve_if_asked(&mut self) {
        if self.status.state == Some(State::AwaitingApproval) && self.has_heard_all() {
            self.command(Verb::Approve);
        }
    }
}
