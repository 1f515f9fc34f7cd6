//! The controller's part: it stores a step's status, makes its writes and queries, and may die in between.

use rand::RngExt;

use super::{Watcher, World};
use haldane_api::{Activity, Mode};
use haldane_base::Span;
use haldane_core::rollout::{self, Preflight, Step};

const WRITE_TIME: Span = Span(5);
const RETRY: Span = Span::secs(1);

impl World {
    /// The controller dies, and another starts after `downtime` with fresh caches and nothing else.
    pub fn restart(&mut self, downtime: Span) {
        self.running_since = self.now + downtime;
        (self.readings, self.preflight, self.wake_at) = (Vec::new(), Preflight::NotRun, Some(self.running_since));
        (self.dry_run, self.failure) = (None, None);
        self.lose_what_is_unstored();
        for live in self.cluster.deployments.values_mut() {
            live.cached = live.status.clone();
            if let Some(set) = &mut live.replica_set {
                set.is_uncached = live.status.is_empty();
            }
        }
    }

    pub(super) fn run_controller(&mut self, watcher: &mut dyn Watcher) {
        let seen = self.observe();
        let step = (self.core)(&seen, self.now);
        if self.now == self.running_since {
            self.wake(self.now + WRITE_TIME);
        }
        if !step.status.decides_like(&self.status) {
            if self.rng.random_bool(self.weather.write_fails) {
                return self.wake(self.now + RETRY);
            }
            self.wake(self.now + WRITE_TIME);
        }
        watcher.stored(self, &step);
        self.note_what_is_unstored(&seen, &step.status);
        if step.status.last_revision > 0 {
            self.runs.entry(step.status.last_revision).or_default();
        }
        self.runs.extend(step.notes.iter().filter_map(|note| Some((note.revision?, Some(note.outcome?)))));
        let Step { status, writes, requests, wake_at, wants_dry_run, .. } = step;
        let answer =
            wants_dry_run.then(|| rollout::DryRun { version: self.seen_version(), refusal: self.refusal.clone() });
        if std::mem::replace(&mut self.dry_run, answer) != self.dry_run && wants_dry_run {
            self.wake(self.now + WRITE_TIME);
        }
        let guard_lifts = self.status.guarded && !status.guarded;
        let permits_change =
            self.status.in_place != status.in_place || self.status.current_revision != status.current_revision;
        (self.status, self.readings) = (status, Vec::new());
        if self.kind().is_deployment() {
            self.follow_bindings(watcher)
        } else {
            self.mirror()
        }
        if self.mode_in_force() == Mode::Numbered && guard_lifts {
            self.follow_target();
        } else if permits_change {
            self.follow_policy();
        }
        if self.status.activity != Activity::Unadopted {
            self.preflight = Preflight::NotRun;
        }
        if self.rng.random_bool(self.weather.crashes) {
            return self.restart(RETRY);
        }
        self.failure = None;
        for write in &writes {
            let made = !self.rng.random_bool(self.weather.write_fails) && self.apply(write, watcher);
            let is_lost = made && self.weather.loses_replies > 0.0 && self.rng.random_bool(self.weather.loses_replies);
            if is_lost {
                self.failure = Some("the API server did not answer in time".into());
            }
            self.wake(self.now + if made && !is_lost { WRITE_TIME } else { RETRY });
            if made {
                watcher.wrote(self, write);
            }
        }
        self.readings = requests.into_iter().map(|request| self.read(request)).collect();
        let answered_at = (!self.readings.is_empty()).then_some(self.now + WRITE_TIME);
        wake_at.into_iter().chain(answered_at).for_each(|at| self.wake(at));
    }
}
