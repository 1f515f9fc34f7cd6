//! What the tests and the benchmark share. They all drive the built program, as a user does.
#![allow(dead_code, reason = "each suite uses its own part")]

pub mod browser;
pub mod datadog;
pub mod fleet;
pub mod knative;
pub mod metrics_api;
pub mod namespace;
pub mod proxy;
pub mod server;
pub mod ui;
pub mod watch;

use std::io::Write;
use std::process::{Child, Command, Stdio};

pub const HALDANE: &str = env!("CARGO_BIN_EXE_haldane");

pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A folder of other people's files. Where it is absent, this says that the test is skipped, or with `REQUIRE_DATA` fails it.
pub fn data(name: &str) -> Option<std::path::PathBuf> {
    let folder =
        std::path::Path::new(&std::env::var("HALDANE_DATA").unwrap_or(repository("../shared/data"))).join(name);
    if !folder.is_dir() {
        assert!(std::env::var_os("REQUIRE_DATA").is_none(), "there is no {}: set HALDANE_DATA", folder.display());
        // Not through eprintln!, which the harness would hide.
        let _ = writeln!(std::io::stderr(), "SKIPPED: the part that needs the folder {name} in HALDANE_DATA");
    }
    folder.is_dir().then_some(folder)
}

/// An AnalysisTemplate named t, with this one metric, named m.
pub fn template(mut metric: serde_json::Value) -> String {
    metric["name"] = "m".into();
    serde_json::json!({"apiVersion": "haldane.dev/v1", "kind": "AnalysisTemplate", "metadata": {"name": "t"}, "spec": {"metrics": [metric]}}).to_string()
}

/// Waits for the scrape that brings a result of this query, as a gate waits for data.
pub fn scraped(prometheus: &str, query: &str) {
    let gate = template(serde_json::json!({"prometheus": {"query": format!("count({query})")}, "min": 1}));
    let flags =
        format!("analyze -f - --prometheus-url {prometheus} --canary any --interval 1s --passes 2 --hold-limit 2m");
    run(Command::new(HALDANE).args(flags.split(' ')), &gate).ok();
}

/// A temporary folder with these files.
pub fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A program that refuses its arguments never reads its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        self.says(0, "").out
    }

    #[track_caller]
    pub fn says(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && (self.out.contains(words) || self.err.contains(words)),
            "wanted {code} and `{words}`: {self:#?}"
        );
        self
    }
}

/// Is killed, as by `kill -9`, when it is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, name: &str) {
        run(Command::new("kill").args(["-s", name, &self.0.id().to_string()]), "").ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
