//! The words that every other part is written in: times, names and versions.

mod count;
pub mod names;
mod time;
pub mod version;

pub use count::counted;
pub use time::{Span, Time};
