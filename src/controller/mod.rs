//! The controller: watches fill the caches, and one task for each Canary observes, steps and writes.
//!
//! Each folder imports only those that are listed after it: `leadership`, `hub`, `task`, `journal`, `writes`,
//! `observe`, `watches`, `context`, `caches`, `error`, `client`.

mod caches;
mod client;
mod context;
mod error;
mod hub;
mod journal;
mod leadership;
mod observe;
mod task;
#[cfg(test)]
mod tests;
mod watches;
mod writes;

pub use client::connections;
pub use client::secrets::ClusterSecrets;
pub use context::Controller;
pub use leadership::Election;
