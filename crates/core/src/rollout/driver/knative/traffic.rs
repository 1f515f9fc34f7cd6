//! The list of traffic that the status calls for, and whether Knative has it.

use std::collections::BTreeMap;

use super::{Knative, Readiness, Share};
use crate::rollout::{Status, Target, goal, named};

fn pinned(name: &str, percent: u32) -> Share {
    Share { revision: Some(name.into()), percent }
}

/// The percentage of each Revision that gets any request.
fn by_name(shares: &[Share]) -> BTreeMap<&str, u32> {
    let mut weights = BTreeMap::<_, u32>::new();
    for Share { revision, percent } in shares.iter().filter(|share| share.percent > 0) {
        let weight = weights.entry(revision.as_deref().unwrap_or("the latest Revision")).or_default();
        *weight = weight.saturating_add(*percent);
    }
    weights
}

impl Knative {
    /// The percentages that Knative's status shows.
    pub(super) fn weights(&self) -> BTreeMap<&str, u32> {
        by_name(&self.rollout.routed)
    }

    /// Whether a Revision is asked to take requests, or still takes some.
    pub(super) fn is_listed(&self, name: &str) -> bool {
        self.rollout.asked.iter().any(|share| share.revision.as_deref() == Some(name))
            || self.weights().contains_key(name)
    }

    /// Stable's share and then the canary's, for a phase that gives it `weight`. While it lists a Revision that is
    /// not ready, Knative makes no change to a route at all, so such a one is left out wherever another can serve.
    pub(super) fn wanted(&self, status: &Status, weight: Option<u32>) -> Vec<Share> {
        let Some(stable) = named::name_of(status, status.stable.as_ref()) else { return Vec::new() };
        let canary = named::name_of(status, status.on_trial()).and_then(|name| self.revision(&name));
        let can_serve = |canary: &&super::Revision| match canary.readiness {
            Readiness::Ready => true,
            Readiness::Pending(_) => self.is_listed(&canary.name),
            Readiness::Failed(_) => false,
        };
        let Some((canary, weight)) = canary.filter(can_serve).zip(weight) else { return vec![pinned(&stable, 100)] };
        // Knative also calls a Revision failed for a moment, as when its only pod waits for a node. So the new version
        // is taken for a fix only if it came after the failure.
        let had_failed = |it: &super::Revision| {
            matches!(it.readiness, Readiness::Failed(_)) && it.ready == 0 && it.readiness_since < canary.created_at
        };
        let is_broken = self.revision(&stable).is_none_or(had_failed);
        let weight = match by_name(&self.rollout.asked).get(&*canary.name).copied().unwrap_or(0) {
            _ if status.progress().is_some_and(|release| release.awaits.is_some()) => 0,
            asked if goal::is_frozen(status) && !(is_broken && asked == 100) => weight.min(asked),
            // A broken stable must not keep its fix out.
            _ if is_broken => return vec![pinned(&canary.name, 100)],
            _ => weight.min(100),
        };
        vec![pinned(&stable, 100 - weight), pinned(&canary.name, weight)]
    }

    /// What a deleted Canary leaves: the latest Revision if that is proven and ready, and else stable's by name.
    pub(super) fn wanted_on_leaving(&self, status: &Status, target: &Target) -> Vec<Share> {
        let is_proven = status.stable.as_ref().is_some_and(|stable| stable.hash == target.hash);
        let follows_latest = [Share { revision: None, percent: 100 }];
        let stable = named::name_of(status, status.stable.as_ref()).and_then(|name| self.revision(&name));
        // The same template makes another Revision after a revert, and its tag may lead to another image by then.
        let is_sound = |it: &super::Revision| {
            it.readiness == Readiness::Ready && stable.is_none_or(|stable| stable.images == it.images)
        };
        // Once that is written, Knative names no latest Revision until it has seen the write.
        let is_ready = self.is_asked(&follows_latest) || self.of_the_template().is_some_and(is_sound);
        if is_proven && is_ready { follows_latest.into() } else { self.wanted(status, None) }
    }

    /// Whether the spec names no Revision, as before an adoption.
    pub(super) fn follows_latest(&self) -> bool {
        self.rollout.asked.iter().all(|share| share.revision.is_none())
    }

    /// A Revision that only a tag names, and that keeps the route from changing.
    pub(super) fn blocking_tag(&self, status: &Status) -> Option<&str> {
        let blocks = |name: &&String| match self.revision(name).map(|it| &it.readiness) {
            Some(Readiness::Ready) => false,
            // The newest is given its time to start, unless it has had that.
            Some(Readiness::Pending(_)) => {
                status.is_rolling_back()
                    || status.rejected_hash.is_some()
                    || self.rollout.latest.as_ref().is_some_and(|latest| latest != *name)
            }
            Some(Readiness::Failed(_)) | None => true,
        };
        let is_asked = |name: &String| self.rollout.asked.iter().any(|share| share.revision.as_ref() == Some(name));
        self.rollout.tagged.iter().filter(|name| !is_asked(name)).find(blocks).map(String::as_str)
    }

    /// Whether the spec has these shares, in any order.
    pub(super) fn is_asked(&self, wanted: &[Share]) -> bool {
        let asked = &self.rollout.asked;
        asked.len() == wanted.len() && wanted.iter().all(|share| asked.contains(share))
    }

    /// Whether Knative's status shows them too.
    pub(super) fn is_in_force(&self, wanted: &[Share]) -> bool {
        self.is_asked(wanted) && self.rollout.route_trouble.is_none() && self.weights() == by_name(wanted)
    }

    /// What these shares wait for, in words.
    pub(super) fn delay(&self, wanted: &[Share]) -> String {
        let shares = Vec::from_iter(by_name(wanted).into_iter().map(|(name, percent)| format!("{percent}% to {name}")))
            .join(" and ");
        match &self.rollout.route_trouble {
            _ if wanted.is_empty() => "looking for stable's Revision".into(),
            _ if !self.is_asked(wanted) => format!("sending {shares}"),
            Some(why) => format!("waiting for Knative to send {shares}: {why}"),
            None if self.is_in_force(wanted) => format!("Knative sends {shares}"),
            None => format!("waiting for Knative to send {shares}"),
        }
    }
}
