//! The driver whose sides are a Knative Service's Revisions. Knative runs their pods, so it moves only `spec.traffic`.
//!
//! Every share names its Revision, so a new template gets no request until it is given one.

mod traffic;

use super::named::{self, Running, StoredNames};
use super::{Driver, Proof};
use crate::analysis::Workload;
use crate::plan::Problem;
use crate::rollout::batch::Set;
use crate::rollout::decide::pods::{Standing, is_overdue};
use crate::rollout::decide::{forget_target, settle};
use crate::rollout::goal::{self, Goal};
use crate::rollout::{self, Draft, Observed, Pods, Status, Target, checks};
use haldane_api::{Batch, CanaryStatus, Plan, Reason, Release, RevisionName, State};
use haldane_base::names::{self, KNATIVE_REVISION_LABEL};
use haldane_base::{Span, Time};

/// What only this driver observes.
#[derive(Clone, Debug, Default)]
pub struct Knative {
    pub rollout: Rollout,
    /// All the Service's Revisions.
    pub revisions: Vec<Revision>,
    pub stored: StoredNames,
}

/// How Knative routes the Service, from its spec and its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    /// `spec.traffic`, without the entries that only give a tag.
    pub asked: Vec<Share>,
    /// The Revisions that its tags name.
    pub tagged: Vec<String>,
    /// `status.traffic`.
    pub routed: Vec<Share>,
    /// Why `routed` may not be what was asked.
    pub route_trouble: Option<String>,
    /// The last Revision that was made, once Knative has seen the template.
    pub latest: Option<String>,
    /// Why the template's Revision is not ready.
    pub configuration_trouble: Option<String>,
    /// What the template's Revision must have too.
    pub fingerprint: String,
    /// An annotation has Knative move the traffic by itself.
    pub has_rollout_duration: bool,
    /// What follows the Service's name in its address inside the cluster.
    pub domain: String,
}

/// One entry of a list of traffic.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    /// Absent for whichever is the latest to be ready.
    pub revision: Option<String>,
    pub percent: u32,
}

/// One of Knative's Revisions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    pub name: String,
    pub fingerprint: String,
    /// The digests that its images' tags led to.
    pub images: Vec<String>,
    pub created_at: Time,
    pub readiness: Readiness,
    pub readiness_since: Time,
    /// The pods that its autoscaler wants, and those that are ready.
    pub replicas: u32,
    pub ready: u32,
    /// Knative is told not to collect it.
    pub is_kept: bool,
    pub is_kept_by_haldane: bool,
}

/// A Revision's condition `Ready`, with Knative's words. It stays ready with no pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Readiness {
    #[default]
    Ready,
    Pending(String),
    Failed(String),
}

/// A change to the Service or to one of its Revisions.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Sets `spec.traffic`, and keeps the user's tags.
    Route(Vec<Share>),
    /// Removes the user's tags on this Revision.
    Untag(String),
    /// Keeps a Revision from being collected, or lets it be.
    Keep { revision: String, is_kept: bool },
}

/// Why a Service with this rollout cannot be released.
pub fn unsupported(name: &str, rollout: &Rollout) -> Option<Problem> {
    let cure =
        "with the annotation serving.knative.dev/rollout-duration, Knative moves the traffic by itself: remove it";
    rollout
        .has_rollout_duration
        .then(|| Problem::new(Reason::UnsupportedStrategy, format!("Knative Service {name}: {cure}")))
}

/// A Revision as its queries select it.
pub fn workload(name: &str, labels: rollout::Labels, revision: u32) -> Workload {
    let deployment = format!("{name}-deployment");
    Workload {
        name: name.into(),
        revision: Some(revision),
        deployment: Some(deployment.clone()),
        ..Workload::named(&deployment, labels)
    }
}

impl Knative {
    /// The revisions that are wanted or still have traffic, as the status names them.
    pub fn revisions(&self, status: &CanaryStatus, target: &mut Target) -> Vec<rollout::Revision> {
        (target.replicas, target.pods) = (0, Pods { current: true, ..Pods::default() });
        let with_pods = |revision: rollout::Revision| {
            let live = self.revision(RevisionName::of(&status.revision_names, revision.number)?)?;
            let is_in_use = named::is_wanted(status, revision.number) || self.is_listed(&live.name);
            let replicas = live.replicas.max(live.ready);
            let pods = Pods {
                replicas,
                existing: replicas,
                ready: live.ready,
                available: live.ready,
                current: true,
                trouble: None,
            };
            is_in_use.then_some(rollout::Revision { pods, ..revision })
        };
        named::revisions(status, &self.stored, target, KNATIVE_REVISION_LABEL)
            .into_iter()
            .filter_map(with_pods)
            .collect()
    }

    /// Whether `haldane rollback` could go back to this revision. Knative may have collected one that was not kept.
    pub fn can_restore(&self, revision: u32) -> bool {
        self.stored.get(&revision).and_then(|stored| self.revision(&stored.name)).is_some_and(|live| live.is_kept)
    }

    fn revision(&self, name: &str) -> Option<&Revision> {
        self.revisions.iter().find(|revision| revision.name == name)
    }

    /// The Revision that Knative has made from the Service's present template.
    fn of_the_template(&self) -> Option<&Revision> {
        self.revision(self.rollout.latest.as_ref()?).filter(|latest| latest.fingerprint == self.rollout.fingerprint)
    }

    /// Why the revision can take no request, unless it can.
    fn why_unready(&self, names: &[RevisionName], revision: u32) -> Option<String> {
        let Some(name) = RevisionName::of(names, revision) else {
            let why = self.rollout.configuration_trouble.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            return Some(format!("Knative has yet to make a Revision from the template{why}"));
        };
        match self.revision(name).map(|revision| &revision.readiness) {
            None => Some(format!("the Revision {name} is gone: apply its template again, or another")),
            Some(Readiness::Pending(why) | Readiness::Failed(why)) => {
                Some(format!("the Revision {name} is not ready: {why}"))
            }
            Some(Readiness::Ready) => None,
        }
    }

    /// Keeps stable's Revision, and those that `haldane rollback` may go back to.
    fn keep_revisions(&self, draft: &mut Draft, stable: Option<&str>) {
        let seen = draft.seen;
        let proven = Vec::from_iter(seen.proven.iter().filter_map(|number| Some(&*self.stored.get(number)?.name)));
        // A promotion reaches its run a moment after the status.
        let is_named = |name: &str| RevisionName::revision_of(&draft.status.revision_names, name).is_some();
        let change = |live: &Revision| {
            let is_kept = stable == Some(&live.name) && !seen.deleting;
            let may_go = seen.deleting || !(proven.contains(&&*live.name) || is_named(&live.name));
            let is_due = if is_kept { !live.is_kept } else { may_go && live.is_kept && live.is_kept_by_haldane };
            is_due.then(|| rollout::Write::Knative(Write::Keep { revision: live.name.clone(), is_kept }))
        };
        let writes = Vec::from_iter(self.revisions.iter().filter_map(change));
        draft.step.writes.extend(writes);
    }
}

impl Driver for Knative {
    fn workload(&self, seen: &Observed, revision: &rollout::Revision) -> Workload {
        workload(&seen.status.workload(&seen.target_name, revision.number), revision.labels.clone(), revision.number)
    }

    fn recover(&self, draft: &mut Draft, target: &Target) -> Proof {
        let status = &mut draft.status;
        status.target.gone_at = None;
        if status.stable.is_some() && !status.target.uid.is_empty() && status.target.uid != target.uid {
            let message = format!(
                "{} was made anew and its Revisions are gone, so its version is adopted with no gate, unless it was rolled back",
                draft.seen.target_name
            );
            draft.warn(Reason::StableLost, message);
            forget_target(&mut draft.status);
        }
        named::recover(draft, target, &self.stored, |name| self.is_listed(name));
        Proof::Kept
    }

    fn follow_budget(&self, _: &mut Draft, _: &Target) {}

    fn adopt(&self, draft: &mut Draft, target: &Target, valid: bool) {
        let name = &draft.seen.target_name;
        let running = match (
            &self.rollout.route_trouble,
            &Vec::from_iter(self.weights().into_keys())[..],
            self.of_the_template(),
        ) {
            (Some(why), ..) => Err(format!("waiting for Knative to route {name}: {why}")),
            (_, [only], Some(latest)) if latest.name == *only => {
                Ok(Running { hash: target.hash.clone(), name: only.to_string() })
            }
            // It may be the version that was rolled back, which Knative is about to leave by itself.
            (_, [only], Some(latest)) if self.follows_latest() && !draft.status.rejections.is_empty() => {
                Err(format!("waiting for Knative to move the traffic of {name} from {only} to {}", latest.name))
            }
            // Its template is not known, and the Service's own is a new version.
            (_, [only], Some(_)) => Ok(Running { hash: names::digest(only.as_bytes()), name: only.to_string() }),
            (_, [_], None) => Err(format!("waiting for Knative to make a Revision from the template of {name}")),
            (_, several, _) => Err(format!(
                "{name} splits its traffic between {}: send all of it to the one that is stable",
                several.join(" and ")
            )),
        };
        named::adopt(draft, target, valid, running);
    }

    fn hand_back(&self, draft: &mut Draft, target: &Target, _: &[Set]) {
        let (name, wanted) = (&draft.seen.target_name, self.wanted_on_leaving(&draft.status, target));
        if !self.is_asked(&wanted) || self.revisions.iter().any(|live| live.is_kept && live.is_kept_by_haldane) {
            return draft.say(State::HandingBack, Reason::MovingTraffic, format!("handing the traffic of {name} back"));
        }
        match wanted.first().and_then(|share| share.revision.as_ref()) {
            None => named::let_go(draft, format!("the traffic of {name} follows its latest Revision again"), false),
            Some(stable) => {
                let message = format!(
                    "the traffic of {name} stays pinned to {stable}, since its template was not promoted. \
                     No new template gets a request until you set spec.traffic, or apply a Canary again"
                );
                named::let_go(draft, message, true);
            }
        }
    }

    fn converge(&self, draft: &mut Draft, target: &Target, goal: &Goal) {
        let status = &mut draft.status;
        if status.stable.is_none() {
            return;
        }
        let stable_name = named::name_of(status, status.stable.as_ref());
        let is_unnamed = |side: &&haldane_api::Side| named::name_of(status, Some(side)).is_none();
        let lost_stable =
            status.stable.as_ref().filter(|_| stable_name.as_ref().is_some_and(|name| self.revision(name).is_none()));
        let of_the_template =
            status.on_trial().filter(is_unnamed).or(lost_stable).filter(|side| side.hash == target.hash);
        let latest = self.of_the_template().filter(|latest| Some(&latest.name) != stable_name.as_ref());
        if let Some((revision, latest)) = of_the_template.map(|side| side.revision).zip(latest) {
            named::give_name(status, revision, &latest.name);
        }
        named::keep(draft, target, &self.stored, |name| self.is_listed(name));

        let status = &mut draft.status;
        let wanted = match draft.seen.deleting && !status.is_rolling_back() {
            true => self.wanted_on_leaving(status, target),
            false => self.wanted(status, goal.weight),
        };
        let is_unready =
            status.on_trial().is_some_and(|canary| self.why_unready(&status.revision_names, canary.revision).is_some());
        let is_waiting =
            (is_unready && status.progress().is_some_and(|it| it.awaits.is_none())) || !self.is_in_force(&wanted);
        status.batch = is_waiting.then(|| status.batch.unwrap_or(Batch { since: draft.now, ..Batch::default() }));
        if !wanted.is_empty() && !self.is_asked(&wanted) {
            if let Some(stable) = stable_name.filter(|stable| {
                wanted.iter().all(|share| share.revision.as_ref().is_some_and(|name| name != stable))
                    && draft.status.is_releasing()
            }) {
                draft.warn(Reason::StableLost, format!("stable's Revision {stable} has failed or is gone, so the new version gets all the traffic before its gates"));
            }
            // It goes first: a rollback's first write takes its traffic away.
            draft.step.writes.insert(0, rollout::Write::Knative(Write::Route(wanted)));
        } else if let Some(revision) = self.blocking_tag(&draft.status).filter(|_| !self.is_in_force(&wanted)) {
            let why = "since Knative changes no route while it names a Revision that cannot serve";
            draft.warn(Reason::RouteReset, format!("your tag on {revision} is removed, {why}"));
            draft.step.writes.insert(0, rollout::Write::Knative(Write::Untag(revision.into())));
        }
        // The message of a rollback stays for as long as its template does.
        let status = &draft.status;
        let rolled_back_to = status
            .stable_number()
            .filter(|_| status.activity == rollout::Activity::Resting && status.last_rollback.is_some());
        if let Some(why) = rolled_back_to.and_then(|stable| self.why_unready(&status.revision_names, stable)) {
            draft.add_to_message(&why);
        }
        let stable = named::name_of(&draft.status, draft.status.stable.as_ref());
        self.keep_revisions(draft, stable.as_deref());
    }

    fn problem(&self, seen: &Observed, _: &Target, _: u32, _: &Plan) -> Option<Problem> {
        unsupported(&seen.target_name, &self.rollout)
    }

    fn standing(&self, draft: &mut Draft, target: &Target, plan: &Plan, release: &mut Release) -> Standing {
        if let Some(message) = checks::schedule::awaited(draft, release) {
            return Standing::Checking(message);
        }
        let (status, deadline) = (&draft.status, target.deadline);
        let share = goal::planned_traffic(status, target);
        let unready = status.canary_number().and_then(|canary| self.why_unready(&status.revision_names, canary));
        let wanted = self.wanted(status, share);
        let has_its_share = self.is_in_force(&wanted) && wanted.last().map(|canary| canary.percent) >= share;
        if unready.is_none() && has_its_share {
            if plan.gates.iter().any(|gate| gate.warm_up > Span::ZERO) {
                release.warm_from.get_or_insert(draft.now);
            }
            return Standing::InPlace;
        }
        let delay = self.delay(&wanted);
        match (is_overdue(draft, target), unready) {
            (true, Some(why)) => Standing::Late(format!("the new version was not ready within {deadline}: {why}")),
            (true, None) => Standing::Late(format!("the traffic did not follow within {deadline}: {delay}")),
            (false, Some(message)) if release.has_served => Standing::Unsteady { message, out_now: true },
            (false, Some(message)) => Standing::Moving(message),
            (false, None) => Standing::Routing(delay),
        }
    }

    fn serves(&self, seen: &Observed, revision: &rollout::Revision) -> Option<bool> {
        Some(self.weights().contains_key(RevisionName::of(&seen.status.revision_names, revision.number)?))
    }

    fn is_met(&self, status: &Status, _: &[Set]) -> bool {
        self.is_in_force(&self.wanted(status, None))
    }

    fn describe(&self, draft: &Draft, _: &[Set]) -> String {
        let status = &draft.status;
        let unready = status.stable_number().and_then(|stable| {
            RevisionName::of(&status.revision_names, stable).and(self.why_unready(&status.revision_names, stable))
        });
        unready.unwrap_or_else(|| self.delay(&self.wanted(status, None)))
    }

    fn say_at_rest(&self, draft: &mut Draft, target: &Target, sets: &[Set]) {
        let (seen, status) = (draft.seen, &draft.status);
        let Some((stable, name)) = status.stable_number().zip(named::name_of(status, status.stable.as_ref())) else {
            return;
        };
        match self.why_unready(&status.revision_names, stable) {
            Some(why) => draft.say(State::Healthy, Reason::PodsNotReady, why),
            None if self.is_met(status, sets) => draft.say(
                State::Healthy,
                Reason::Ready,
                format!("{} has all the traffic, as the Revision {name}", seen.workload(stable)),
            ),
            None => {
                settle::say_moving(draft, target, sets, State::Progressing, Reason::MovingTraffic, "routing to stable")
            }
        }
    }

    fn shares(&self, draft: &Draft) -> Vec<(u32, Option<u32>)> {
        let share =
            |(name, percent)| Some((percent, Some(RevisionName::revision_of(&draft.status.revision_names, name)?)));
        self.weights().into_iter().filter_map(share).collect()
    }

    /// Knative gives each Revision a Service, which wakes it from zero if the host is written in full.
    fn own_host(&self, seen: &Observed, revision: u32) -> Option<Result<String, String>> {
        let host = || format!("{}.{}", seen.status.workload(&seen.target_name, revision), self.rollout.domain);
        Some(self.why_unready(&seen.status.revision_names, revision).map_or_else(|| Ok(host()), Err))
    }
}
