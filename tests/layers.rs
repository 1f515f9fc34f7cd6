//! Imports run downward only, and the core has no I/O, clock or async.

use std::path::{Path, PathBuf};

use regex::Regex;

/// From the bottom up. A module may use only the layers below its own.
const LAYERS: [&[&str]; 13] = [
    &["base"],
    &["providers"],
    &["api"],
    &["analysis"],
    &["plan"],
    &["rollout"],
    &["routing", "workload"],
    &["sim"],
    &["telemetry"],
    &["runner", "notify"],
    &["controller", "sidecar", "helm", "analysis_test", "backtest", "doctor", "lint"],
    &["convert"],
    &["cli"],
];
const IMPURE: &str = r"\b(async|await|tokio|reqwest|kube|tracing|Instant|SystemTime)\b|::now\(|std::(fs|io|net|env|thread|process)|print(ln)?!";

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

fn faults(module: &str, code: &str) -> Vec<String> {
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let own = layer(module).unwrap_or_else(|| panic!("{module} has no layer"));
    let code = Regex::new(r"(?m)^\s*//.*$").unwrap().replace_all(code, "");
    let imports = Regex::new(r"crate::(\w*)").unwrap();
    let upward = imports
        .captures_iter(&code)
        .map(|found| found[1].to_owned())
        .filter(|used| used != module && layer(used).is_none_or(|used| used >= own));
    let barred = match module {
        "analysis" | "plan" | "rollout" | "routing" => IMPURE,
        "runner" | "notify" | "providers" => r"\b(kube|k8s_openapi)::",
        _ => r"\z.",
    };
    upward.chain(Regex::new(barred).unwrap().find_iter(&code).map(|found| found.as_str().to_owned())).collect()
}

#[test]
fn every_module_keeps_to_its_layer() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in sources(&root).into_iter().filter(|path| path.parent() != Some(&root)) {
        let module = path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
        assert_eq!(faults(module, &std::fs::read_to_string(&path).unwrap()), [""; 0], "{}", path.display());
    }
}

#[test]
fn only_a_providers_client_does_io() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/providers");
    let barred = format!(r"{IMPURE}|\b(futures|oauth2|reqsign_\w+|prometheus_http_query|parking_lot)::");
    let (barred, comments) = (Regex::new(&barred).unwrap(), Regex::new(r"(?m)^\s*//.*$").unwrap());
    let is_client =
        |path: &Path| path.strip_prefix(&root).unwrap().with_extension("").iter().any(|part| part == "client");
    for path in sources(&root).into_iter().filter(|path| !is_client(path)) {
        let code = std::fs::read_to_string(&path).unwrap();
        assert_eq!(
            barred.find(&comments.replace_all(&code, "")).map(|found| found.as_str()),
            None,
            "{}",
            path.display()
        );
    }
}

#[test]
fn a_breach_of_the_layers_is_seen() {
    assert_eq!(faults("plan", "use crate::api::Plan; use crate::rollout::step; Time::now()"), ["rollout", "::now("]);
    assert_eq!(faults("sim", "crate::controller::run"), ["controller"]);
    assert_eq!(faults("runner", "use kube::Client;"), ["kube::"]);
}
