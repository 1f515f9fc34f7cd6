//! Every decision that haldane makes, as pure functions. It has no I/O, no clock and no async.

pub mod analysis;
pub mod hours;
pub mod plan;
pub mod rollout;
pub mod routing;
pub mod workload;
