//! What a release's history allows, and what it takes to undo a promotion.

use serde::{Deserialize, Serialize};

use super::Refusal;

/// One entry of `helm history`.
#[derive(Clone, Debug, Deserialize)]
pub struct Revision {
    pub revision: u32,
    pub status: String,
    pub chart: String,
}

/// A release's revisions, oldest first.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct History(pub Vec<Revision>);

/// The stable release's revisions when a run began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Baseline {
    /// The revision to go back to. A first install has none.
    pub deployed: Option<u32>,
    /// The newest revision of any status, or 0.
    pub last: u32,
}

/// What it takes to undo a promotion.
#[derive(Debug, PartialEq)]
pub enum Undo {
    /// Helm wrote nothing.
    Untouched,
    RollBack(u32),
    Uninstall,
    /// A later revision has served, which is a rollback or someone else's.
    Superseded(u32),
}

impl History {
    /// The newest revision, of any status.
    pub fn last(&self) -> Option<&Revision> {
        self.0.last()
    }

    /// Where an upgrade would start from. A last revision that is unfinished is refused, and so is a failed one unless
    /// `ignores_failure`.
    pub fn baseline(&self, ignores_failure: bool) -> Result<Baseline, Refusal> {
        let Some(Revision { revision: last, status, .. }) = self.last() else { return Ok(Baseline::default()) };
        let newest = |status: &str| self.0.iter().rfind(|it| it.status == status).map(|it| it.revision);
        let deployed = match status.as_str() {
            "deployed" => Some(*last),
            "uninstalled" => None,
            // A rollback that fails leaves no revision marked as deployed.
            "failed" if ignores_failure => newest("deployed").or(newest("superseded")),
            "failed" => return Err(Refusal::LastFailed(*last)),
            _ => return Err(Refusal::LastUnfinished { last: *last, status: status.clone() }),
        };
        Ok(Baseline { deployed, last: *last })
    }

    /// What it takes to undo a promotion that began at this baseline.
    pub fn undo(&self, baseline: Baseline) -> Undo {
        let has_served = |later: &&Revision| ["deployed", "superseded", "uninstalled"].contains(&later.status.as_str());
        match self.0.iter().filter(|later| later.revision > baseline.last + 1).rfind(has_served) {
            Some(later) => Undo::Superseded(later.revision),
            None if self.last().is_none_or(|last| last.revision <= baseline.last) => Undo::Untouched,
            None => baseline.deployed.map_or(Undo::Uninstall, Undo::RollBack),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(statuses: &str) -> History {
        let revision =
            |(revision, status): (u32, &str)| Revision { revision, status: status.into(), chart: String::new() };
        History((1..).zip(statuses.split_whitespace()).map(revision).collect())
    }

    #[test]
    fn the_baseline_is_the_last_revision_that_served() {
        let cases = [
            ("", false, Ok((None, 0))),
            ("superseded deployed", false, Ok((Some(2), 2))),
            ("superseded uninstalled", false, Ok((None, 2))),
            ("deployed failed", false, Err("--ignore-failed-history")),
            ("deployed failed failed", true, Ok((Some(1), 3))),
            ("superseded failed", true, Ok((Some(1), 2))),
            ("failed", true, Ok((None, 1))),
            ("deployed pending-upgrade", true, Err("wait for that helm")),
        ];
        for (statuses, ignores_failure, want) in cases {
            match (history(statuses).baseline(ignores_failure), want) {
                (Ok(found), Ok(want)) => assert_eq!((found.deployed, found.last), want, "{statuses}"),
                (found, want) => assert!(found.unwrap_err().to_string().contains(want.unwrap_err()), "{statuses}"),
            }
        }
    }

    #[test]
    fn a_promotion_is_undone_once_and_never_over_a_later_revision() {
        let second = Baseline { deployed: Some(1), last: 1 };
        let cases = [
            ("deployed", second, Undo::Untouched),
            ("deployed pending-upgrade", second, Undo::RollBack(1)),
            ("superseded deployed", second, Undo::RollBack(1)),
            ("deployed failed pending-rollback", second, Undo::RollBack(1)),
            ("superseded failed deployed", second, Undo::Superseded(3)),
            ("superseded superseded deployed failed", second, Undo::Superseded(3)),
            ("superseded deployed failed", Baseline::default(), Undo::Superseded(2)),
            ("failed", Baseline::default(), Undo::Uninstall),
            ("", Baseline::default(), Undo::Untouched),
        ];
        for (statuses, baseline, want) in cases {
            assert_eq!(history(statuses).undo(baseline), want, "{statuses}");
        }
    }
}
