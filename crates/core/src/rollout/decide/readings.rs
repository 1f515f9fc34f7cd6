//! Which readings a release asks for, and of whom.

use std::sync::Arc;

use crate::analysis::coverage::{Census, ReadyPod};
use crate::analysis::{self, Request, Subject};
use crate::rollout::{Draft, Observed, Pod, Revision, Target, goal};
use haldane_api::{Plan, When};

/// The two sides, as queries name them.
pub fn subject(seen: &Observed, plan: &Plan, canary: &Revision, stable: Option<&Revision>) -> Subject {
    let workload = |revision: &Revision| seen.driver().workload(seen, revision);
    Subject {
        namespace: seen.namespace.clone(),
        target: seen.target_name.clone(),
        service: plan.routed_service(),
        canary: workload(canary),
        stable: stable.map(workload),
        census: None,
        stable_only_excuses: false,
        has_own_load: false,
    }
}

/// Asks for the readings that are due, and to be woken for the others.
pub fn request(draft: &mut Draft, target: &Target, plan: &Plan) {
    let (seen, status) = (draft.seen, &draft.status);
    let release = status.progress().filter(|release| release.has_served);
    let (Some(canary), Some(release)) = (status.live_canary(seen), release) else { return };
    let at_split = release.phase.split_at.is_some();
    let traffic = goal::planned_traffic(status, target).filter(|_| at_split && plan.is_weighted());
    let weight = traffic.map(|percent| f64::from(percent) / 100.0);
    let stable_only_excuses = status.current_phase().is_some_and(|phase| phase.keeps_stable);
    let has_own_load = status
        .checks
        .iter()
        .any(|check| check.when == When::Throughout && check.state.is_unfinished() && check.job.is_some());
    // A stable that the router sends nothing to is no more to compare with than one with no pods.
    let stable = status.live_stable(seen).filter(|stable| stable.pods.ready > 0 && weight != Some(1.0));
    for (index, gate) in plan.gates.iter().enumerate() {
        if draft.reached(analysis::due(gate, &draft.status.metrics[index])) {
            let census = census(seen, canary, stable, weight).filter(|_| at_split).map(Arc::new);
            let subject = Subject { census, stable_only_excuses, has_own_load, ..subject(seen, plan, canary, stable) };
            let request = analysis::request(gate, &draft.status.metrics[index], &subject, draft.now);
            match without_earlier_pods(seen, request, canary, stable) {
                Some(request) => draft.step.requests.push(request),
                // The pods' watch brings the next step.
                None if seen.pods.listed().is_none() => {}
                None => {
                    analysis::new_window(&mut draft.status.metrics[index], draft.now);
                    draft.reached(analysis::due(gate, &draft.status.metrics[index]));
                }
            }
        }
    }
}

/// Where pods' names are reused, keeps a request from reading what a name counted before its pod was replaced. None if
/// that leaves the canary no pod.
fn without_earlier_pods(
    seen: &Observed,
    mut request: Request,
    canary: &Revision,
    stable: Option<&Revision>,
) -> Option<Request> {
    // It compares the pods with each other, so its window is cut to have them all, where that leaves an interval.
    if request.is_by_pod {
        let replaced_at =
            request.subject.canary.replaced_at.map(|at| at.min(request.window.end - request.gate.interval));
        request.window.start = request.window.start.max(replaced_at.unwrap_or(request.window.start));
    }
    let (driver, since) =
        (seen.driver(), if request.is_by_pod { request.window.start } else { request.reaches_back_to() });
    request.subject.canary = driver.workload_since(seen, canary, since)?;
    request.subject.stable = stable.and_then(|stable| driver.workload_since(seen, stable, since));
    Some(request)
}

fn census(seen: &Observed, canary: &Revision, stable: Option<&Revision>, weight: Option<f64>) -> Option<Census> {
    let pods = seen.pods.listed()?;
    let ready = |side: &Revision| {
        let ready = |pod: &Pod| Some(ReadyPod { name: pod.name.clone(), since: pod.ready_since? });
        pods.iter().filter(|pod| pod.revision == side.number).filter_map(ready).collect()
    };
    let all_ready = f64::from(canary.pods.ready) + stable.map_or(0.0, |stable| stable.pods.ready.into());
    // Knative sizes each side for its own requests, so the pods say nothing of a share.
    let of_pods = if seen.kind().moves_pods() { f64::from(canary.pods.ready) / all_ready.max(1.0) } else { 1.0 };
    Some(Census {
        canary: ready(canary),
        stable: stable.map(ready).unwrap_or_default(),
        due_share: of_pods.min(weight.unwrap_or(1.0)),
        is_weighted: weight.is_some() && !seen.router.is_sticky,
    })
}
