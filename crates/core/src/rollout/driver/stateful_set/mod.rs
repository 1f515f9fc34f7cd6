//! The driver whose sides are the pods of one StatefulSet.
//!
//! The partition rests above every ordinal, where Kubernetes replaces no pod, and makes any new one from the current
//! revision, which is kept as stable's. So a new template, a scale or a drain gives no pod an unproven version.
//! To give a pod the canary's, the partition comes down to it until its successor exists. To take it back, the pod is evicted.

mod moves;
mod pods;

use super::named::{self, NamedPod, Running, StoredNames};
use super::{Driver, Proof};
use crate::analysis::Workload;
use crate::plan::Problem;
use crate::rollout::batch::Set;
use crate::rollout::decide::{self, budget, forget_target};
use crate::rollout::goal::Goal;
use crate::rollout::{self, Activity, Draft, Observed, Pods, Revision, Target};
use haldane_api::{Batch, Plan, Reason, RevisionName, Side, State};
use haldane_base::{Span, Time};

/// No StatefulSet has so many pods. The admission policy has this number too.
pub const RESTING_PARTITION: u32 = 1_000_000;

/// What only this driver observes.
#[derive(Clone, Debug, Default)]
pub struct StatefulSet {
    pub rollout: Rollout,
    /// Its pods, with those that are stopping. Absent until they are listed, and while all are at rest.
    pub pods: Option<Vec<NamedPod>>,
    pub stored: StoredNames,
}

/// How Kubernetes rolls the StatefulSet out, from its spec and its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    /// Counted from the first ordinal. Absent with the strategy `OnDelete`.
    pub partition: Option<u32>,
    /// The first ordinal.
    pub start: u32,
    pub min_ready: Span,
    /// The revision that a pod under the partition is made from.
    pub current_revision: String,
    /// The revision of its template, once `pods.current`.
    pub update_revision: String,
    /// The pods of the current revision that are not stopping.
    pub current_replicas: u32,
    pub pods: Pods,
}

/// A change to the StatefulSet or to one of its pods. None touches a volume claim.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Sets the partition. With `replaces`, that stops this pod, so it is made only if the pod could be evicted.
    Partition { partition: u32, replaces: Option<String> },
    /// Makes this revision the current one, and makes its ControllerRevision again if Kubernetes has pruned it.
    SetCurrent(RevisionName),
    /// Evicts a pod that is ready, if the disruption budget allows it and no other pod has changed.
    Evict(String),
    /// Deletes a pod that is not ready, or any in an `abort --now`.
    Delete(String),
    /// Puts this revision's template into the StatefulSet.
    RestoreTemplate(RevisionName),
}

fn add(draft: &mut Draft, writes: impl IntoIterator<Item = Write>) {
    draft.step.writes.extend(writes.into_iter().map(rollout::Write::StatefulSet));
}

/// Why a StatefulSet with this partition and these replicas can have no canary.
pub fn unsupported(name: &str, partition: Option<u32>, replicas: u32) -> Option<Problem> {
    let cure = match (partition, replicas) {
        (None, _) => {
            "spec.updateStrategy.type: OnDelete gives the new template to every pod that restarts: use RollingUpdate"
        }
        (_, 1) => {
            "spec.replicas: its one pod cannot run two versions, so no new template is released: run at least 2, or delete the Canary"
        }
        _ => return None,
    };
    Some(Problem::new(Reason::UnsupportedStrategy, format!("StatefulSet {name}: {cure}")))
}

impl StatefulSet {
    /// With `podManagementPolicy: Parallel`, Kubernetes stops an outdated pod though a lower one is away. So the
    /// partition stays up while one is, but only until the deadline, since that pod may never be mended.
    fn waits_to_hand_back(&self, draft: &mut Draft, target: &Target) -> bool {
        let Rollout { current_revision, update_revision, pods, .. } = &self.rollout;
        let has_outdated_pods = match &self.pods {
            _ if !pods.current => true,
            Some(listed) => listed.iter().any(|pod| pod.revision_name != *update_revision && pods::is_ready(pod)),
            None => current_revision != update_revision,
        };
        let counts = || format!("{} of {} pods are available", pods.available, pods.replicas);
        let away = self.awaited(&draft.seen.target_name, draft.now);
        let Some(away) = away.or((pods.available < pods.replicas).then(counts)).filter(|_| has_outdated_pods) else {
            return false;
        };
        let since = draft.status.batch.get_or_insert(Batch { since: draft.now, ..Batch::default() }).since;
        let until = since + target.deadline;
        if draft.reached(until) {
            return false;
        }
        let message = format!("waiting until {until} at most, since Kubernetes would stop another pod and {away}");
        draft.say(State::HandingBack, Reason::MovingPods, message);
        true
    }
}

impl Driver for StatefulSet {
    fn workload(&self, seen: &Observed, revision: &Revision) -> Workload {
        self.workload_of(seen, revision, None)
    }

    fn workload_since(&self, seen: &Observed, revision: &Revision, since: Time) -> Option<Workload> {
        self.pods.as_ref()?;
        Some(self.workload_of(seen, revision, Some(since))).filter(|workload| workload.replaced_at.is_some())
    }

    fn recover(&self, draft: &mut Draft, target: &Target) -> Proof {
        let (seen, status) = (draft.seen, &mut draft.status);
        let was_gone = status.target.gone_at.take().is_some();
        status.batch.take_if(|_| was_gone);
        let has_other_selector = !status.target.selector.is_empty() && status.target.selector != target.selector;
        if let Some(stable) = status.stable.as_ref().filter(|stable| has_other_selector && stable.hash != target.hash) {
            let message = format!(
                "{} was made anew with a selector that {} may not fit, so its version is adopted with no gate, unless it was rolled back",
                seen.target_name,
                seen.workload(stable.revision)
            );
            draft.warn(Reason::StableLost, message);
            forget_target(&mut draft.status);
        }
        named::recover(draft, target, &self.stored, |name| name == self.rollout.current_revision);
        Proof::Kept
    }

    fn follow_budget(&self, draft: &mut Draft, target: &Target) {
        draft.status.target.replicas = target.replicas;
        budget::change(draft, target.replicas);
    }

    fn adopt(&self, draft: &mut Draft, target: &Target, valid: bool) {
        let (name, Rollout { current_revision, update_revision, pods, .. }) = (&draft.seen.target_name, &self.rollout);
        let running = match pods.current && current_revision == update_revision {
            true => Ok(Running { hash: target.hash.clone(), name: update_revision.clone() }),
            false => Err(format!(
                "waiting for {name} to finish its own rolling update; if it is stuck, or has a partition, run `kubectl rollout undo statefulset/{name}`"
            )),
        };
        named::adopt(draft, target, valid, running);
    }

    fn hand_back(&self, draft: &mut Draft, target: &Target, _: &[Set]) {
        let name = &draft.seen.target_name;
        let Some(stable) = draft.status.stable.clone() else { return };
        // The hand-back has a whole deadline of its own. `Invalid` may be shown in its place, and must not restart that.
        if !matches!(draft.seen.status.state, Some(State::HandingBack | State::Invalid)) {
            draft.status.batch = None;
        }
        if stable.hash != target.hash {
            decide::settle::say_template_restored(draft, stable.revision);
            let name = named::name_of(&draft.status, Some(&stable)).unwrap_or_default();
            add(draft, [Write::RestoreTemplate(RevisionName { revision: stable.revision, name })]);
        } else if self.rollout.partition > Some(0) {
            if self.waits_to_hand_back(draft, target) {
                return;
            }
            draft.say(State::HandingBack, Reason::Preparing, format!("setting the partition of {name} to 0"));
            add(draft, [Write::Partition { partition: 0, replaces: None }]);
        } else {
            named::let_go(draft, format!("Kubernetes rolls out {name} by itself again"), false);
        }
    }

    fn converge(&self, draft: &mut Draft, target: &Target, goal: &Goal) {
        let status = &mut draft.status;
        if status.stable.is_none() {
            return;
        }
        // A restart gives the same version another name. Stable takes it only at rest, and its pods then follow.
        let resting = status.stable.as_ref().filter(|_| status.activity == Activity::Resting);
        let of_the_template = status.on_trial().or(resting).filter(|side| side.hash == target.hash);
        if let Some(revision) = of_the_template.map(|side| side.revision).filter(|_| self.rollout.pods.current) {
            named::give_name(status, revision, &self.rollout.update_revision);
        }
        let is_at_rest = self.rollout.is_all_current();
        let is_in_use = |name: &str| match &self.pods {
            Some(pods) => pods.iter().any(|pod| pod.revision_name == name),
            None => !is_at_rest || name == self.rollout.current_revision,
        };
        named::keep(draft, target, &self.stored, is_in_use);
        if !draft.seen.deleting || draft.status.is_rolling_back() {
            let next = moves::converge(self, draft, target, goal);
            rollout::moves::record(draft, &goal.sets, next);
        }
    }

    fn problem(&self, seen: &Observed, _: &Target, budget: u32, _: &Plan) -> Option<Problem> {
        unsupported(&seen.target_name, self.rollout.partition, budget)
    }

    fn describe(&self, draft: &Draft, sets: &[Set]) -> String {
        let awaited = match &draft.seen.pods {
            rollout::PodList::Failed(why) => Some(format!("no pod moves while they cannot be listed: {why}")),
            _ => self.awaited(&draft.seen.target_name, draft.now),
        };
        decide::pods::describe(draft, sets) + &awaited.map(|awaited| format!("; {awaited}")).unwrap_or_default()
    }

    /// Until Kubernetes has seen the spec, a restart cannot be told from any other change. With no pod it may never say.
    fn say_at_rest(&self, draft: &mut Draft, target: &Target, sets: &[Set]) {
        if !self.rollout.pods.current && target.replicas > 0 {
            let message = format!("waiting for Kubernetes to take up the last change to {}", draft.seen.target_name);
            return draft.say(State::Progressing, Reason::Preparing, message);
        }
        decide::settle::say_pods_at_rest(draft, target, sets);
    }

    fn awaits_successor(&self) -> bool {
        let Pods { replicas, ready, .. } = self.rollout.pods;
        let has_served = |pod: &&NamedPod| pod.live.as_ref().is_some_and(|live| live.was_ready);
        match &self.pods {
            Some(pods) => (pods.iter().filter(has_served).count() as u32) < replicas,
            None => ready < replicas || !self.rollout.is_all_current(),
        }
    }

    fn is_restarting(&self, stable: &Side, live: &Revision, target: &Target) -> bool {
        let name = live.labels.get(haldane_base::names::CONTROLLER_REVISION_LABEL);
        let is_outdated = |other: &String| Some(other.as_str()) != name;
        let has_outdated_pods = match &self.pods {
            Some(pods) => pods.iter().any(|pod| is_outdated(&pod.revision_name)),
            None => is_outdated(&self.rollout.current_revision),
        };
        has_outdated_pods
            || (stable.hash == target.hash && self.rollout.pods.current && is_outdated(&self.rollout.update_revision))
    }
}
