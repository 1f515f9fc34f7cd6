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
use super::client::{EVENT, FLEET, Failure, Key, RUN};
use super::context::{Bell, Context};
use super::journal;
use crate::api::{self, Reason};
use crate::base::{Time, names};
use crate::rollout::fleet::{self, Observed, Sight, Step};
use member::{Task, Wishes};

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
struct Crew {
    made_for: Option<(String, String, Vec<api::Member>)>,
    members: Vec<(Arc<Mutex<Sight>>, watch::Sender<Wishes>)>,
    tasks: JoinSet<()>,
}

impl Crew {
    fn follow(&mut self, context: &Arc<Context>, task: &Key, fleet: &Fleet) {
        let wanted = Some((fleet.uid.clone(), fleet.spec.canary.clone(), fleet.spec.members.clone()));
        if self.made_for == wanted {
            return;
        }
        *self = Self { made_for: wanted, ..Self::default() };
        for member in fleet.spec.members.iter().cloned() {
            let (sight, (sender, wishes)) = (Arc::new(Mutex::new(Sight::unasked())), watch::channel(Wishes::default()));
            self.members.push((sight.clone(), sender));
            self.tasks.spawn(
                Task {
                    context: context.clone(),
                    fleet: task.clone(),
                    canary: fleet.spec.canary.clone(),
                    member,
                    sight,
                    wishes,
                }
                .run(),
            );
        }
    }

    /// With no step, the status could not be stored, and so nothing may be ordered.
    fn instruct(&self, step: Option<&Step>) {
        for (index, (_, sender)) in self.members.iter().enumerate() {
            let wishes = step.map_or(Wishes { is_active: true, ..Wishes::default() }, |step| Wishes {
                is_active: step.status.is_active(),
                confirm_from: step.status.passed_at,
                order: step.orders.iter().find(|order| order.member == index).cloned(),
            });
            sender.send_if_modified(|before| std::mem::replace(before, wishes.clone()) != wishes);
        }
    }
}

pub async fn run(context: Arc<Context>, task: Key, bell: Arc<Bell>) {
    let (key, mut crew) = (task.sibling(&task.name[names::FLEET_PREFIX.len()..]), Crew::default());
    while !context.is_ending.load(Relaxed) {
        bell.answer();
        let (fleet, version, commands) = {
            let caches = context.caches.lock();
            let Some(entry) = caches.fleets.entry(&key) else { return drop(context.actors.lock().remove(&task)) };
            let run = caches.runs.get(&key.sibling(&names::run(&task.name, entry.value.status.release)));
            // One that a deleted Fleet of the same name left is about to go.
            let commands =
                run.filter(|run| run.owner.as_ref() == Some(&entry.value.uid)).map(|run| run.commands.clone());
            (entry.value.clone(), entry.version.clone(), commands)
        };
        crew.follow(&context, &task, &fleet);
        let sights: Vec<Sight> = crew.members.iter().map(|(sight, _)| sight.lock().clone()).collect();
        // A hub that has only just started must not take its members for lost. One that is slow delays no cancelling.
        if sights.iter().all(Sight::was_asked) || fleet.status.is_active() {
            let (spec, status, generation) = (&fleet.spec, &fleet.status, fleet.generation);
            let seen = Observed {
                name: &key.name,
                generation,
                spec,
                status,
                commands: commands.as_deref().unwrap_or_default(),
                sights: &sights,
            };
            let step = fleet::step(&seen, Time::now());
            if step.status.release != status.release {
                // First, so that a command can be given as soon as the release shows.
                open_run(&context, &task, &key, &fleet, step.status.release).await;
            }
            let stored = store(&context, &key, &version, &fleet, &step).await;
            crew.instruct(stored.as_ref().ok().map(|()| &step));
            if stored.is_ok() {
                tell(&context, &key, &fleet, &step).await;
            }
            if stored.is_ok() && commands.is_none() && step.status.release > 0 && step.status.release == status.release
            {
                open_run(&context, &task, &key, &fleet, status.release).await;
            }
        }
        bell.rings().await;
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
            tracing::warn!(namespace = key.namespace, fleet = key.name, %failure, "cannot store the status");
        }
    })?;
    let concerned = context.caches.lock().put(Summary::<Fleet>::of(&stored), 0);
    concerned.iter().for_each(|task| context.ring(task));
    Ok(())
}

fn owner(key: &Key, fleet: &Fleet) -> Value {
    json!({"apiVersion": "haldane.dev/v1", "kind": FLEET.name, "name": key.name, "uid": fleet.uid})
}

/// The status's history has them too, so an Event that is lost is not tried again.
async fn tell(context: &Context, key: &Key, fleet: &Fleet, step: &Step) {
    for note in &step.notes {
        tracing::info!(namespace = key.namespace, fleet = key.name, reason = %note.reason, "{}", note.message);
        let event = journal::event_on(
            &key.namespace,
            owner(key, fleet),
            jiff::Timestamp::now().as_nanosecond(),
            note,
            WARNINGS.contains(&note.reason),
        );
        let _ = context.cluster.create(EVENT, &key.namespace, &event).await;
    }
}

/// Makes the AnalysisRun that takes the release's commands, and deletes the oldest.
async fn open_run(context: &Context, task: &Key, key: &Key, fleet: &Fleet, release: u32) {
    let metadata = json!({"name": names::run(&task.name, release), "ownerReferences": [owner(key, fleet)]});
    let run = json!({"apiVersion": "haldane.dev/v1", "kind": RUN.name, "metadata": metadata, "spec": {"canary": fleet.spec.canary, "revision": release}});
    match context.cluster.create(RUN, &key.namespace, &run).await {
        Err(failure) if failure != Failure::Stale && !failure.has_code(409) => {
            tracing::warn!(namespace = key.namespace, fleet = key.name, %failure, "cannot make the release's AnalysisRun");
        }
        _ => {}
    }
    let oldest = key.sibling(&names::run(&task.name, release.saturating_sub(RUNS_KEPT)));
    let version = context.caches.lock().runs.entry(&oldest).map(|entry| entry.version.clone());
    if let Some(version) = version {
        let _ = context.cluster.delete(RUN, &oldest, &version).await;
    }
}
