//! The two checks before adoption that no cache can answer.

use crate::controller::client::{self, Cluster, Failure, Key, Kind};
use haldane_api::{Mode, TargetKind};
use haldane_core::plan::Problem;
use haldane_core::workload::replica_set::{self, GUARD_IN_PLACE};
use haldane_core::workload::rival::RIVALS;
use haldane_core::workload::{guard_policy, knative, stateful_set};

/// Another tool's object that drives the target, if there is one.
pub async fn find_rival(
    cluster: &Cluster,
    of_kind: TargetKind,
    target: &Key,
    mode: Mode,
) -> Result<Option<Problem>, Failure> {
    for rival in RIVALS.iter().filter(|rival| rival.fights(mode)) {
        let kind = Kind { group: rival.group, version: rival.version, name: "", plural: rival.plural };
        let list = match cluster.list(kind, &target.namespace, &Default::default()).await {
            Err(failure) if failure.has_code(404) => continue,
            list => list?,
        };
        let items = haldane_core::workload::list(&list, "/items");
        if let Some(problem) = items.iter().find_map(|item| rival.problem(item, of_kind, &target.name)) {
            return Ok(Some(problem));
        }
    }
    Ok(None)
}

/// A newly installed policy takes a while to start denying, so it is asked and not assumed.
pub async fn guard_works(cluster: &Cluster, kind: TargetKind, target: &Key, mode: Mode) -> Result<bool, Failure> {
    let tried = match kind {
        TargetKind::Deployment => {
            let deployment = cluster.require(client::DEPLOYMENT, target).await?;
            cluster.dry_run(client::REPLICA_SET, &target.namespace, &replica_set::guard_test(&deployment)).await
        }
        TargetKind::StatefulSet => {
            cluster.dry_run_as_another(client::of_target(kind), target, stateful_set::guard_test()).await
        }
        TargetKind::KnativeService => {
            cluster.dry_run_as_another(client::of_target(kind), target, knative::guard_test()).await
        }
    };
    match tried {
        Ok(_) => Ok(false),
        Err(Failure::Refused { message, .. }) if message.contains(&format!("'{}'", guard_policy(kind))) => {
            // The policy of an older haldane refuses it too, and so does ours until it has seen the status.
            Ok(!kind.is_deployment() || message.contains(GUARD_IN_PLACE) == (mode == Mode::InPlace))
        }
        Err(failure) => Err(failure),
    }
}
