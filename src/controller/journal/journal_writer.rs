//! Paces one Canary's journal: what is urgent goes at once, and readings are batched.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::Journal;
use super::check_logs::CheckLogs;
use super::crash_logs::CrashLogs;
use crate::clock;
use crate::controller::client::Key;
use crate::controller::client::backoff::Backoff;
use crate::controller::context::Context;
use crate::controller::observe::Snapshot;
use haldane_api::{Activity, CanaryStatus, Outcome, Reason, RunStatus, Side};
use haldane_base::{Span, Time};
use haldane_core::analysis::Reading;
use haldane_core::rollout::Step;

const READINGS_DELAY: Span = Span::secs(30);
const FIRST_RETRY: Span = Span(100);
const LONGEST_RETRY: Span = Span::secs(30);

/// One Canary's journal, and when it is next to be written.
#[derive(Default)]
pub struct JournalWriter {
    journal: Journal,
    due: Option<Time>,
    backoff: Backoff,
    /// At most one, which gives back what it could not write.
    flushes: JoinSet<Journal>,
    crash_logs: CrashLogs,
    check_logs: CheckLogs,
}

impl JournalWriter {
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
            let source = seen.readings.iter().find(is_its);
            self.journal.reading(revision, record, source);
        }
        for note in step.notes.drain(..) {
            // The controller that decided on a rollback may have died before it wrote why.
            let rollback = seen.status.rollback.as_ref().filter(|rollback| Some(rollback.revision) == note.revision);
            if let Some(rollback) = rollback.filter(|_| note.outcome == Some(Outcome::RolledBack)) {
                self.journal
                    .add(rollback.revision, RunStatus { reason: Some(rollback.reason), ..RunStatus::default() });
            }
            if let Some(canary) = step.status.canary.as_ref().filter(|canary| Some(canary.revision) == note.revision) {
                self.journal.add(canary.revision, step.status.release_record());
            }
            self.journal.note(note, now);
        }
        self.crash_logs.start(context, seen);
        self.check_logs.start(context, key, &step.status);
        if !self.flushes.is_empty() {
            return None;
        }
        // With no stable, a run is still needed for `haldane retry`.
        let takes_commands = step.status.stable.is_some() || step.status.rejected_hash.is_some();
        if takes_commands && !seen.deleting && self.journal.is_empty() {
            if !seen.runs.contains(&step.status.last_revision) {
                self.journal.add(step.status.last_revision, RunStatus::default());
            }
            for &revision in &snapshot.open_runs {
                if let Some(ending) = ending(&step.status, revision, &seen.workload(revision), now) {
                    self.journal.add(revision, ending);
                }
            }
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

    /// Whether a new one would do the same.
    pub fn is_idle(&self) -> bool {
        self.journal.is_empty() && self.flushes.is_empty() && self.crash_logs.is_idle() && self.check_logs.is_idle()
    }

    /// Ends when a flush does or a log has been read, or at once with None if neither is under way.
    pub async fn progressed(&mut self) -> Option<()> {
        tokio::select! {
            Some(left) = self.flushes.join_next() => self.take_back(left.unwrap_or_default()),
            Some((revision, crash)) = self.crash_logs.next() => self.journal.crash(revision, crash),
            Some((revision, failed)) = self.check_logs.next() => {
                self.journal.add(revision, RunStatus { failed_checks: vec![failed], ..RunStatus::default() });
            }
            else => return None,
        }
        Some(())
    }

    /// Takes what a flush could not write.
    fn take_back(&mut self, left: Journal) {
        match left.is_empty() {
            true => self.backoff = Backoff::default(),
            false => self.backoff.extend(clock::now(), FIRST_RETRY, LONGEST_RETRY),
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

/// How a revision's release ended, as far as the status shows, for when a controller died before it could write that.
fn ending(status: &CanaryStatus, revision: u32, name: &str, now: Time) -> Option<RunStatus> {
    let is = |side: &Option<Side>| side.as_ref().is_some_and(|side| side.revision == revision);
    let rollback = status.rollback.as_ref().filter(|rollback| rollback.revision == revision);
    let rejection = status.rejections.iter().find(|rejection| rejection.revision == revision);
    let (outcome, reason, what) = match (rollback, rejection) {
        _ if is(&status.canary) || (is(&status.stable) && status.activity == Activity::Adopting) => return None,
        _ if is(&status.stable) && status.previous_hash.is_some() => {
            (Outcome::Promoted, Some(Reason::Promoted), "is promoted".into())
        }
        _ if is(&status.stable) => (Outcome::Adopted, Some(Reason::Adopted), "was adopted".into()),
        (Some(rollback), _) => {
            (Outcome::RolledBack, Some(rollback.reason), format!("was rolled back: {}", rollback.message))
        }
        (None, Some(rejection)) => (Outcome::RolledBack, Some(rejection.reason), "was rolled back".into()),
        (None, None) if revision == status.last_revision => (Outcome::RolledBack, None, "was rolled back".into()),
        (None, None) => return None,
    };
    let message = format!("{name} {what}");
    Some(RunStatus { outcome: Some(outcome), reason, message, ended_at: Some(now), ..RunStatus::default() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_open_run_gets_its_outcome_and_reason_from_the_status() {
        let status = json!({
            "activity": "Releasing", "lastRevision": 6, "previousHash": "p",
            "stable": {"revision": 3}, "canary": {"revision": 6},
            "rejections": [{"hash": "a", "revision": 4, "reason": "Aborted"}],
            "rollback": {"revision": 5, "reason": "BreachLimit", "message": "errors is 9%"},
        });
        let status = serde_json::from_value(status).unwrap();
        let found = [2, 3, 4, 5, 6].map(|revision| ending(&status, revision, "it", Time(0)));
        let want = [None, Some(Reason::Promoted), Some(Reason::Aborted), Some(Reason::BreachLimit), None];
        assert_eq!(found.each_ref().map(|run| run.as_ref()?.reason), want);
        assert_eq!(found[3].as_ref().unwrap().message, "it was rolled back: errors is 9%");
    }
}
