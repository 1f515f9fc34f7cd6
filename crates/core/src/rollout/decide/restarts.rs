//! Containers that exit during a release. A pod that is down counts no errors, so its metrics never show this.

use crate::rollout::{Draft, Pod};
use haldane_api::{Reason, Release, Restarts, SideRestarts};
use haldane_base::{Span, Time, counted};

/// `analysis.maxRestarts` is for a canary of up to this many pods.
const USUAL_PODS: u32 = 20;
/// Time for a crash that both sides share to show on stable, and for the canary's log to be read.
const GRACE: Span = Span::secs(10);
/// The canary's pods may restart this many times as often as stable's.
const EXCUSED_RATIO: f64 = 2.0;
/// Fewer are a blip, and no rate to go by once stable has few pods or none.
const RESTARTS_FOR_A_RATE: u32 = 3;
/// Keeps the status small. A side with this many pods that have exited is not judged by one more.
const MAX_TRACKED_PODS: usize = 500;

/// What the restarts say of a release.
pub enum Finding {
    /// No canary container has exited.
    None,
    /// Some have, and the release may go on. `is_down`: such a pod is not ready now.
    Tolerated { message: String, is_down: bool },
    /// There are too many, and the grace period runs.
    Exceeded(String),
    /// There are too many, and the grace period is over.
    Failed(String),
}

/// Counts the exits that are new. With no `max_restarts` they are only told of.
pub fn follow(draft: &mut Draft, max_restarts: Option<u32>, release: &mut Release) -> Finding {
    let (seen, now, status) = (draft.seen, draft.now, &draft.status);
    let (Some(pods), Some(canary)) = (seen.pods.listed(), status.live_canary(seen)) else { return Finding::None };
    let (stable, name) = (status.live_stable(seen), seen.workload(canary.number));
    let timeline = status.timeline.as_ref().filter(|timeline| timeline.revision == canary.number);
    let started_at = timeline.map_or(now, |timeline| timeline.started_at);
    let of = |revision: Option<u32>| pods.iter().filter(move |pod| Some(pod.revision) == revision);
    let canary_pods = of(Some(canary.number));

    let mut restarts = release.restarts.take().unwrap_or_default();
    let stable_pods = of(stable.map(|stable| stable.number));
    // From then on, a pod of either side that is not tracked has had no exit, so all that it shows later are new.
    let takes_stock = release.phase.split_at == Some(now)
        && canary_pods.clone().all(|pod| pod.was_ready)
        && stable_pods.clone().filter(|pod| pod.exits > 0).count() <= MAX_TRACKED_PODS / 2;
    let all_ready_at = restarts.all_ready_at;
    let since_stock = |pod: &Pod| all_ready_at.is_some_and(|at| pod.created_at <= at).then_some(pod.exits);
    let of_canary = |pod: &Pod| since_stock(pod).or_else(|| canarys_exits(pod, seen.running_since));
    let of_stable =
        |pod: &Pod| since_stock(pod).or_else(|| stables_exits(pod, started_at)).or(takes_stock.then_some(0));
    let restarted = count(&mut restarts.canary, canary_pods.clone(), of_canary);
    let stables_before = restarts.stable.count;
    count(&mut restarts.stable, stable_pods, of_stable);
    restarts.all_ready_at = takes_stock.then_some(now).or(all_ready_at);
    let stables_new = restarts.stable.count - stables_before;
    let pods = [Some(canary), stable].map(|side| side.map_or(0, |side| side.pods.replicas));
    // Time is added only when the status is to be stored anyway.
    if restarted.is_some() || stables_new > 0 || !draft.step.readings.is_empty() {
        let elapsed = now - restarts.counted_until.replace(now).unwrap_or(started_at);
        let is_last_phase = status.current_phase().is_some_and(|phase| phase.keeps_stable);
        excuse(&mut restarts, pods, stables_new, elapsed, is_last_phase || pods[1] == 0);
    }
    let allowed = max_restarts.map(|most| allowance(most, canary.pods.replicas));
    let is_over =
        allowed.is_some_and(|allowed| restarts.canary.count > allowed.saturating_add(restarts.excused as u32));
    if let Some(pod) = restarted {
        restarts.last.clone_from(&pod.last_exit);
        restarts.exceeded_at.get_or_insert(now);
    }
    restarts.exceeded_at.take_if(|_| !is_over);

    let down = canary_pods.filter(|pod| pod.ready_since.is_none()).filter(|pod| pod.last_exit.is_some());
    let finding = match (describe(&name, &restarts, allowed), restarts.exceeded_at) {
        (Some(message), Some(since)) if draft.reached(since + GRACE) => Finding::Failed(message),
        (Some(message), Some(since)) => {
            let at = (since + GRACE).ceil(Span::secs(1));
            let unless = if pods[1] > 0 { ", unless stable's pods restart too" } else { "" };
            Finding::Exceeded(format!("{message}; it rolls back within {GRACE}, at {at}{unless}"))
        }
        (Some(message), None) => {
            if restarted.is_some() {
                draft.warn(Reason::PodsCrashing, message.clone());
            }
            Finding::Tolerated { message, is_down: down.count() > 0 }
        }
        (None, _) => down
            .max_by_key(|pod| pod.exits + pod.init_exits)
            .map_or(Finding::None, |pod| Finding::Tolerated { message: describe_start(pod), is_down: true }),
    };
    release.restarts = Some(restarts).filter(|restarts| **restarts != Restarts::default());
    finding
}

fn allowance(max_restarts: u32, pods: u32) -> u32 {
    let in_proportion = u64::from(max_restarts) * u64::from(pods.max(USUAL_PODS)) / u64::from(USUAL_PODS);
    in_proportion.try_into().unwrap_or(u32::MAX)
}

/// Exits that no controller saw may be from before the pod was first ready, and only the last can be dated.
fn canarys_exits(pod: &Pod, running_since: Time) -> Option<u32> {
    let unseen = pod.last_exit.as_ref().filter(|exit| exit.at < running_since.floor(Span::secs(1)));
    Some(unseen.map_or(pod.exits, |exit| pod.ready_since.is_none_or(|since| since < exit.at).into()))
}

/// Its pods ran before the release, and only the last exit can be dated.
fn stables_exits(pod: &Pod, started_at: Time) -> Option<u32> {
    pod.last_exit.as_ref().is_some_and(|exit| exit.at >= started_at).then_some(1)
}

/// Gives the last pod that had an exit counted. `at_first_sight` gives the exits that count of a pod that is not
/// tracked yet, or None to leave it so.
fn count<'a>(
    side: &mut SideRestarts,
    pods: impl Iterator<Item = &'a Pod>,
    at_first_sight: impl Fn(&Pod) -> Option<u32>,
) -> Option<&'a Pod> {
    let (before, mut restarted) = (std::mem::take(&mut side.seen), None);
    let mut exited: Vec<&Pod> = pods.filter(|pod| pod.exits > 0).collect();
    exited.sort_by_key(|pod| !before.contains_key(&pod.name));
    for pod in exited {
        if side.seen.len() >= MAX_TRACKED_PODS {
            break;
        }
        let since_last_seen = before.get(&pod.name).map(|&known| pod.exits.saturating_sub(known));
        let Some(new) = since_last_seen.or_else(|| at_first_sight(pod)) else { continue };
        side.seen.insert(pod.name.clone(), pod.exits);
        if new > 0 && pod.was_ready {
            side.count = side.count.saturating_add(new);
            restarted = Some(pod);
        }
    }
    restarted
}

/// Stable's restarts count by the sides' sizes when they happen, so one early blip excuses no lasting crash loop.
/// `goes_by_rate`: stable has too few pods left to show its restarts in time.
fn excuse(restarts: &mut Restarts, pods: [u32; 2], stables_new: u32, elapsed: Span, goes_by_rate: bool) {
    let [canary_pods, stable_pods] = pods.map(f64::from);
    restarts.stable_pod_seconds += elapsed.as_secs_f64().max(0.0) * stable_pods;
    let for_each_pod = if goes_by_rate && restarts.stable.count >= RESTARTS_FOR_A_RATE {
        f64::from(restarts.stable.count) * elapsed.as_secs_f64().max(0.0) / restarts.stable_pod_seconds.max(1.0)
    } else if stable_pods > 0.0 {
        f64::from(stables_new) / stable_pods
    } else {
        0.0
    };
    restarts.excused += EXCUSED_RATIO * canary_pods * for_each_pod;
}

fn describe(name: &str, restarts: &Restarts, allowed: Option<u32>) -> Option<String> {
    let (count, last) = (counted(restarts.canary.count, "restart"), restarts.last.as_ref()?);
    let limit = match (allowed, restarts.excused as u32) {
        (None, _) => String::new(),
        (Some(allowed), 0) => format!(", and is allowed {allowed}"),
        (Some(allowed), excused) => format!(", and is allowed {allowed} and {excused} more for stable's"),
    };
    Some(format!("{name} has had {count} (stable {}){limit}: {last}", restarts.stable.count))
}

fn describe_start(pod: &Pod) -> String {
    let last = pod.last_exit.as_ref().map(ToString::to_string).unwrap_or_default();
    format!("a pod has had {} before turning ready: {last}", counted(pod.exits + pod.init_exits, "restart"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use haldane_api::Exit;

    fn pod(name: &str, exits: u32, was_ready: bool, last_at: i64) -> Pod {
        let last_exit = Some(Exit { at: Time(last_at), ..Exit::default() });
        Pod { name: name.into(), exits, was_ready, last_exit, ..Pod::default() }
    }

    fn counts(at_first_sight: fn(&Pod, Time) -> Option<u32>, since: i64, listings: &[&[Pod]]) -> Vec<u32> {
        let mut side = SideRestarts::default();
        let after = |pods: &&[Pod]| {
            count(&mut side, pods.iter(), |pod| at_first_sight(pod, Time(since)));
            side.count
        };
        listings.iter().map(after).collect()
    }

    #[test]
    fn an_exit_counts_once_after_readiness_and_outlives_its_pod() {
        let listings: [&[Pod]; 6] = [
            &[pod("a", 2, false, 1)],
            &[pod("a", 2, true, 1)],
            &[pod("a", 3, true, 2)],
            &[pod("a", 3, true, 2), pod("b", 0, true, 0)],
            &[pod("b", 2, true, 3)],
            &[],
        ];
        assert_eq!(counts(canarys_exits, 0, &listings), [0, 0, 1, 1, 3, 3]);
    }

    #[test]
    fn of_the_exits_before_an_upgrade_only_one_that_is_surely_after_readiness_counts() {
        for (ready_since, want) in [(Some(6000), [0, 1]), (Some(4000), [1, 2]), (None, [1, 2])] {
            let first = Pod { ready_since: ready_since.map(Time), ..pod("a", 2, true, 5000) };
            assert_eq!(counts(canarys_exits, 9000, &[&[first], &[pod("a", 3, true, 9500)]]), want);
        }
    }

    #[test]
    fn stables_exits_from_before_the_release_do_not_count() {
        let listings: [&[Pod]; 3] = [&[pod("a", 40, true, 99)], &[pod("a", 41, true, 100)], &[pod("a", 43, true, 200)]];
        assert_eq!(counts(stables_exits, 100, &listings), [0, 1, 3]);
    }

    #[test]
    fn past_the_limit_on_pods_none_counts_twice() {
        let pods: Vec<Pod> = (0..600).map(|index| pod(&index.to_string(), 1, true, 1)).collect();
        let reversed: Vec<Pod> = pods.iter().rev().cloned().collect();
        assert_eq!(counts(canarys_exits, 0, &[&pods, &reversed]), [500, 500]);
    }

    #[test]
    fn the_allowance_grows_past_twenty_pods() {
        for (most, pods, want) in [(1, 1, 1), (1, 39, 1), (1, 40, 2), (2, 30, 3), (0, 999, 0), (u32::MAX, 99, u32::MAX)]
        {
            assert_eq!(allowance(most, pods), want, "{most} for {pods} pods");
        }
    }

    #[test]
    fn each_of_stables_restarts_excuses_two_at_the_same_size_and_only_a_rate_outlasts_it() {
        // Each step is a minute: the canary's pods, stable's, and stable's new restarts.
        type Steps = &'static [(u32, u32, u32)];
        let cases: [(&str, Steps, u32); 5] = [
            ("none", &[(2, 18, 0), (20, 0, 0)], 0),
            ("one of many pods", &[(2, 18, 1), (20, 0, 0)], 0),
            ("one early blip", &[(1, 1, 1), (2, 0, 0), (2, 0, 0), (2, 0, 0)], 2),
            ("every pod at once, in a late phase", &[(2, 18, 0), (5, 15, 0), (10, 10, 10)], 20),
            ("a steady rate", &[(2, 2, 2), (2, 2, 2), (4, 0, 0)], 16),
        ];
        for (case, steps, want) in cases {
            let mut restarts = Restarts::default();
            for &(canary, stable, new) in steps {
                restarts.stable.count += new;
                excuse(&mut restarts, [canary, stable], new, Span::secs(60), stable == 0);
            }
            assert_eq!(restarts.excused as u32, want, "{case}");
        }
    }
}
