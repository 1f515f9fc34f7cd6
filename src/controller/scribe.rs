//! Paces one Canary's journal: what is urgent goes at once, and readings wait for company.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::Context;
use super::crash_logs::CrashLogs;
use super::journal::Journal;
use super::observe::Snapshot;
use super::retry::Backoff;
use super::store::Key;
use crate::analysis::Reading;
use crate::api::{Activity, CanaryStatus, Outcome, Span, Time};
use crate::rollout::Step;

const READINGS_DELAY: Span = Span::secs(30);
const FIRST_RETRY: Span = Span(100);
const LONGEST_RETRY: Span = Span::secs(30);

#[derive(Default)]
pub struct Scribe {
    journal: Journal,
    due: Option<Time>,
    backoff: Backoff,
    /// At most one, which gives back what it could not write.
    flushes: JoinSet<Journal>,
    crash_logs: CrashLogs,
}

impl Scribe {
    /// Takes the step's readings and notes, and gives when it next has something to write.
    pub fn add(
        &mut self,
        context: &Arc<Context>,
        key: &Key,
        snapshot: &Snapshot,
        step: &mut Step,
        now: Time,
    ) -> Option<Time> {
        let seen = &snapshot.seen;
        for (revision, record) in step.readings.drain(..) {
            let is_its = |reading: &&Reading| reading.request.gate.name == record.metric && !reading.request.is_probe;
            let sent = seen.readings.iter().find(is_its).map(Reading::sent);
            self.journal.reading(revision, record, sent.unwrap_or_default());
        }
        step.notes.drain(..).for_each(|note| self.journal.note(note, now));
        self.crash_logs.start(context, seen);
        if !self.flushes.is_empty() {
            return None;
        }
        let outcome = outcome(&step.status);
        let is_behind = snapshot.run_is_closed.is_none_or(|closed| !closed && outcome.is_some());
        if is_behind && step.status.stable.is_some() && !seen.deleting && self.journal.is_empty() {
            self.journal.ensure(step.status.last_revision, outcome);
        }
        if self.journal.is_empty() {
            return None;
        }
        let due = if self.journal.is_urgent() { now } else { *self.due.get_or_insert(now + READINGS_DELAY) };
        if due.max(self.backoff.until) > now {
            return Some(due.max(self.backoff.until));
        }
        let (journal, context, key, uid) =
            (std::mem::take(&mut self.journal), context.clone(), key.clone(), snapshot.uid.clone());
        self.due = None;
        self.flushes.spawn(async move { journal.flush(&context, &key, &uid).await });
        None
    }

    /// Ends when a flush does or a log has been read, or at once with None if neither is under way.
    pub async fn progressed(&mut self) -> Option<()> {
        tokio::select! {
            Some(left) = self.flushes.join_next() => self.take_back(left.unwrap_or_default()),
            Some((revision, crash)) = self.crash_logs.next() => self.journal.crash(revision, crash),
            else => return None,
        }
        Some(())
    }

    /// Takes what a flush could not write.
    fn take_back(&mut self, left: Journal) {
        match left.is_empty() {
            true => self.backoff = Backoff::default(),
            false => self.backoff.extend(Time::now(), FIRST_RETRY, LONGEST_RETRY),
        }
        self.journal.put_back(left);
    }

    /// One last try, as for the events of a hand-back.
    pub async fn finish(mut self, context: &Context, key: &Key, uid: &str) {
        if let Some(left) = self.flushes.join_next().await {
            self.take_back(left.unwrap_or_default());
        }
        self.journal.flush(context, key, uid).await;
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
