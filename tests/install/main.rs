//! The image, the chart and the manifests, on a real cluster that has nothing of haldane's.
//! `make test` builds the image, and runs these one at a time.

mod chart;
mod dashboards;
mod demo;
mod sidecar;
#[path = "../support/mod.rs"]
mod support;
mod tutorial;

use std::process::Command;

use support::namespace::lab;
use support::{Ran, repository, run};

const IMAGE: &str = concat!("localhost/haldane:", env!("CARGO_PKG_VERSION"));
/// The lab's own Prometheus, as a pod reaches it.
const NODE_PROMETHEUS: &str = "http://10.244.0.1:9090";

/// Runs a command line that has no quotes, from the repository's root.
fn shell(line: &str) -> Ran {
    shell_with(line, "")
}

fn shell_with(line: &str, input: &str) -> Ran {
    lab("");
    let mut words = line.split(' ');
    run(Command::new(words.next().unwrap()).args(words).current_dir(repository("")), input)
}

fn load_image() {
    shell(&format!("ctr -n k8s.io images import {}", std::env::var("HALDANE_IMAGE_ARCHIVE").unwrap())).ok();
}

fn restrict(namespace: &str) {
    shell(&format!("kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=restricted")).ok();
}

/// Runs its command lines when it is dropped, so that a test that fails does not fail the next.
struct Undo(&'static [&'static str]);

impl Drop for Undo {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = shell("kubectl logs -n haldane -l app.kubernetes.io/name=haldane --tail 60").out;
            eprintln!("{logs}{}", shell("kubectl get pods,leases -A").out);
        }
        self.0.iter().for_each(|line| drop(shell(line)));
    }
}
