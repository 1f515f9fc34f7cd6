//! One test's namespace on the lab cluster, with a controller of its own that can be killed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::watch::Watch;
use super::{HALDANE, Process, Ran, repository, run};

pub const PROMETHEUS: &str = "http://127.0.0.1:9090";

/// Never the user's own cluster: the tests run only inside the lab.
pub fn lab(path: &str) -> String {
    let lab = std::env::var("HALDANE_LAB").expect("this needs the lab cluster: run `make test`");
    assert_eq!(std::env::var("KUBECONFIG").unwrap_or_default(), format!("{lab}/kubeconfig"));
    format!("{lab}/{path}")
}

/// `selection` is as for kubectl.
#[track_caller]
pub fn await_crds(selection: &str) {
    lab("");
    run(Command::new(repository("tests/lab/await-crds")).args(selection.split(' ')), "").ok();
}

/// Installs other people's CRDs: the files in this folder of data whose names have `group`. None if there is no such folder.
pub fn install_crds(lab: &Namespace, folder: &str, group: &str) -> Option<()> {
    let files =
        std::fs::read_dir(super::data(folder)?).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let files: Vec<String> = files.filter(|file| file.contains(group)).map(|file| format!("-f {file}")).collect();
    lab.kubectl(&format!("apply --server-side {}", files.join(" "))).ok();
    await_crds(&files.join(" "));
    Some(())
}

pub fn merged(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

/// The demo's Deployment with a surge of 1, and its Service.
pub fn web(replicas: usize, change: Value) -> [Value; 2] {
    let text = std::fs::read_to_string(repository("examples/demo/web.yaml")).unwrap();
    let [deployment, service]: [Value; 2] = serde_saphyr::from_multiple(&text).unwrap().try_into().unwrap();
    let sized =
        merged(deployment, json!({"spec": {"replicas": replicas, "strategy": {"rollingUpdate": {"maxSurge": 1}}}}));
    [merged(sized, change), service]
}

/// A quick Canary, with one phase before 100% and this metric.
/// Each pod sends itself this many requests a second, so that the sides' shares are exact.
pub fn self_loaded(replicas: usize, rate: u32) -> [Value; 2] {
    let [mut deployment, service] = web(replicas, json!({}));
    deployment["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "SELF_LOAD", "value": rate.to_string()}]);
    [deployment, service]
}

pub fn canary(metric: Value, change: Value) -> Value {
    let analysis = json!({"interval": "1s", "passes": 2, "metrics": [metric]});
    let spec = json!({"targetRef": {"name": "web"}, "phases": [{"percent": 50}], "analysis": analysis});
    json!({"apiVersion": "haldane.dev/v1", "kind": "Canary", "metadata": {"name": "web"}, "spec": merged(spec, change)})
}

pub fn success_rate() -> Value {
    let counter = r#"http_requests_total{namespace="{{ namespace }}",pod=~"{{ pods }}",path="/"}"#;
    json!({"name": "success-rate", "prometheus": {"counter": counter, "errors": "code=~\"5..\""}, "min": "99%", "minCount": 5})
}

/// For the tests that are about pods and not metrics.
pub fn constant(query: &str) -> Value {
    json!({"name": "constant", "prometheus": {"query": query}, "min": 1})
}

pub fn passing() -> Value {
    constant("vector(1)")
}

/// Passes the versions whose pods have the label `good=1`.
pub fn by_label() -> Value {
    constant(r#"vector({{ labels.good }}) unless no_such_metric{pod=~"{{ pods }}"}"#)
}

pub fn held_at_half() -> Value {
    json!({"phases": [{"percent": 50, "approval": true}]})
}

pub struct Namespace {
    pub name: String,
    pub canaries: Watch,
    pub pods: Watch,
    pub events: Watch,
    pub flags: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    pub controller: Option<Process>,
}

impl Namespace {
    pub fn without_controller(name: &str) -> Self {
        lab("");
        run(Command::new("kubectl").args(["create", "namespace", name]), "").ok();
        let [canaries, pods, events] = ["canaries", "pods", "events"].map(|kind| Watch::start(name, kind));
        Self { name: name.into(), canaries, pods, events, flags: Vec::new(), env: Vec::new(), controller: None }
    }

    pub fn new(name: &str, flags: &[&str]) -> Self {
        let mut namespace = Self::without_controller(name);
        namespace.flags = flags.iter().map(ToString::to_string).collect();
        namespace.start_controller();
        namespace
    }

    pub fn adopted(name: &str, replicas: usize, canary: Value) -> Self {
        let mut namespace = Self::new(name, &[]);
        namespace.adopt(web(replicas, json!({})), canary);
        namespace
    }

    /// An adopted Deployment whose second version is at half of the pods, and waits for an approval.
    #[track_caller]
    pub fn awaiting_approval(name: &str, replicas: usize) -> Self {
        let mut namespace = Self::adopted(name, replicas, canary(passing(), held_at_half()));
        namespace.deploy_until_approval();
        namespace
    }

    /// Runs the Deployment, then adds the Canary.
    pub fn adopt(&mut self, objects: [Value; 2], canary: Value) {
        self.run_plain(objects);
        self.apply(&[canary]).ok();
        self.wait().says(0, "Healthy");
    }

    pub fn run_plain(&mut self, objects: [Value; 2]) {
        self.apply(&objects).ok();
        self.pods.censuses_until(objects[0]["spec"]["replicas"].as_u64().unwrap() as usize);
    }

    pub fn controller_command(&self, prometheus: &str) -> Command {
        let log =
            File::options().create(true).append(true).open(lab(&format!("log/haldane-{}.log", self.name))).unwrap();
        let mut command = Command::new(HALDANE);
        command.args(["controller", "--prometheus-url", prometheus, "--watch-namespace", &self.name]).args(&self.flags);
        command.env("KUBECONFIG", lab("controller.kubeconfig")).envs(self.env.clone()).stderr(log);
        command
    }

    pub fn start_controller(&mut self) {
        self.controller = None;
        self.controller = Some(Process(self.controller_command(PROMETHEUS).spawn().unwrap()));
    }

    pub fn kubectl(&self, arguments: &str) -> Ran {
        run(Command::new("kubectl").args(["-n", &self.name]).args(arguments.split(' ')), "")
    }

    pub fn haldane(&self, arguments: &str) -> Ran {
        run(Command::new(HALDANE).args(["-n", &self.name]).args(arguments.split(' ')), "")
    }

    /// With the rights of a ServiceAccount of this namespace.
    pub fn kubeconfig_of(&self, account: &str) -> String {
        let mut config: Value = serde_saphyr::from_slice(&std::fs::read(lab("kubeconfig")).unwrap()).unwrap();
        config["users"][0]["user"]["token"] = self.kubectl(&format!("create token {account}")).ok().trim().into();
        let path = lab(&format!("{}-{account}.kubeconfig", self.name));
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    pub fn haldane_as(&self, account: &str, arguments: &str) -> Ran {
        self.haldane(&format!("{arguments} --kubeconfig {}", self.kubeconfig_of(account)))
    }

    pub fn wait(&self) -> Ran {
        self.haldane("wait web --timeout 10m")
    }

    pub fn apply(&self, objects: &[Value]) -> Ran {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        run(Command::new("kubectl").args(["-n", &self.name, "apply", "-f", "-"]), &list.to_string())
    }

    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json --show-managed-fields")).ok()).unwrap()
    }

    pub fn deploy(&self, settings: &str) {
        self.kubectl(&format!("set env deployment/web {settings}")).ok();
    }

    /// Deploys a second version, and gives the status once its release waits for an approval.
    #[track_caller]
    pub fn deploy_until_approval(&mut self) -> Value {
        self.deploy("VERSION=2");
        self.until("AwaitingApproval", "ApprovalNeeded")
    }

    /// The next status with this state and reason.
    #[track_caller]
    pub fn until(&mut self, state: &str, reason: &str) -> Value {
        self.canaries.until(|canary| canary["status"]["state"] == state && canary["status"]["reason"] == reason)["status"].take()
    }

    #[track_caller]
    pub fn until_says(&mut self, state: &str, reason: &str, words: &str) -> Value {
        let says = |status: &Value| {
            status["state"] == state
                && status["reason"] == reason
                && status["message"].as_str().unwrap().contains(words)
        };
        self.canaries.until(|canary| says(&canary["status"]))["status"].take()
    }

    /// The message of the Canary's first Event with this reason.
    #[track_caller]
    pub fn event(&self, reason: &str) -> String {
        self.events.ever(|event| event["involvedObject"]["kind"] == "Canary" && event["reason"] == reason)["message"]
            .as_str()
            .unwrap()
            .into()
    }

    #[track_caller]
    pub fn assert_replicas(&self, want: &[(&str, u64)]) {
        let list = self.get("deployments");
        let replicas = |item: &'_ Value| {
            (item["metadata"]["name"].as_str().unwrap().to_owned(), item["spec"]["replicas"].as_u64().unwrap())
        };
        let found: BTreeMap<String, u64> = list["items"].as_array().unwrap().iter().map(replicas).collect();
        assert_eq!(found, want.iter().map(|(name, replicas)| (name.to_string(), *replicas)).collect());
    }

    /// Checks every pod event since the last check, once `budget` pods are ready again.
    #[track_caller]
    pub fn assert_bounds(&mut self, budget: usize, floor: usize, ceiling: usize) {
        let censuses = self.pods.censuses_until(budget);
        assert!(censuses.len() > 1, "no pod moved");
        assert!(
            censuses.iter().all(|census| census.ready >= floor && census.pods <= ceiling),
            "outside {floor} to {ceiling}: {censuses:?}"
        );
    }

    /// The UIDs of the pods with this label that are not terminating, none of which has restarted.
    pub fn pod_uids(&self, selector: &str) -> Vec<Value> {
        let list = self.get(&format!("pods -l {selector}"));
        let live =
            list["items"].as_array().unwrap().iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        live.inspect(|pod| assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0))
            .map(|pod| pod["metadata"]["uid"].clone())
            .collect()
    }

    /// One pod of this numbered revision is never ready again.
    pub fn turn_unready(&self, revision: u32) {
        let pods = self.get(&format!("pods -l haldane.dev/revision={revision}"))["items"].take();
        let pod = pods.as_array().unwrap().iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null()).unwrap();
        let url = format!("http://{}:8080/turn-unready", pod["status"]["podIP"].as_str().unwrap());
        run(Command::new("curl").args(["-fsS", &url]), "").ok();
    }

    pub fn load(&self, rate: u32) -> Load {
        self.load_at(80, rate)
    }

    pub fn load_at(&self, port: u16, rate: u32) -> Load {
        let address = format!("{}:{port}", self.get("service web")["spec"]["clusterIP"].as_str().unwrap());
        // kube-proxy learns of a new Service a moment after its pods are ready.
        let retries = ["-fs", "--retry", "60", "--retry-delay", "1", "--retry-all-errors", "--max-time", "2"];
        run(Command::new("curl").args(retries).arg(format!("http://{address}/healthz")), "").ok();
        Load::start(&address, &format!("--rate {rate}"))
    }
}

/// Gives the two cores to the next test. With no controller, the Canary's finalizer would keep the namespace.
impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read_to_string(lab(&format!("log/haldane-{}.log", self.name))).unwrap_or_default();
            eprintln!("{log}{}", self.kubectl("get canaries.haldane.dev,deployments,replicasets,pods").out);
        }
        self.controller = None;
        self.kubectl("delete deployments,statefulsets --all --wait=false");
    }
}

pub struct Load(Process);

impl Load {
    pub fn start(address: &str, flags: &str) -> Self {
        let mut command = Command::new(std::path::Path::new(HALDANE).with_file_name("examples/demo-app"));
        Self(Process(command.args(["load", address]).args(flags.split(' ')).stdout(Stdio::piped()).spawn().unwrap()))
    }

    /// How many requests were sent, and how many failed.
    pub fn stop(mut self) -> (u64, u64) {
        self.0.signal("TERM");
        let mut report = String::new();
        self.0.0.stdout.take().unwrap().read_to_string(&mut report).unwrap();
        let (sent, failed) = report.trim().split_once(' ').unwrap();
        (sent.parse().unwrap(), failed.parse().unwrap())
    }

    #[track_caller]
    pub fn assert_none_lost(self) {
        let (sent, failed) = self.stop();
        assert!(sent > 0 && failed == 0, "{failed} of {sent} requests failed");
    }
}
