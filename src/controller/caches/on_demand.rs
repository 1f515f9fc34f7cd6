//! The kinds that are watched only once a Canary needs them, and whether each has been listed.

use std::collections::BTreeMap;

use tokio::task::JoinHandle;

use super::{Canary, foreign};
use crate::controller::client::{Key, Kind};
use haldane_api::TargetKind;

/// A kind that most clusters lack, or that most Canaries have no use for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demanded {
    /// Another tool's kind of template, by its place among those.
    Template(usize),
    StatefulSet,
    KnativeService,
    KnativeRevision,
}

/// A kind, in one namespace or in all.
pub type Watched = (Demanded, Option<String>);

/// Why a kind cannot be listed.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ListingError {
    #[error("the cluster has no {}.{}: install that CRD", .0.plural, .0.group)]
    NoCrd(Kind),
    #[error("the controller may not list {}.{} there: give its role list and watch on them", .0.plural, .0.group)]
    Forbidden(Kind),
    #[error("the API server is slow to list {}: wait", .0.plural)]
    Slow(Kind),
    #[error("{}.{} cannot be listed now, and are asked for again", .0.plural, .0.group)]
    Failed(Kind),
}

/// One running watch.
pub struct Watch {
    pub task: JoinHandle<()>,
    /// How the first listing ended, once it has.
    pub listed: Option<Result<(), ListingError>>,
}

/// The watches that have been started.
#[derive(Default)]
pub struct Watches(pub BTreeMap<Watched, Watch>);

impl Demanded {
    /// Those that a target of this kind needs.
    pub fn of_target(kind: TargetKind) -> &'static [Self] {
        match kind {
            TargetKind::Deployment => &[],
            TargetKind::StatefulSet => &[Self::StatefulSet],
            TargetKind::KnativeService => &[Self::KnativeService, Self::KnativeRevision],
        }
    }
}

/// The kinds that a Canary needs, and where they are. A kind that has no namespace has an empty one.
pub fn needs<'a>(canary: &'a Canary, key: &'a Key) -> impl Iterator<Item = (Demanded, &'a str)> {
    let templates = canary.spec.references().flat_map(|reference| foreign::needs(reference, key));
    let of_target =
        Demanded::of_target(canary.spec.target_ref.target_kind()).iter().map(|kind| (*kind, &*key.namespace));
    templates.map(|(kind, namespace)| (Demanded::Template(kind), namespace)).chain(of_target)
}

impl Watches {
    /// How the first listing of a kind in a namespace ended, if it has.
    pub fn listing(&self, kind: Demanded, namespace: &str) -> Option<Result<(), ListingError>> {
        self.0.get(&(kind, None)).or(self.0.get(&(kind, Some(namespace.into()))))?.listed
    }

    /// Ends every watch.
    pub fn stop(&mut self) {
        std::mem::take(&mut self.0).values().for_each(|watch| watch.task.abort());
    }
}
