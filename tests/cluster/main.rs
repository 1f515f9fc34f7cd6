//! Tests on a real API server, kubelet and Prometheus. `make test` starts them, and each test has a namespace.

mod autoscalers;
mod bad_input;
mod balancers;
mod capacity;
mod checks;
mod config;
mod failover;
mod fleet;
mod foreign;
mod gates;
mod habits;
mod helm;
mod hours;
mod in_place;
mod knative;
mod lifecycle;
mod prometheus;
mod releases;
mod retrial;
mod rollback_surge;
mod signals;
mod standard;
mod stateful_sets;
#[path = "../support/mod.rs"]
mod support;
mod templates;
mod tools;
mod unreported;
