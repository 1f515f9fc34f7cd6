//! Makes the Jobs and the Services that checks need, and removes those that they no longer do.

use super::{Job, LOG_TIME, Listing, Objects, Write, leak, service_of};
use crate::rollout::{self, Draft, Observed, Status, Target, goal};
use haldane_api::{CheckState, CheckStatus, When};
use haldane_base::Span;
use haldane_base::names::PREVIEW_SUFFIX;

/// How long a ready pod takes to be reached through its Service, on every node.
const SETTLING: Span = Span::secs(2);
/// A Job that has no pod by then is asked why.
const POD_TIME: Span = Span::secs(5);
const MAX_COPIED_SERVICES: usize = 8;

/// Adds the writes that are due, and notes whether anything is left to watch.
pub fn converge(draft: &mut Draft) {
    let (seen, checks) = (draft.seen, draft.status.checks.clone());
    let services = wanted_services(draft);
    let mut keeps_log = |check: &&CheckStatus| {
        check.state == CheckState::Failed && check.ended_at.is_some_and(|at| !draft.reached(at + LOG_TIME))
    };
    let kept = Vec::from_iter(checks.iter().filter(|check| check.state.is_active() || keeps_log(check)));
    let mut writes = Vec::new();
    if let Listing::Listed(objects) = &seen.check_objects {
        let is_spent = |(name, job): &(&String, &Job)| {
            let is_its = |check: &&CheckStatus| check.job.as_ref() == Some(name);

            let is_for_the_trial = matches!(job.when, When::BeforeTraffic | When::EachPhase | When::Throughout);
            let is_done = match &job.ending {
                // Kubernetes ends any other at its deadline.
                None => is_for_the_trial,
                Some(ending) => ending.is_ok() && job.when == When::Throughout,
            };
            is_done && !kept.iter().any(is_its)
        };
        writes.extend(objects.jobs.iter().filter(is_spent).map(|(name, _)| Write::DeleteJob(name.clone())));
        let is_unwanted = |name: &&String| services.iter().all(|(wanted, _)| wanted != *name);
        writes.extend(objects.services.iter().filter(is_unwanted).cloned().map(Write::DeleteService));
        writes.extend(services.iter().filter_map(|(name, check)| make_service(draft, objects, name, check)));
        writes.extend(checks.iter().filter_map(|check| make_job(draft, objects, check)));
    }
    // A status that is made anew knows nothing of what the last one left.
    let is_new = seen.status.stable.is_none() && draft.status.stable.is_some();
    let has_checks = seen.plan.as_ref().is_ok_and(|plan| !plan.checks.is_empty());
    let may_have_any = draft.status.has_check_objects || (is_new && (has_checks || !seen.runs.is_empty()));
    let is_unknown = match seen.check_objects {
        Listing::Listed(_) => false,
        Listing::Unlisted => may_have_any,
        // A controller that may not list Jobs must not go on asking for a Canary that has no checks.
        Listing::Failed(_) => may_have_any && (has_checks || !checks.is_empty()),
    };
    draft.status.has_check_objects = !(kept.is_empty() && services.is_empty() && writes.is_empty())
        || is_unknown
        || has_preview(seen)
        || migrations(seen).next().is_some();
    draft.step.writes.extend(writes.into_iter().map(rollout::Write::Check));
}

/// The preview pods that exist or are about to. They take room that the batches would have.
pub fn preview_pods(seen: &Observed, status: &Status) -> u32 {
    let is_due = status.checks.iter().any(|check| check.when == When::BeforeTraffic && check.state.is_active());
    (is_due || has_preview(seen)).into()
}

fn has_preview(seen: &Observed) -> bool {
    let Listing::Listed(objects) = &seen.check_objects else { return false };
    objects
        .services
        .iter()
        .chain(objects.pods.values().map(|pod| &pod.owner))
        .any(|name| name.ends_with(PREVIEW_SUFFIX))
}

/// The Jobs before a release whose pods have yet to stop.
fn migrations(seen: &Observed) -> impl Iterator<Item = &String> {
    let jobs = if let Listing::Listed(objects) = &seen.check_objects { Some(&objects.jobs) } else { None };
    jobs.into_iter()
        .flatten()
        .filter(|(_, job)| job.when == When::BeforeRelease && !job.has_stopped)
        .map(|(name, _)| name)
}

/// One of an earlier release. Two migrations must not run at once.
pub(super) fn earlier_migration(seen: &Observed) -> Option<&String> {
    migrations(seen).find(|name| seen.status.checks.iter().all(|check| check.job.as_ref() != Some(name)))
}

/// Whether a migration may be running, which would go with its run if that were pruned.
pub fn may_be_migrating(seen: &Observed) -> bool {
    migrations(seen).next().is_some() || (seen.status.has_check_objects && seen.check_objects == Listing::Unlisted)
}

/// Each with a check that needs it. The canary's is made as its first pods start, so that it is in force when they are ready.
fn wanted_services(draft: &Draft) -> Vec<(String, CheckStatus)> {
    let (seen, status) = (draft.seen, &draft.status);
    let Some(target) = &seen.target else { return Vec::new() };
    let needs_one = |check: &&CheckStatus| match check.when {
        _ if seen.own_host(check.revision).is_some() => false,
        When::BeforeTraffic => check.state.is_active() && leak(seen, target).is_none(),
        when => when.calls_the_canary() && (status.is_releasing() || check.state.is_unfinished()),
    };
    let mut wanted = Vec::from_iter(
        status.checks.iter().filter(needs_one).map(|check| (service_of(&seen.name, check), check.clone())),
    );
    wanted.sort_by(|(one, _), (other, _)| one.cmp(other));
    wanted.dedup_by(|(one, _), (other, _)| one == other);
    wanted
}

/// Its run will own what is made, and its stored template has the images.
fn has_owner(seen: &Observed, check: &CheckStatus) -> bool {
    seen.runs.contains(&check.revision) && seen.archive.contains_key(&check.revision)
}

fn make_service(draft: &Draft, objects: &Objects, name: &str, check: &CheckStatus) -> Option<Write> {
    let (seen, status, is_preview) = (draft.seen, &draft.status, check.when == When::BeforeTraffic);
    let (revision, target) = (seen.revision(check.revision).filter(|_| has_owner(seen, check))?, seen.target.as_ref()?);
    let is_due = match objects.services.contains(name) {
        true => is_preview && objects.pods_of(name).next().is_none(),
        false if is_preview => {
            has_room_for_preview(seen, status, target) && draft.step.writes.iter().all(|write| write.scaled().is_none())
        }
        // In place, a canary with no pod may yet get another ReplicaSet.
        false => revision.pods.replicas > 0,
    };
    let sides = || status.live_stable(seen).into_iter().chain([revision]);
    let leading_here = seen.services.iter().filter(|service| sides().any(|side| service.selects(side)));
    let mut like = Vec::from_iter(leading_here.map(|service| service.name.clone()));
    let main = seen.plan.as_ref().ok().and_then(|plan| plan.routed_service()).unwrap_or(seen.target_name.clone());
    like.sort_by_key(|name| *name != main);
    like.truncate(MAX_COPIED_SERVICES);
    is_due.then(|| Write::MakeService { name: name.into(), revision: check.revision, like, is_preview })
}

/// It counts as surge, and is the one pod too many where there is none.
fn has_room_for_preview(seen: &Observed, status: &Status, target: &Target) -> bool {
    let all = || seen.revisions.iter().map(|live| &live.pods).chain([&target.pods]);
    let pods = all().map(|pods| pods.replicas.max(pods.existing)).fold(0, u32::saturating_add);
    let ceiling = goal::limits(status, target).ceiling.max(status.budget.saturating_add(1));
    pods < ceiling && all().all(|pods| pods.current) && !has_preview(seen)
}

fn make_job(draft: &mut Draft, objects: &Objects, check: &CheckStatus) -> Option<Write> {
    let (seen, name, started_at) = (draft.seen, check.job.as_ref()?, check.started_at?);
    // The plan has the Job's spec.
    if seen.plan.is_err() || !has_owner(seen, check) {
        return None;
    }
    let service = service_of(&seen.name, check);
    let is_due = match (check.state, check.when) {
        (CheckState::Starting, _) => {
            let has_no_pod = objects.pods_of(name).next().is_none() && draft.reached(started_at + POD_TIME);
            return has_no_pod.then(|| Write::TryPod(name.clone()));
        }
        (CheckState::Pending, When::BeforeRelease) => {
            earlier_migration(seen).is_none() && draft.status.blackout.is_none()
        }
        (CheckState::Pending, When::AfterRollback) => true,
        (CheckState::Pending, _) if let Some(host) = seen.own_host(check.revision) => host.is_ok(),
        (CheckState::Pending, When::BeforeTraffic) => {
            let is_ready = objects.pods_of(&service).any(|pod| pod.are_containers_ready);
            is_ready && objects.services.contains(&service) && draft.reached(started_at + SETTLING)
        }
        (CheckState::Pending, _) => {
            let is_a_restart = check.completed_at.is_some();
            objects.services.contains(&service) && (is_a_restart || draft.reached(started_at + SETTLING))
        }
        _ => false,
    };
    is_due.then(|| Write::MakeJob(name.clone()))
}
