//! `haldane helm`, on the chart that `helm create` makes. `HALDANE_HELM` names another helm to try.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::namespace::*;
use crate::support::{HALDANE, Process, Ran, folder, run, template};

struct Pipeline {
    lab: Namespace,
    files: TempDir,
}

impl Pipeline {
    fn new(namespace: &str) -> Self {
        let arguments = json!({"name": "arguments", "downwardAPI": {"items": [{"path": "arguments", "fieldRef": {"fieldPath": "metadata.annotations['arguments']"}}]}});
        let values = json!({
            "replicaCount": 2, "image": {"repository": "localhost/demo-app", "tag": "1"}, "service": {"port": 8080}, "ingress": {"enabled": true},
            "volumes": [arguments], "volumeMounts": [{"name": "arguments", "mountPath": "/etc/demo"}], "livenessProbe": null,
            "readinessProbe": {"httpGet": {"path": "/healthz"}, "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 10},
        });
        // It passes for one pod, and so for the canary and not for the promoted release.
        let alone = json!({"prometheus": {"query": r#"count(up{namespace="{{ namespace }}",pod=~"{{ pods }}"})"#}, "max": 1, "passes": 3});
        let templates = [success_rate(), passing(), alone].map(template);
        let files = folder(&[
            ("values.yaml", &values.to_string()),
            ("errors.yaml", &templates[0]),
            ("pass.yaml", &templates[1]),
            ("alone.yaml", &templates[2]),
        ]);
        let this = Self { lab: Namespace::without_controller(namespace), files };
        this.helm("create web").ok();
        this
    }

    fn helm(&self, arguments: &str) -> Ran {
        let mut helm = Command::new(std::env::var("HALDANE_HELM").unwrap_or("helm".into()));
        run(helm.args(arguments.split(' ')).args(["-n", &self.lab.name]).current_dir(&self.files), "")
    }

    /// `app` is the new version's own arguments.
    fn command(&self, arguments: &str, app: Option<&str>) -> Command {
        let mut command = Command::new(HALDANE);
        command.args(["helm", "-n", &self.lab.name]).args(arguments.split(' ')).current_dir(&self.files);
        if arguments.contains("--analysis") {
            command.args(["--prometheus-url", PROMETHEUS, "--interval", "1s", "--passes", "2"]);
        }
        command.args(app.iter().flat_map(|app| {
            ["-f".into(), "values.yaml".into(), format!("--set=podAnnotations.arguments=serve --drain-seconds 3 {app}")]
        }));
        command
    }

    fn haldane(&self, arguments: &str, app: Option<&str>) -> Ran {
        run(&mut self.command(arguments, app), "")
    }

    /// Runs until it prints these words.
    fn start(&self, arguments: &str, app: &str, words: &str) -> Process {
        let mut process = Process(self.command(arguments, Some(app)).stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines().map_while(Result::ok);
        assert!(lines.any(|line| line.contains(words)), "it ended before `{words}`");
        std::thread::spawn(move || lines.count());
        process
    }

    /// Each release with its revision, and the name of the version that stable runs.
    fn state(&self) -> String {
        let releases: Vec<Value> =
            serde_json::from_str(&self.helm("list --deployed --failed --pending -o json").ok()).unwrap();
        let releases = releases
            .iter()
            .map(|release| format!("{} {}", release["name"].as_str().unwrap(), release["revision"].as_str().unwrap()));
        let arguments =
            self.lab.get("deployment web")["spec"]["template"]["metadata"]["annotations"]["arguments"].take();
        format!(
            "{}, runs {}",
            Vec::from_iter(releases).join(", "),
            arguments.as_str().unwrap().rsplit(' ').next().unwrap()
        )
    }
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn helm_promotes_a_good_chart_stops_a_bad_one_and_rolls_a_failed_promotion_back() {
    let pipeline = Pipeline::new("helm-upgrade");
    pipeline
        .haldane("upgrade web ./web --analysis errors.yaml", Some("--name 1"))
        .says(0, "first install, so there is nothing to compare");
    let load = pipeline.lab.load_at(8080, 30);
    pipeline
        .haldane("upgrade web ./web --analysis errors.yaml --instances 50%", Some("--name 2"))
        .says(0, "with 1 of the 3 pods");
    assert_eq!(pipeline.state(), "web 2, runs 2");

    pipeline
        .haldane("upgrade web ./web --analysis alone.yaml", Some("--name 3"))
        .says(1, "web is rolled back to revision 2");
    assert_eq!(pipeline.state(), "web 4, runs 2");
    load.assert_none_lost();

    let _load = pipeline.lab.load_at(8080, 30);
    let stopped = pipeline.haldane("upgrade web ./web --analysis errors.yaml -o json", Some("--error-percent 50"));
    let report: Value =
        serde_json::from_str(&stopped.says(1, "The canary is removed, and web is as it was").out).unwrap();
    assert_eq!((&report["state"], &report["metrics"][0]["stable"]), (&json!("Stopped"), &json!(1.0)), "{report:#}");
    pipeline.haldane("promote web ./web", Some("--error-percent 50")).says(2, "the last canary did not pass");
    pipeline.haldane("rollback web", None).says(0, "no promotion to undo");
    assert_eq!(pipeline.state(), "web 4, runs 2");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn helms_steps_can_be_repeated_and_what_would_not_work_is_refused_first() {
    let pipeline = Pipeline::new("helm-steps");
    let hook = "{apiVersion: v1, kind: Event, metadata: {name: '{{ .Release.Name }}-migrated', annotations: {helm.sh/hook: pre-upgrade}}, involvedObject: {namespace: helm-steps}}";
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: '{{ .Release.Name }}'}, stringData: {a: '{{ `{{ $(hunter2) }}` }}'}}";
    std::fs::write(pipeline.files.path().join("web/templates/more.yaml"), format!("{hook}\n---\n{secret}")).unwrap();
    pipeline
        .haldane("promote web ./web --timeout 2s", Some("--ready never"))
        .says(1, "the first install of web is removed");
    pipeline.haldane("promote web ./web --set replicaCount=1", Some("--name 1")).ok();

    pipeline
        .haldane("deploy web ./web --set fullnameOverride=web", Some("--name 2"))
        .says(2, "removing fullnameOverride");
    let planned = pipeline
        .haldane("deploy web ./web --dry-run --print-manifests --server-render", None)
        .says(0, "without Ingress web-canary");
    assert!(
        planned.out.contains("--name 1") && planned.out.contains("a: REDACTED") && !planned.out.contains("hunter2"),
        "{}",
        planned.out
    );
    assert_eq!(pipeline.state(), "web 1, runs 1");

    let (scaled, uids) =
        ("web ./web --set autoscaling.enabled=true", || pipeline.lab.pod_uids("haldane.dev/helm-canary"));
    pipeline
        .haldane(&format!("deploy {scaled} -o json"), Some("--name 2"))
        .says(0, r#""canaryWorkload": "web-canary""#);
    let first = uids();
    pipeline.haldane(&format!("deploy {scaled}"), Some("--name 2")).says(0, "Deployed");
    assert!(first.len() == 1 && first == uids());
    assert_eq!(pipeline.lab.kubectl("get ingresses,hpa -o name").ok(), "ingress.networking.k8s.io/web\n");
    pipeline.lab.kubectl("get event web-canary-migrated").says(1, "not found");
    assert_eq!(pipeline.lab.get("secret web-canary")["data"], pipeline.lab.get("secret web")["data"]);

    pipeline
        .haldane(&format!("promote {scaled}"), Some("--name 3"))
        .says(2, "the last canary had another chart or other values");
    let subchart = pipeline.files.path().join("web/charts/more");
    std::fs::create_dir(&subchart).unwrap();
    std::fs::write(subchart.join("Chart.yaml"), "{apiVersion: v2, name: more, version: 1.0.0}").unwrap();
    pipeline.haldane(&format!("promote {scaled}"), Some("--name 2")).says(2, "had another chart");
    std::fs::remove_dir_all(subchart).unwrap();
    // As in another checkout.
    let chart = std::fs::File::open(pipeline.files.path().join("web/templates/service.yaml")).unwrap();
    chart.set_modified(std::time::UNIX_EPOCH).unwrap();
    for words in ["Deleted", "Unchanged"] {
        pipeline.haldane("delete web", None).says(0, words);
    }
    for words in ["web is at revision 2", "at revision 2 already"] {
        pipeline.haldane(&format!("promote {scaled} --skip-wait"), Some("--name 2")).says(0, words);
    }
    pipeline.lab.kubectl("get event web-migrated").ok();
    pipeline.haldane(&format!("promote {scaled}"), Some("--name 3")).says(2, "no canary has had this chart");
    for _ in 0..2 {
        pipeline.haldane("rollback web --skip-wait", None).says(0, "RolledBack");
        assert_eq!(pipeline.state(), "web 3, runs 1");
    }
    pipeline.haldane(&format!("promote {scaled}"), Some("--name 2")).says(2, "these values were rolled back");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_helm_run_is_alone_and_one_that_is_stopped_or_killed_is_cleaned_up() {
    let pipeline = Pipeline::new("helm-killed");
    let upgrade = "upgrade web ./web --set replicaCount=1 --analysis pass.yaml --approval";
    pipeline.haldane("promote web ./web --set replicaCount=1", Some("--name 1")).ok();
    pipeline.haldane("approve web", None).says(2, "no run of web waits");

    let mut waiting = pipeline.start(upgrade, "--name 2", "Waiting up to 1h");
    pipeline.haldane("delete web", None).says(3, "is at work on web");
    assert_eq!(pipeline.state(), "web 1, web-canary 1, runs 1");
    waiting.signal("TERM");
    assert_eq!((waiting.0.wait().unwrap().code(), pipeline.state()), (Some(3), "web 1, runs 1".into()));

    let killed = pipeline.start(&format!("{upgrade} --skip-wait --warm-up 2s"), "--name 3", "Waiting up to 1h");
    pipeline.haldane("approve web", None).ok();
    pipeline.lab.kubectl("wait deployment/web --for jsonpath={.metadata.generation}=2 --timeout 2m").ok();
    drop(killed);
    pipeline.haldane("delete web --skip-wait", None).says(0, "RolledBack: web is rolled back to revision 1");
    assert_eq!(pipeline.state(), "web 3, runs 1");

    // As a run leaves it that is killed before helm has written anything.
    let record =
        json!({"stage": "Promoting", "baseline": {"deployed": 3, "last": 3}, "mark": "haldane.dev/promotion=killed"});
    pipeline.lab.kubectl(&format!("annotate lease haldane-helm-web --overwrite haldane.dev/run={record}")).ok();
    pipeline.helm("upgrade web ./web --reuse-values --set podAnnotations.by=someone").ok();
    pipeline.haldane("delete web", None).says(0, "Unchanged");
    assert_eq!(pipeline.state(), "web 4, runs 1");
}
