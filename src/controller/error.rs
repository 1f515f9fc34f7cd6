//! Why the controller cannot run.

use super::client::Failure;

/// What ends the process, since trying again would not help.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cluster has no {0}: run `haldane crds | kubectl apply --server-side -f -`")]
    NoCrd(&'static str),
    #[error("cannot list {plural}: {message}; deploy/rbac.yaml has the role that the controller needs")]
    MayNotList { plural: &'static str, message: String },
    #[error("--lease {0}: {1}; deploy/manifests.yaml has the Role for it")]
    MayNotReadLease(String, Failure),
    #[error("a watch ended, so the caches can no longer be trusted")]
    WatchEnded,
}
