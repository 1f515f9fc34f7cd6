//! The words that every other part is written in: times, names, versions, written values and their faults.

mod count;
mod fault;
mod labels;
pub mod names;
pub mod quantity;
pub mod schema;
mod time;
pub mod version;

pub use count::counted;

pub use fault::{Cause, Fault, at_most, fault};
pub use labels::Labels;
pub use quantity::Unit;
pub use schema::Scalar;
pub use time::{Span, Time};
