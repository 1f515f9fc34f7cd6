//! Records in an AnalysisRun what its version is, and how that differs from the stable one before it.

use serde::Deserialize;
use serde_json::Value;

use crate::controller::client::{CONTROLLER_REVISION, Failure, Key, RUN, of_target};
use crate::controller::context::Context;
use haldane_api::{Change, ConfigKind, RunStatus};
use haldane_base::names;
use haldane_core::workload::config::{self, Copy};
use haldane_core::workload::{archive, changes, template};

const NOT_COMPARED: &str = "could not be compared";

/// Fills in what the log lacks, once the revision's template is stored. `is_deciding` says that the release has just
/// been decided, so that there may be no later chance.
pub async fn describe(
    context: &Context,
    canary: &Key,
    number: u32,
    is_deciding: bool,
    log: &mut RunStatus,
) -> Result<(), Failure> {
    let (is_new, lacks_changes) = (log.images.is_empty(), log.replaces.is_some() && log.changes.is_none());
    if !is_new && !lacks_changes && !is_deciding {
        return Ok(());
    }
    let reader = Reader { context, canary };
    let Some(stored) = reader.stored(number).await? else { return Ok(()) };
    // People often annotate a Deployment just after they change it, so the cause is read again at the end.
    if is_new || is_deciding {
        log.change_cause = reader.cause(&stored).await.or(log.change_cause.take());
    }
    if is_new {
        log.images = template::images(&archive::template(&stored));
        log.config_maps = reader.live_config_maps(&stored).await.into_iter().collect();
    }
    if let Some(replaced) = log.replaces.filter(|_| lacks_changes)
        && let Some(before) = reader.stored(replaced).await?
        && let Some(mut found) = reader.copy_changes(&before, &stored, log.reason.is_some()).await
    {
        found.extend(reader.live_changes(replaced, [&before, &stored], log).await);
        found.extend(changes::of_templates(archive::template(&before), archive::template(&stored)));
        log.changes = Some(changes::ordered(found));
    }
    Ok(())
}

/// The names of the ConfigMaps that a stored template uses and has no copy of.
fn uncopied_config_maps(stored: &Value) -> Vec<String> {
    let (copies, used) = (config::copies(stored), config::references(&mut archive::template(stored)));
    let is_copied =
        |name: &String| copies.iter().any(|copy| copy.kind == ConfigKind::ConfigMap && copy.source == *name);
    used.into_iter()
        .filter(|used| used.kind == ConfigKind::ConfigMap)
        .map(|used| used.name)
        .filter(|name| !is_copied(name))
        .collect()
}

/// Reads the objects of one Canary. Only a stored template is worth holding the run's other news back for.
struct Reader<'a> {
    context: &'a Context,
    canary: &'a Key,
}

impl Reader<'_> {
    /// A revision's ControllerRevision, if it has been made.
    async fn stored(&self, number: u32) -> Result<Option<Value>, Failure> {
        let name = {
            let caches = self.context.caches.lock();
            let archive = caches.archive.children(self.canary);
            archive.into_iter().find(|(_, stored)| stored.number == number).map(|(name, _)| self.canary.sibling(name))
        };
        let Some(name) = name else { return Ok(None) };
        self.context.cluster.get(CONTROLLER_REVISION, &name).await
    }

    async fn config(&self, kind: ConfigKind, name: &str) -> Option<Value> {
        self.context.cluster.get(kind.into(), &self.canary.sibling(name)).await.ok().flatten()
    }

    /// The target's change cause, while the target still has this template.
    async fn cause(&self, stored: &Value) -> Option<String> {
        let named = self.context.caches.lock().canaries.get(self.canary)?.spec.target_ref.clone();
        let target = self
            .context
            .cluster
            .get(of_target(named.target_kind()), &self.canary.sibling(&named.name))
            .await
            .ok()??;
        changes::cause(&target)
            .filter(|_| template::hash(template::of(&target)) == template::hash(archive::template(stored)))
    }

    /// The name and digest of each ConfigMap that the revision uses and has no copy of, if it can be read.
    async fn live_config_maps(&self, stored: &Value) -> Vec<(String, String)> {
        let mut digests = Vec::new();
        for name in uncopied_config_maps(stored) {
            let found = self.context.cluster.get(ConfigKind::ConfigMap.into(), &self.canary.sibling(&name)).await;
            digests.extend(found.ok().map(|object| (name, config::data_digest(&object.unwrap_or_default()))));
        }
        digests
    }

    /// Those that both revisions use, and that have changed since the replaced one began, or may have.
    async fn live_changes(&self, replaced: u32, [before, after]: [&Value; 2], log: &RunStatus) -> Vec<Change> {
        let (used_before, mut names) = (uncopied_config_maps(before), uncopied_config_maps(after));
        names.retain(|name| used_before.contains(name));
        if names.is_empty() {
            return Vec::new();
        }
        let run = self.context.cluster.get(RUN, &self.canary.sibling(&names::run(&self.canary.name, replaced))).await;
        let old_log =
            run.ok().flatten().and_then(|run| RunStatus::deserialize(&run["status"]).ok()).unwrap_or_default();
        let changed = format!(
            "changed since v{replaced} began. It is not versioned, so both versions use it, and a rollback leaves it"
        );
        let change = |name: &String| {
            let remark = match old_log.config_maps.get(name).zip(log.config_maps.get(name)) {
                Some((old, new)) => (old != new).then_some(changed.as_str())?,
                None => NOT_COMPARED,
            };
            Some(changes::of_object(ConfigKind::ConfigMap, name, remark))
        };
        names.iter().filter_map(change).collect()
    }

    /// How the two revisions' copies of config differ. None while one cannot be read, unless this is the last try.
    async fn copy_changes(&self, before: &Value, after: &Value, is_last_try: bool) -> Option<Vec<Change>> {
        let (old_copies, mut found) = (config::copies(before), Vec::new());
        let read = async |copy: &Copy| {
            if copy.is_absent { Some(Value::Null) } else { self.config(copy.kind, &copy.name).await }
        };
        for new in config::copies(after) {
            let Some(old) = old_copies.iter().find(|old| (old.kind, &old.source) == (new.kind, &new.source)) else {
                continue;
            };
            match read(old).await.zip(read(&new).await) {
                Some((old_data, new_data)) => {
                    found.extend(changes::of_config(new.kind, &new.source, &old_data, &new_data))
                }
                None if is_last_try => found.push(changes::of_object(new.kind, &new.source, NOT_COMPARED)),
                None => return None,
            }
        }
        Some(found)
    }
}
