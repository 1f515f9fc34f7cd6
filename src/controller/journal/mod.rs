//! Tells the story: Kubernetes Events, and each revision's AnalysisRun. No decision depends on it.

mod check_logs;
mod crash_logs;
pub mod journal_writer;
pub mod publish;
mod run_log;
mod version;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::caches::Run;
use super::client::{CANARY, EVENT, Failure, Key, RUN};
use super::context::Context;
use haldane_api::{Crash, Decision, Milestone, Outcome, QueryRecord, ReadingRecord, Reason, Response, RunStatus};
use haldane_base::{Time, names};
use haldane_core::analysis::Reading;
use haldane_core::rollout::Note;
use haldane_core::workload::revision;
use run_log::{append, keep_last};

const MAX_EVENTS: usize = 100;
const MAX_EVENT_BYTES: usize = 1024;
const MAX_QUERY_BYTES: usize = 16 * 1024;

/// What is still to be written.
#[derive(Default)]
pub struct Journal {
    /// Each with the nanosecond that names it, so that a second try cannot make a second Event.
    events: Vec<(i128, Time, Note)>,
    /// Boxed, since a map makes room for eleven values at once.
    runs: BTreeMap<u32, Box<RunStatus>>,
}

impl Journal {
    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.runs.is_empty()
    }

    /// Readings can wait to be written with others.
    pub fn is_urgent(&self) -> bool {
        !self.events.is_empty()
            || self
                .runs
                .values()
                .any(|run| run.readings.is_empty() || !run.crashes.is_empty() || !run.failed_checks.is_empty())
    }

    /// Adds a decision, as an Event and as a line in its revision's run.
    pub fn note(&mut self, note: Note, at: Time) {
        if let Some(revision) = note.revision {
            let decisions = vec![Decision { at, reason: note.reason, message: note.message.clone() }];
            // The note that ends a rollback says only that it has ended.
            let decides = note.milestone == Some(Milestone::RollingBack)
                || note.outcome.is_some_and(|outcome| outcome != Outcome::RolledBack);
            let answer = |(command, ignored)| Response { command, at, ignored };
            let news = RunStatus {
                outcome: note.outcome,
                reason: decides.then_some(note.reason),
                ended_at: note.outcome.map(|_| at),
                message: note.message.clone(),
                answers: note.answers.clone().map(answer).into_iter().collect(),
                decisions,
                ..RunStatus::default()
            };
            self.add(revision, news);
        }
        self.events.push((jiff::Timestamp::now().as_nanosecond(), at, note));
        keep_last(&mut self.events, MAX_EVENTS);
    }

    /// Adds a reading to a run, with the queries that were sent for it.
    pub fn reading(&mut self, revision: u32, reading: ReadingRecord, source: Option<&Reading>) {
        let (mut sent, mut selector) =
            (source.map(Reading::sent).unwrap_or_default(), source.and_then(Reading::selector));
        for query in sent.iter_mut().chain(&mut selector) {
            query.truncate(query.floor_char_boundary(MAX_QUERY_BYTES));
        }
        let queries = vec![QueryRecord { metric: reading.metric.clone(), selector, sent }];
        self.add(revision, RunStatus { readings: vec![reading], queries, ..RunStatus::default() });
    }

    /// Adds a container's exit and the end of its log to a run.
    pub fn crash(&mut self, revision: u32, crash: Crash) {
        self.add(revision, RunStatus { crashes: vec![crash], ..RunStatus::default() });
    }

    /// Takes back what could not be written, ahead of what came since.
    pub fn put_back(&mut self, earlier: Self) {
        self.events.splice(..0, earlier.events);
        keep_last(&mut self.events, MAX_EVENTS);
        for (revision, news) in std::mem::replace(&mut self.runs, earlier.runs) {
            self.add(revision, *news);
        }
    }

    /// Adds `news` to the AnalysisRun of a revision, which the next flush makes if it is missing.
    pub fn add(&mut self, revision: u32, news: RunStatus) {
        append(self.runs.entry(revision).or_default(), news);
    }

    /// Gives back what could not be written yet. An event that is refused is logged and dropped.
    pub async fn flush(self, context: &Context, canary: &Key, uid: &str) -> Self {
        if self.is_empty() {
            return self;
        }
        let _permit = context.flushes.acquire().await;
        // Boxed, so that a journal which waits for its turn holds no room for the calls.
        Box::pin(self.write(context, canary, uid)).await
    }

    async fn write(self, context: &Context, canary: &Key, uid: &str) -> Self {
        let (may_create, target, is_in_place) = {
            let caches = context.caches.lock();
            let found = caches.canaries.get(canary).filter(|found| found.uid == uid);
            let target = found
                .map(|found| (found.spec.target_ref.target_kind(), &found.spec.target_ref.name))
                .and_then(|(kind, name)| {
                    Some(revision::stub_of(kind, name, &caches.target(kind, &canary.sibling(name))?.0.uid))
                });
            (found.is_some_and(|found| !found.deleting), target, found.is_some_and(|found| found.status.is_in_place()))
        };
        let owner = json!({"apiVersion": CANARY.resource().api_version, "kind": CANARY.name, "metadata": {"name": canary.name, "uid": uid}});
        let mut left = Self::default();
        for (id, at, note) in self.events {
            let written = match left.events.is_empty() {
                true => {
                    write_events(context, canary, [Some(&owner), target.as_ref()], is_in_place, (id, at, &note)).await
                }
                false => Err(Failure::Stale),
            };
            match written {
                Ok(()) => {}
                Err(Failure::Refused { code, message }) if code != 429 => {
                    let Key { namespace, name } = canary;
                    tracing::warn!(
                        namespace = namespace.as_str(),
                        canary = name.as_str(),
                        "cannot record an event: {message}"
                    );
                }
                Err(_) => left.events.push((id, at, note)),
            }
        }
        for (revision, news) in self.runs {
            if let Err(failure) =
                write_run(context, canary, may_create.then_some(&owner), revision, (*news).clone()).await
            {
                tracing::warn!(namespace = &*canary.namespace, canary = &*canary.name, revision, %failure, "cannot write the AnalysisRun yet");
                left.runs.insert(revision, news);
            }
        }
        left
    }
}

async fn write_run(
    context: &Context,
    canary: &Key,
    owner: Option<&Value>,
    number: u32,
    news: RunStatus,
) -> Result<(), Failure> {
    let (cluster, key) = (&context.cluster, canary.sibling(&names::run(&canary.name, number)));
    let mut run = match (cluster.get(RUN, &key).await?, owner) {
        (Some(run), _) => run,
        (None, None) => return Ok(()),
        (None, Some(owner)) => {
            let run = json!({
                "apiVersion": RUN.resource().api_version,
                "kind": RUN.name,
                "metadata": {"name": key.name, "labels": revision::marks(&canary.name, number), "ownerReferences": [revision::owned_by(owner)]},
                "spec": {"canary": canary.name, "revision": number},
            });
            cluster.create(RUN, &key.namespace, &run).await?
        }
    };
    if news != RunStatus::default() {
        let mut log = RunStatus::deserialize(&run["status"]).unwrap_or_default();
        let is_deciding = news.reason.is_some();
        append(&mut log, news);
        version::describe(context, canary, number, is_deciding, &mut log).await?;
        let version = run["metadata"]["resourceVersion"].as_str().unwrap_or_default();
        run = cluster.replace_status(RUN, &key, version, json!(log)).await?;
    }
    context.remember::<Run>(&run);
    Ok(())
}

/// One on the Canary and one on its target, which is where people look first. A second try skips what exists.
async fn write_events(
    context: &Context,
    canary: &Key,
    objects: [Option<&Value>; 2],
    is_in_place: bool,
    (id, at, note): (i128, Time, &Note),
) -> Result<(), Failure> {
    let messages = [note.message.clone(), for_the_target(&canary.name, note, is_in_place)];
    for ((id, object), message) in (id..).zip(objects).zip(messages) {
        let Some(object) = object else { continue };
        let metadata = &object["metadata"];
        let about = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": metadata["name"], "uid": metadata["uid"]});
        let event =
            event_on(&canary.namespace, about, id, &Decision { at, reason: note.reason, message }, note.warning);
        match context.cluster.create(EVENT, &canary.namespace, &event).await {
            Err(failure) if !failure.has_code(409) => return Err(failure),
            _ => {}
        }
    }
    Ok(())
}

fn for_the_target(canary: &str, note: &Note, is_in_place: bool) -> String {
    let mut message = format!("Canary {canary}: {}", note.message);
    if note.reason == Reason::Adopted && !is_in_place {
        message += &format!(
            ". This Deployment rests at 0 from now on: see `haldane status {canary}`, and to stop all pods, run `kubectl scale hc/{canary} --replicas 0`"
        );
    }
    message.truncate(message.floor_char_boundary(MAX_EVENT_BYTES));
    message
}

/// Tries once to record an Event on the object that `about` refers to.
pub async fn record_event(context: &Context, namespace: &str, about: Value, note: &Decision, is_warning: bool) {
    let event = event_on(namespace, about, jiff::Timestamp::now().as_nanosecond(), note, is_warning);
    _ = context.cluster.create(EVENT, namespace, &event).await;
}

/// The manifest of an Event about an object. `id` orders the Events of one second.
fn event_on(namespace: &str, mut about: Value, id: i128, note: &Decision, is_warning: bool) -> Value {
    let stamp = Time(note.at.0 / 1000 * 1000);
    about["namespace"] = namespace.into();
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        // Timestamps have whole seconds, so the name is what keeps a second's events in order.
        "metadata": {"name": format!("{}.{id:x}", about["name"].as_str().unwrap_or_default())},
        "involvedObject": about,
        "type": if is_warning { "Warning" } else { "Normal" },
        "reason": note.reason,
        "message": note.message,
        "source": {"component": names::MANAGER},
        "reportingComponent": names::MANAGER,
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    })
}
