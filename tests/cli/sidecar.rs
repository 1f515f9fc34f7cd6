//! `haldane sidecar`, over HTTP.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::server::{Reply, serve};
use crate::support::{Process, folder, run, template};
use crate::{GAUGE, command, haldane};

pub const TOKEN: &str = "0123456789abcdef";

pub struct Sidecar {
    pub url: String,
    files: TempDir,
    _process: Process,
}

impl Sidecar {
    /// Its Prometheus reads 1 for good, 50 for bad and nothing for any other workload.
    fn start(flags: &str) -> Self {
        let value = |query: String| {
            [("good", "1"), ("bad", "50")].into_iter().find(|(name, _)| query.contains(name)).map(|(_, value)| value)
        };
        let prometheus = serve(move |request| Reply::vector(&Vec::from_iter(value(request.form("query")))));
        Self::with(&prometheus, GAUGE, flags)
    }

    pub fn with(prometheus: &str, templates: &str, flags: &str) -> Self {
        let files = folder(&[("gauge.yaml", templates), ("token", &format!("{TOKEN}\n"))]);
        let mut command = command(&format!(
            "sidecar -f gauge.yaml --listen 127.0.0.1:0 --interval 100ms --prometheus-url {prometheus} {flags}"
        ));
        let mut process = Process(command.current_dir(&files).stderr(Stdio::piped()).spawn().unwrap());
        let mut log = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let url = log.next().unwrap().split_once("listening on ").unwrap().1.into();
        std::thread::spawn(move || log.count());
        Self { url, files, _process: process }
    }

    pub fn call(&self, method: &str, path: &str, headers: &[&str], body: &str) -> (u16, Value) {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "-X", method, "-w", "%{http_code}", &format!("{}{path}", self.url)])
            .args(headers.iter().flat_map(|header| ["-H", header]));
        let out = run(
            curl.args((method == "POST" || method == "PUT").then_some(["--data-binary", "@-"]).into_iter().flatten()),
            body,
        )
        .ok();
        let (body, status) = out.split_at(out.len() - 3);
        (status.parse().unwrap(), serde_json::from_str(body).unwrap_or(body.into()))
    }

    fn post(&self, canary: &str) -> (u16, Value) {
        self.call("POST", "/runs", &[], &json!({"template": "gauge", "canary": canary}).to_string())
    }

    fn path_of(&self, canary: &str) -> String {
        let (status, run) = self.post(canary);
        assert_eq!((status, &run["state"]), (201, &json!("Running")));
        format!("/runs/{}", run["id"].as_str().unwrap())
    }

    fn outcome(&self, canary: &str) -> Value {
        self.call("GET", &format!("{}?wait=5m", self.path_of(canary)), &[], "").1
    }
}

#[test]
fn a_run_reaches_each_state_and_the_description_covers_what_it_shows() {
    let sidecar = Sidecar::start("--hold-limit 1s");
    let runs = ["good", "bad", "silent"].map(|canary| sidecar.outcome(canary));
    assert_eq!(runs.each_ref().map(|run| run["state"].as_str().unwrap()), ["Passed", "Failed", "Undecided"]);
    assert_eq!(
        (&runs[1]["message"], runs[1]["readings"].as_array().unwrap().len()),
        (&json!("queue is 50, above 10; breach 3 of 3"), 3)
    );
    assert!(
        sidecar
            .call("GET", "/metrics", &[], "")
            .1
            .as_str()
            .unwrap()
            .contains("haldane_sidecar_runs_total{state=\"Failed\"} 1")
    );

    let (_, openapi) = sidecar.call("GET", "/openapi.json", &[], "");
    let keys = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(keys(&openapi["components"]["schemas"]["Run"]["properties"]), keys(&runs[0]));
    for path in
        keys(&openapi["paths"]).iter().filter(|path| !path.starts_with("/runs") && !path.starts_with("/flagger"))
    {
        assert_eq!(sidecar.call("GET", path, &[], "").0, 200, "{path}");
    }
}

#[test]
fn runs_are_bounded_and_a_cancelled_or_unknown_one_is_no_pass() {
    let sidecar = Sidecar::start("--max-runs 1");
    let path = sidecar.path_of("silent");
    assert_eq!(
        (sidecar.post("good").0, &sidecar.call("GET", &format!("{path}?wait=100ms"), &[], "").1["state"]),
        (429, &json!("Running"))
    );
    assert_eq!(sidecar.call("DELETE", &path, &[], "").1["state"], "Undecided");
    let passed = format!("/runs/{}", sidecar.outcome("good")["id"].as_str().unwrap());
    assert_eq!(sidecar.call("DELETE", &passed, &[], "").1["state"], "Passed");

    let (status, body) = Sidecar::start("--max-runs 1").call("GET", &format!("{passed}?wait=1m"), &[], "");
    assert_eq!((status, &body["state"]), (404, &Value::Null));
}

#[test]
fn a_key_finds_its_own_run_and_no_other_versions_until_it_is_deleted() {
    let sidecar = Sidecar::start("--passes 1");
    let put = |path: &str, canary: &str| {
        let (status, run) = sidecar.call("PUT", path, &[], &json!({"template": "gauge", "canary": canary}).to_string());
        (status, run["state"].as_str().unwrap_or("none").to_owned())
    };
    assert_eq!(put("/runs/shop.web-1?wait=5m", "good"), (201, "Passed".into()));
    assert_eq!(put("/runs/shop.web-1", "good"), (200, "Passed".into()));
    assert_eq!(put("/runs/shop.web-1", "bad"), (409, "none".into()));
    assert_eq!(put("/runs/a%20b", "good"), (400, "none".into()));
    assert_eq!(sidecar.call("DELETE", "/runs/shop.web-1", &[], "").1["state"], "Passed");
    assert_eq!(put("/runs/shop.web-1?wait=5m", "bad"), (201, "Failed".into()));
}

#[test]
fn a_request_that_is_half_sent_is_ended() {
    use std::io::{Read, Write};
    let sidecar = Sidecar::start("--passes 1");
    let halves = ["POST /runs HTTP/1.1\r\nHost:", "POST /runs HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{"];
    let streams = halves.map(|half| {
        let mut stream = std::net::TcpStream::connect(sidecar.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(300))).unwrap();
        stream.write_all(half.as_bytes()).unwrap();
        stream
    });
    let [headers, body] = streams.map(|mut stream| {
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    });
    assert!(!headers.contains(" 20") && body.starts_with("HTTP/1.1 408"), "{headers}{body}");
}

#[test]
fn a_wrong_request_names_the_field_and_the_cure() {
    let sidecar = Sidecar::start("--passes 1");
    let cases = [
        (
            json!({"template": "../etc", "canary": "good"}).to_string(),
            400,
            "template: there is none of that name: use one of gauge",
        ),
        (json!({"template": "gauge", "canary": "a\"}"}).to_string(), 400, "canary: a name has only"),
        (
            json!({"template": "gauge", "canary": "good", "args": {"x": 1}}).to_string(),
            400,
            "args.x: gauge has no such argument",
        ),
        (json!({"template": "gauge", "canary": "good", "metrics": []}).to_string(), 400, "unknown field `metrics`"),
        ("template=gauge".into(), 400, "send JSON such as"),
        (r#"{"template": "gauge", "canary": "good"} and more"#.into(), 400, "trailing characters"),
        (
            json!({"template": "gauge", "canary": "good", "canaryLabels": {"a": "b".repeat(64)}}).to_string(),
            400,
            "each value to 63",
        ),
        (" ".repeat(100_000), 413, "64 KiB"),
    ];
    for (body, want, words) in cases {
        let (status, reply) = sidecar.call("POST", "/runs", &[], &body);
        assert!(status == want && reply["error"].as_str().unwrap().contains(words), "{status} {reply}");
    }
    assert!(sidecar.call("GET", "/runs", &[], "").1["error"].is_string());
    assert_eq!(sidecar.call("GET", "/runs/x?wait=soon", &[], "").0, 400);
    assert_eq!(sidecar.call("GET", "/runs/x", &["Origin: http://example.invalid"], "").0, 403);
}

#[test]
fn a_changed_file_counts_from_the_next_run_and_a_broken_one_is_told_of() {
    let sidecar = Sidecar::start("--passes 1");
    std::fs::write(sidecar.files.path().join("gauge.yaml"), GAUGE.replace("max: 10", "max: 99")).unwrap();
    assert_eq!(sidecar.outcome("bad")["state"], "Passed");
    std::fs::write(sidecar.files.path().join("gauge.yaml"), GAUGE.replace("max: 10", "max: many")).unwrap();
    let run = sidecar.outcome("bad");
    assert!(
        run["state"] == "Passed" && run["warnings"][0].as_str().unwrap().contains("`many` is not a value"),
        "{run}"
    );
}

#[test]
fn a_token_guards_the_runs_and_is_needed_off_loopback() {
    let sidecar = Sidecar::start("--token-file token");
    let status = |header: &str| sidecar.call("GET", "/runs/x", &[header], "").0;
    assert_eq!(
        [
            sidecar.post("good").0,
            status("Authorization: Bearer wrong"),
            status(&format!("Authorization: Bearer {TOKEN}"))
        ],
        [401, 401, 404]
    );
    assert_eq!(sidecar.call("GET", "/healthz", &[], "").0, 200);
    haldane("sidecar -f analysis-templates/http.yaml --listen 0.0.0.0:0", "")
        .says(2, "it is not loopback: give --token-file");
}

#[test]
fn a_caller_cannot_steer_a_request_with_an_argument() {
    let steered = template(json!({"prometheus": {"query": "up", "address": "{{ args.at }}"}, "min": 1}));
    let files = folder(&[(
        "t.json",
        &steered.replace("\"metrics\"", "\"args\":[{\"name\":\"at\",\"default\":\"http://127.0.0.1:9\"}],\"metrics\""),
    )]);
    run(command("sidecar -f t.json --listen 127.0.0.1:0").current_dir(&files), "")
        .says(2, "addresses and headers take no arguments");
}
