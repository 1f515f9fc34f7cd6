//! A new user's first hour, on the lab cluster: `haldane init` on the official clients' metrics, the web page in a
//! browser, and the script for CI.

mod clients;
mod page;
mod pipeline;
#[path = "../support/mod.rs"]
mod support;
