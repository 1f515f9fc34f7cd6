//! haldane releases Kubernetes workloads as progressive canaries.

mod analysis_test;
mod backtest;
mod cli;
mod clock;
mod cluster;
mod commands;
mod controller;
mod convert;
mod doctor;
mod exit;
mod helm;
mod init;
mod lint;
mod notify;
mod overdue;
mod raw;
mod report;
mod runner;
mod runs;
mod sidecar;
mod telemetry;
mod ui;
mod wait;
mod watch;

fn main() -> std::process::ExitCode {
    cli::main()
}
