//! Tests on a real API server, kubelet and Prometheus. `make test` starts them, and each test has a namespace.

mod bad_input;
mod failover;
mod gates;
mod lifecycle;
mod prometheus;
mod releases;
mod signals;
#[path = "../support/mod.rs"]
mod support;
mod templates;
