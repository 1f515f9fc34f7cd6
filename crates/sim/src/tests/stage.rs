//! One audited world, which a story steps through.

use serde_json::{Value, json};

use super::auditor::Auditor;
use super::plan_with;
use crate::cluster::NEVER;
use crate::world::{Before, Watcher, World};
use crate::{Behaviour, Setting};
use haldane_api::{CanaryStatus, Reason, State};
use haldane_base::Span;
use haldane_core::rollout::{Amount, Step, Strategy, Write};

pub const DEADLINE: Span = Span::secs(600);
pub const HOUR: Span = Span::secs(3600);

#[derive(Default)]
pub struct Log {
    pub auditor: Auditor,
    pub notes: Vec<Reason>,
    /// One for each of `notes`.
    pub messages: Vec<String>,
    pub writes: Vec<Write>,
    pub scales: Vec<(u32, u32)>,
}

impl Watcher for Log {
    fn stored(&mut self, world: &World, step: &Step) {
        self.auditor.stored(world, step);
        self.notes.extend(step.notes.iter().map(|note| note.reason));
        self.messages.extend(step.notes.iter().map(|note| note.message.clone()));
    }

    fn wrote(&mut self, world: &World, write: &Write) {
        self.auditor.wrote(world, write);
        self.writes.push(write.clone());
        if let Write::Scale { owner, replicas } = *write {
            self.scales.push((owner.stored(), replicas));
        }
    }

    fn autoscaled(&mut self, world: &World, revision: u32, to: u32) {
        self.auditor.autoscaled(world, revision, to);
    }

    fn started(&mut self, world: &World, ordinal: u32) {
        self.auditor.started(world, ordinal);
    }

    fn stops(&mut self, world: &World, ordinal: u32) {
        self.auditor.stops(world, ordinal);
    }

    fn rerouted(&mut self, world: &World) {
        self.auditor.rerouted(world);
    }

    fn synced(&mut self, world: &World, revision: u32, before: Before) {
        self.auditor.synced(world, revision, before);
    }
}

pub struct Stage {
    pub world: World,
    pub log: Log,
}

impl Stage {
    pub fn new(replicas: u32, surge: u32, first: Behaviour, spec: Value) -> Self {
        let strategy = Strategy::Rolling { surge: Amount::Pods(surge), unavailable: Amount::Pods(0) };
        let plan = plan_with(spec);
        let setting = Setting {
            name: "web".into(),
            plan,
            replicas,
            strategy,
            rollback_surge: None,
            deadline: DEADLINE,
            rate: 1000.0,
            seed: 7,
        };
        let mut stage = Self { world: World::new(setting, first), log: Log::default() };
        stage.pass(HOUR);
        stage.log = Log { auditor: std::mem::take(&mut stage.log.auditor), ..Log::default() };
        stage
    }

    pub fn releasing(behaviour: Behaviour, spec: Value) -> Self {
        Self::new(10, 2, Behaviour::Good, spec).deploying(behaviour)
    }

    /// The same stage, with a new version just applied.
    pub fn deploying(mut self, behaviour: Behaviour) -> Self {
        self.world.deploy(behaviour);
        self
    }

    /// A good release of ten pods, with the default phases, that is being analysed in `phase`.
    pub fn analysing(phase: u32) -> Self {
        let mut stage = Self::releasing(Behaviour::Good, json!({}));
        stage.until_analysing(phase);
        stage
    }

    /// A good release that waits for an approval at `percent`.
    pub fn awaiting_approval(replicas: u32, surge: u32, percent: u32) -> Self {
        let spec = json!({"phases": [{"percent": percent, "approval": true}]});
        let mut stage = Self::new(replicas, surge, Behaviour::Good, spec).deploying(Behaviour::Good);
        stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
        stage
    }

    /// Asserts that the status's message contains `words`.
    #[track_caller]
    pub fn assert_says(&self, words: &str) {
        assert!(self.status().message.contains(words), "{}", self.status().message);
    }

    pub fn status(&self) -> &CanaryStatus {
        &self.world.status
    }

    #[track_caller]
    pub fn until(&mut self, holds: impl Fn(&CanaryStatus) -> bool) {
        self.world.wake(self.world.now);
        for _ in 0..100_000 {
            assert!(self.world.tick(&mut self.log), "it ended as: {}", self.status().message);
            assert_eq!(self.log.auditor.faults, [""; 0]);
            if holds(self.status()) {
                return;
            }
        }
        panic!("it is still: {}", self.status().message);
    }

    #[track_caller]
    pub fn until_says(&mut self, state: State, reason: Reason) {
        self.until(|status| (status.state, status.reason) == (Some(state), Some(reason)));
    }

    pub fn until_analysing(&mut self, phase: u32) {
        self.until(|status| status.phase == Some(phase) && status.reason == Some(Reason::Analysing));
    }

    pub fn pass(&mut self, time: Span) {
        self.run_for(time);
        assert_eq!(self.log.auditor.faults, [""; 0]);
    }

    /// For a world whose past the auditor cannot follow, as after a restore.
    pub fn pass_unaudited(&mut self, time: Span) {
        self.run_for(time);
        self.log.auditor.faults.clear();
    }

    fn run_for(&mut self, time: Span) {
        let end = self.world.now + time;
        self.world.wake(self.world.now);
        while self.world.next_event().is_some_and(|next| next <= end) {
            self.world.tick(&mut self.log);
        }
        self.world.now = end;
    }

    pub fn pods(&self) -> Vec<(u32, u32)> {
        let running = self.world.cluster.deployments.iter().filter(|(_, of)| of.replicas > 0);
        running.map(|(&number, of)| (number, of.replicas)).collect()
    }

    /// These pods of a revision are never ready again.
    pub fn break_pods(&mut self, revision: u32, pods: u32) {
        self.world.cluster.deployments.get_mut(&revision).unwrap().drop_out(pods, self.world.now, NEVER);
    }

    pub fn edit_revision(&mut self, revision: u32, hash: &str) {
        let live = self.world.cluster.deployments.get_mut(&revision).unwrap();
        (live.hash, live.retemplated) = (hash.into(), true);
    }

    pub fn available(&self) -> u32 {
        self.world.cluster.totals(self.world.now).1
    }

    pub fn scale(&mut self, replicas: u32) {
        self.world.edit_target(|target| (target.replicas, target.replicas_writer) = (replicas, Some("kubectl".into())));
    }
}
