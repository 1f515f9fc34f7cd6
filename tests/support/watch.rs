//! Keeps every event of a watch, so that tests wait on events and miss no state.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Process, run};

/// Only ends a test that hangs.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Watch {
    events: Arc<(Mutex<Vec<Value>>, Condvar)>,
    /// Events before this one have been waited past.
    cursor: usize,
    _kubectl: Arc<Mutex<Option<Process>>>,
}

/// The pods that are not terminating, and the ready ones among them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Census {
    pub pods: usize,
    pub ready: usize,
}

impl Watch {
    pub fn start(namespace: &str, plural: &str) -> Self {
        let group = match plural {
            "canaries" | "fleets" => "apis/haldane.dev",
            "deployments" | "replicasets" => "apis/apps",
            _ => "api",
        };
        Self::at(format!("/{group}/v1/namespaces/{namespace}/{plural}"))
    }

    pub fn at(url: String) -> Self {
        let (events, kubectl) = (Arc::new((Mutex::new(Vec::new()), Condvar::new())), Arc::new(Mutex::new(None)));
        let (shared, owner) = (events.clone(), Arc::downgrade(&kubectl));
        // The API server drops a watcher that falls behind, so it goes on from the last version.
        std::thread::spawn(move || {
            let mut version = String::new();
            while let Some(slot) = owner.upgrade() {
                let mut child = Command::new("kubectl")
                    .args(["get", "--raw", &format!("{url}?watch=1&resourceVersion={version}")])
                    .stderr(Stdio::null())
                    .stdout(Stdio::piped())
                    .spawn()
                    .unwrap();
                let stream = serde_json::Deserializer::from_reader(BufReader::new(child.stdout.take().unwrap()));
                *slot.lock().unwrap() = Some(Process(child));
                drop(slot);
                for event in stream.into_iter::<Value>().map_while(Result::ok) {
                    let (reached, news) = match event["object"]["metadata"]["resourceVersion"].as_str() {
                        Some(reached) => (reached.into(), vec![event]),
                        None => relist(&url).unwrap_or((version, Vec::new())),
                    };
                    version = reached;
                    shared.0.lock().unwrap().extend(news);
                    shared.1.notify_all();
                }
            }
        });
        Self { events, cursor: 0, _kubectl: kubectl }
    }

    /// Waits until `find` gives something, from the events so far and the cursor.
    #[track_caller]
    fn wait<T>(&self, find: impl Fn(&[Value], usize) -> Option<T>) -> T {
        let (events, arrived) = &*self.events;
        let (events, _) = arrived
            .wait_timeout_while(events.lock().unwrap(), PATIENCE, |events| find(events, self.cursor).is_none())
            .unwrap();
        let (found, last) = (
            find(&events, self.cursor),
            events.last().map(|event| event["object"].get("status").unwrap_or(event).clone()),
        );
        drop(events);
        found.unwrap_or_else(|| panic!("it never came; the last event had {:#}", last.unwrap_or_default()))
    }

    /// The first object from the cursor on for which `holds` is true. The cursor moves to it.
    #[track_caller]
    pub fn until(&mut self, holds: impl Fn(&Value) -> bool) -> Value {
        let (index, object) = self.wait(|events, cursor| {
            (cursor..events.len())
                .find(|&index| holds(&events[index]["object"]))
                .map(|index| (index, events[index]["object"].clone()))
        });
        self.cursor = index;
        object
    }

    /// The first object of all for which `holds` is true.
    #[track_caller]
    pub fn ever(&self, holds: impl Fn(&Value) -> bool) -> Value {
        self.wait(|events, _| events.iter().map(|event| &event["object"]).find(|object| holds(object)).cloned())
    }

    pub fn objects(&self) -> Vec<Value> {
        self.events.0.lock().unwrap().iter().map(|event| event["object"].clone()).collect()
    }

    /// Waits for this many pods, all ready, and gives the census at every event since the last call.
    #[track_caller]
    pub fn censuses_until(&mut self, pods: usize) -> Vec<Census> {
        let all = self
            .wait(|events, _| Some(censuses(events)).filter(|all| all.last() == Some(&Census { pods, ready: pods })));
        let since = std::mem::replace(&mut self.cursor, all.len() - 1);
        all[since..].to_vec()
    }
}

/// After a restart, the API server has no events to give. The last of these says which objects are left.
fn relist(url: &str) -> Option<(String, Vec<Value>)> {
    let list: Value = serde_json::from_str(&run(Command::new("kubectl").args(["get", "--raw", url]), "").out).ok()?;
    let listed = list["items"].as_array()?.iter().map(|object| json!({"type": "LISTED", "object": object}));
    let events = listed.chain([json!({"type": "RELISTED", "items": list["items"]})]).collect();
    Some((list["metadata"]["resourceVersion"].as_str()?.into(), events))
}

fn censuses(events: &[Value]) -> Vec<Census> {
    fn note(pods: &mut BTreeMap<String, bool>, pod: &Value) {
        let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        let name = pod["metadata"]["name"].to_string();
        if pod["metadata"]["deletionTimestamp"].is_string() {
            pods.remove(&name);
        } else {
            pods.insert(name, pod["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(is_ready)));
        }
    }
    let mut pods = BTreeMap::new();
    let census = |event: &Value| {
        match event["type"].as_str().unwrap() {
            "LISTED" => {}
            "RELISTED" => {
                pods.clear();
                event["items"].as_array().unwrap().iter().for_each(|pod| note(&mut pods, pod));
            }
            "DELETED" => drop(pods.remove(&event["object"]["metadata"]["name"].to_string())),
            _ => note(&mut pods, &event["object"]),
        }
        Census { pods: pods.len(), ready: pods.values().filter(|ready| **ready).count() }
    };
    events.iter().map(census).collect()
}
