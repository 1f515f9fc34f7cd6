//! What a run is to do, from its record and what it finds. It has no I/O.

use super::Stop;
use super::history::{Baseline, Undo};
use super::lock::{Record, RunStage};

/// A moment at which the record decides.
pub enum Occasion<'a> {
    /// The run has just taken the Lease.
    Start,
    /// With stable as it is, and the digest of the chart and its values.
    Promote(Baseline, &'a str),
    /// With what undoing the recorded promotion would take.
    Rollback(Undo),
    Failure(&'a Stop),
}

/// What the record tells a run to do.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// The record stands in no one's way, and leaves nothing to undo.
    GoOn,
    /// Undo the recorded promotion.
    Restore,
    /// Record that the canary did not pass.
    Reject,
    AlreadyDone,
    Refuse(String),
}

/// Decides what a run does at one of its occasions.
pub fn step(record: &Record, occasion: Occasion) -> Action {
    match (occasion, record.stage) {
        (Occasion::Start | Occasion::Failure(_), RunStage::Promoting) => Action::Restore,
        (Occasion::Failure(Stop::Failed(_) | Stop::Undecided(_)), RunStage::Canary | RunStage::AwaitingApproval) => {
            Action::Reject
        }
        (Occasion::Promote(baseline, digest), _) => promotion(record, baseline, digest),
        (Occasion::Rollback(Undo::RollBack(_)), RunStage::Promoted) => Action::Restore,
        (Occasion::Rollback(Undo::Uninstall), RunStage::Promoted) => {
            Action::Refuse("a first install has no revision to go back to: run `helm uninstall`".into())
        }
        (Occasion::Rollback(Undo::Superseded(revision)), RunStage::Promoted) => {
            Action::Refuse(format!("someone has since made revision {revision}: run `helm rollback`"))
        }
        (Occasion::Rollback(_), RunStage::RolledBack) => Action::AlreadyDone,
        _ => Action::GoOn,
    }
}

/// Only a first install, or what the last canary had beside this very revision, may be promoted.
fn promotion(record: &Record, baseline: Baseline, digest: &str) -> Action {
    let is_same = record.digest == digest;
    let flaw = match record.stage {
        RunStage::Promoted if is_same && baseline.deployed == Some(record.baseline.last + 1) => {
            return Action::AlreadyDone;
        }
        RunStage::Rejected => "the last canary did not pass",
        RunStage::AwaitingApproval => "the last canary was never approved",
        RunStage::Canary if !is_same => "the last canary had another chart or other values",
        RunStage::Canary if record.baseline != baseline => "the last canary stood beside another revision",
        RunStage::Canary => return Action::GoOn,
        _ if baseline.deployed.is_none() => return Action::GoOn,
        RunStage::Promoting | RunStage::RolledBack if is_same => "this chart and these values were rolled back",
        RunStage::Idle | RunStage::Promoting | RunStage::Promoted | RunStage::RolledBack => {
            "no canary has had this chart and these values"
        }
    };
    Action::Refuse(format!("{flaw}: run `haldane helm deploy` with these first"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use RunStage::*;

    const FIRST: Baseline = Baseline { deployed: Some(1), last: 1 };
    const SECOND: Baseline = Baseline { deployed: Some(2), last: 2 };

    fn action(stage: RunStage, occasion: Occasion) -> String {
        match step(&Record { stage, baseline: FIRST, digest: "new".into(), ..Record::default() }, occasion) {
            Action::Refuse(why) => why,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn only_what_was_canaried_is_promoted() {
        let cases = [
            (Canary, FIRST, "new", "GoOn"),
            (Canary, FIRST, "other", "the last canary had another chart"),
            (Canary, SECOND, "new", "the last canary stood beside"),
            (AwaitingApproval, FIRST, "new", "the last canary was never approved"),
            (Rejected, FIRST, "new", "the last canary did not pass"),
            (Promoted, SECOND, "new", "AlreadyDone"),
            (Promoted, SECOND, "other", "no canary has had"),
            (Promoted, Baseline { deployed: Some(3), last: 3 }, "new", "no canary has had"),
            (RolledBack, FIRST, "new", "this chart and these values were rolled back"),
            (RolledBack, FIRST, "other", "no canary has had"),
            (Idle, FIRST, "new", "no canary has had"),
            (Idle, Baseline::default(), "new", "GoOn"),
            (RolledBack, Baseline::default(), "new", "GoOn"),
        ];
        for (stage, baseline, digest, want) in cases {
            let found = action(stage, Occasion::Promote(baseline, digest));
            assert!(found.starts_with(want), "{stage:?} {baseline:?} {digest}: {found}");
        }
    }

    #[test]
    fn what_each_stage_leaves_to_undo() {
        let (failed, refused) = (Stop::Failed(String::new()), Stop::Refused(String::new()));
        // At the start, after a failure, after a refusal, and for a rollback.
        let cases = [
            (Idle, ["GoOn", "GoOn", "GoOn", "GoOn"]),
            (Canary, ["GoOn", "Reject", "GoOn", "GoOn"]),
            (AwaitingApproval, ["GoOn", "Reject", "GoOn", "GoOn"]),
            (Rejected, ["GoOn", "GoOn", "GoOn", "GoOn"]),
            (Promoting, ["Restore", "Restore", "Restore", "GoOn"]),
            (Promoted, ["GoOn", "GoOn", "GoOn", "Restore"]),
            (RolledBack, ["GoOn", "GoOn", "GoOn", "AlreadyDone"]),
        ];
        for (stage, want) in cases {
            let occasions = [
                Occasion::Start,
                Occasion::Failure(&failed),
                Occasion::Failure(&refused),
                Occasion::Rollback(Undo::RollBack(1)),
            ];
            assert_eq!(occasions.map(|occasion| action(stage, occasion)), want, "{stage:?}");
        }
        assert!(action(Promoted, Occasion::Rollback(Undo::Superseded(3))).contains("since made revision 3"));
        assert!(action(Promoted, Occasion::Rollback(Undo::Uninstall)).contains("helm uninstall"));
    }
}
