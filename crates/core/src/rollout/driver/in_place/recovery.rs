//! Picking a Canary up again when its status or its stable is lost. A label on a stored template says which was stable.

use super::InPlace;
use crate::rollout::decide::forget_target;
use crate::rollout::driver::rebuild::{self, Remains, marked};
use crate::rollout::{Activity, Draft, Target};
use haldane_api::{BoundReplicaSet, Reason, Side};

/// Forgets a stable that cannot be made again, and rebuilds a status that has none.
pub fn recover(state: &InPlace, draft: &mut Draft, target: &Target) {
    let (seen, status) = (draft.seen, &mut draft.status);
    let was_gone = status.target.gone_at.take().is_some();
    status.batch.take_if(|_| was_gone);
    // Only `await_target` names a stable before the target has been seen.
    let is_provisional = status.stable.is_some() && status.activity == Activity::Unadopted;
    let is_there =
        |stable: &Side| stable.hash == target.hash || state.replica_sets.iter().any(|set| set.hash == stable.hash);
    let has_other_selector = !status.target.selector.is_empty() && status.target.selector != target.selector;
    if let Some(stable) = status.stable.clone().filter(|_| !is_provisional) {
        if !is_there(&stable) && (has_other_selector || !seen.archive.contains_key(&stable.revision)) {
            lose_stable(state, draft, &stable, has_other_selector);
        }
        return;
    }
    if rebuild::is_due(draft) {
        rebuild(state, draft, target);
    }
}

/// With the guard off, Kubernetes would roll out whatever the Deployment holds. So while pods that were never promoted
/// serve, they stay as they are until stable's template is applied again.
fn lose_stable(state: &InPlace, draft: &mut Draft, stable: &Side, has_other_selector: bool) {
    let (seen, name) = (draft.seen, draft.seen.workload(stable.revision));
    if state.replica_sets.iter().any(|set| set.pods.replicas > 0) && !has_other_selector && !seen.deleting {
        return;
    }
    let why = match has_other_selector {
        true => format!("is gone, and {} was made anew with a selector that it may not fit", seen.target_name),
        false => "and its stored template are gone".into(),
    };
    let so = "so the version that was last applied is adopted with no gate, unless it was rolled back";
    draft.warn(Reason::StableLost, format!("{name} {why}, {so}"));
    forget_target(&mut draft.status);
}

fn rebuild(state: &InPlace, draft: &mut Draft, target: &Target) {
    let seen = draft.seen;
    let pods = |side: &Side| state.running(&side.hash).map_or(0, |set| set.pods.replicas);
    let Some(stable) = marked(seen).max_by_key(pods) else { return };
    // A Canary that was removed by force leaves its label behind, and the Deployment goes on without it.
    let knows_the_target = seen.archive.values().any(|hash| *hash == target.hash);
    let is_outdated = pods(&stable) == 0 && target.pods.replicas > 0 && !knows_the_target;
    if is_outdated {
        return;
    }
    let others = seen.archive.iter().rev().filter(|(_, hash)| **hash != stable.hash);
    let unfinished = others.filter_map(|(&revision, hash)| Some((revision, state.running(hash)?))).next();
    let bound = unfinished
        .map(|(revision, set)| BoundReplicaSet { revision, pod_template_hash: set.pod_template_hash.clone() });
    draft.status.in_place.get_or_insert_default().replica_sets = Vec::from_iter(bound);
    let unfinished = unfinished.map(|(revision, set)| Side { revision, hash: set.hash.clone(), ..Side::default() });
    rebuild::resume(draft, target, Remains { stable, unfinished, budget: target.replicas });
}
