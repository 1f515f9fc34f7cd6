//! The analysis engine: which queries are due, what their replies mean, and whether a gate opens.
//! It has no I/O and no clock, and keeps all that it knows in each metric's [`MetricStatus`].
//!
//! A caller loops: [`request`] what is [`due`], [`record`] each reading, [`retrial::retry`], then [`assess`].
//!
//! [`MetricStatus`]: haldane_api::MetricStatus

mod assess;
mod countdowns;
mod counters;
pub mod coverage;
pub mod judge;
pub mod probe;
pub mod quantity;
mod query;
pub mod retrial;
#[cfg(test)]
mod tests;
mod trial;
mod verdict;

pub use assess::{Assessment, assess};
pub use countdowns::without_countdowns;
pub use counters::{
    Stage, carried_over, clear_counters, clear_passes, due, end_warm_up, new_window, passes_needed, record, start,
};
pub use query::{foreign_label, request, sides_look_alike};
pub use trial::Trial;
pub use verdict::{counts, missing, needs_stable};

pub use haldane_providers::query::*;
