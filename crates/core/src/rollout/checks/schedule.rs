//! Says which checks are due, and what a release must still wait for.

use super::{Listing, describe, tell};
use crate::rollout::{Activity, Draft, Status, Target};
use haldane_api::{Check, CheckState, CheckStatus, Plan, Reason, Release, When};
use haldane_base::{Span, names};

/// Load that ends at once is not started again more often than this.
const RESTART_DELAY: Span = Span::secs(10);

/// How the release stands, as far as its checks depend on that.
#[derive(Clone, Copy)]
pub struct Moment {
    /// The plan is valid, and nothing has paused the release.
    pub may_advance: bool,
    /// The budget has room for a canary.
    pub has_room: bool,
    /// The phase has its pods and its traffic.
    pub is_at_split: bool,
}

/// The checks of a release that starts, and the first that its pods wait for.
pub fn start(plan: &Plan, revision: u32) -> (Vec<CheckStatus>, Option<When>) {
    let waits = plan.checks.iter().any(|check| check.when <= When::BeforeTraffic);
    (plan.checks.iter().map(|check| waiting(check, revision)).collect(), waits.then_some(When::BeforeRelease))
}

fn waiting(check: &Check, revision: u32) -> CheckStatus {
    CheckStatus {
        name: check.name.clone(),
        when: check.when,
        revision,
        advisory: check.advisory,
        ..CheckStatus::default()
    }
}

fn is_late(check: &Check, release: &Release) -> bool {
    check.when <= When::BeforeTraffic && release.awaits.is_none_or(|awaited| check.when < awaited)
}

/// A gate that was added after its moment, as by a deploy that applies the Canary last. The release starts again for it.
pub fn missed<'a>(plan: &'a Plan, status: &Status) -> Option<&'a Check> {
    let release = status.progress().filter(|release| !release.skip_all)?;
    let has_run =
        |check: &Check| status.checks.iter().any(|known| known.is_of(check) && known.state != CheckState::Skipped);
    plan.checks.iter().find(|check| !check.advisory && is_late(check, release) && !has_run(check))
}

/// Follows an edit. A check that has begun goes on as it was.
pub fn follow_edits(draft: &mut Draft, plan: &Plan, release: &Release) {
    let (revision, mut before) =
        (draft.status.canary_number().unwrap_or_default(), std::mem::take(&mut draft.status.checks));
    for check in &plan.checks {
        draft.status.checks.push(match before.iter().position(|known| known.is_of(check)) {
            Some(index) => CheckStatus { advisory: check.advisory, ..before.swap_remove(index) },
            None if is_late(check, release) => CheckStatus {
                state: CheckState::Skipped,
                message: "it was added after its moment".into(),
                ..waiting(check, revision)
            },
            None => waiting(check, revision),
        });
    }
}

/// Sets back the checks that last ran in another phase, and ends those that a person has skipped. A migration is no gate
/// to skip, unless the release goes back to a version that has had it.
pub fn follow_skips(draft: &mut Draft, release: &mut Release) {
    let (is_new_phase, phase) = (!release.phase.has_own_checks, draft.status.phase());
    let mut checks = std::mem::take(&mut draft.status.checks);
    for check in &mut checks {
        let is_in_phase = planned(draft, check).zip(phase).is_none_or(|(planned, phase)| planned.is_in_phase(phase));
        release.phase.has_own_checks |= check.when == When::EachPhase;
        if check.when == When::EachPhase && is_in_phase && (is_new_phase || check.phase != phase) {
            (check.state, check.message) = (CheckState::Waiting, String::new());
        }
        let is_skipped = match check.when {
            When::BeforeRelease => release.skip_all && release.trusted && check.state == CheckState::Waiting,
            When::BeforeTraffic | When::Throughout => release.skip_all,
            When::EachPhase => release.skip_all || release.phase.skipped,
            When::AfterPromotion | When::AfterRollback => false,
        };
        if is_skipped && check.state.is_unfinished() {
            (check.state, check.phase, check.message) = (CheckState::Skipped, phase, "a person skipped it".into());
        }
    }
    draft.status.checks = checks;
}

/// Goes on from the checks before the release to those before traffic, and from those to the first phase.
pub fn end_waits(draft: &mut Draft, release: &mut Release) {
    let is_done = |when| draft.status.checks.iter().all(|check| check.when != when || !check.state.is_unfinished());
    if release.awaits == Some(When::BeforeRelease) && is_done(When::BeforeRelease) {
        release.awaits = Some(When::BeforeTraffic);
    }
    // The canary's first batch needs the room of the preview pod.
    let preview = names::preview(&draft.seen.name, draft.status.canary_number().unwrap_or_default());
    let has_preview = match &draft.seen.check_objects {
        Listing::Listed(objects) => objects.has_preview(&preview),
        Listing::Unlisted => draft.status.has_check_objects,
        Listing::Failed(_) => false,
    };
    if release.awaits == Some(When::BeforeTraffic) && is_done(When::BeforeTraffic) && !has_preview {
        (release.awaits, draft.status.batch) = (None, None);
    }
}

/// Begins the running release's checks that are due, and calls off those that have no pods left to call.
pub fn begin_due(draft: &mut Draft, target: &Target, release: &Release, moment: Moment) {
    let (seen, phase) = (draft.seen, draft.status.phase().unwrap_or_default());
    let serves = draft.status.live_canary(seen).and_then(|canary| seen.driver().serves(seen, canary)) == Some(true);
    let mut checks = std::mem::take(&mut draft.status.checks);
    for check in checks.iter_mut().filter(|check| check.when.gates() && check.state.is_unfinished()) {
        let planned = planned(draft, check);
        let is_elsewhere = planned.is_some_and(|planned| !planned.is_in_phase(phase));
        if (is_elsewhere || !moment.has_room) && check.when != When::BeforeRelease {
            (check.state, check.message) = (CheckState::Waiting, String::new());
        }
        let Some(planned) = planned.filter(|_| check.state == CheckState::Waiting && moment.has_room && !is_elsewhere)
        else {
            continue;
        };
        let is_due = match check.when {
            When::EachPhase => moment.may_advance && moment.is_at_split,
            When::Throughout => serves && check.started_at.is_none_or(|last| draft.reached(last + RESTART_DELAY)),
            when if release.awaits != Some(when) || !moment.may_advance => false,
            When::BeforeTraffic if seen.kind().moves_pods() => is_stable_alone(draft, target),
            _ => true,
        };
        if is_due {
            begin(draft, check, planned, Some(phase).filter(|_| release.awaits.is_none()));
        }
    }
    draft.status.checks = checks;
}

/// An earlier canary needs the surge to leave, and a preview pod would take it. A stable that is broken must not keep its fix out.
fn is_stable_alone(draft: &mut Draft, target: &Target) -> bool {
    let (status, batch) = (&draft.status, draft.status.batch);
    let mut others = draft.seen.revisions.iter().filter(|live| Some(live.number) != status.stable_number());
    (others.all(|live| live.pods.is_empty()) && target.pods.is_empty())
        || batch.is_some_and(|batch| draft.reached(batch.since + Span(target.deadline.0 / 2)))
}

/// What a release whose canary may have no pod yet waits for, in words.
pub fn awaited(draft: &Draft, release: &Release) -> Option<String> {
    let when = release.awaits?;
    let check = draft.status.checks.iter().find(|check| check.when == when && check.state.is_unfinished());
    let lead = if when == When::BeforeRelease { "before any new pod" } else { "before any traffic" };
    Some(check.map_or("removing the pod that was checked".into(), |check| format!("{lead}, {}", describe(check))))
}

/// Why a check keeps a phase's gate shut.
pub struct Unmet {
    pub message: String,
    /// No timeout of the check's own will end that, so the hold limit must.
    pub is_endless: bool,
}

/// The first check that keeps this phase's gate shut. With no metric to watch it, load is evidence only once a Job of it has completed.
pub fn unmet(draft: &Draft, release: &Release) -> Option<Unmet> {
    let (seen, status, phase) = (draft.seen, &draft.status, draft.status.phase()?);
    if let Some(check) = seen.plan.as_ref().ok().and_then(|plan| missed(plan, status)) {
        let message = format!("the check {} has not run, and the release must start again for it", check.name);
        return Some(Unmet { message, is_endless: true });
    }
    let (has_metric, is_followed) =
        (status.metrics.iter().any(|metric| !metric.advisory), matches!(seen.check_objects, Listing::Listed(_)));
    let why = |check: &CheckStatus| match check.when {
        _ if !check.state.is_unfinished() || planned(draft, check).is_some_and(|it| !it.is_in_phase(phase)) => None,
        When::EachPhase => Some(describe(check)),
        When::Throughout if check.advisory || release.phase.skipped => None,
        When::Throughout if !is_followed || (check.state != CheckState::Running && check.completed_at.is_none()) => {
            Some(describe(check))
        }
        When::Throughout if !has_metric && check.completed_at <= release.phase.split_at => {
            Some(format!("no metric gates this phase, so it waits for a Job of the check {} to complete", check.name))
        }
        _ => None,
    };
    status
        .checks
        .iter()
        .find_map(|check| Some(Unmet { message: why(check)?, is_endless: check.when == When::Throughout }))
}

/// The checks that have passed for this phase, as a part of its evidence.
pub fn evidence(draft: &Draft) -> String {
    let is_evidence = |check: &&CheckStatus| check.state == CheckState::Passed || check.completed_at.is_some();
    let passed = draft.status.checks.iter().filter(is_evidence);
    passed.map(|check| format!("; the check {} passed", check.name)).collect()
}

/// Once the release has an outcome: ends the checks that gated it, and begins those that follow it when its pods are at rest.
pub fn follow_outcome(draft: &mut Draft) {
    if draft.status.is_releasing() {
        return;
    }
    let mut checks = std::mem::take(&mut draft.status.checks);
    checks.retain_mut(|check| {
        let (seen, status) = (draft.seen, &draft.status);
        let is_promoted = status.stable_number() == Some(check.revision);
        let is_its_outcome = is_promoted == (check.when == When::AfterPromotion);
        let is_wanted = is_its_outcome && !seen.deleting && (seen.plan.is_err() || planned(draft, check).is_some());
        match (check.state, check.when) {
            (CheckState::Waiting, When::Throughout) if check.job.is_some() => check.state = CheckState::Stopped,
            (CheckState::Waiting, when) if when.gates() => check.state = CheckState::Skipped,
            (CheckState::Waiting, _) if !is_wanted => return false,
            (CheckState::Waiting, _)
                if status.activity == Activity::Resting
                    && let Some(planned) = planned(draft, check) =>
            {
                begin(draft, check, planned, None);
            }
            // Stopping a migration halfway could do more harm than its end.
            (CheckState::Starting | CheckState::Running, When::BeforeRelease) => {}
            (state, when) if state.is_active() && (when.gates() || (when == When::AfterPromotion && !is_promoted)) => {
                (check.state, check.ended_at, check.message) = (CheckState::Stopped, Some(draft.now), String::new());
            }
            _ => {}
        }
        true
    });
    draft.status.checks = checks;
}

/// Adds the checks that outlast their release, or that failed and decided nothing, to the message.
pub fn add_to_message(draft: &mut Draft) {
    let is_releasing = draft.status.is_releasing();
    let is_news = |check: &&CheckStatus| match check.state {
        CheckState::Failed => check.advisory || !check.when.gates(),
        state => state.is_active() && (!is_releasing || (check.when == When::Throughout && !check.message.is_empty())),
    };
    for news in Vec::from_iter(draft.status.checks.iter().filter(is_news).map(describe)) {
        if draft.headline.as_ref().is_some_and(|said| !said.message.contains(&news)) {
            draft.add_to_message(&news);
        }
    }
}

fn planned<'a>(draft: &Draft<'a>, check: &CheckStatus) -> Option<&'a Check> {
    draft.seen.plan.as_ref().ok()?.checks.iter().find(|planned| check.is_of(planned))
}

fn begin(draft: &mut Draft, check: &mut CheckStatus, planned: &Check, phase: Option<u32>) {
    let seed = format!("{} {}", draft.now, check.job.as_deref().unwrap_or_default());
    let job = names::check_job(&draft.seen.name, check.revision, &check.name, &seed);
    if check.when != When::Throughout || check.job.is_none() {
        tell(
            draft,
            check,
            Reason::CheckStarted,
            format!("the check {} ({}) runs as the Job {job}", check.name, check.when),
        );
    }
    (check.state, check.job, check.phase, check.message) = (CheckState::Pending, Some(job), phase, String::new());
    (check.started_at, check.ended_at, check.timeout, check.lost_preview) =
        (Some(draft.now), None, planned.timeout, false);
}
