//! Which of the revisions' copies of config exist. A number stands for each, so that they take next to no memory.

use std::collections::{BTreeMap, BTreeSet};

use haldane_api::ConfigKind;
use haldane_core::workload::config::CopyId;

/// The copies that exist, by the watch that sees them, which is that of one namespace or of all.
#[derive(Default)]
pub struct Copies(BTreeMap<(Option<String>, ConfigKind), BTreeSet<CopyId>>);

impl Copies {
    /// The copies that one watch has seen.
    pub fn of_watch(&mut self, namespace: Option<&str>, kind: ConfigKind) -> &mut BTreeSet<CopyId> {
        self.0.entry((namespace.map(String::from), kind)).or_default()
    }

    /// False for a kind that is not watched.
    pub fn lacks(&self, namespace: &str, copy: CopyId) -> bool {
        let watches = [Some(namespace.to_owned()), None].map(|watched| self.0.get(&(watched, copy.kind)));
        watches.into_iter().flatten().any(|existing| !existing.contains(&copy))
    }
}
