//! The outside systems that metrics are read from, one file each, and what they share.

mod credentials;
pub mod datadog;
pub mod http;
mod oauth;
pub mod prometheus;
pub mod web;

pub use credentials::Credentials;
pub use http::{Http, Session};
