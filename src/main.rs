//! haldane releases Kubernetes Deployments as progressive canaries.

mod analysis;
mod analysis_test;
mod api;
mod backtest;
mod base;
mod cli;
mod cluster;
mod controller;
mod convert;
mod doctor;
mod exit;
mod helm;
mod lint;
mod notify;
mod plan;
mod providers;
mod rollout;
mod routing;
mod runner;
mod sidecar;
mod sim;
mod telemetry;
mod wait;
mod workload;

fn main() -> std::process::ExitCode {
    cli::main()
}
