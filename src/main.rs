//! haldane releases Kubernetes Deployments as progressive canaries.

mod analysis;
mod api;
mod check;
mod cli;
mod controller;
mod helm;
mod notify;
mod plan;
mod providers;
mod rollout;
mod routing;
mod runner;
mod sidecar;
mod sim;
mod telemetry;
mod workload;

fn main() -> std::process::ExitCode {
    cli::main()
}
