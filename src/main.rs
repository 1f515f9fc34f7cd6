//! haldane releases Kubernetes Deployments as progressive canaries.

mod analysis_test;
mod backtest;
mod cli;
mod clock;
mod cluster;
mod controller;
mod convert;
mod doctor;
mod exit;
mod helm;
mod lint;
mod notify;
mod runner;
mod sidecar;
mod telemetry;
mod wait;

fn main() -> std::process::ExitCode {
    cli::main()
}
