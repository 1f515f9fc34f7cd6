//! The commands of a release. Each is safe to repeat, and what fails or is interrupted is undone.

use std::cell::RefCell;
use std::ffi::OsString;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, PostParams};
use tempfile::TempDir;

use super::history::Undo;
use super::lock::{Lock, Record, RunStage};
use super::prepare::{Pair, Prepared};
use super::program::wait_flags;
use super::step::{Action, Occasion, step};
use super::{CANARY_SUFFIX, ChartChange, Checks, Event, Helm, Report, State, Stop, call, manifest};
use crate::clock;
use haldane_base::names;

/// The flags of the user's that a rollback needs too.
const ROLLBACK_FLAGS: [&str; 2] = ["--force-conflicts", "--no-hooks"];

/// The stable release that one `haldane helm` command works on.
pub struct HelmRelease<'a> {
    pub name: String,
    pub helm: Helm,
    pub client: kube::Client,
    /// A temporary folder. Only its owner can read it, since values and Secrets pass through it.
    pub folder: TempDir,
    /// What the canary must pass.
    pub checks: &'a Checks,
    /// Gets all that there is to show while a command runs.
    pub on_event: &'a dyn Fn(Event),
    pub report: RefCell<Report>,
}

impl HelmRelease<'_> {
    /// The name of the canary's release.
    pub(super) fn canary_name(&self) -> String {
        format!("{}{CANARY_SUFFIX}", self.name)
    }

    /// Tells the user what the run is doing.
    pub(super) fn announce(&self, words: impl Into<String>) {
        (self.on_event)(Event::Announcement(words.into()));
    }

    fn end(&self, state: State, message: String) {
        let mut report = self.report.borrow_mut();
        (report.state, report.message) = (state, message);
    }

    /// Runs `work` as the release's only run. If it fails, or `signal` comes, the canary goes and stable is put back.
    async fn with_lock(
        &self,
        flags: &[OsString],
        signal: impl Future<Output = ()>,
        work: impl AsyncFnOnce(&Lock) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let interrupted = || Stop::Undecided("it was interrupted".into());
        let on_wait = |time: std::time::Duration| {
            self.announce(format!(
                "Another run has the Lease. Watching it for {}s, in case it was killed",
                time.as_secs()
            ))
        };
        tokio::pin!(signal);
        self.end(State::Stopped, String::new());
        if flags.iter().any(|flag| flag == "--create-namespace") {
            self.create_namespace().await?;
        }
        let lock = tokio::select! {
            lock = Lock::take(self.client.clone(), &self.name, on_wait) => lock?,
            () = &mut signal => return Err(interrupted()),
        };
        let run = async {
            if step(&lock.record(), Occasion::Start) == Action::Restore {
                self.announce("An earlier run ended in the middle of a promotion, which is undone first");
                // A first install that came up may have served ever since, and had no analysis to finish.
                let is_up = self.helm.history(&self.name).await?.last().is_some_and(|last| last.status == "deployed");
                let record = lock.record();
                lock.store(Record { keeps_failed_install: record.keeps_failed_install || is_up, ..record }).await?;
                let outcome = self.restore(&lock, flags).await?;
                let was_undone = self.report.borrow().state == State::RolledBack;
                self.report.borrow_mut().undone = was_undone.then_some(outcome);
                self.end(State::Stopped, String::new());
            }
            let done = tokio::select! {
                done = work(&lock) => done,
                () = &mut signal => Err(interrupted()),
            };
            match done {
                Ok(()) => Ok(()),
                Err(stop) => Err(self.clean_up(&lock, flags, stop).await),
            }
        };
        let done = tokio::select! { done = run => done, lost = lock.keep() => Err(lost) };
        lock.release().await;
        done
    }

    async fn create_namespace(&self) -> Result<(), Stop> {
        let (namespaces, name) = (Api::<Namespace>::all(self.client.clone()), self.helm.namespace.clone());
        if call("read the namespace", namespaces.get_opt(&name)).await?.is_none() {
            let mut namespace = Namespace::default();
            namespace.metadata.name = Some(name);
            call("create the namespace", namespaces.create(&PostParams::default(), &namespace)).await?;
        }
        Ok(())
    }

    async fn clean_up(&self, lock: &Lock, flags: &[OsString], stop: Stop) -> Stop {
        // A canary that `deploy` left is another's, if this run is refused before it does anything.
        let is_anothers = matches!(stop, Stop::Refused(_)) && self.report.borrow().canary_release.is_none();
        let removed = if is_anothers { Ok(false) } else { self.remove_canary().await };
        let (name, untouched) = (&self.name, format!("{} is as it was", self.name));
        let restored = match step(&lock.record(), Occasion::Failure(&stop)) {
            Action::Restore => self.restore(lock, flags).await,
            Action::Reject => lock.enter(RunStage::Rejected).await.map(|()| untouched),
            _ => Ok(untouched),
        };
        match (removed, restored) {
            (Ok(true), Ok(outcome)) => stop.reworded(|why| format!("{why}. The canary is removed, and {outcome}")),
            (Ok(false), Ok(outcome)) => stop.reworded(|why| format!("{why}. {outcome}")),
            (Err(more), _) | (_, Err(more)) => Stop::CouldNotRun(format!(
                "{stop}. Cleaning up failed too, so run `haldane helm rollback {name}`: {more}"
            )),
        }
    }

    /// What it takes to undo the recorded promotion. A run that was killed before helm wrote anything leaves the next
    /// revision's number to someone else.
    async fn undo(&self, lock: &Lock) -> Result<Undo, Stop> {
        let (record, history) = (lock.record(), self.helm.history(&self.name).await?);
        let undo = history.undo(record.baseline);
        let Some(mark) = record.mark.as_ref().filter(|_| matches!(undo, Undo::RollBack(_) | Undo::Uninstall)) else {
            return Ok(undo);
        };
        if !self.helm.has_label(&self.name, mark).await? {
            return Ok(Undo::Superseded(history.last().map_or(0, |last| last.revision)));
        }
        // The rollback's own revision will lack it, and may be left unfinished too.
        lock.store(Record { mark: None, ..record }).await?;
        Ok(undo)
    }

    /// Undoes the recorded promotion, and says how stable stands.
    async fn restore(&self, lock: &Lock, flags: &[OsString]) -> Result<String, Stop> {
        let (record, name) = (lock.record(), &self.name);
        self.report.borrow_mut().previous_revision = record.baseline.deployed;
        let undo = self.undo(lock).await?;
        // Where helm wrote nothing, the canary's pass still stands, and the promotion may be tried again.
        let stage = if undo == Undo::Untouched { RunStage::Canary } else { RunStage::RolledBack };
        let (state, outcome) = match undo {
            Undo::Untouched => (State::Stopped, format!("{name} is as it was")),
            Undo::Superseded(revision) => (State::Stopped, format!("{name} is left at its later revision {revision}")),
            Undo::Uninstall if record.keeps_failed_install => {
                (State::Stopped, format!("the first install of {name} is kept"))
            }
            Undo::Uninstall => {
                self.announce(format!("Uninstalling {name}"));
                self.helm.run(&["uninstall", name], &wait_flags(self.helm.clean_up_time(), true)).await?;
                (State::RolledBack, format!("the first install of {name} is removed"))
            }
            Undo::RollBack(revision) => {
                self.announce(format!("Rolling {name} back to revision {revision}"));
                let needed = flags.iter().filter(|flag| ROLLBACK_FLAGS.iter().any(|needed| flag == needed)).cloned();
                let flags = Vec::from_iter(needed.chain(wait_flags(self.helm.clean_up_time(), self.helm.waits)));
                self.helm.run(&["rollback", name, &revision.to_string(), "--cleanup-on-fail"], &flags).await?;
                self.report.borrow_mut().revision = self.helm.history(name).await?.last().map(|last| last.revision);
                (State::RolledBack, format!("{name} is rolled back to revision {revision}"))
            }
        };
        lock.enter(stage).await?;
        self.end(state, outcome.clone());
        Ok(outcome)
    }

    async fn examine(&self, change: &ChartChange, with_canary: bool) -> Result<Prepared, Stop> {
        let prepared = self.prepare(change, with_canary).await?;
        self.check_gate(&prepared).await?;
        let (mut report, pair) = (self.report.borrow_mut(), prepared.pair.as_ref());
        (report.previous_revision, report.revision) = (prepared.baseline.deployed, prepared.baseline.deployed);
        report.first_install = prepared.baseline.deployed.is_none();
        report.stable_workload = Some(pair.map_or(&prepared.promoted, |pair| &pair.stable).name.clone());
        (report.canary_release, report.canary_pods) = pair.map(|pair| (self.canary_name(), pair.pods)).unzip();
        report.canary_workload = pair.map(|pair| manifest::name(&pair.canary.workload).into());
        drop(report);
        if change.shows_manifests {
            let listed = |release: &str, objects| format!("# {release}\n{}", manifest::redacted(objects));
            let canary = pair.map(|pair| listed(&self.canary_name(), &pair.canary.objects)).unwrap_or_default();
            let manifests = canary + &listed(&self.name, &prepared.next.objects);
            self.report.borrow_mut().manifests = Some(manifests.clone());
            (self.on_event)(Event::Manifests(manifests));
        }
        Ok(prepared)
    }

    fn describe(&self, prepared: &Prepared) -> String {
        let (name, canary) = (&self.name, self.canary_name());
        match (&prepared.pair, prepared.baseline.deployed) {
            (Some(Pair { pods, stable_pods, .. }), Some(revision)) => format!(
                "{canary} beside revision {revision} of {name}, with {pods} of the {} pods in all",
                pods + stable_pods
            ),
            (_, Some(revision)) => format!("{name} from revision {revision}"),
            (_, None) => format!("{name} is a first install, so there is nothing to compare a canary with"),
        }
    }

    /// `--dry-run`: checks the change and reports what would be done, without taking the Lease.
    pub async fn dry_run(&self, change: &ChartChange, with_canary: bool) -> Result<(), Stop> {
        self.end(State::Stopped, String::new());
        if with_canary {
            self.canary_status().await?;
        }
        let prepared = self.examine(change, with_canary).await?;
        let left_out = prepared.pair.as_ref().map(|pair| pair.canary.left_out.join(", ")).unwrap_or_default();
        let left_out = if left_out.is_empty() { left_out } else { format!(", and without {left_out}") };
        self.end(State::Planned, format!("{}{left_out}. Nothing was changed", self.describe(&prepared)));
        Ok(())
    }

    async fn install_canary(&self, lock: &Lock, change: &ChartChange) -> Result<Prepared, Stop> {
        if lock.record().stage == RunStage::Promoted {
            // A `rollback` that follows a failure here must not undo the release before.
            lock.enter(RunStage::Idle).await?;
        }
        let mut is_installed = self.canary_status().await?.is_some_and(|status| status == "deployed");
        if !is_installed {
            self.remove_canary().await?;
        }
        let prepared = self.examine(change, true).await?;
        let (before, baseline, digest) = (lock.record(), prepared.baseline, prepared.next.digest.clone());
        let pods = prepared.pair.as_ref().map_or(0, |pair| pair.pods);
        let workload = prepared.pair.as_ref().map(|pair| manifest::name(&pair.canary.workload));
        let canary_digest =
            names::digest(format!("{digest}-{pods}-{workload:?}{}", change.more_kinds.join(",")).as_bytes());
        if is_installed && (before.canary_digest != canary_digest || before.baseline != baseline) {
            is_installed = !self.remove_canary().await?;
        }
        lock.store(Record { stage: RunStage::Canary, baseline, digest, canary_digest, ..Record::default() }).await?;
        let Some(Pair { canary, .. }) = &prepared.pair else {
            self.announce(self.describe(&prepared));
            return Ok(prepared);
        };
        if !is_installed {
            self.announce(format!("Installing {}", self.describe(&prepared)));
            let hint = match canary.left_out.join(", ") {
                none if none.is_empty() => none,
                left_out => format!(". It has no {left_out}: if its pods need one, give --copy-kind"),
            };
            self.install_objects(&canary.objects).await.map_err(|stop| stop.reworded(|why| format!("{why}{hint}")))?;
        }
        Ok(prepared)
    }

    async fn test(&self, change: &ChartChange, release: &str) -> Result<(), Stop> {
        if change.runs_tests {
            self.announce(format!("Running the tests of {release}"));
            let tested = self.helm.run(&["test", release], &wait_flags(self.helm.timeout, false)).await;
            tested.map_err(|stop| stop.reworded(|words| format!("the tests of {release} failed: {words}")))?;
        }
        Ok(())
    }

    async fn upgrade_stable(&self, lock: &Lock, change: &ChartChange, prepared: &Prepared) -> Result<(), Stop> {
        self.remove_canary().await?;
        let (baseline, digest, mark) = (prepared.baseline, prepared.next.digest.clone(), Some(lock.mark()));
        let record =
            Record { baseline, digest, mark, keeps_failed_install: change.keeps_failed_install, ..lock.record() };
        lock.store(Record { stage: RunStage::Promoting, ..record }).await?;
        let doing = if baseline.deployed.is_some() { "Upgrading" } else { "Installing" };
        self.announce(format!("{doing} {}", self.name));
        let words = ["upgrade", &self.name, &change.chart, "--install", &format!("--labels={}", lock.mark())];
        // Without the wait, the old pods would pass the analysis for the new.
        let waits = self.helm.waits || self.checks.metrics.is_some();
        let upgraded =
            self.helm.run(&words, &[wait_flags(self.helm.timeout, waits), change.flags.clone()].concat()).await;
        upgraded.map_err(|stop| stop.reworded(|words| format!("the promotion failed: {words}")))?;
        self.test(change, &self.name).await?;
        if baseline.deployed.is_some() && self.checks.metrics.is_some() {
            self.announce(format!("Analysing {} once more", self.name));
            self.analyse_from(clock::now(), &self.subjects(prepared).1).await?;
        }
        lock.store(Record { stage: RunStage::Promoted, mark: None, ..lock.record() }).await?;
        self.report.borrow_mut().revision = Some(baseline.last + 1);
        let caveat = if baseline.deployed.is_none() { ", a first install with nothing to compare it with" } else { "" };
        self.end(State::Promoted, format!("{} is at revision {}{caveat}", self.name, baseline.last + 1));
        Ok(())
    }

    /// Installs a canary, checks it, and promotes the chart. A failure, or `signal`, undoes it all.
    pub async fn upgrade(&self, change: &ChartChange, signal: impl Future<Output = ()>) -> Result<(), Stop> {
        let work = async |lock: &Lock| {
            let prepared = self.install_canary(lock, change).await?;
            let beside = self.subjects(&prepared).0;
            self.analyse_canary(beside.as_ref()).await?;
            if beside.is_some() {
                self.test(change, &self.canary_name()).await?;
            }
            self.await_approval(lock, beside.as_ref()).await?;
            // A repository may have a newer chart by now, or someone may have run helm.
            let now = self.prepare(change, false).await?;
            if (&now.next.digest, now.baseline) != (&prepared.next.digest, prepared.baseline) {
                let why = "the chart, its values or the release changed during the canary: run this again";
                return Err(Stop::Undecided(why.into()));
            }
            self.upgrade_stable(lock, change, &prepared).await
        };
        self.with_lock(&change.flags, signal, work).await
    }

    /// Installs a canary, and leaves it running.
    pub async fn deploy(&self, change: &ChartChange, signal: impl Future<Output = ()>) -> Result<(), Stop> {
        let work = async |lock: &Lock| {
            let prepared = self.install_canary(lock, change).await?;
            if prepared.pair.is_some() {
                self.test(change, &self.canary_name()).await?;
            }
            let state = if prepared.pair.is_some() { State::Deployed } else { State::Unchanged };
            self.end(state, self.describe(&prepared));
            Ok(())
        };
        self.with_lock(&change.flags, signal, work).await
    }

    /// Upgrades stable to the chart and values that the last canary had.
    pub async fn promote(&self, change: &ChartChange, signal: impl Future<Output = ()>) -> Result<(), Stop> {
        let work = async |lock: &Lock| {
            let (prepared, record) = (self.examine(change, false).await?, lock.record());
            match step(&record, Occasion::Promote(prepared.baseline, &prepared.next.digest)) {
                Action::AlreadyDone => {
                    self.report.borrow_mut().previous_revision = record.baseline.deployed;
                    let message = format!("{} is at revision {} already", self.name, prepared.baseline.last);
                    self.end(State::Promoted, message);
                    return Ok(());
                }
                Action::Refuse(why) => return Err(Stop::Refused(why)),
                _ => {}
            }
            if self.checks.metrics.is_some() && self.canary_status().await?.is_some() {
                self.analyse_canary(self.subjects(&self.prepare(change, true).await?).0.as_ref()).await?;
            }
            self.upgrade_stable(lock, change, &prepared).await
        };
        self.with_lock(&change.flags, signal, work).await
    }

    /// Removes the canary.
    pub async fn delete(&self, signal: impl Future<Output = ()>) -> Result<(), Stop> {
        let work = async |_: &Lock| {
            let (undone, canary) = (self.report.borrow().undone.clone(), self.canary_name());
            let (state, message) = match (self.remove_canary().await?, undone) {
                (_, Some(outcome)) => (State::RolledBack, format!("{outcome}, since its promotion never finished")),
                (true, None) => (State::Deleted, format!("{canary} is removed")),
                (false, None) => (State::Unchanged, format!("the namespace {} has no {canary}", self.helm.namespace)),
            };
            self.end(state, message);
            Ok(())
        };
        self.with_lock(&[], signal, work).await
    }

    /// Removes the canary, and undoes the last promotion.
    pub async fn roll_back(&self, flags: &[OsString], signal: impl Future<Output = ()>) -> Result<(), Stop> {
        let work = async |lock: &Lock| {
            let (removed, record, name) = (self.remove_canary().await?, lock.record(), &self.name);
            match step(&record, Occasion::Rollback(self.helm.history(name).await?.undo(record.baseline))) {
                Action::Restore => {
                    lock.enter(RunStage::Promoting).await?;
                    return self.restore(lock, flags).await.map(drop);
                }
                Action::Refuse(why) => return Err(Stop::Refused(why)),
                Action::AlreadyDone => self.end(State::RolledBack, format!("{name} has been put back")),
                _ if removed => self.end(State::Deleted, format!("the canary is removed, and {name} was not touched")),
                _ => self.end(State::Unchanged, format!("{name} has no promotion to undo")),
            }
            Ok(())
        };
        self.with_lock(flags, signal, work).await
    }
}
