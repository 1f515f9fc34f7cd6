//! One Canary's task: observe, step, store the status, write, and sleep until there is news.
//! What it remembers only paces its work. A new one carries on from the stored status alone.

mod permits;
mod queries;
mod writing;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::OptionFuture;
use tokio::time::Sleep;

use super::client::backoff::Backoff;
use super::client::{Failure, Key};
use super::context::{Context, Waker};
use super::journal::journal_writer::JournalWriter;
use super::journal::publish;
use super::observe::routes::{RouteCache, Routed};
use super::observe::{Snapshot, TaskFacts, config, observe, references};
use super::watches::check_watch::CheckWatch;
use super::watches::on_demand;
use super::watches::pod_watch::PodWatch;
use super::writes::lookups::Lookups;
use super::writes::{self, Writer};
use crate::clock;
use haldane_api::Activity;
use haldane_base::{Span, Time};
use haldane_core::plan::Problem;
use haldane_core::rollout::storing::Unstored;
use haldane_core::rollout::{self, Owner, Preflight, Step, Write};

use queries::Queries;
use writing::Failed;

/// After a conflict or a failed read, in case no watch event brings the next step sooner.
const STALE_RETRY: Span = Span::secs(1);
const MAX_UNANNOUNCED: usize = 4;

/// There is one for every Canary, so what an idle one has no use for is boxed.
#[derive(Default)]
struct CanaryTask {
    uid: String,
    remembers_since: Time,
    wake_at: Option<Time>,
    queries: Queries,
    preflight: Preflight,
    rival: Option<Box<Problem>>,
    failed: Vec<Failed>,
    status_backoff: Backoff,
    disown_backoff: Backoff,
    /// The revisions whose last write may or may not have been made.
    unconfirmed: Vec<Owner>,
    /// Steps whose status had no answer. One of them may be stored, and is then still to be told of.
    unannounced: Vec<(Snapshot, Step, Time)>,
    unstored: Option<Unstored>,
    journal_writer: Option<Box<JournalWriter>>,
    config: config::ConfigDigests,
    routes: Option<Box<RouteCache>>,
    route_changed: u8,
    lookups: Option<Box<Lookups>>,
    pod_watch: Option<Box<PodWatch>>,
    check_watch: Option<Box<CheckWatch>>,
    /// The Canary's generation when the target was last read for it.
    read_for: i64,
}

/// How a reconcile ended.
enum Next {
    Sleep,
    /// It has calls to make, and must wait for a permit. A rollback never does.
    Queue,
    CanaryIsGone,
}

/// Reconciles one Canary until it is deleted or the term ends.
pub async fn run(context: Arc<Context>, key: Key, waker: Arc<Waker>) {
    let (mut task, telemetry, mut permit) = (Box::<CanaryTask>::default(), &context.controller.telemetry, None);
    let (mut wanted_at, mut place) = (clock::now(), None);
    while !context.is_ending.load(Relaxed) {
        let now = clock::now();
        wanted_at = [waker.take_pending(), task.wake_at].into_iter().flatten().fold(wanted_at, Time::min);
        task.config.is_stale |= waker.config_changed.swap(false, Relaxed);
        task.route_changed |= waker.route_changed.swap(0, Relaxed);
        permit = permit.or_else(|| permits::try_take(&context, &key));
        // Boxed, so that an idle task holds no room for a reconcile.
        let next = Box::pin(task.reconcile(&context, &key, permit.is_some())).await;
        task.queries.give_up_unused_permit();
        match next {
            Next::Sleep => (permit, place) = (None, None),
            Next::Queue => {
                // A reading, a command or a deadline may call for a rollback, so each is looked at meanwhile.
                tokio::select! {
                    () = waker.woken() => {}
                    Some(()) = task.alarm() => {}
                    got = place.get_or_insert_with(|| Box::pin(permits::wait(&context, &key))) => (permit, place) = (got, None),
                    Some(()) = task.queries.progressed() => {}
                }
                continue;
            }
            Next::CanaryIsGone => break,
        }
        telemetry.reconcile_lag.observe((now - wanted_at).as_secs_f64());
        telemetry.reconcile_duration.observe((clock::now() - now).as_secs_f64());
        tokio::select! {
            () = waker.woken() => {}
            Some(()) = task.alarm() => {}
            Some(()) = task.queries.progressed() => {}
            Some(()) = async { Box::pin(task.journal_writer.as_mut()?.progressed()).await } => {}
        }
        wanted_at = clock::now();
    }
    drop((permit, place));
    (task.queries, task.pod_watch, task.check_watch) = (Queries::default(), None, None);
    if let Some(unstored) = task.unstored.filter(Unstored::has_batch) {
        Box::pin(writes::last_batch(&context, &key, unstored)).await;
    }
    if let Some(journal_writer) = task.journal_writer.take() {
        Box::pin(journal_writer.finish(&context, &key, &task.uid)).await;
    }
}

impl CanaryTask {
    /// Whether the time has come. If not, the task wakes then.
    fn reached(&mut self, time: Time) -> bool {
        let reached = time <= clock::now();
        if !reached {
            self.wake(time);
        }
        reached
    }

    /// Ends when the task is to wake, or at once with None if it has no such time.
    fn alarm(&self) -> OptionFuture<Pin<Box<Sleep>>> {
        self.wake_at.map(|at| Box::pin(tokio::time::sleep((at - clock::now()).into()))).into()
    }

    /// Whether a step would roll back, which waits for no permit. If not, the task wakes for that step's next deadline.
    fn is_urgent(&mut self, snapshot: &Snapshot) -> bool {
        let has_canary = matches!(snapshot.seen.status.activity, Activity::Releasing | Activity::RollingBack);
        if !has_canary && snapshot.seen.commands.len() <= snapshot.seen.status.commands_seen as usize {
            return false;
        }
        let step = rollout::step(&snapshot.seen, clock::now());
        self.wake(step.wake_at);
        step.status.activity == Activity::RollingBack
    }

    /// Has the task wake at this time, unless it wakes earlier.
    fn wake(&mut self, time: impl Into<Option<Time>>) {
        self.wake_at = self.wake_at.into_iter().chain(time.into()).min();
    }

    async fn reconcile(&mut self, context: &Arc<Context>, key: &Key, has_permit: bool) -> Next {
        self.wake_at = None;
        if !on_demand::are_listed(context, key) {
            return Next::Sleep;
        }
        let Some(mut snapshot) = self.observe(context, key, &[]) else { return Next::CanaryIsGone };

        if snapshot.seen.status.has_check_objects {
            self.check_watch.get_or_insert_with(|| CheckWatch::start(context, key).into());
        } else {
            self.check_watch = None;
        }
        if !self.reached(self.status_backoff.until) {
            return Next::Sleep;
        }
        let has_permit = has_permit || self.is_urgent(&snapshot);
        let used = || references(&context.caches.lock(), key, &context.controller);
        let (began, read_for) = (clock::now(), self.read_for);
        let reads_config = self.config.is_due(&used(), began);
        if !has_permit && (reads_config || !self.unconfirmed.is_empty()) {
            return Next::Queue;
        }
        if reads_config {
            self.config.refresh(&context.cluster, key, used()).await;
        }
        if self.reread_unconfirmed_writes(context, key, &snapshot).await {
            self.wake(clock::now());
            return Next::Sleep;
        }
        if !Box::pin(self.read_route(context, key, &snapshot, has_permit)).await {
            return Next::Queue;
        }
        if reads_config || self.routes.is_some() || !self.unconfirmed.is_empty() {
            // The step follows at once, or objects that keep changing could put it off for ever.
            let Some(fresh) = self.observe(context, key, &self.unconfirmed.clone()) else { return Next::CanaryIsGone };
            snapshot = fresh;
            let routed = Routed::of(&snapshot, key);
            let is_route_read = self.routes.as_ref().map_or(routed.routing.is_none(), |routes| routes.is_for(&routed));
            // A retry that came due during slow reads waits for the next round, so that deadlines still fire.
            if !is_route_read || self.read_for != read_for || self.config.is_due(&used(), began) {
                self.wake(clock::now());
                return Next::Sleep;
            }
        }
        if let Some(routes) = &mut self.routes {
            routes.drop_objects_at_rest(&snapshot);
        }
        self.wake(self.config.retry_at());
        if let Some(index) = self.unannounced.iter().position(|(_, step, _)| step.status == snapshot.seen.status) {
            let (then, mut step, at) = std::mem::take(&mut self.unannounced).swap_remove(index);
            self.announce(context, key, &then, &mut step, at);
        }
        let now = clock::now();
        let mut step = rollout::step(&snapshot.seen, now);
        let is_quiet = self.is_stored(&step.status, &snapshot) && step.writes.is_empty() && !Lookups::are_wanted(&step);
        if !has_permit && !is_quiet && step.status.activity != Activity::RollingBack {
            // They only read, and must not be late for want of a permit.
            if step.status.decides_like(&snapshot.seen.status) {
                self.start_queries(context, &snapshot, &mut step, now);
            }
            self.wake(step.wake_at);
            return Next::Queue;
        }
        let writer = Writer { context, key, snapshot: &snapshot };
        let version = match self.store(&writer, &step.status, now).await {
            Ok(version) => version,
            Err(failure) => {
                if matches!(failure, Failure::Unknown(_)) {
                    self.unannounced.truncate(MAX_UNANNOUNCED - 1);
                    self.unannounced.push((snapshot, step, now));
                }
                return Next::Sleep;
            }
        };
        self.queries.readings = Vec::new();
        // Neither waits for the writes, which may be slow, or be cut short with the term.
        self.announce(context, key, &snapshot, &mut step, now);
        self.start_queries(context, &snapshot, &mut step, now);
        self.write(&writer, &step, &version).await;
        self.lookups.take_if(|_| !Lookups::are_wanted(&step));
        if Lookups::are_wanted(&step) {
            let again = self.lookups.get_or_insert_default().make(&writer, &step).await;
            self.wake(again);
        }
        self.wake(step.wake_at);
        Next::Sleep
    }

    /// The counts of the `unconfirmed` workloads are taken as out of date.
    fn observe(&mut self, context: &Arc<Context>, key: &Key, unconfirmed: &[Owner]) -> Option<Snapshot> {
        let caches = context.caches.lock();
        if let Some(canary) = caches.canaries.get(key) {
            if self.uid != canary.uid {
                *self = Self { uid: canary.uid.clone(), remembers_since: clock::now(), ..Self::default() };
            }
            // A deploy tool takes the next status for the outcome of all that it applied, which other watches may not show yet.
            let is_news = canary.spec.release_id.is_some() && canary.generation != canary.status.observed_generation;
            if is_news && std::mem::replace(&mut self.read_for, canary.generation) != canary.generation {
                self.unconfirmed.push(Owner::Target);
                self.config.is_stale = true;
            }
        }
        PodWatch::follow(&mut self.pod_watch, context, &caches, key);
        let lookups = self.lookups.as_deref();
        let facts = TaskFacts {
            config: &self.config,
            routes: self.routes.as_deref(),
            pods: self.pod_watch.as_deref().map(PodWatch::pods).unwrap_or_default(),
            named_pods: self.pod_watch.as_deref().and_then(PodWatch::named_pods),
            check_objects: self.check_watch.as_deref().map(CheckWatch::listing).unwrap_or_default(),
            check_failures: self.failed.iter().filter_map(Failed::of_check).collect(),
            readings: &self.queries.readings,
            preflight: (self.preflight, self.rival.as_deref()),
            dry_run: lookups.and_then(|lookups| lookups.dry_run.clone()),
            hindrance: lookups.and_then(|lookups| lookups.hindrance.clone()),
            failure: self
                .failed
                .iter()
                .filter(|failed| !failed.is_told_by_its_check())
                .find_map(|failed| failed.cause.clone())
                .or_else(|| lookups?.failure.clone()),
            unconfirmed,
            remembers_since: self.remembers_since,
        };
        let Some(mut snapshot) = observe(context, &caches, key, facts) else {
            context.tasks.lock().remove(key);
            return None;
        };
        self.unstored.take_if(|unstored| unstored.stored_batch != snapshot.seen.status.batch);
        if let Some(unstored) = &self.unstored {
            snapshot.seen.status.batch = unstored.batch;
        }
        // A check before adoption is void once a cache shows a rival.
        if snapshot.seen.status.activity != Activity::Unadopted || snapshot.seen.rival.as_ref() != self.rival.as_deref()
        {
            (self.preflight, self.rival) = (Preflight::NotRun, None);
        }
        Some(snapshot)
    }

    /// Reads back the workloads whose last write had no answer, since the cache may not show it
    /// yet. One that cannot be read moves no pods, but deadlines still fire. True if any was read.
    async fn reread_unconfirmed_writes(&mut self, context: &Context, key: &Key, snapshot: &Snapshot) -> bool {
        let owners = std::mem::take(&mut self.unconfirmed);
        for &owner in &owners {
            if (Writer { context, key, snapshot }).read_back(owner).await.is_err() {
                self.unconfirmed.push(owner);
                self.wake(clock::now() + STALE_RETRY);
            }
        }
        self.unconfirmed.len() < owners.len()
    }

    fn start_queries(&mut self, context: &Arc<Context>, snapshot: &Snapshot, step: &mut Step, now: Time) {
        let probe_at = self.queries.start(context, &snapshot.seen, step, now);
        self.wake(probe_at);
    }

    /// Reads the route's objects where they are due. False if that must wait for a permit.
    async fn read_route(&mut self, context: &Arc<Context>, key: &Key, snapshot: &Snapshot, has_permit: bool) -> bool {
        let changed = std::mem::take(&mut self.route_changed);
        if snapshot.seen.router.routing.is_none() {
            self.routes = None;
            return true;
        }
        if changed != 0 {
            // What made such a write fail may just have been mended.
            self.failed
                .retain(|failed| failed.cause.is_none() || !matches!(failed.write, Write::Sides(_) | Write::Split(_)));
        }
        let routes = self.routes.get_or_insert_default();
        routes.expect(&Routed::of(snapshot, key), changed);
        if routes.due_at().is_some_and(|at| at <= clock::now()) {
            if !has_permit {
                return false;
            }
            routes.refresh(context, key).await;
        }
        let due_at = routes.due_at();
        self.wake(due_at);
        true
    }

    fn announce(&mut self, context: &Arc<Context>, key: &Key, snapshot: &Snapshot, step: &mut Step, now: Time) {
        publish::step(&context.controller, &snapshot.seen, step, now);
        let due_at = self.journal_writer.get_or_insert_default().add(context, key, snapshot, step, now);
        self.journal_writer.take_if(|writer| writer.is_idle());
        self.wake(due_at);
    }
}
