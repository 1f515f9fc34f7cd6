//! The next pod to replace, and the partition and the current revision that go with it.
//!
//! One pod is away at a time: a ready one is taken only while every other is available.

use std::cmp::Reverse;

use super::pods::{is_ready, ordinal};
use super::{RESTING_PARTITION, StatefulSet, Write, add};
use crate::rollout::batch::Move;
use crate::rollout::goal::Goal;
use crate::rollout::named::{self, NamedPod};
use crate::rollout::{Activity, Draft, Owner, Target};
use haldane_api::{Reason, RevisionName};
use haldane_base::Span;

/// How long a release waits for a stable pod that has dropped out, before it puts the new version in its place.
const PATIENCE: Span = Span::secs(60);

/// What is to happen to the pods.
enum Next<'a> {
    Wait,
    /// These go back to stable's version.
    ToStable(Vec<&'a NamedPod>),
    /// The ordinal with this index gets the canary's version, by the partition. The pod is given until it is stopping.
    ToCanary(u32, Option<&'a NamedPod>),
    /// Kubernetes updates no pod while one is unready, so a broken stable would keep its fix out. The canary's revision is
    /// therefore made current for as long as this pod takes to be replaced.
    Mend(Option<&'a NamedPod>),
}

/// The pods, sorted by what the status wants of them.
struct Sides<'a> {
    state: &'a StatefulSet,
    all: &'a [NamedPod],
    stable: Vec<&'a NamedPod>,
    canary: Vec<&'a NamedPod>,
    /// Those of any other revision, and at rest those from before a restart.
    leaving: Vec<&'a NamedPod>,
    /// Every ordinal has an available pod, and there is no other.
    is_whole: bool,
}

/// Adds the next safe writes, and gives the move that they make.
pub fn converge(state: &StatefulSet, draft: &mut Draft, target: &Target, goal: &Goal) -> Option<Move> {
    let (rollout, status) = (&state.rollout, &draft.status);
    let named = |side: Option<&haldane_api::Side>| {
        Some(RevisionName { revision: side?.revision, name: named::name_of(status, side)? })
    };
    let (stable, canary) = (named(status.stable.as_ref())?, named(status.on_trial()));
    let sides = match &state.pods {
        Some(pods) => Some(Sides::of(state, pods, draft, &stable)),
        // A pod may be on its way to the canary.
        None if status.is_releasing() => return None,
        None => None,
    };
    let next = sides.as_ref().map_or(Next::Wait, |sides| sides.next(draft, target, goal, canary.as_ref()));

    let current = canary.as_ref().filter(|_| matches!(next, Next::Mend(_))).unwrap_or(&stable).clone();
    let has_current = rollout.current_revision == current.name;
    draft.status.current_revision = Some(current.name.clone());
    let (partition, replaces) = match next {
        Next::ToCanary(index, pod) => (index, pod.map(|pod| pod.name.clone())),
        _ => (RESTING_PARTITION, None),
    };
    let has_partition = rollout.partition.is_some_and(|live| live.min(RESTING_PARTITION) == partition);
    if !has_partition && rollout.partition.is_some() && (has_current || replaces.is_none()) {
        add(draft, [Write::Partition { partition, replaces }]);
    } else if !has_current {
        add(draft, [Write::SetCurrent(current)]);
    }

    let (sides, is_forced) = (sides?, draft.status.is_forced());
    let (removed, grows, pods) = match next {
        Next::Wait => return None,
        Next::ToStable(removed) => (removed, stable.revision, sides.stable.len()),
        Next::ToCanary(..) => (Vec::new(), canary?.revision, sides.canary.len()),
        Next::Mend(pod) => (Vec::from_iter(pod), canary?.revision, sides.canary.len()),
    };
    let remove =
        |pod: &&NamedPod| if is_ready(pod) && !is_forced { Write::Evict } else { Write::Delete }(pod.name.clone());
    add(draft, removed.iter().filter(|_| has_partition && has_current).map(remove));
    Some(Move { owner: Owner::Revision(grows), from: pods as u32, to: pods as u32 + 1 })
}

impl<'a> Sides<'a> {
    fn of(state: &'a StatefulSet, all: &'a [NamedPod], draft: &mut Draft, stable: &RevisionName) -> Self {
        let rollout = &state.rollout;
        for available_at in
            all.iter().filter_map(|pod| rollout.available_at(pod)).filter(|_| rollout.min_ready > Span::ZERO)
        {
            draft.reached(available_at);
        }
        let serves = |pod: &NamedPod| rollout.index(pod).is_some() && rollout.is_available(pod, draft.now);
        let is_whole = all.len() == rollout.pods.replicas as usize && all.iter().all(serves);
        let mut sides = Self { state, all, stable: Vec::new(), canary: Vec::new(), leaving: Vec::new(), is_whole };
        let status = &draft.status;
        // Kubernetes removes a surplus pod that is not ready only if no lower one is unready too.
        let is_stuck = |pod: &&NamedPod| pod.live.is_some() && rollout.index(pod).is_none() && !is_ready(pod);
        sides.leaving.extend(all.iter().filter(is_stuck).filter(|pod| pod.revision_name != stable.name));
        for pod in all.iter().filter(|pod| pod.live.is_some() && rollout.index(pod).is_some()) {
            let revision = RevisionName::revision_of(&status.revision_names, &pod.revision_name);
            let awaits_restart = pod.revision_name != stable.name && status.activity == Activity::Resting;
            match revision {
                Some(number) if number == stable.revision && !awaits_restart => sides.stable.push(pod),
                Some(number) if status.on_trial().is_some_and(|canary| canary.revision == number) => {
                    sides.canary.push(pod)
                }
                _ => sides.leaving.push(pod),
            }
        }
        sides
    }

    fn next(&self, draft: &mut Draft, target: &Target, goal: &Goal, canary: Option<&RevisionName>) -> Next<'a> {
        let wanted = goal.sets.first().filter(|_| canary.is_some()).map_or(0, |canary| canary.goal as usize);
        let growing = canary.filter(|_| self.canary.len() < wanted);
        if let Some(next) = growing.and_then(|canary| self.under_way(canary)) {
            return next;
        }
        if draft.status.is_forced() && !self.leaving.is_empty() {
            return Next::ToStable(self.leaving.clone());
        }
        let surplus = self.canary.iter().filter(|_| self.canary.len() > wanted);
        if let Some(pod) = self.first_to_leave(self.leaving.iter().chain(surplus).copied()) {
            return Next::ToStable(vec![pod]);
        }
        // A pod is replaced only for a version that could be made again, and that Kubernetes has a name for.
        let is_stored =
            |canary: &&RevisionName| self.state.stored.get(&canary.revision).is_some_and(|it| it.name == canary.name);
        let Some(canary) = growing.filter(is_stored) else { return Next::Wait };
        let rollout = &self.state.rollout;
        let has_its_template = rollout.pods.current && rollout.update_revision == canary.name;
        match self.stable.iter().max_by_key(|pod| ordinal(pod)) {
            Some(top) if self.is_whole && has_its_template => {
                // Kubernetes would also replace any pod above it that is from before a restart of the canary.
                let outdated =
                    self.canary.iter().filter(|pod| ordinal(pod) > ordinal(top) && pod.revision_name != canary.name);
                let top = outdated.max_by_key(|pod| ordinal(pod)).unwrap_or(top);
                Next::ToCanary(rollout.index(top).unwrap_or(RESTING_PARTITION), Some(top))
            }
            _ => self.stuck_stable(draft, target, canary).map_or(Next::Wait, |pod| Next::Mend(Some(pod))),
        }
    }

    /// The replacement that has begun, until the pod's successor exists.
    fn under_way(&self, canary: &RevisionName) -> Option<Next<'a>> {
        let rollout = &self.state.rollout;
        let live =
            || self.all.iter().filter(|pod| pod.live.is_some()).filter_map(|pod| Some((rollout.index(pod)?, pod)));
        if rollout.current_revision == canary.name {
            // Kubernetes may make no pod above one that is not ready, so only the first gap can be the one awaited.
            let first_unready = (0..rollout.pods.replicas)
                .find(|wanted| !live().any(|(index, pod)| index == *wanted && is_ready(pod)))?;
            return live().all(|(index, _)| index != first_unready).then_some(Next::Mend(None));
        }
        let partition = rollout
            .partition
            .filter(|index| *index < rollout.pods.replicas && rollout.update_revision == canary.name)?;
        let is_the_only_one = live().all(|(index, pod)| index <= partition || pod.revision_name == canary.name);
        let goes_on = match live().find(|(index, _)| *index == partition) {
            Some((_, pod)) => pod.revision_name != canary.name && self.is_whole,
            None => true,
        };
        (is_the_only_one && goes_on).then_some(Next::ToCanary(partition, None))
    }

    /// One that never turned ready, or else one that is not ready, or else the highest. Kubernetes may make no pod
    /// while a lower one is unready, so of those the lowest goes first.
    fn first_to_leave(&self, pods: impl Iterator<Item = &'a NamedPod> + Clone) -> Option<&'a NamedPod> {
        let was_ready = |pod: &NamedPod| pod.live.as_ref().is_some_and(|live| live.was_ready);
        let unready = pods.clone().filter(|pod| !is_ready(pod)).min_by_key(|pod| (was_ready(pod), ordinal(pod)));
        match unready {
            Some(pod) => self.all.iter().all(|pod| pod.live.is_some()).then_some(pod),
            None => pods.min_by_key(|pod| Reverse(ordinal(pod))).filter(|_| self.is_whole),
        }
    }

    /// The lowest of stable's pods that has dropped out, or has had half the deadline to start, while the canary's all serve.
    fn stuck_stable(&self, draft: &mut Draft, target: &Target, canary: &RevisionName) -> Option<&'a NamedPod> {
        let rollout = &self.state.rollout;
        let is_calm = self.all.iter().all(|pod| pod.live.is_some())
            && self.canary.iter().all(|pod| rollout.is_available(pod, draft.now));
        let pod = *self.stable.iter().filter(|pod| is_calm && !is_ready(pod)).min_by_key(|pod| ordinal(pod))?;
        if draft.status.current_revision.as_ref() == Some(&canary.name) {
            return Some(pod);
        }
        let (live, to_start) = (pod.live.as_ref()?, Span(target.deadline.0 / 2));
        let patience = if live.was_ready { PATIENCE.min(to_start) } else { to_start };
        if !draft.reached(live.unready_since.unwrap_or(live.created_at) + patience) {
            return None;
        }
        draft.warn(
            Reason::PodsReplaced,
            format!("stable's pod {} is not ready, so it is the next to get the new version", pod.name),
        );
        Some(pod)
    }
}
