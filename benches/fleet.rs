//! A real hub with 50 simulated members, each a small server that plays a Canary's part.

mod measure;
#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use measure::*;
use serde_json::{Value, json};
use support::namespace::*;
use support::server::{Reply, Request, serve};
use support::watch::Watch;

const MEMBERS: usize = 50;
const PHASES: usize = 10;
const IDLE: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Member {
    /// 0 while it rests.
    phase: usize,
    has_passed: bool,
    hangs: bool,
    requests: u32,
    /// When each of the hub's commands came.
    commands: Vec<(Value, Instant)>,
}

impl Member {
    fn answer(&mut self, request: &Request) -> Value {
        self.requests += 1;
        if request.method == "PATCH" {
            let command = serde_json::from_str::<Value>(&request.body).unwrap()[0]["value"].take();
            (self.phase, self.has_passed) = (self.phase + usize::from(command["verb"] == "permit"), false);
            self.commands.push((command, Instant::now()));
        }
        let phases: Vec<Value> = (0..=PHASES).map(|phase| json!({"percent": 10 + phase})).collect();
        let is_cancelled = self.commands.last().is_some_and(|(command, _)| command["verb"] == "cancel");
        let status = json!({
            "activity": if self.phase > 0 && !is_cancelled { "Releasing" } else { "Resting" }, "rejectedHash": is_cancelled.then_some("b"),
            "reason": if self.has_passed { "WaitingForFleet" } else { "Analysing" }, "phase": self.phase, "observedGeneration": 1,
            "target": {"hash": "b"}, "canary": {"hash": "b"}, "lastRevision": 2, "commandsSeen": self.commands.len(),
            "lockstep": {"version": "2", "phases": phases}, "userInfo": {"username": "hub"},
        });
        let review = request.path.contains("selfsubjectreviews");
        json!({"kind": review.then_some("SelfSubjectReview"), "apiVersion": "authentication.k8s.io/v1", "metadata": {"generation": 1}, "status": status})
    }
}

fn main() {
    let members: Vec<Arc<Mutex<Member>>> = (0..MEMBERS).map(|_| Arc::default()).collect();
    let play = |member: Arc<Mutex<Member>>| {
        serve(move |request| {
            if member.lock().unwrap().hangs {
                std::thread::sleep(Duration::from_secs(60));
            }
            Reply::new(200, member.lock().unwrap().answer(request))
        })
    };
    let servers: Vec<String> = members.iter().cloned().map(play).collect();
    let hub = Namespace::new("hub", &servers.iter().flat_map(|server| ["--allow-address", server]).collect::<Vec<_>>());
    let secret = |(index, server): (usize, &String)| {
        let file = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": {"server": server}}]});
        let metadata = json!({"name": format!("m{index}"), "labels": {"haldane.dev/credentials": "true"}});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": file.to_string()}})
    };
    hub.apply(&Vec::from_iter(servers.iter().enumerate().map(secret))).ok();
    let listed = Vec::from_iter(
        (0..MEMBERS).map(|index| json!({"name": format!("m{index}"), "kubeconfigSecret": format!("m{index}")})),
    );
    hub.apply(&[json!({"apiVersion": "haldane.dev/v1", "kind": "Fleet", "metadata": {"name": "web"}, "spec": {"canary": "web", "members": listed}})]).ok();
    let (mut states, pid) = (Watch::start("hub", "fleets"), hub.controller.as_ref().unwrap().0.id());
    let each = |change: &dyn Fn(&mut Member)| members.iter().for_each(|member| change(&mut member.lock().unwrap()));
    let cost = |when: &str| {
        each(&|member| member.requests = 0);
        let before = cpu_seconds(pid);
        std::thread::sleep(IDLE);
        show(&format!("{when}: % of a core"), 100.0 * (cpu_seconds(pid) - before) / IDLE.as_secs_f64());
        show(
            &format!("{when}: requests a second to one member"),
            f64::from(members[0].lock().unwrap().requests) / IDLE.as_secs_f64(),
        );
    };
    let seconds_until = |members: &[Arc<Mutex<Member>>], count: usize, since: Instant| {
        let arrival = |member: &Arc<Mutex<Member>>| loop {
            let found = member.lock().unwrap().commands.get(count - 1).map(|(_, at)| *at);
            match found {
                Some(at) => return at,
                None => assert!(since.elapsed() < Duration::from_secs(60), "a command never came"),
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        (members.iter().map(arrival).max().unwrap() - since).as_secs_f64()
    };

    states.until(|fleet| fleet["status"]["reason"] == "Ready");
    cost("50 members at rest");
    each(&|member| member.phase = 1);
    states.until(|fleet| fleet["status"]["reason"] == "Analysing");
    cost("in a release");
    let advance = |count| {
        each(&|member| member.has_passed = true);
        seconds_until(&members, count, Instant::now())
    };
    let advances: Vec<f64> = (1..PHASES).map(advance).collect();
    let mut met = under("from the last pass to the last permit, median seconds", quantile(advances, 0.5), 3.0);
    show("the hub's memory, MiB", anonymous_mib(pid));

    members[0].lock().unwrap().hangs = true;
    let began = Instant::now();
    hub.haldane("fleet cancel web").ok();
    met &= under(
        "from `fleet cancel` to the 49 that do not hang, seconds",
        seconds_until(&members[1..], PHASES, began),
        2.0,
    );
    drop(hub);
    assert!(met, "a target was missed");
}
