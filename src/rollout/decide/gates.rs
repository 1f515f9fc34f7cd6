//! A running release: counts the readings, then advances, holds or rolls back.

use std::sync::Arc;

use super::pods::{self, Standing};
use super::readings::{self, subject};
use super::versions::{promote, roll_back};
use super::{edits, restarts};
use crate::analysis::{self, Assessment, Stage};
use crate::api::{Finding, MetricStatus, OnHoldLimit, Phase, Plan, Reason, Release, State, Verdict};
use crate::base::counted;
use crate::rollout::{Observed, Revision, Target, Turn, goal};

enum Ruling {
    Stay,
    Advance(String),
    RollBack(Reason, String),
}

/// The phase as it stands in this step.
struct Trial {
    plan: Arc<Plan>,
    phase: Phase,
    release: Release,
    valid: bool,
    /// A Service selects stable's pods and not the canary's, or the pods cannot be listed.
    obstacle: Option<(Reason, String)>,
    /// A metric that cannot tell the sides apart.
    look_alike: Option<String>,
}

pub fn run(turn: &mut Turn, target: &Target, valid: bool) {
    let fits = |plan: &&Arc<Plan>| turn.status().plan.as_ref().is_none_or(|old| old.routes_like(plan));
    let latest = turn.seen.plan.as_ref().ok().filter(fits);
    latest.into_iter().for_each(|plan| edits::apply(turn, plan));
    let Some(mut trial) = begin_trial(turn, valid && latest.is_some()) else {
        return roll_back(turn, Reason::StatusLost, "the status no longer holds its plan".into());
    };
    let standing = pods::standing(turn, target, &trial.plan, &mut trial.release);
    let stage = count_readings(turn, &mut trial, &standing);
    tell_of_advisory_metrics(turn);
    tell_of_thin_traffic(turn);
    let assessment = assess(turn, &trial, &stage);
    let has_room = !matches!(standing, Standing::NoRoom);
    let restarts = restarts::follow(turn, trial.plan.max_restarts, &mut trial.release.restarts);
    let ruling = rule_on_restarts(turn, target, &mut trial, restarts, standing, assessment);
    name_the_quick_way_back(turn, &trial.release);
    turn.step.status.release = Some(trial.release);
    match ruling {
        Ruling::Stay if has_room => readings::request(turn, target, &trial.plan),
        Ruling::Stay => {}
        Ruling::Advance(evidence) => {
            advance(turn, target, &trial.plan, &evidence);
            // The next phase may have other gates.
            latest.into_iter().for_each(|plan| edits::apply(turn, plan));
        }
        Ruling::RollBack(reason, message) => roll_back(turn, reason, message),
    }
}

/// Whoever goes back one version may be in a hurry.
fn name_the_quick_way_back(turn: &mut Turn, release: &Release) {
    let waits =
        turn.headline.as_ref().is_some_and(|said| matches!(said.reason, Reason::ApprovalNeeded | Reason::MinDuration));
    let (seen, canary) = (turn.seen, turn.status().canary.as_ref().map(|canary| &canary.hash));
    let earlier = seen.proven.iter().filter(|number| seen.archive.get(number) == canary).max();
    if let Some(number) = earlier.filter(|_| waits && release.trusted && seen.lockstep.is_none()) {
        let command = format!("haldane rollback {} --to {number}", seen.name);
        turn.add_to_message(&format!("this version was stable before, and `{command}` goes back to it with no gate"));
    }
}

fn begin_trial(turn: &mut Turn, valid: bool) -> Option<Trial> {
    let (seen, now, status) = (turn.seen, turn.now, &mut turn.step.status);
    let (plan, phase) = (status.plan.clone()?, goal::current_phase(status)?);
    if !plan.gates.iter().map(|gate| &gate.name).eq(status.metrics.iter().map(|state| &state.name)) {
        return None;
    }
    let release = status.release.as_mut()?;
    let sides = seen.live(&status.stable).zip(seen.live(&status.canary));
    let excluded = sides.and_then(|(stable, canary)| excluding_service(seen, stable, canary));
    let obstacle = excluded.map(|why| (Reason::ServiceExcludesCanary, why)).or_else(|| unlisted_pods(seen));
    let obstacle = obstacle.filter(|_| !is_skipped(release));
    let look_alike = sides.filter(|_| !is_skipped(release)).and_then(|(stable, canary)| {
        let subject = subject(seen, &plan, canary, Some(stable));
        plan.gates.iter().filter(|gate| !gate.advisory).find_map(|gate| analysis::sides_look_alike(gate, &subject))
    });
    let is_blocked = obstacle.is_some() || look_alike.is_some();
    release.phase.blocked_since = is_blocked.then(|| release.phase.blocked_since.unwrap_or(now));
    Some(Trial { plan, phase, release: release.clone(), valid, obstacle, look_alike })
}

fn unlisted_pods(seen: &Observed) -> Option<(Reason, String)> {
    let why = seen.pods.as_ref()?.as_ref().err()?;
    let cure = "The controller's role needs list and watch on pods";
    Some((Reason::PodsUnknown, format!("the pods cannot be listed, so a crash would go unseen: {why}. {cure}")))
}

fn is_skipped(release: &Release) -> bool {
    release.skip_all || release.phase.skipped
}

/// Promotion would leave such a Service with no pods.
pub fn excluding_service(seen: &Observed, stable: &Revision, canary: &Revision) -> Option<String> {
    seen.services.iter().find_map(|service| {
        let missing_from = |side: &Revision| service.selector.iter().find(|(key, value)| side.labels.get(*key) != Some(value));
        let (key, value) = missing_from(canary).filter(|_| missing_from(stable).is_none())?;
        Some(format!(
            "the Service {} selects {key}={value}, which the pods of {} lack, so they would get no traffic: take that label out of its selector",
            service.name,
            seen.workload(canary.number)
        ))
    })
}

fn count_readings(turn: &mut Turn, trial: &mut Trial, standing: &Standing) -> Stage {
    let (seen, now) = (turn.seen, turn.now);
    let awaits_person = trial.release.paused || awaits_approval(trial);
    let Trial { plan, phase, release, .. } = trial;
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
        phase: turn.status().phase.unwrap_or(1),
        at_split: release.phase.split_at.is_some() && !matches!(standing, Standing::Routing(_)),
        warm_from: release.warm_from,
        blocking: served_its_time && !awaits_person && trial.valid && release.phase.blocked_since.is_none(),
        policed: release.phase.split_at.is_some() && !awaits_person,
        needs_coverage: true,
    };
    let Some(revision) = turn.status().canary.as_ref().map(|canary| canary.revision) else { return stage };
    let workload = seen.workload(revision);
    // Until a pod has been ready there is nothing to read, and a query with `or vector(0)` would breach.
    let pods = seen.revision(revision).map(|live| &live.pods).filter(|pods| pods.replicas > 0);
    let had_served = release.has_served;
    release.has_served = pods.is_some_and(|pods| had_served || pods.ready > 0);
    let idle = matches!(standing, Standing::NoRoom) || !(had_served && release.has_served);
    let starts_window = just_split || (release.has_served && !had_served);
    for (gate, state) in plan.gates.iter().zip(&mut turn.step.status.metrics) {
        for reading in seen
            .readings
            .iter()
            .filter(|reading| !reading.request.is_probe && reading.request.subject.canary.name == workload && !idle)
        {
            // A reading that was taken before the split earns no pass.
            let stage =
                if just_split { Stage { at_split: false, blocking: false, policed: false, ..stage } } else { stage };
            turn.step
                .readings
                .extend(analysis::record(gate, state, reading, &stage, now).map(|record| (revision, record)));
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
        turn.reached(warm);
    }
    stage
}

fn assess(turn: &Turn, trial: &Trial, stage: &Stage) -> Assessment {
    let metrics = &turn.status().metrics;
    let breaching = metrics
        .iter()
        .filter(|state| !state.advisory)
        .any(|state| state.breaches > 0 || state.verdict == Some(Verdict::Breach));
    match analysis::assess(&trial.plan, metrics, stage, turn.now) {
        failed @ Assessment::Failed(..) if !(trial.release.skip_all && trial.valid) => failed,
        _ if trial.release.skip_all && trial.release.trusted => {
            Assessment::Open("it was stable before, and its gates were skipped".into())
        }
        _ if is_skipped(&trial.release) => Assessment::Open("the gate was skipped by `haldane promote`".into()),
        _ if trial.release.trusted && !breaching => Assessment::Open("it was stable before, and has no breach".into()),
        Assessment::Open(_) if metrics.iter().all(|state| state.advisory) => {
            Assessment::Open("no metric gates it".into())
        }
        assessment => assessment,
    }
}

/// Too many restarts overrule all but a rollback. Fewer are added to whatever else is said.
fn rule_on_restarts(
    turn: &mut Turn,
    target: &Target,
    trial: &mut Trial,
    restarts: restarts::Finding,
    standing: Standing,
    assessment: Assessment,
) -> Ruling {
    use restarts::Finding;
    let is_waived = trial.release.skip_all && trial.valid;
    let has_failed = matches!(standing, Standing::Late(_)) || matches!(assessment, Assessment::Failed(..));
    let (crashes, is_down) = match restarts {
        Finding::None => return rule(turn, trial, standing, assessment),
        Finding::Failed(message) if !is_waived => return Ruling::RollBack(Reason::RestartLimit, message),
        Finding::Exceeded(message) if !is_waived && !has_failed => {
            turn.say(State::Holding, Reason::PodsCrashing, message);
            return Ruling::Stay;
        }
        Finding::Failed(message) | Finding::Exceeded(message) => (message, false),
        Finding::Tolerated { message, is_down } => (message, is_down),
    };
    match rule(turn, trial, standing, assessment) {
        Ruling::Advance(evidence) => Ruling::Advance(format!("{evidence}; {crashes}")),
        Ruling::RollBack(reason, message) => Ruling::RollBack(reason, format!("{message}; {crashes}")),
        Ruling::Stay => {
            let Some(mut headline) = turn.headline.take() else { return Ruling::Stay };
            headline.message += &format!("; {crashes}");
            if is_down && matches!(headline.reason, Reason::MovingPods | Reason::PodsUnsteady) {
                (headline.state, headline.reason) = (State::Holding, Reason::PodsCrashing);
                headline.message.extend(pods::time_left(turn, target, &trial.release).map(|left| format!("; {left}")));
            }
            turn.headline = Some(headline);
            Ruling::Stay
        }
    }
}

/// The first row that fits applies.
fn rule(turn: &mut Turn, trial: &mut Trial, standing: Standing, assessment: Assessment) -> Ruling {
    let name = &turn.seen.name;
    match (standing, assessment) {
        (Standing::Late(message), _) => return Ruling::RollBack(Reason::DeadlineExceeded, message),
        (_, Assessment::Failed(reason, message)) => return Ruling::RollBack(reason, message),
        (Standing::NoRoom, _) => turn.say(
            State::Holding,
            Reason::ZeroBudget,
            "the budget is 0 pods, so the release waits with its clocks stopped",
        ),
        (_, Assessment::Held(Reason::Breach, message)) => turn.say(State::Holding, Reason::Breach, message),
        _ if trial.release.paused => turn.say(
            State::Paused,
            Reason::Paused,
            format!("paused; metrics still guard it. Run `haldane resume {name}`"),
        ),
        (_, Assessment::AtLimit { message, enforced: true, doubt: None }) => {
            return Ruling::RollBack(Reason::HoldLimit, message);
        }
        (_, Assessment::Inconclusive(message)) => turn.say_stalled(
            State::Holding,
            Reason::Inconclusive,
            format!("{message}. Run `haldane promote {name}` or `haldane abort {name}`"),
        ),
        _ if trial.look_alike.is_some() => {
            let cure = format!(
                "Set spec.revisionLabel and run `haldane abort {name}` and `haldane retry {name}`, or run `haldane promote {name}`"
            );
            turn.say_stalled(
                State::Holding,
                Reason::SameQuery,
                format!("{}. {cure}", trial.look_alike.as_deref().unwrap_or_default()),
            );
        }
        _ if trial.obstacle.is_some() => return hold_for_obstacle(turn, trial),
        (_, Assessment::AtLimit { message, doubt, .. }) => return at_limit(turn, trial, message, doubt),
        (Standing::Unsteady { message, .. }, _) => turn.say(State::Holding, Reason::PodsUnsteady, message),
        (_, Assessment::Held(Reason::SharedOutage, message)) => turn.say(State::Holding, Reason::SharedOutage, message),
        (Standing::Moving(message), _) => turn.say(State::Progressing, Reason::MovingPods, message),
        (Standing::Routing(message), _) => turn.say(State::Progressing, Reason::MovingTraffic, message),
        (Standing::InPlace, Assessment::Open(_)) if turn.seen.pods.is_none() && !is_skipped(&trial.release) => {
            turn.say(State::Progressing, Reason::Analysing, "waiting for the list of pods");
        }
        (Standing::InPlace, Assessment::Open(evidence)) => return after_metrics(turn, trial, evidence),
        (_, Assessment::Held(_, message) | Assessment::Gathering(_, message)) if awaits_approval(trial) => {
            let message = format!("it waits for `haldane approve {name}`, and its gate has shut again: {message}");
            turn.say(State::AwaitingApproval, Reason::ApprovalNeeded, message);
        }
        (Standing::InPlace, Assessment::Held(reason, message)) => turn.say(State::Holding, reason, message),
        (Standing::InPlace, Assessment::Gathering(reason, message)) => turn.say(State::Progressing, reason, message),
    }
    Ruling::Stay
}

fn hold_for_obstacle(turn: &mut Turn, trial: &mut Trial) -> Ruling {
    let (Some((reason, message)), limit) = (trial.obstacle.clone(), trial.plan.hold_limit) else { return Ruling::Stay };
    if trial.release.phase.blocked_since.is_some_and(|since| turn.reached(since.max(turn.seen.running_since) + limit)) {
        return at_limit(turn, trial, format!("held for {limit}: {message}"), None);
    }
    turn.say(State::Holding, reason, message);
    Ruling::Stay
}

fn at_limit(turn: &mut Turn, trial: &mut Trial, message: String, doubt: Option<String>) -> Ruling {
    let at_limit = &mut trial.release.phase.at_limit;
    *at_limit |= doubt.is_some() || trial.plan.on_hold_limit == OnHoldLimit::Wait;
    if !*at_limit {
        return Ruling::RollBack(Reason::HoldLimit, message);
    }
    let (name, why) = (&turn.seen.name, doubt.map(|doubt| format!(". {doubt}")).unwrap_or_default());
    turn.say_stalled(
        State::Holding,
        Reason::HoldLimit,
        format!("{message}{why}. Run `haldane promote {name}` or `haldane abort {name}`"),
    );
    Ruling::Stay
}

fn after_metrics(turn: &mut Turn, trial: &mut Trial, evidence: String) -> Ruling {
    let skipped = is_skipped(&trial.release);
    let until = trial.release.phase.split_at.unwrap_or(turn.now) + trial.phase.min_duration;
    if !skipped && !turn.reached(until) {
        turn.say(
            State::Progressing,
            Reason::MinDuration,
            format!("staying at {} until {until}: {evidence}", trial.phase),
        );
    } else if let Some(version) = &turn.seen.lockstep {
        if trial.valid && trial.release.phase.permit.as_ref() == Some(version) {
            return Ruling::Advance(evidence);
        }
        // Blips in a long wait must not add up to the hold limit.
        turn.step.status.metrics.iter_mut().for_each(|state| state.verdicts = 0);
        let message = format!(
            "the gate has passed at {}, and it waits for its Fleet's hub to permit {version} to go on",
            trial.phase
        );
        turn.say(State::Progressing, Reason::WaitingForFleet, message);
    } else if !skipped && trial.phase.approval && !trial.release.phase.approved {
        trial.release.phase.asked = true;
        let message = format!("the gate has passed at {}. Run `haldane approve {}`", trial.phase, turn.seen.name);
        turn.say(State::AwaitingApproval, Reason::ApprovalNeeded, message);
    } else if trial.valid {
        return Ruling::Advance(evidence);
    }
    Ruling::Stay
}

fn awaits_approval(trial: &Trial) -> bool {
    trial.release.phase.asked && trial.phase.approval && !trial.release.phase.approved
}

fn advance(turn: &mut Turn, target: &Target, plan: &Plan, evidence: &str) {
    if goal::keeps_stable(turn.status()) {
        return let_stable_go(turn, evidence);
    }
    let status = &mut turn.step.status;
    let passed = status.phase.unwrap_or(1);
    let Some(next) = plan.phases.get(passed as usize) else { return promote(turn, evidence) };
    (status.phase, status.batch) = (Some(passed + 1), None);
    status.release.iter_mut().for_each(|release| release.enter(*next));
    plan.gates.iter().zip(&mut status.metrics).for_each(|(gate, state)| analysis::clear_counters(gate, state));
    let (stable, canary) = goal::planned_pods(status, target).unwrap_or_default();
    let message = format!(
        "phase {passed} of {} passed: {evidence}; going to {next} ({}, {stable} old)",
        plan.phases.len(),
        counted(canary, "new pod"),
    );
    turn.say(State::Progressing, Reason::MovingPods, message.clone());
    turn.note(Reason::Advanced, message);
}

/// The counters stay, so the canary is promoted once the pods have moved, unless its gate has shut again by then.
fn let_stable_go(turn: &mut Turn, evidence: &str) {
    let status = &mut turn.step.status;
    status.batch = None;
    status.release.iter_mut().for_each(|release| release.phase.keeps_stable = false);
    let message = format!("the last gate passed: {evidence}; moving the rest of the pods, and breaches still count");
    turn.say(State::Progressing, Reason::MovingPods, message.clone());
    turn.note(Reason::Advanced, message);
}

fn tell_of_advisory_metrics(turn: &mut Turn) {
    let was_told = |name: &str| {
        turn.seen.status.metrics.iter().any(|before| before.name == name && before.would_roll_back.is_some())
    };
    let news: Vec<String> = turn
        .status()
        .metrics
        .iter()
        .filter(|state| !was_told(&state.name))
        .filter_map(|state| state.would_roll_back.clone())
        .collect();
    for why in news {
        turn.warn(Reason::WouldRollBack, format!("an advisory metric would have rolled back: {why}"));
    }
}

fn tell_of_thin_traffic(turn: &mut Turn) {
    let is_thin = |state: &&MetricStatus| state.judge.as_ref().is_some_and(|judge| judge.finding == Finding::TooThin);
    let was_thin = |name: &str| turn.seen.status.metrics.iter().filter(is_thin).any(|before| before.name == name);
    let thin = turn.status().metrics.iter().filter(is_thin).filter(|state| !was_thin(&state.name));
    let news: Vec<String> =
        thin.filter_map(|state| Some(format!("for {}, {}", state.name, state.judge.as_ref()?.message))).collect();
    news.into_iter().for_each(|message| turn.warn(Reason::TooThinToJudge, message));
}
