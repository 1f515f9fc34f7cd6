//! Follows each check that has begun to its result. It needs no plan, so it goes on after a bad edit.

use super::objects::earlier_migration;
use super::{DEFAULT_TIMEOUT, Listing, Objects, describe, service_of, tell};
use crate::rollout::{Draft, report};
use haldane_api::{CheckState, CheckStatus, Reason, When};
use haldane_base::Span;

/// Brings the active checks up to date with their Jobs and their clocks.
pub fn follow(draft: &mut Draft) {
    let mut checks = std::mem::take(&mut draft.status.checks);
    for check in checks.iter_mut().filter(|check| check.state.is_active()) {
        follow_one(draft, check);
        report::clip(&mut check.message);
    }
    draft.status.checks = checks;
}

/// Why the running release must roll back, if a check says so.
pub fn failure(draft: &Draft) -> Option<String> {
    let is_fatal = |check: &&CheckStatus| check.state == CheckState::Failed && check.when.gates() && !check.advisory;
    draft.status.checks.iter().find(is_fatal).map(describe)
}

fn follow_one(draft: &mut Draft, check: &mut CheckStatus) {
    let (seen, withheld) = (draft.seen, why_withheld(draft, check));
    if check.state == CheckState::Pending {
        // A time in which its Job may not be made is not the check's. Nor is the controller's downtime, though restarts must not put a failure off for ever.
        let start = check.started_at.unwrap_or(draft.now);
        let is_excused =
            check.message.is_empty() || start + check.timeout.unwrap_or(DEFAULT_TIMEOUT) <= seen.running_since;
        check.started_at = withheld.is_none().then(|| if is_excused { start.max(seen.running_since) } else { start });
    }
    match &seen.check_objects {
        Listing::Unlisted => return,
        Listing::Failed(why) => check.message = format!("its Job cannot be followed: {why}"),
        Listing::Listed(objects) => match follow_job(draft, check, objects, withheld) {
            Some(Ok(())) => return pass(draft, check),
            Some(Err(why)) => return fail(draft, check, why),
            None => {}
        },
    }
    let is_endless = check.when == When::Throughout && check.state == CheckState::Running;
    let Some(timeout) = check.timeout.or((!is_endless).then_some(DEFAULT_TIMEOUT)) else { return };
    if check.started_at.is_some_and(|start| draft.reached(start + timeout)) {
        let verb = if check.state == CheckState::Running { "end" } else { "start" };
        let cause = if check.message.is_empty() { String::new() } else { format!(": {}", check.message) };
        fail(draft, check, format!("it did not {verb} within {timeout}{cause}"));
    }
}

/// Gives the check's result if it has one, and else notes how far it has come.
fn follow_job(
    draft: &Draft,
    check: &mut CheckStatus,
    objects: &Objects,
    withheld: Option<String>,
) -> Option<Result<(), String>> {
    let (name, service) = (check.job.clone().unwrap_or_default(), service_of(&draft.seen.name, check));
    if objects.pods_of(&service).any(|pod| pod.awaits_a_load_balancer) {
        return Some(Err(
            "a cloud load balancer would call the new version's pod, though it is not ready: use `when: EachPhase`"
                .into(),
        ));
    }
    let Some(job) = objects.jobs.get(&name) else {
        if check.state != CheckState::Pending {
            return Some(Err(format!("its Job {name} was deleted")));
        }
        check.message = withheld.unwrap_or_else(|| why_pending(draft, check, objects));
        return None;
    };
    let has_preview = check.when == When::BeforeTraffic && draft.seen.own_host(check.revision).is_none();
    check.lost_preview |= has_preview && !objects.pods_of(&service).any(|pod| pod.are_containers_ready);
    let pods = || objects.pods_of(&name);
    let trouble = pods().find_map(|pod| pod.trouble.clone());
    if let Some(ending) = &job.ending {
        let gone = if pods().next().is_none() { "its pod was deleted or evicted: " } else { "" };
        return Some(ending.clone().map_err(|why| trouble.unwrap_or(format!("{gone}{why}"))));
    }
    let has_run = !job.is_suspended && (check.state == CheckState::Running || pods().any(|pod| pod.has_run));
    check.state = if has_run { CheckState::Running } else { CheckState::Starting };
    check.started_at.get_or_insert(draft.now);
    let suspension = job.is_suspended.then(|| "something has suspended its Job".into());
    let refusal = draft.seen.check_failures.get(&name).map(|why| format!("its pod is refused: {why}"));
    check.message = suspension.or(trouble).or(refusal).unwrap_or_default();
    None
}

/// Why haldane itself keeps a check's Job from being made.
fn why_withheld(draft: &Draft, check: &CheckStatus) -> Option<String> {
    let seen = draft.seen;
    match check.when {
        _ if seen.plan.is_err() => Some("the Canary is invalid".into()),
        When::BeforeRelease if seen.status.blackout.is_some() => Some("it waits as its release does".into()),
        When::BeforeRelease => {
            earlier_migration(seen).map(|job| format!("the Job {job} of an earlier release is still running"))
        }
        _ => None,
    }
}

/// What its Job waits for, unless it is about to be made.
fn why_pending(draft: &Draft, check: &CheckStatus, objects: &Objects) -> String {
    let (seen, service) = (draft.seen, service_of(&draft.seen.name, check));
    let refusal = |name: &String| seen.check_failures.get(name);
    if let Some(why) = check.job.as_ref().and_then(refusal) {
        return format!("its Job cannot be made: {why}");
    }
    let preview = objects.pods_of(&service).next();
    match check.when {
        _ if let Some(host) = seen.own_host(check.revision) => host.err().unwrap_or_default(),
        _ if let Some(why) = refusal(&service) => format!("{service} cannot be made: {why}"),

        When::BeforeTraffic if preview.is_none_or(|pod| !pod.are_containers_ready) => match preview {
            Some(pod) => format!(
                "the new version's pod is not ready{}",
                pod.trouble.as_ref().map(|why| format!(": {why}")).unwrap_or_default()
            ),
            None if objects.services.contains(&service) => "the new version's pod does not exist yet".into(),
            None => "the new version's pod waits for room".into(),
        },
        _ => String::new(),
    }
}

fn pass(draft: &mut Draft, check: &mut CheckStatus) {
    (check.ended_at, check.message) = (Some(draft.now), String::new());
    if check.when == When::Throughout {
        return (check.state, check.completed_at) = (CheckState::Waiting, Some(draft.now));
    }
    check.state = CheckState::Passed;
    let took = check.started_at.map_or(Span::ZERO, |start| draft.now - start).rounded();
    tell(draft, check, Reason::CheckPassed, format!("the check {} passed in {took}", check.name));
}

/// One that rolls the release back is told of by that.
fn fail(draft: &mut Draft, check: &mut CheckStatus, why: String) {
    (check.state, check.ended_at, check.message) = (CheckState::Failed, Some(draft.now), why);
    if check.lost_preview {
        check.message += ", and meanwhile the new version's pod was deleted, evicted or not ready";
    }
    if check.advisory || !draft.status.is_releasing() {
        tell(draft, check, Reason::CheckFailed, format!("{}; that decides nothing", describe(check)));
    }
}
