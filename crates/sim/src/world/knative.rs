//! Knative's controllers: a Revision for each template, a route that changes only while all that it lists is ready, and
//! a collector that takes any Revision that it may.

use rand::RngExt;

use super::{Watcher, World};
use crate::Behaviour;
use crate::cluster::NEVER;
use haldane_base::{Span, Time};
use haldane_core::rollout::knative::{self, Readiness, Rollout, Share, Write};

/// One Revision.
#[derive(Clone, Debug)]
pub struct Revision {
    pub name: String,
    pub hash: String,
    pub created_at: Time,
    pub ready_at: Time,
    /// When Knative began to call it failed, with no pod.
    pub failed_at: Option<Time>,
    pub is_kept: bool,
}

/// What a Knative Service has beside the fields of every target.
#[derive(Default)]
pub struct Knative {
    /// Oldest first.
    pub revisions: Vec<Revision>,
    pub asked: Vec<Share>,
    pub routed: Vec<Share>,
    /// A Revision that the user has tagged.
    pub tagged: Option<String>,
    /// The gateway takes no change.
    pub is_stuck: bool,
    trouble: Option<String>,
    made: u32,
    observed_generation: i64,
}

impl Knative {
    /// A Revision's percentage of the requests.
    pub fn percent(&self, name: &str) -> u32 {
        self.routed.iter().filter(|share| share.revision.as_deref() == Some(name)).map(|share| share.percent).sum()
    }
}

impl World {
    /// Gives the Service its first Revision, with all the traffic.
    pub(super) fn fill_knative(&mut self) {
        self.make_revision(Time(0));
        self.knative.asked = vec![Share { revision: None, percent: 100 }];
        self.wake_kubernetes();
    }

    fn make_revision(&mut self, ready_at: Time) {
        self.knative.made += 1;
        let (name, hash) = (format!("{}-{:05}", self.setting.name, self.knative.made), self.target.hash.clone());
        let ready_at = if self.behaviour(&hash) == Behaviour::Unready { NEVER } else { ready_at };
        self.knative.revisions.push(Revision {
            name,
            hash,
            created_at: self.now,
            ready_at,
            failed_at: None,
            is_kept: false,
        });
    }

    /// The pods that the autoscaler gives a Revision for its share, of which it may have none.
    pub(super) fn knative_pods(&self, revision: &Revision) -> u32 {
        let pods = (self.setting.replicas.max(1) * self.knative.percent(&revision.name)).div_ceil(100);
        if revision.failed_at.is_some() { 0 } else { pods }
    }

    /// When a Revision next turns ready.
    pub(super) fn next_knative_event(&self) -> Option<Time> {
        self.knative.revisions.iter().map(|revision| revision.ready_at).filter(|at| *at > self.now && *at < NEVER).min()
    }

    /// One pass, if it is due.
    pub(super) fn run_knative(&mut self, watcher: &mut dyn Watcher) {
        let now = self.now;
        let turns_ready = self.knative.revisions.iter().any(|revision| revision.ready_at == now);
        if self.kubernetes.sync_at.take_if(|at| *at <= now).is_none() && !turns_ready {
            return;
        }
        if self.knative.revisions.last().is_none_or(|latest| latest.hash != self.target.hash) {
            let start_up = Span(self.rng.random_range(1..=self.weather.start_up.0));
            self.make_revision(now + start_up);
        }
        let knative = &mut self.knative;
        let resolve = |share: &Share| {
            let mut ready =
                knative.revisions.iter().filter(|revision| revision.ready_at <= now && revision.failed_at.is_none());
            let found = ready.rfind(|revision| share.revision.as_ref().is_none_or(|name| *name == revision.name))?;
            Some(Share { revision: Some(found.name.clone()), percent: share.percent })
        };
        let routed = knative.asked.iter().map(resolve).collect::<Option<Vec<Share>>>();
        let can_tag =
            knative.tagged.is_none() || resolve(&Share { revision: knative.tagged.clone(), percent: 0 }).is_some();
        let routed = routed.filter(|_| can_tag).filter(|routed| !knative.is_stuck || *routed == knative.routed);
        knative.trouble = routed.is_none().then(|| "the route is not ready".into());
        knative.observed_generation = self.target.generation;
        if let Some(routed) = routed.filter(|routed| *routed != knative.routed) {
            knative.routed = routed;
            watcher.rerouted(self);
        }
        self.wake(now);
    }

    /// Deletes each Revision that is not the latest, not listed and not kept.
    #[cfg(test)]
    pub fn collect_revisions(&mut self) {
        let Knative { revisions, asked, routed, .. } = &mut self.knative;
        let latest = revisions.last().map(|latest| latest.name.clone());
        let in_use =
            Vec::from_iter(asked.iter().chain(&*routed).filter_map(|share| share.revision.clone()).chain(latest));
        revisions.retain(|revision| revision.is_kept || in_use.contains(&revision.name));
    }

    /// What only Knative's driver sees.
    pub(super) fn observe_knative(&self) -> knative::Knative {
        let Knative { revisions, asked, routed, trouble, observed_generation, .. } = &self.knative;
        let is_observed = *observed_generation == self.target.generation;
        let observed = |revision: &Revision| knative::Revision {
            name: revision.name.clone(),
            fingerprint: revision.hash.clone(),
            images: Vec::new(),
            created_at: revision.created_at,
            readiness_since: revision.failed_at.unwrap_or_default(),
            readiness: if revision.failed_at.is_some() {
                Readiness::Failed("ExitCode1".into())
            } else if revision.ready_at <= self.now {
                Readiness::Ready
            } else {
                Readiness::Pending("Deploying".into())
            },
            replicas: self.knative_pods(revision),
            ready: self.knative_pods(revision),
            is_kept: revision.is_kept,
            is_kept_by_haldane: revision.is_kept,
        };
        let rollout = Rollout {
            asked: asked.clone(),
            routed: routed.clone(),
            tagged: self.knative.tagged.iter().cloned().collect(),
            route_trouble: if is_observed { trouble.clone() } else { Some("it has not seen the last change".into()) },
            latest: revisions.last().filter(|_| is_observed).map(|latest| latest.name.clone()),
            fingerprint: self.target.hash.clone(),
            ..Rollout::default()
        };
        knative::Knative { rollout, revisions: revisions.iter().map(observed).collect(), stored: self.stored_names() }
    }

    /// False for a write that fails.
    pub(super) fn apply_knative(&mut self, write: &Write) -> bool {
        match write {
            Write::Route(shares) => {
                self.knative.asked.clone_from(shares);
                self.edit_target(|_| {});
            }
            Write::Untag(_) => {
                self.knative.tagged = None;
                self.edit_target(|_| {});
            }
            Write::Keep { revision, is_kept } => {
                let Some(live) = self.knative.revisions.iter_mut().find(|live| live.name == *revision) else {
                    return false;
                };
                live.is_kept = *is_kept;
            }
        }
        true
    }
}
