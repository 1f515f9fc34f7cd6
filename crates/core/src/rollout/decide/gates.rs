//! A running release: counts the readings, then advances, holds or rolls back.

use std::sync::Arc;

use super::pods::{self, Standing};
use super::readings::{self, subject};
use super::versions::{promote, roll_back};
use super::{edits, restarts};
use crate::analysis::{self, Assessment, Reading, Stage, retrial};
use crate::rollout::checks::{results, schedule};
use crate::rollout::{Activity, Draft, Observed, PodList, Revision, Target, goal};
use haldane_api::{Finding, MetricStatus, OnHoldLimit, Phase, Plan, Reason, Release, State, Verdict};
use haldane_base::counted;

enum Ruling {
    Stay,
    Advance(String),
    RollBack(Reason, String),
}

/// The phase as it stands in this step.
struct RunningPhase {
    plan: Arc<Plan>,
    phase: Phase,
    release: Release,
    valid: bool,
    /// A Service selects stable's pods and not the canary's, or the pods cannot be listed.
    obstacle: Option<(Reason, String)>,
    /// A metric that cannot tell the sides apart.
    look_alike: Option<String>,
    /// A Freeze or the windows hold it.
    blackout: Option<(Reason, String)>,
}

/// Takes the running release one step on. While `valid` is false, or in a `blackout`, it can only hold or roll back.
pub fn run(draft: &mut Draft, target: &Target, valid: bool, blackout: Option<(Reason, String)>) {
    let fits = |plan: &&Arc<Plan>| draft.status.plan().is_none_or(|old| old.routes_like(plan));
    let latest = draft.seen.plan.as_ref().ok().filter(fits);
    if let Some(plan) = latest {
        edits::apply(draft, plan);
    }
    let Some(mut running) = running_phase(draft, valid && latest.is_some() && blackout.is_none(), blackout) else {
        return roll_back(draft, Reason::StatusLost, "the status no longer holds its plan".into());
    };
    // An edit or a new phase in the same step must not wipe a failure out.
    let failed = results::failure(draft);
    update_checks(draft, latest, &mut running.release);
    if let Some(why) = results::failure(draft).or(failed) {
        return roll_back(draft, Reason::CheckFailed, why);
    }
    let standing = draft.seen.driver().standing(draft, target, &running.plan, &mut running.release);
    let moment = schedule::Moment {
        may_advance: running.valid && !running.release.paused,
        has_room: !matches!(standing, Standing::NoRoom),
        is_at_split: matches!(standing, Standing::InPlace),
    };
    let stage = count_readings(draft, &mut running, &standing);
    retry(draft, &running);
    tell_of_advisory_metrics(draft);
    tell_of_thin_traffic(draft);
    let assessment = assess(draft, &running, &stage);
    schedule::begin_due(draft, target, &running.release, moment);
    let restarts = restarts::follow(draft, running.plan.max_restarts, &mut running.release);
    let ruling = rule_on_restarts(draft, target, &mut running, restarts, standing, assessment);
    name_the_quick_way_back(draft, &running.release);
    if let Some(release) = draft.status.release_mut() {
        release.progress = running.release;
    }
    match ruling {
        Ruling::Stay if moment.has_room => readings::request(draft, target, &running.plan),
        Ruling::Stay => {}
        Ruling::Advance(evidence) => advance(draft, target, latest.unwrap_or(&running.plan), &evidence),
        Ruling::RollBack(reason, message) => roll_back(draft, reason, message),
    }
}

/// The goal that the pods are measured against depends on what the release still awaits.
fn update_checks(draft: &mut Draft, plan: Option<&Arc<Plan>>, release: &mut Release) {
    if let Some(plan) = plan {
        schedule::follow_edits(draft, plan, release);
    }
    schedule::follow_skips(draft, release);
    schedule::end_waits(draft, release);
    if let Some(stored) = draft.status.release_mut() {
        stored.progress.awaits = release.awaits;
    }
}

/// Whoever goes back one version may be in a hurry.
fn name_the_quick_way_back(draft: &mut Draft, release: &Release) {
    let waits = draft.headline.as_ref().is_some_and(|said| {
        matches!(said.reason, Reason::ApprovalNeeded | Reason::MinDuration | Reason::Frozen | Reason::OutsideWindow)
    });
    let (seen, canary) = (draft.seen, draft.status.canary().map(|canary| &canary.hash));
    let earlier = seen.proven.iter().filter(|number| seen.archive.get(number) == canary).max();
    if let Some(number) = earlier.filter(|_| waits && release.trusted && seen.lockstep.is_none()) {
        let command = format!("haldane rollback {} --to {number}", seen.name);
        draft.add_to_message(&format!("this version was stable before, and `{command}` goes back to it with no gate"));
    }
}

fn running_phase(draft: &mut Draft, valid: bool, blackout: Option<(Reason, String)>) -> Option<RunningPhase> {
    let (seen, now, status) = (draft.seen, draft.now, &draft.status);
    let (plan, phase) = (status.plan()?.clone(), status.current_phase()?);
    if !plan.gates.iter().map(|gate| &gate.name).eq(status.metrics.iter().map(|state| &state.name)) {
        return None;
    }
    let mut release = status.progress()?.clone();
    let sides = status.live_stable(seen).zip(status.live_canary(seen));
    let excluded = sides.and_then(|(stable, canary)| excluding_service(seen, stable, canary));
    let obstacle = excluded.map(|why| (Reason::ServiceExcludesCanary, why)).or_else(|| unlisted_pods(seen));
    let obstacle = obstacle.filter(|_| !is_skipped(&release));
    let look_alike = sides.filter(|_| !is_skipped(&release)).and_then(|(stable, canary)| {
        let subject = subject(seen, &plan, canary, Some(stable));
        plan.gates.iter().filter(|gate| !gate.advisory).find_map(|gate| analysis::sides_look_alike(gate, &subject))
    });
    let is_blocked = obstacle.is_some() || look_alike.is_some();
    // The hold limit counts from the end of a blackout.
    let blackout_ends = blackout.is_none() && seen.status.blackout.is_some();
    let since = release.phase.blocked_since.filter(|_| !blackout_ends);
    release.phase.blocked_since = is_blocked.then(|| since.unwrap_or(now));
    draft.status.release_mut()?.progress.phase.blocked_since = release.phase.blocked_since;
    Some(RunningPhase { plan, phase, release, valid, obstacle, look_alike, blackout })
}

fn unlisted_pods(seen: &Observed) -> Option<(Reason, String)> {
    let PodList::Failed(why) = &seen.pods else { return None };
    let cure = "The controller's role needs list and watch on pods";
    Some((Reason::PodsUnknown, format!("the pods cannot be listed, so a crash would go unseen: {why}. {cure}")))
}

fn is_skipped(release: &Release) -> bool {
    release.skip_all || release.phase.skipped
}

/// Promotion would leave such a Service with no pods.
pub fn excluding_service(seen: &Observed, stable: &Revision, canary: &Revision) -> Option<String> {
    seen.services.iter().find_map(|service| {
        let missing_from = |side: &Revision| service.selector.iter().find(|(key, value)| side.labels.get(key) != Some(value));
        let (key, value) = missing_from(canary).filter(|_| missing_from(stable).is_none())?;
        Some(format!(
            "the Service {} selects {key}={value}, which the pods of {} lack, so they would get no traffic: take that label out of its selector",
            service.name,
            seen.workload(canary.number)
        ))
    })
}

fn count_readings(draft: &mut Draft, running: &mut RunningPhase, standing: &Standing) -> Stage {
    let (seen, now) = (draft.seen, draft.now);
    let is_waiting = running.release.paused || awaits_approval(running) || running.blackout.is_some();
    let RunningPhase { plan, phase, release, .. } = running;
    if matches!(standing, Standing::NoRoom) {
        (release.phase.split_at, release.phase.unsteady_since) = (None, None);
    }
    let just_split = matches!(standing, Standing::InPlace) && release.phase.split_at.is_none();
    if just_split {
        release.phase.split_at = Some(now);
        release.warm_from = release.warm_from.map(|_| now);
    }
    let served_its_time = release.phase.split_at.is_some_and(|at| now >= at + phase.min_duration);
    let stage = Stage {
        phase: draft.status.phase().unwrap_or(1),
        at_split: release.phase.split_at.is_some() && !matches!(standing, Standing::Routing(_)),
        warm_from: release.warm_from,
        blocking: served_its_time && !is_waiting && running.valid && release.phase.blocked_since.is_none(),
        policed: release.phase.split_at.is_some() && !is_waiting,
        needs_coverage: true,
    };
    let Some(revision) = draft.status.canary_number() else { return stage };

    // Until a pod has been ready there is nothing to read, and a query with `or vector(0)` would breach.
    let serves = seen.revision(revision).and_then(|live| seen.driver().serves(seen, live));
    let had_served = release.has_served;
    release.has_served = serves.is_some_and(|serves| had_served || serves);
    let idle = matches!(standing, Standing::NoRoom) || !(had_served && release.has_served);
    let starts_window = just_split || (release.has_served && !had_served);
    let is_canarys =
        |reading: &&Reading| !reading.request.is_probe && reading.request.subject.canary.revision == Some(revision);
    for (gate, state) in plan.gates.iter().zip(&mut draft.status.metrics) {
        for reading in seen.readings.iter().filter(|reading| is_canarys(reading) && !idle) {
            // A reading that was taken before the split, or that leaves out a new pod, earns no pass.
            let is_early = just_split || reading.request.subject.canary.is_partial;
            let stage =
                if is_early { Stage { at_split: false, blocking: false, policed: false, ..stage } } else { stage };
            let record = analysis::record(gate, state, reading, &stage, now);
            // A window that stretches would leave that pod out for ever.
            if reading.request.subject.canary.is_partial && record.is_some() {
                analysis::new_window(state, reading.request.window.end);
            }
            draft.step.readings.extend(record.map(|record| (revision, record)));
        }
        if starts_window {
            analysis::new_window(state, now);
        }
        if matches!(standing, Standing::Unsteady { out_now: true, .. } | Standing::NoRoom) {
            analysis::clear_passes(state);
        }
        analysis::end_warm_up(gate, state, &stage, now);
    }
    for warm in plan.gates.iter().filter_map(|gate| stage.warm_at(gate)) {
        draft.reached(warm);
    }
    stage
}

fn retry(draft: &mut Draft, running: &RunningPhase) {
    let (seen, status) = (draft.seen, &mut draft.status);
    let has_retrial = running.plan.gates.iter().any(|gate| gate.retrial);
    let Some(canary) = status.live_canary(seen).filter(|_| has_retrial) else { return };
    let own_pods = seen.pods.listed().map(|pods| pods.iter().filter(|pod| pod.revision == canary.number));
    let all_pods = seen.revisions.iter().map(|live| live.pods.replicas).fold(0, u32::saturating_add);
    let pods = retrial::KnownPods {
        budget: Some(if seen.kind().moves_pods() { status.budget } else { all_pods }),
        canary_replicas: Some(canary.pods.replicas),
        nodes: own_pods.map(|pods| pods.map(|pod| (pod.name.as_str(), pod.node.as_deref())).collect()),
    };
    let is_canarys = |reading: &&Reading| reading.request.subject.canary.revision == Some(canary.number);
    let by_pod = Vec::from_iter(seen.readings.iter().filter(|it| it.request.is_by_pod).filter(is_canarys).cloned());
    if let Some((reason, message)) = retrial::retry(&running.plan, &mut status.metrics, &by_pod, &pods, draft.now) {
        draft.warn(reason, message);
    }
}

fn assess(draft: &Draft, running: &RunningPhase, stage: &Stage) -> Assessment {
    let metrics = &draft.status.metrics;
    let mut gating = metrics.iter().filter(|state| !state.advisory);
    let breaching =
        gating.any(|state| state.breaches > 0 || state.verdict == Some(Verdict::Breach) || retrial::has_begun(state));
    match analysis::assess(&running.plan, metrics, stage, draft.now) {
        failed @ Assessment::Failed(..) if !(running.release.skip_all && running.valid) => failed,
        _ if running.release.skip_all && running.release.trusted => {
            Assessment::Open("it was stable before, and its gates were skipped".into())
        }
        _ if is_skipped(&running.release) => Assessment::Open("the gate was skipped by `haldane promote`".into()),
        _ if running.release.trusted && !breaching => {
            Assessment::Open("it was stable before, and has no breach".into())
        }
        Assessment::Open(_) if metrics.iter().all(|state| state.advisory) => {
            Assessment::Open("no metric gates it".into())
        }
        assessment => assessment,
    }
}

/// Too many restarts overrule all but a rollback. Fewer are added to whatever else is said.
fn rule_on_restarts(
    draft: &mut Draft,
    target: &Target,
    running: &mut RunningPhase,
    restarts: restarts::Finding,
    standing: Standing,
    assessment: Assessment,
) -> Ruling {
    use restarts::Finding;
    let is_waived = running.release.skip_all && running.valid;
    let has_failed = matches!(standing, Standing::Late(_)) || matches!(assessment, Assessment::Failed(..));
    let (crashes, is_down) = match restarts {
        Finding::None => return rule(draft, running, standing, assessment),
        Finding::Failed(message) if !is_waived => return Ruling::RollBack(Reason::RestartLimit, message),
        Finding::Exceeded(message) if !is_waived && !has_failed => {
            draft.say(State::Holding, Reason::PodsCrashing, message);
            return Ruling::Stay;
        }
        Finding::Failed(message) | Finding::Exceeded(message) => (message, false),
        Finding::Tolerated { message, is_down } => (message, is_down),
    };
    match rule(draft, running, standing, assessment) {
        Ruling::Advance(evidence) => Ruling::Advance(format!("{evidence}; {crashes}")),
        Ruling::RollBack(reason, message) => Ruling::RollBack(reason, format!("{message}; {crashes}")),
        Ruling::Stay => {
            let Some(mut headline) = draft.headline.take() else { return Ruling::Stay };
            headline.message += &format!("; {crashes}");
            if is_down && matches!(headline.reason, Reason::MovingPods | Reason::PodsUnsteady) {
                (headline.state, headline.reason) = (State::Holding, Reason::PodsCrashing);
                let time_left = pods::time_left(draft, target, &running.release);
                headline.message.extend(time_left.map(|left| format!("; {left}")));
            }
            draft.headline = Some(headline);
            Ruling::Stay
        }
    }
}

/// The first row that fits applies.
fn rule(draft: &mut Draft, running: &mut RunningPhase, standing: Standing, assessment: Assessment) -> Ruling {
    let name = &draft.seen.name;
    match (standing, assessment) {
        (Standing::Late(message), _) => return Ruling::RollBack(Reason::DeadlineExceeded, message),
        (_, Assessment::Failed(reason, message)) => return Ruling::RollBack(reason, message),
        (Standing::NoRoom, _) => {
            let message = "the budget is 0 pods, so the release waits with its clocks stopped";
            draft.say(State::Holding, Reason::ZeroBudget, message);
        }
        (_, Assessment::Held(Reason::Breach, message)) => draft.say(State::Holding, Reason::Breach, message),
        _ if running.release.paused => {
            let resume = match draft.status.in_place.as_ref().is_some_and(|in_place| in_place.paused) {
                true => format!("kubectl rollout resume deployment/{}", draft.seen.target_name),
                false => format!("haldane resume {name}"),
            };
            let message = format!("paused; metrics still guard it. Run `{resume}`");
            draft.say(State::Paused, Reason::Paused, message);
        }
        _ if let Some((reason, message)) = running.blackout.clone() => draft.say(State::Paused, reason, message),
        (_, Assessment::AtLimit { message, enforced: true, doubt: None }) => {
            return Ruling::RollBack(Reason::HoldLimit, message);
        }
        (_, Assessment::Inconclusive(message)) => {
            let message = format!("{message}. Run `haldane promote {name}` or `haldane abort {name}`");
            draft.say_stalled(State::Holding, Reason::Inconclusive, message);
        }
        _ if let Some(look_alike) = &running.look_alike => {
            let apart = match running.plan.in_place {
                true => "Give each version's pods a value of their own".into(),
                false => format!("Set spec.revisionLabel and run `haldane abort {name}` and `haldane retry {name}`"),
            };
            let cure = format!("{apart}, or run `haldane promote {name}`");
            draft.say_stalled(State::Holding, Reason::SameQuery, format!("{look_alike}. {cure}"));
        }
        _ if let Some(obstacle) = running.obstacle.clone() => return hold_for_obstacle(draft, running, obstacle),
        (_, Assessment::AtLimit { message, doubt, .. }) => return at_limit(draft, running, message, doubt),
        (Standing::Unsteady { message, .. }, _) => draft.say(State::Holding, Reason::PodsUnsteady, message),
        (_, Assessment::Held(Reason::SharedOutage, message)) => {
            draft.say(State::Holding, Reason::SharedOutage, message)
        }
        (Standing::Checking(message), _) => draft.say(State::Progressing, Reason::Checking, message),
        (Standing::Moving(message), _) => draft.say(State::Progressing, Reason::MovingPods, message),
        (Standing::Routing(message), _) => draft.say(State::Progressing, Reason::MovingTraffic, message),
        (Standing::InPlace, Assessment::Open(_))
            if draft.seen.pods == PodList::Unlisted && !is_skipped(&running.release) =>
        {
            draft.say(State::Progressing, Reason::Analysing, "waiting for the list of pods");
        }
        (Standing::InPlace, Assessment::Open(evidence)) => return after_metrics(draft, running, evidence),
        (_, Assessment::Held(_, message) | Assessment::Gathering(_, message)) if awaits_approval(running) => {
            let message = format!("it waits for `haldane approve {name}`, and its gate has shut again: {message}");
            draft.say(State::AwaitingApproval, Reason::ApprovalNeeded, message);
        }
        (Standing::InPlace, Assessment::Held(reason, message)) => draft.say(State::Holding, reason, message),
        (Standing::InPlace, Assessment::Gathering(reason, message)) => draft.say(State::Progressing, reason, message),
    }
    Ruling::Stay
}

fn hold_for_obstacle(draft: &mut Draft, running: &mut RunningPhase, (reason, message): (Reason, String)) -> Ruling {
    let (limit, blocked_since) = (running.plan.hold_limit, running.release.phase.blocked_since);
    if blocked_since.is_some_and(|since| draft.reached(since.max(draft.seen.running_since) + limit)) {
        return at_limit(draft, running, format!("held for {limit}: {message}"), None);
    }
    draft.say(State::Holding, reason, message);
    Ruling::Stay
}

fn at_limit(draft: &mut Draft, running: &mut RunningPhase, message: String, doubt: Option<String>) -> Ruling {
    let at_limit = &mut running.release.phase.at_limit;
    *at_limit |= doubt.is_some() || running.plan.on_hold_limit == OnHoldLimit::Wait;
    if !*at_limit {
        return Ruling::RollBack(Reason::HoldLimit, message);
    }
    let (name, why) = (&draft.seen.name, doubt.map(|doubt| format!(". {doubt}")).unwrap_or_default());
    let message = format!("{message}{why}. Run `haldane promote {name}` or `haldane abort {name}`");
    draft.say_stalled(State::Holding, Reason::HoldLimit, message);
    Ruling::Stay
}

fn after_metrics(draft: &mut Draft, running: &mut RunningPhase, evidence: String) -> Ruling {
    if let Some(schedule::Unmet { message, is_endless }) = schedule::unmet(draft, &running.release) {
        let limit = running.plan.hold_limit;
        let since = running.release.phase.split_at.unwrap_or(draft.now).max(draft.seen.running_since);
        if is_endless && running.valid && draft.reached(since + limit) {
            return at_limit(draft, running, format!("held for {limit}: {message}"), None);
        }
        draft.say(State::Progressing, Reason::Checking, message);
        return Ruling::Stay;
    }
    let (skipped, evidence) = (is_skipped(&running.release), evidence + &schedule::evidence(draft));
    let until = running.release.phase.split_at.unwrap_or(draft.now) + running.phase.min_duration;
    if !skipped && !draft.reached(until) {
        let message = format!("staying at {} until {until}: {evidence}", running.phase);
        draft.say(State::Progressing, Reason::MinDuration, message);
    } else if let Some(version) = &draft.seen.lockstep {
        if running.valid && running.release.phase.permit.as_ref() == Some(version) {
            return Ruling::Advance(evidence);
        }
        // Blips in a long wait must not add up to the hold limit.
        draft.status.metrics.iter_mut().for_each(|state| state.verdicts = 0);
        let message = format!(
            "the gate has passed at {}, and it waits for its Fleet's hub to permit {version} to go on",
            running.phase
        );
        draft.say(State::Progressing, Reason::WaitingForFleet, message);
    } else if !skipped && running.phase.approval && !running.release.phase.approved {
        running.release.phase.asked = true;
        let message = format!("the gate has passed at {}. Run `haldane approve {}`", running.phase, draft.seen.name);
        draft.say(State::AwaitingApproval, Reason::ApprovalNeeded, message);
    } else if running.valid {
        return Ruling::Advance(evidence);
    }
    Ruling::Stay
}

fn awaits_approval(running: &RunningPhase) -> bool {
    running.release.phase.asked && running.phase.approval && !running.release.phase.approved
}

/// `plan` has the gates of every phase.
fn advance(draft: &mut Draft, target: &Target, plan: &Arc<Plan>, evidence: &str) {
    // In place, `kubectl rollout status` succeeds as soon as the last pods have moved, so nothing may be left to decide.
    if goal::keeps_stable(&draft.status) && !plan.in_place {
        return let_stable_go(draft, evidence);
    }
    let status = &mut draft.status;
    let Activity::Releasing(release) = &mut status.activity else { return };
    let passed = release.phase;
    let Some(next) = plan.phases.get(passed as usize) else { return promote(draft, evidence) };
    let left = std::mem::replace(&mut release.plan, plan.in_phase(passed + 1));
    (release.phase, status.batch) = (passed + 1, None);
    release.progress.enter(*next);
    analysis::Trial::change_phase(&left, &release.plan, &mut status.metrics, draft.now);
    let (stable, canary) = goal::planned_pods(status, target).unwrap_or_default();
    let pods =
        if plan.kind.moves_pods() { format!(" ({}, {stable} old)", counted(canary, "new pod")) } else { String::new() };
    let message = format!("phase {passed} of {} passed: {evidence}; going to {next}{pods}", plan.phases.len());
    draft.say(State::Progressing, Reason::MovingPods, message.clone());
    draft.note(Reason::Advanced, message);
}

/// The counters stay, so the canary is promoted once the pods have moved, unless its gate has shut again by then.
fn let_stable_go(draft: &mut Draft, evidence: &str) {
    let status = &mut draft.status;
    status.batch = None;
    if let Some(release) = status.release_mut() {
        release.progress.phase.keeps_stable = false;
    }
    let message = format!("the last gate passed: {evidence}; moving the rest of the pods, and breaches still count");
    draft.say(State::Progressing, Reason::MovingPods, message.clone());
    draft.note(Reason::Advanced, message);
}

fn tell_of_advisory_metrics(draft: &mut Draft) {
    let was_told = |name: &str| {
        draft.seen.status.metrics.iter().any(|before| before.name == name && before.would_roll_back.is_some())
    };
    let new = draft.status.metrics.iter().filter(|state| !was_told(&state.name));
    let news: Vec<String> = new.filter_map(|state| state.would_roll_back.clone()).collect();
    for why in news {
        draft.warn(Reason::WouldRollBack, format!("an advisory metric would have rolled back: {why}"));
    }
}

fn tell_of_thin_traffic(draft: &mut Draft) {
    let is_thin = |state: &&MetricStatus| state.judge.as_ref().is_some_and(|judge| judge.finding == Finding::TooThin);
    let was_thin = |name: &str| draft.seen.status.metrics.iter().filter(is_thin).any(|before| before.name == name);
    let thin = draft.status.metrics.iter().filter(is_thin).filter(|state| !was_thin(&state.name));
    let news: Vec<String> =
        thin.filter_map(|state| Some(format!("for {}, {}", state.name, state.judge.as_ref()?.message))).collect();
    news.into_iter().for_each(|message| draft.warn(Reason::TooThinToJudge, message));
}
