//! Services that stop selecting stable's pods, as when one apply changes a pod label and a selector together.

use super::batch::Set;
use super::{Draft, Observed, Revision, Service, Status, report};
use haldane_api::{Reason, State};

/// The condition that is false while a Service has left stable.
pub const CONDITION: &str = "StableSelected";
/// Keeps the status small.
const MAX_REMEMBERED: usize = 20;

impl Service {
    /// Whether it selects this revision's pods.
    pub fn selects(&self, revision: &Revision) -> bool {
        self.selects_labels(&revision.labels)
    }

    /// Whether it selects pods with these labels.
    pub fn selects_labels(&self, labels: &super::Labels) -> bool {
        self.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

/// Notes the Services that lead to stable. Only that tells one that has left it from one that is new.
pub fn remember(draft: &mut Draft) {
    let seen = draft.seen;
    let Some(stable) = draft.status.stable.as_mut() else { return };
    let Some(live) = seen.revision(stable.revision) else { return };
    let known = seen.services.iter().filter(|service| service.selects(live) || stable.services.contains(&service.name));
    stable.services = known.map(|service| service.name.clone()).take(MAX_REMEMBERED).collect();
}

fn remembered<'a>(seen: &'a Observed, status: &Status) -> Vec<&'a Service> {
    let is_known = |service: &&Service| status.stable.iter().any(|stable| stable.services.contains(&service.name));
    seen.services.iter().filter(is_known).collect()
}

/// Those that led to stable's pods, and no longer do.
fn left<'a>(seen: &'a Observed, status: &Status) -> Vec<&'a Service> {
    let Some(stable) = status.live_stable(seen) else { return Vec::new() };
    remembered(seen, status).into_iter().filter(|service| !service.selects(stable)).collect()
}

/// Whether a revision's pods get requests, as far as the Services show.
pub fn reaches(seen: &Observed, status: &Status, revision: &Revision) -> bool {
    left(seen, status).is_empty() || remembered(seen, status).iter().any(|service| service.selects(revision))
}

/// The only revision whose pods serve a Service that has left stable. They stay unless a person says otherwise.
fn last_resort<'a>(seen: &'a Observed, status: &Status, service: &Service) -> Option<&'a Revision> {
    let is_forced = status.rollback().is_some_and(|rollback| rollback.now);
    let serving: Vec<&Revision> =
        seen.revisions.iter().filter(|revision| revision.pods.ready > 0 && service.selects(revision)).collect();
    let [only] = serving[..] else { return None };
    let is_on_trial = status.on_trial().is_some_and(|canary| canary.revision == only.number);
    (!is_forced && !is_on_trial && status.budget > 0).then_some(only)
}

/// The sets, with goals that leave every Service the pods that it cannot do without.
pub fn with_last_resorts(draft: &Draft, sets: &[Set]) -> Vec<Set> {
    let (seen, status, mut sets) = (draft.seen, &draft.status, sets.to_vec());
    for kept in left(seen, status).into_iter().filter_map(|service| last_resort(seen, status, service)) {
        for set in sets.iter_mut().filter(|set| set.owner.is(kept.number)) {
            set.goal = set.goal.max(set.pods.ready.min(set.pods.replicas));
        }
    }
    sets
}

/// Warns of a Service that has left stable, and stalls a rollback that must keep pods for it.
pub fn tell(draft: &mut Draft) {
    let (seen, status) = (draft.seen, &draft.status);
    let (left, stable) = (left(seen, status), status.stable_number().unwrap_or(0));
    let kept = left.iter().find_map(|service| Some((*service, last_resort(seen, status, service)?)));
    let message = kept.map(|(service, _)| service).or(left.first().copied()).map(|service| {
        let so = match kept {
            Some((_, kept)) => format!(
                "so those of {} stay to serve it: put its selector back, or run `haldane abort {} --now` and leave it with none",
                seen.workload(kept.number),
                seen.name
            ),
            None if status.live_canary(seen).is_some_and(|canary| service.selects(canary)) => {
                "so the canary's take all its requests: select only labels that both versions have".into()
            }
            None => "so they get none of its requests: put its selector back, unless you mean that".into(),
        };
        format!("the Service {} no longer selects the pods of {}, {so}", service.name, seen.workload(stable))
    });
    if let Some(headline) = draft.headline.as_mut().filter(|said| kept.is_some() && said.state == State::RollingBack) {
        headline.stalled = true;
    }
    report::concern(draft, CONDITION, Reason::ServiceExcludesStable, message);
}
