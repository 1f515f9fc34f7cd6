//! The simulated HorizontalPodAutoscaler controller, which scales each clone's Deployment for its share of the load.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use haldane_base::{Span, Time};
use haldane_core::rollout::{Autoscaler, Range};

const SYNC: Span = Span::secs(15);
const TOLERANCE: f64 = 0.1;

/// The user's autoscaler, its clones and the load that they answer.
#[derive(Default)]
pub struct Autoscalers {
    pub users: Option<Autoscaler>,
    pub has_decoy: bool,
    /// By revision.
    pub clones: BTreeMap<u32, Range>,
    /// How many pods the load asks for.
    pub demand: u32,
    synced_at: Time,
}

impl Autoscalers {
    /// The revisions that would be scaled now, and to what.
    fn wanted(&self, cluster: &Cluster) -> Vec<(u32, u32)> {
        let all: u32 = cluster.deployments.values().map(|deployment| deployment.replicas).sum();
        let ratio = f64::from(self.demand) / f64::from(all.max(1));
        let scale = |(&number, range): (&u32, &Range)| {
            let replicas =
                cluster.deployments.get(&number).map(|live| live.replicas).filter(|&replicas| replicas > 0)?;
            let asked =
                if (ratio - 1.0).abs() <= TOLERANCE { replicas } else { (f64::from(replicas) * ratio).ceil() as u32 };
            Some((number, range.clamp(asked))).filter(|(_, to)| *to != replicas)
        };
        self.clones.iter().filter_map(scale).collect()
    }

    /// When a clone next scales its revision, if one wants to.
    pub fn next_sync(&self, cluster: &Cluster, now: Time) -> Option<Time> {
        self.wanted(cluster).first().map(|_| self.due_at(now))
    }

    /// When an autoscaler may next act.
    pub fn due_at(&self, now: Time) -> Time {
        now.max(self.synced_at + SYNC)
    }

    /// What the user's own would scale a Deployment of this size to, if to anything else.
    pub fn wanted_of_target(&self, replicas: u32) -> Option<u32> {
        let users = self.users.as_ref().filter(|users| !users.is_parked && replicas > 0)?;
        Some(users.range.clamp(self.demand)).filter(|to| *to != replicas)
    }

    /// The scales that are due.
    pub fn sync(&mut self, cluster: &Cluster, now: Time) -> Vec<(u32, u32)> {
        if self.next_sync(cluster, now) != Some(now) {
            return Vec::new();
        }
        self.synced_at = now;
        self.wanted(cluster)
    }

    /// A revision's clone, as a step sees it.
    pub fn observed(&self, revision: u32) -> Option<Autoscaler> {
        self.clones.get(&revision).map(|&range| Autoscaler { range, ..Autoscaler::default() })
    }
}
