//! Disruption budgets. The user's own covers both sides as a rule, and sums them correctly. A pod
//! under two cannot be evicted at all, so a clone is made only for a revision that has none.

use super::{Write, write};
use crate::rollout::{DisruptionBudget, Draft, Labels, Target};

/// Makes, updates or deletes each revision's clone of one of the user's `budgets`.
pub fn converge(budgets: &[DisruptionBudget], draft: &mut Draft, target: &Target) {
    let seen = draft.seen;
    let covering = |labels: &Labels| budgets.iter().find(|budget| budget.selector.matches(labels));
    let source = covering(&target.labels).or_else(|| seen.revisions.iter().find_map(|live| covering(&live.labels)));
    let is_whole = seen.revisions.len() == 1;
    for revision in &seen.revisions {
        let wanted = source.filter(|_| covering(&revision.labels).is_none());
        let digest =
            wanted.map(|DisruptionBudget { digest, .. }| format!("{digest}{}", if is_whole { "" } else { "/part" }));
        if digest != revision.protection {
            let change = match wanted.zip(digest) {
                Some((source, digest)) => {
                    Write::Protect { revision: revision.number, like: source.name.clone(), is_whole, digest }
                }
                None => Write::StopProtecting(revision.number),
            };
            write::add(draft, [change]);
        }
    }
}
