//! Plays the real core against a simulated cluster, traffic and clock.

mod autoscaler;
mod cluster;
mod course;
#[cfg(test)]
mod decisions;
pub mod forecast;
mod jobs;
mod pods;
mod router;
mod routes;
#[cfg(test)]
mod tests;
mod traffic;
mod world;

use std::sync::Arc;

use haldane_api::{CanaryStatus, Plan, ReadingRecord, State};
use haldane_base::{Span, Time};
use haldane_core::rollout::{Amount, Note, Strategy};
pub use traffic::Behaviour;
pub use world::LONGEST_START;
use world::{Watcher, World};

/// A release that has not ended by then is reported as it stands.
const HORIZON: Span = Span::secs(7 * 24 * 3600);

/// The Deployment and its traffic.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    pub plan: Arc<Plan>,
    pub replicas: u32,
    pub strategy: Strategy,
    pub rollback_surge: Option<Amount>,
    pub deadline: Span,
    /// Requests a second, both sides together.
    pub rate: f64,
    pub seed: u64,
}

/// One thing that happened in a simulated release.
pub enum Line {
    Decision(Note),
    Reading(ReadingRecord),
}

/// What happened to one release, with times counted from its start.
#[derive(Default)]
pub struct Story {
    pub lines: Vec<(Span, Line)>,
    pub status: CanaryStatus,
    pub fewest_available: u32,
    pub most_pods: u32,
    start: Time,
}

/// A calm world in which one release after another can be played.
pub struct Simulation {
    world: World,
}

impl Simulation {
    /// Adopts the Deployment.
    pub fn new(setting: Setting) -> (Self, Story) {
        let mut simulation = Self { world: World::new(setting, Behaviour::Good) };
        let adoption = simulation.play();
        (simulation, adoption)
    }

    /// Releases a version that behaves so, and approves whatever asks for it.
    pub fn release(&mut self, behaviour: Behaviour) -> Story {
        self.world.deploy(behaviour);
        self.play()
    }

    fn play(&mut self) -> Story {
        let world = &mut self.world;
        let mut story = Story { start: world.now, fewest_available: u32::MAX, ..Story::default() };
        while world.now < story.start + HORIZON && world.tick(&mut story) {
            let (pods, available) = world.cluster.totals(world.now);
            (story.most_pods, story.fewest_available) =
                (story.most_pods.max(pods), story.fewest_available.min(available));
            let has_no_pods = world.status.budget == 0 && world.kind().moves_pods();
            if world.status.state == Some(State::Holding) && (world.status.is_stalled() || has_no_pods) {
                break;
            }
            world.approve_if_asked();
        }
        story.status = world.status.clone();
        story
    }
}

impl Watcher for Story {
    fn stored(&mut self, world: &World, step: &haldane_core::rollout::Step) {
        let at = world.now - self.start;
        self.lines.extend(step.readings.iter().map(|(_, reading)| (at, Line::Reading(reading.clone()))));
        self.lines.extend(step.notes.iter().map(|note| (at, Line::Decision(note.clone()))));
    }
}
