//! One Canary's task: observe, step, store the status, write, and sleep until there is news.
//! What it remembers only paces its work. A new one decides the same from the status alone.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::JoinSet;

use super::apply::Writer;
use super::cluster::{DEPLOYMENT, Failure};
use super::journal::Journal;
use super::observe::{Snapshot, observe};
use super::retry::Backoff;
use super::store::Key;
use super::term::Bell;
use super::{Context, preflight, publish};
use crate::analysis::{Reading, Request};
use crate::api::{Activity, CanaryStatus, Outcome, Span, Time, Timeline};
use crate::plan::Problem;
use crate::rollout::{self, OWN, Preflight, Step, Write};
use crate::runner;
use crate::workload::deployment::Deployment;

/// A change that no decision reads, such as one more ready pod, waits this long for company.
const DISPLAY_DELAY: Span = Span::secs(1);
const READINGS_DELAY: Span = Span::secs(10);
const MAX_UNTOLD: usize = 4;
const FIRST_RETRY: Span = Span(100);
const LONGEST_RETRY: Span = Span::secs(30);
const FIRST_PROBE_RETRY: Span = Span::secs(2);
const LONGEST_PROBE_RETRY: Span = Span::secs(300);

struct Failed {
    write: Write,
    backoff: Backoff,
    cause: Option<String>,
}

#[derive(Default)]
struct Actor {
    uid: String,
    wake_at: Option<Time>,
    queries: JoinSet<Vec<Reading>>,
    readings: Vec<Reading>,
    /// The metrics whose queries are out, and whether they are probes.
    in_flight: Vec<(String, bool)>,
    probe: (String, Backoff),
    preflight: Preflight,
    rival: Option<Problem>,
    failed: Vec<Failed>,
    status_backoff: Backoff,
    disown_backoff: Backoff,
    /// The revisions whose last write may or may not have been made.
    unsure: Vec<u32>,
    /// Steps whose status had no answer. One of them may be stored, and is then still to be told of.
    untold: Vec<(Snapshot, Step, Time)>,
    display_due: Option<Time>,
    journal: Journal,
    journal_due: Option<Time>,
    journal_backoff: Backoff,
    /// At most one, which gives back what it could not write.
    flushes: JoinSet<Journal>,
}

pub async fn run(context: Arc<Context>, key: Key, bell: Arc<Bell>) {
    let (mut actor, telemetry) = (Box::<Actor>::default(), &context.controller.telemetry);
    while !context.is_ending.load(Relaxed) {
        let now = Time::now();
        let wanted_at = [bell.answer(), actor.wake_at, Some(now)].into_iter().flatten().min().unwrap_or(now);
        telemetry.reconcile_lag.observe((now - wanted_at).as_secs_f64());
        // Boxed, so that an idle task holds no room for a reconcile.
        if !Box::pin(actor.reconcile(&context, &key)).await {
            break;
        }
        telemetry.reconcile_duration.observe((Time::now() - now).as_secs_f64());
        let sleep = actor.wake_at.map(|at| tokio::time::sleep((at - Time::now()).into()));
        tokio::select! {
            () = bell.rings() => {}
            Some(()) = futures::future::OptionFuture::from(sleep) => {}
            Some(Ok(readings)) = actor.queries.join_next() => actor.take_readings(readings),
            Some(Ok(left)) = actor.flushes.join_next() => actor.take_back(left),
        }
    }
    // The last events, as of a hand-back, are still to be written.
    actor.queries.abort_all();
    if let Some(Ok(left)) = actor.flushes.join_next().await {
        actor.take_back(left);
    }
    let may_create = context.caches.lock().canaries.get(&key).is_some_and(|canary| !canary.deleting);
    Box::pin(actor.journal.flush(&context, &key, &actor.uid, may_create)).await;
}

impl Actor {
    fn take_readings(&mut self, readings: Vec<Reading>) {
        self.in_flight.retain(|(name, probe)| {
            !readings.iter().any(|read| read.request.gate.name == *name && read.request.is_probe == *probe)
        });
        self.readings.extend(readings);
    }

    fn take_back(&mut self, left: Journal) {
        match left.is_empty() {
            true => self.journal_backoff = Backoff::default(),
            false => self.journal_backoff.extend(Time::now(), FIRST_RETRY, LONGEST_RETRY),
        }
        self.journal.put_back(left);
    }

    /// Whether the time has come. If not, the task wakes then.
    fn reached(&mut self, time: Time) -> bool {
        let reached = time <= Time::now();
        if !reached {
            self.wake(time);
        }
        reached
    }

    fn wake(&mut self, time: Time) {
        self.wake_at = Some(self.wake_at.map_or(time, |wake| wake.min(time)));
    }

    /// False once the Canary is gone.
    async fn reconcile(&mut self, context: &Arc<Context>, key: &Key) -> bool {
        self.wake_at = None;
        let Some(mut snapshot) = self.observe(context, key) else { return false };
        if !self.reached(self.status_backoff.until) {
            return true;
        }
        if self.settle_doubts(context, key, &mut snapshot).await {
            self.wake(Time::now());
            return true;
        }
        if let Some(index) = self.untold.iter().position(|(_, step, _)| step.status == snapshot.seen.status) {
            let (then, mut step, at) = std::mem::take(&mut self.untold).swap_remove(index);
            self.tell(context, key, &then, &mut step, at);
        }
        let now = Time::now();
        let mut step = rollout::step(&snapshot.seen, now);
        let writer = Writer { context, key, snapshot: &snapshot };
        let version = match self.store(&writer, &step.status, now).await {
            Ok(version) => version,
            Err(failure) => {
                if matches!(failure, Failure::Unknown(_)) {
                    self.untold.truncate(MAX_UNTOLD - 1);
                    self.untold.push((snapshot, step, now));
                }
                return true;
            }
        };
        self.readings = Vec::new();
        // Neither waits for the writes, which may be slow, or be cut short with the term.
        self.tell(context, key, &snapshot, &mut step, now);
        self.start_queries(context, &snapshot, &mut step, now);
        self.write(&writer, &step, &version).await;
        step.wake_at.into_iter().for_each(|at| self.wake(at));
        true
    }

    fn observe(&mut self, context: &Context, key: &Key) -> Option<Snapshot> {
        let caches = context.caches.lock();
        let Some(mut snapshot) = observe(&caches, key, &context.controller.runner.reach, context.running_since) else {
            context.actors.lock().remove(key);
            return None;
        };
        if self.uid != snapshot.uid {
            *self = Self { uid: snapshot.uid.clone(), ..Self::default() };
        }
        let seen = &mut snapshot.seen;
        if seen.status.activity != Activity::Unadopted || seen.rival.is_some() {
            (self.preflight, self.rival) = (Preflight::NotRun, None);
        }
        seen.readings.clone_from(&self.readings);
        seen.preflight = self.preflight;
        seen.rival = seen.rival.take().or(self.rival.clone());
        seen.failure = self.failed.iter().find_map(|failed| failed.cause.clone());
        Some(snapshot)
    }

    /// Reads back the Deployments whose last write had no answer, since the cache may not show it
    /// yet. One that cannot be read moves no pods, but deadlines still fire. True if any was read.
    async fn settle_doubts(&mut self, context: &Context, key: &Key, snapshot: &mut Snapshot) -> bool {
        let (seen, doubts) = (&mut snapshot.seen, std::mem::take(&mut self.unsure));
        for &number in &doubts {
            if let Ok(live) = context.cluster.get(DEPLOYMENT, &key.sibling(&seen.workload(number))).await {
                live.iter().for_each(|live| context.remember::<Deployment>(live));
                continue;
            }
            self.unsure.push(number);
            self.wake(Time::now() + DISPLAY_DELAY);
            seen.revisions
                .iter_mut()
                .filter(|revision| revision.number == number)
                .for_each(|revision| revision.pods.current = false);
            seen.target.iter_mut().filter(|_| number == OWN).for_each(|target| target.pods.current = false);
        }
        self.unsure.len() < doubts.len()
    }

    /// The Canary's version once all that decides is stored.
    async fn store(&mut self, writer: &Writer<'_>, status: &CanaryStatus, now: Time) -> Result<String, Failure> {
        let Snapshot { seen, version, .. } = writer.snapshot;
        if *status == seen.status {
            self.display_due = None;
            return Ok(version.clone());
        }
        if status.decides_like(&seen.status) {
            let due = *self.display_due.get_or_insert(now + DISPLAY_DELAY);
            if !self.reached(due) {
                return Ok(version.clone());
            }
        }
        match writer.status(status).await {
            Ok(version) => {
                (self.display_due, self.status_backoff) = (None, Backoff::default());
                self.untold = Vec::new();
                self.wake(now);
                Ok(version)
            }
            Err(Failure::Stale) => {
                self.wake(now + DISPLAY_DELAY);
                Err(Failure::Stale)
            }
            Err(failure) => {
                if !failure.has_code(404) {
                    let trace_id = status.trace_id();
                    tracing::warn!(namespace = seen.namespace, canary = seen.name, trace_id, %failure, "cannot store the status");
                }
                self.status_backoff.extend(Time::now(), FIRST_RETRY, LONGEST_RETRY);
                self.wake(self.status_backoff.until);
                Err(failure)
            }
        }
    }

    async fn write(&mut self, writer: &Writer<'_>, step: &Step, version: &str) {
        let earlier = std::mem::take(&mut self.failed);
        if earlier.iter().any(|failed| failed.cause.is_some() && !step.writes.contains(&failed.write)) {
            // The status still tells of that failure.
            self.wake(Time::now());
        }
        for write in &step.writes {
            let (mut backoff, cause) = earlier
                .iter()
                .find(|failed| failed.write == *write)
                .map(|failed| (failed.backoff, failed.cause.clone()))
                .unwrap_or_default();
            if !self.reached(backoff.until) {
                self.failed.push(Failed { write: write.clone(), backoff, cause });
                continue;
            }
            let result = match write {
                Write::Preflight => self.run_preflight(writer, &step.status).await,
                _ => writer.apply(write, &step.status, version).await.map(|()| true),
            };
            let cause = match result {
                Ok(true) => {
                    self.wake(Time::now());
                    continue;
                }
                Ok(false) => None,
                Err(Failure::Stale) => {
                    self.wake(Time::now() + DISPLAY_DELAY);
                    continue;
                }
                Err(failure) => {
                    let (Key { namespace, name }, trace_id) = (writer.key, step.status.trace_id());
                    tracing::warn!(namespace, canary = name, trace_id, ?write, %failure, "a write failed");
                    if let (Failure::Unknown(_), Write::Scale { revision, .. }) = (&failure, write) {
                        self.unsure.push(*revision);
                    }
                    self.wake(Time::now());
                    Some(failure.to_string())
                }
            };
            backoff.extend(
                Time::now(),
                FIRST_RETRY,
                if *write == Write::Preflight && self.rival.is_none() { Span::secs(5) } else { LONGEST_RETRY },
            );
            self.wake(backoff.until);
            self.failed.push(Failed { write: write.clone(), backoff, cause });
        }
        if self.reached(self.disown_backoff.until) {
            match writer.disown_target().await {
                Ok(()) => self.disown_backoff = Backoff::default(),
                Err(_) => {
                    self.disown_backoff.extend(Time::now(), FIRST_RETRY, LONGEST_RETRY);
                    self.wake(self.disown_backoff.until);
                }
            }
        }
    }

    /// Whether it got any further.
    async fn run_preflight(&mut self, writer: &Writer<'_>, status: &CanaryStatus) -> Result<bool, Failure> {
        let (cluster, target) = (&writer.context.cluster, writer.workload(OWN));
        if writer.snapshot.seen.rival != self.rival {
            // The caches show a rival, and will show it leave.
            return Ok(false);
        }
        let before = (self.preflight, self.rival.clone());
        if self.preflight == Preflight::NotRun {
            self.rival = preflight::find_rival(cluster, &target).await?;
            self.preflight = if self.rival.is_none() { Preflight::NoRival } else { Preflight::NotRun };
        } else if status.guarded && preflight::guard_works(cluster, &target).await? {
            self.preflight = Preflight::GuardWorks;
        }
        Ok(before != (self.preflight, self.rival.clone()))
    }

    fn start_queries(&mut self, context: &Arc<Context>, snapshot: &Snapshot, step: &mut Step, now: Time) {
        step.requests.retain(|request| !self.in_flight.contains(&(request.gate.name.clone(), false)));
        runner::looks(std::mem::take(&mut step.requests))
            .into_iter()
            .for_each(|look| self.spawn_queries(context, look, step.status.timeline.clone()));

        let Ok(plan) = &snapshot.seen.plan else { return };
        if self.probe.0 != plan.digest {
            self.probe = (plan.digest.clone(), Backoff::default());
        }
        if step.status.activity == Activity::Adopting {
            // The new pods have not been scraped yet.
            let interval = plan.gates.iter().map(|gate| gate.interval + gate.lag).min().unwrap_or_default();
            self.probe.1 = Backoff::until(now + interval.min(Span::secs(60)));
        }
        if !step.probes.is_empty()
            && !self.in_flight.iter().any(|(_, probe)| *probe)
            && self.reached(self.probe.1.until)
        {
            self.probe.1.extend(now, FIRST_PROBE_RETRY, LONGEST_PROBE_RETRY);
            self.spawn_queries(context, std::mem::take(&mut step.probes), None);
        }
    }

    fn spawn_queries(&mut self, context: &Arc<Context>, requests: Vec<Request>, timeline: Option<Timeline>) {
        self.in_flight.extend(requests.iter().map(|request| (request.gate.name.clone(), request.is_probe)));
        let controller = context.controller.clone();
        self.queries.spawn(async move {
            let on_read = |reading: &Reading, began| publish::query(&controller, timeline.as_ref(), reading, began);
            controller.runner.read_each(requests, on_read).await
        });
    }

    fn tell(&mut self, context: &Arc<Context>, key: &Key, snapshot: &Snapshot, step: &mut Step, now: Time) {
        let seen = &snapshot.seen;
        publish::step(&context.controller, seen, step, now);
        for (revision, record) in step.readings.drain(..) {
            let asked = seen
                .readings
                .iter()
                .map(|reading| &reading.request)
                .find(|request| request.gate.name == record.metric && !request.is_probe);
            let sent = asked.and_then(|request| request.canary_queries().ok()).map(|queries| queries.into_list());
            self.journal.reading(revision, record, sent.unwrap_or_default());
        }
        step.notes.drain(..).for_each(|note| self.journal.note(note, now));
        if !self.flushes.is_empty() {
            return;
        }
        let outcome = outcome(&step.status);
        let is_behind = snapshot.run_is_closed.is_none_or(|closed| !closed && outcome.is_some());
        if is_behind && step.status.stable.is_some() && !seen.deleting && self.journal.is_empty() {
            self.journal.ensure(step.status.last_revision, outcome);
        }
        if self.journal.is_empty() {
            return;
        }
        let due = if self.journal.is_urgent() { now } else { *self.journal_due.get_or_insert(now + READINGS_DELAY) };
        if self.reached(due.max(self.journal_backoff.until)) {
            self.journal_due = None;
            let (journal, context, key, uid, may_create) =
                (std::mem::take(&mut self.journal), context.clone(), key.clone(), self.uid.clone(), !seen.deleting);
            self.flushes.spawn(async move { journal.flush(&context, &key, &uid, may_create).await });
        }
    }
}

/// The latest run's outcome, for when a controller died before it could write it.
fn outcome(status: &CanaryStatus) -> Option<Outcome> {
    let stable = status.stable.as_ref().filter(|_| status.activity == Activity::Resting)?;
    Some(match (stable.revision == status.last_revision, &status.previous_hash) {
        (true, Some(_)) => Outcome::Promoted,
        (true, None) => Outcome::Adopted,
        (false, _) => Outcome::RolledBack,
    })
}
