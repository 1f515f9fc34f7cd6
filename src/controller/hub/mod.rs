//! The hub's task for one Fleet: step on each member's answer, store the status, and hand out the orders.

mod kubeconfig;
mod member;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::caches::Fleet;
use super::caches::summary::Summary;
use super::client::{FLEET, Failure, Key, RUN};
use super::context::{Context, Waker};
use super::journal;
use crate::clock;
use haldane_api::{self as api, Reason};
use haldane_base::names;
use haldane_core::rollout::fleet::{self, MemberReport, Observed, Step};
use member::{Instructions, Task};

/// How many releases keep their commands.
const RUNS_KEPT: u32 = 10;
/// The members' answers of one moment are taken together.
const GATHERING: Duration = Duration::from_millis(50);
const WARNINGS: [Reason; 5] = [
    Reason::MemberFailed,
    Reason::MemberUnreachable,
    Reason::MemberInvalid,
    Reason::FleetCancelled,
    Reason::CommandIgnored,
];

/// The members' tasks, which end when it is dropped.
#[derive(Default)]
struct MemberTasks {
    made_for: Option<(String, String, Vec<api::Member>)>,
    members: Vec<(Arc<Mutex<MemberReport>>, watch::Sender<Instructions>)>,
    tasks: JoinSet<()>,
}

impl MemberTasks {
    fn follow(&mut self, context: &Arc<Context>, task: &Key, fleet: &Fleet) {
        let wanted = Some((fleet.uid.clone(), fleet.spec.canary.clone(), fleet.spec.members.clone()));
        if self.made_for == wanted {
            return;
        }
        *self = Self { made_for: wanted, ..Self::default() };
        for member in fleet.spec.members.iter().cloned() {
            let (report, (sender, instructions)) =
                (Arc::new(Mutex::new(MemberReport::unasked())), watch::channel(Instructions::default()));
            self.members.push((report.clone(), sender));
            let (context, canary) = (context.clone(), fleet.spec.canary.clone());
            self.tasks.spawn(Task { context, fleet: task.clone(), canary, member, report, instructions }.run());
        }
    }

    /// With no step, the status could not be stored, and so nothing may be ordered.
    fn instruct(&self, step: Option<&Step>) {
        for (index, (_, sender)) in self.members.iter().enumerate() {
            let instructions =
                step.map_or(Instructions { is_active: true, ..Instructions::default() }, |step| Instructions {
                    is_active: step.status.is_active(),
                    confirm_from: step.status.passed_at,
                    order: step.orders.iter().find(|order| order.member == index).cloned(),
                });
            sender.send_if_modified(|before| std::mem::replace(before, instructions.clone()) != instructions);
        }
    }
}

/// Leads one Fleet until it is deleted or the term ends.
pub async fn run(context: Arc<Context>, task: Key, waker: Arc<Waker>) {
    let (key, mut members) = (task.sibling(&task.name[names::FLEET_PREFIX.len()..]), MemberTasks::default());
    while !context.is_ending.load(Relaxed) {
        waker.take_pending();
        let (fleet, version, commands) = {
            let caches = context.caches.lock();
            let Some(entry) = caches.fleets.entry(&key) else { return drop(context.tasks.lock().remove(&task)) };
            let run = caches.runs.get(&key.sibling(&names::run(&task.name, entry.value.status.release)));
            // One that a deleted Fleet of the same name left is about to go.
            let commands =
                run.filter(|run| run.owner.as_ref() == Some(&entry.value.uid)).map(|run| run.commands.clone());
            (entry.value.clone(), entry.version.clone(), commands)
        };
        members.follow(&context, &task, &fleet);
        let reports: Vec<MemberReport> = members.members.iter().map(|(report, _)| report.lock().clone()).collect();
        // A hub that has only just started must not take its members for lost. One that is slow delays no cancelling.
        if reports.iter().all(MemberReport::was_asked) || fleet.status.is_active() {
            let (spec, status, generation) = (&fleet.spec, &fleet.status, fleet.generation);
            let given = commands.as_deref().unwrap_or_default();
            let seen = Observed { name: &key.name, generation, spec, status, commands: given, reports: &reports };
            let step = fleet::step(&seen, clock::now());
            if step.status.release != status.release {
                // First, so that a command can be given as soon as the release shows.
                open_run(&context, &task, &key, &fleet, step.status.release).await;
            }
            let stored = store(&context, &key, &version, &fleet, &step).await;
            members.instruct(stored.as_ref().ok().map(|()| &step));
            if stored.is_ok() {
                announce(&context, &key, &fleet, &step).await;
            }
            if stored.is_ok() && commands.is_none() && step.status.release > 0 && step.status.release == status.release
            {
                open_run(&context, &task, &key, &fleet, status.release).await;
            }
        }
        waker.woken().await;
        tokio::time::sleep(GATHERING).await;
    }
}

async fn store(context: &Context, key: &Key, version: &str, fleet: &Fleet, step: &Step) -> Result<(), Failure> {
    if step.status == fleet.status {
        return Ok(());
    }
    let stored = context.cluster.replace_status(FLEET, key, version, json!(step.status)).await;
    let stored = stored.inspect_err(|failure| {
        if *failure != Failure::Stale {
            tracing::warn!(namespace = &*key.namespace, fleet = &*key.name, %failure, "cannot store the status");
        }
    })?;
    let concerned = context.caches.lock().put(Summary::<Fleet>::of(&stored), 0);
    concerned.iter().for_each(|task| context.wake(task));
    Ok(())
}

fn owner(key: &Key, fleet: &Fleet) -> Value {
    json!({"apiVersion": "haldane.dev/v1", "kind": FLEET.name, "name": key.name, "uid": fleet.uid})
}

/// The status's history has them too, so an Event that is lost is not tried again.
async fn announce(context: &Context, key: &Key, fleet: &Fleet, step: &Step) {
    for note in &step.notes {
        tracing::info!(namespace = &*key.namespace, fleet = &*key.name, reason = %note.reason, "{}", note.message);
        journal::record_event(context, &key.namespace, owner(key, fleet), note, WARNINGS.contains(&note.reason)).await;
    }
}

/// Makes the AnalysisRun that takes the release's commands, and deletes the oldest.
async fn open_run(context: &Context, task: &Key, key: &Key, fleet: &Fleet, release: u32) {
    let metadata = json!({"name": names::run(&task.name, release), "ownerReferences": [owner(key, fleet)]});
    let run = json!({"apiVersion": "haldane.dev/v1", "kind": RUN.name, "metadata": metadata, "spec": {"canary": fleet.spec.canary, "revision": release}});
    match context.cluster.create(RUN, &key.namespace, &run).await {
        Err(failure) if failure != Failure::Stale && !failure.has_code(409) => {
            tracing::warn!(namespace = &*key.namespace, fleet = &*key.name, %failure, "cannot make the release's AnalysisRun");
        }
        _ => {}
    }
    let oldest = key.sibling(&names::run(&task.name, release.saturating_sub(RUNS_KEPT)));
    let version = context.caches.lock().runs.entry(&oldest).map(|entry| entry.version.clone());
    if let Some(version) = version {
        let _ = context.cluster.delete(RUN, &oldest, &version).await;
    }
}
