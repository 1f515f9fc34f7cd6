//! What the caches hold of a Canary whose versions run as numbered Deployments.

use std::collections::BTreeMap;

use crate::controller::caches::on_demand::Demanded;
use crate::controller::caches::{Caches, Canary};
use crate::controller::client::Key;
use haldane_api::{Activity, Mode, Reason, TargetKind};
use haldane_base::{names, version};
use haldane_core::plan::Problem;
use haldane_core::plan::rollback_surge;
use haldane_core::rollout::mode::{self, Traces};
use haldane_core::rollout::numbered::Numbered;
use haldane_core::rollout::{self, Config, DisruptionBudget, DriverState, Labels, Metadata, Owner, Revision, Target};
use haldane_core::workload::archive::Archived;
use haldane_core::workload::autoscaler::{self, Autoscaler};
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::disruption::Disruption;
use haldane_core::workload::replica_set::ReplicaSet;

/// A Canary's target and revisions in the caches.
pub struct Workloads<'a> {
    pub caches: &'a Caches,
    /// The Canary's.
    pub key: &'a Key,
    pub canary: &'a Canary,
    pub target_key: &'a Key,
    pub kind: TargetKind,
    /// Of a target of another kind, the fields that it spells as a Deployment does.
    pub target: Option<&'a Deployment>,
    /// The workloads whose last write had no answer.
    pub unconfirmed: &'a [Owner],
}

impl<'a> Workloads<'a> {
    /// Those of the Canary with this key.
    pub fn new(
        caches: &'a Caches,
        key: &'a Key,
        canary: &'a Canary,
        target_key: &'a Key,
        unconfirmed: &'a [Owner],
    ) -> Self {
        let kind = canary.spec.target_ref.target_kind();
        // Without a watch that has listed, what is stored is left from an earlier one.
        let is_listed = Demanded::of_target(kind)
            .iter()
            .all(|kind| caches.on_demand.listing(*kind, &key.namespace) == Some(Ok(())));
        let target =
            caches.target(kind, target_key).map(|(target, _)| target).filter(|target| is_listed && !target.terminating);
        Self { caches, key, canary, target_key, kind, target, unconfirmed }
    }

    fn key_of(&self, revision: u32) -> Key {
        self.key.sibling(&names::workload(&self.target_key.name, revision))
    }

    fn decoy(&self) -> Key {
        self.key.sibling(&names::decoy(&self.key.name))
    }

    /// The Deployments that have the name of a revision, with its number, whoever made them.
    fn namesakes(&self) -> Vec<(u32, &'a Deployment)> {
        let prefix = self.key.sibling(&names::workload_prefix(&self.target_key.name));
        let numbered = |(key, _): (&Key, _)| {
            let number = key.name[prefix.name.len()..]
                .parse()
                .ok()
                .filter(|&number| number > 0 && *key == self.key_of(number))?;
            Some((number, self.caches.deployments.get(key)?))
        };
        self.caches
            .deployments
            .starting_with(&prefix)
            .filter(|_| self.kind.is_deployment())
            .filter_map(numbered)
            .collect()
    }

    fn replica_sets(&self, key: &Key, owner: &Deployment) -> Vec<&'a ReplicaSet> {
        let sets = self.caches.replica_sets.children(key).into_iter().map(|(_, set)| set);
        sets.filter(|set| set.owner_uid == owner.uid && set.has_pods()).collect()
    }

    /// The user's Deployment. `digest` is that of its config.
    pub fn target(&self, digest: Option<String>, config: &Config) -> Option<Target> {
        let (live, status) = (self.target?, &self.canary.status);
        let (last, is_handing_back) = (&status.target.hash, status.activity == Activity::HandingBack);
        let hash = match live.handed_back.as_ref().filter(|mark| is_handing_back && mark.template == live.hash) {
            Some(mark) => mark.version.clone(),
            None if config.problem.is_none() => version::of(&live.hash, digest.as_deref()),
            // Config that is away for a moment is no new version, but nor can pods be handed back to it.
            None if version::template(last) == live.hash && !is_handing_back => last.clone(),
            None => version::of(&live.hash, Some("unknown")),
        };
        let mut target = Target { hash, ..live.as_target(&self.replica_sets(self.target_key, live)) };
        target.pods.current &= !self.unconfirmed.contains(&Owner::Target);
        target.rollback_surge = rollback_surge::read(&self.canary.spec).ok().flatten();
        if !self.kind.is_deployment() {
            target.deadline = self.canary.spec.deadline();
        }
        Some(target)
    }

    /// The Canary's revisions, by rising number.
    pub fn revisions(&self) -> Vec<Revision> {
        let mut revisions =
            Vec::from_iter(self.namesakes().into_iter().filter_map(|(number, live)| self.revision(number, live)));
        revisions.sort_by_key(|revision| revision.number);
        revisions
    }

    fn revision(&self, number: u32, live: &Deployment) -> Option<Revision> {
        let (caches, key) = (self.caches, self.key_of(number));
        let mark = live
            .mark
            .as_ref()
            .filter(|mark| mark.canary == self.key.name && mark.number == number && !live.terminating)?;
        let mut revision =
            live.as_revision(&self.replica_sets(&key, live), self.target.map(|target| target.uid.as_str()))?;
        revision.pods.current &= !self.unconfirmed.contains(&Owner::Revision(number));
        revision.metadata = match self.target {
            Some(_) if live.metadata.is_empty() => Metadata::NeverGiven,
            Some(target) if live.metadata != target.metadata => Metadata::Outdated,
            _ => Metadata::Current,
        };
        revision.lacks_config = mark.copies.iter().any(|copy| caches.copies.lacks(&key.namespace, *copy));
        revision.autoscaler =
            caches.autoscalers.get(&key).filter(|found| found.is_clone).map(|clone| clone.observed(&key.name, false));
        if let Some(Disruption::Clone { digest }) = caches.disruption_budgets.get(&key) {
            revision.protection = Some(digest.clone());
        }
        Some(revision)
    }

    /// The `resourceVersion` of the target and of each of these.
    pub fn versions(&self, revisions: &[Revision]) -> BTreeMap<Owner, String> {
        let keys = revisions.iter().map(|live| (Owner::Revision(live.number), self.key_of(live.number)));
        let version = |(owner, key)| Some((owner, self.caches.target(self.kind, &key)?.1.to_owned()));
        keys.chain([(Owner::Target, self.target_key.clone())]).filter_map(version).collect()
    }

    /// The labels of stable's pods, as the user wrote them, if it is a Deployment.
    pub fn stable_labels(&self) -> Option<&'a Labels> {
        let stable = self.canary.status.stable.as_ref().filter(|_| self.kind.is_deployment())?;
        Some(&self.caches.deployments.get(&self.key_of(stable.revision))?.pod_labels)
    }

    /// The mode that the Canary runs in.
    pub fn mode(&self) -> Mode {
        if !self.kind.is_deployment() {
            return Mode::InPlace;
        }
        let is_ours = |live: &Deployment| {
            live.mark.as_ref().is_some_and(|mark| mark.canary == self.key.name) && !live.terminating
        };
        let traces = Traces {
            has_numbered: self.namesakes().into_iter().any(|(_, live)| is_ours(live)),
            has_marked_stable: self.archive().any(|stored| stored.is_marked_stable),
        };
        mode::in_force(self.canary.spec.mode.unwrap_or_default(), &self.canary.status, traces)
    }

    /// Which of these a pod belongs to, or stable, whose pods may outlast its Deployment.
    pub fn revision_of_pod(&self, revisions: &[Revision], pod: &str) -> Option<u32> {
        let stable = self.canary.status.stable.iter().map(|stable| stable.revision);
        let has_it = |number: &u32| {
            pod.strip_prefix(&*self.key_of(*number).name)
                .is_some_and(|end| end.starts_with('-') && end.matches('-').count() == 2)
        };
        revisions.iter().map(|live| live.number).chain(stable).find(has_it)
    }

    /// The stored templates. One whose copies of config the target's own pods use is no longer the Canary's to prune.
    pub fn archive(&self) -> impl Iterator<Item = &'a Archived> {
        let lent = self.target.and_then(Deployment::uses_copies_of);
        let is_ours = move |(name, stored): &(&str, &Archived)| {
            *name == self.key_of(stored.number).name && Some(stored.number) != lent
        };
        self.caches.archive.children(self.key).into_iter().filter(is_ours).map(|(_, stored)| stored)
    }

    /// The stored templates that no Deployment owns, and stable's if the Canary does not.
    pub fn unowned_templates(&self) -> Vec<u32> {
        let is_stables = |number| self.canary.status.stable.as_ref().is_some_and(|stable| stable.revision == number);
        let unowned =
            self.archive().filter(|stored| !stored.is_owned || (stored.lacks_canary && is_stables(stored.number)));
        unowned.map(|stored| stored.number).collect()
    }

    /// The user's autoscalers, whether they point at the target or are parked.
    fn autoscalers(&self) -> Vec<(&'a str, &'a Autoscaler)> {
        let (caches, decoy) = (self.caches, self.decoy());
        let is_ours = caches.deployments.get(&decoy).is_none_or(Deployment::is_decoy);
        let parked = is_ours.then(|| caches.autoscalers.children(&decoy));
        [caches.autoscalers.children(self.target_key), parked.unwrap_or_default()].concat()
    }

    /// The one that can be followed, or else one that is parked and must still be put back.
    pub fn autoscaler(&self) -> Option<rollout::Autoscaler> {
        let (all, is_parked) = (self.autoscalers(), |one: &Autoscaler| one.target != self.target_key.name);
        let is_usable = autoscaler::problem("", &all).is_none() && all.len() == 1;
        all.iter().find(|(_, one)| is_usable || is_parked(one)).map(|(name, one)| one.observed(name, is_parked(one)))
    }

    /// Revisions that a Canary of another name has left, or an autoscaler that cannot be followed.
    pub fn rival(&self) -> Option<Problem> {
        let (target, namesakes) = (&self.target_key.name, self.namesakes());
        let mut marks =
            namesakes.iter().filter_map(|(number, live)| live.mark.as_ref().filter(|mark| mark.number == *number));
        let Some(mark) = marks.find(|mark| mark.canary != self.key.name && self.canary.status.stable.is_none()) else {
            // In place, autoscalers go on scaling the target.
            let are_cloned = self.canary.spec.wanted_mode() == Mode::Numbered;
            return autoscaler::problem(target, &self.autoscalers()).filter(|_| are_cloned);
        };
        let (name, other) = (self.key_of(mark.number).name, &mark.canary);
        let message = format!(
            "spec.targetRef: {target} runs as {name} for a Canary named {other}: use that name, which takes those pods over"
        );
        Some(Problem::new(Reason::TargetTaken, message))
    }

    /// What only the numbered driver reads.
    pub fn driver_state(&self, revisions: &[Revision]) -> DriverState {
        let others = self.namesakes().into_iter().filter(|(_, live)| !live.terminating || live.mark.is_none());
        let in_use = others.map(|(number, _)| number).chain(self.target.and_then(Deployment::uses_copies_of));
        let users = |(key, budget): (&Key, &Disruption)| {
            let Disruption::Users { selector, digest } = budget else { return None };
            Some(DisruptionBudget { name: key.name.to_string(), selector: selector.clone(), digest: digest.clone() })
        };
        let namespace = self.key.sibling("");
        DriverState::Numbered(Numbered {
            taken: in_use.filter(|&number| revisions.iter().all(|live| live.number != number)).collect(),
            has_decoy: self.caches.deployments.get(&self.decoy()).is_some_and(Deployment::is_decoy),
            disruption_budgets: self.caches.disruption_budgets.starting_with(&namespace).filter_map(users).collect(),
        })
    }
}
