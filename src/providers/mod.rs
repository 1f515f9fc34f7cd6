//! The outside systems that metrics are read from, one file each.

mod http;
pub mod prometheus;

pub use http::client;
