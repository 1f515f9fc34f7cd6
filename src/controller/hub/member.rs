//! One member's task: it asks the member, and carries the hub's orders to it. A slow one delays no other.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Api, Patch, PostParams};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::kubeconfig;
use crate::clock;
use crate::controller::client::{CANARY, Cluster, Failure, Key, RUN};
use crate::controller::context::Context;
use haldane_api::{self as api, CanaryStatus, Command, MemberState};
use haldane_base::{Time, names};
use haldane_core::rollout::fleet::{MemberOrder, MemberReport};

const BUSY_GAP: Duration = Duration::from_secs(1);
const IDLE_GAP: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(5);
/// An order that was ignored must not fill the member's list of commands.
const REPEAT_GAP: Duration = Duration::from_secs(30);

/// What the hub's last step asks of one member's task.
#[derive(Clone, Default, PartialEq)]
pub struct Instructions {
    pub is_active: bool,
    /// The fleet waits for an answer from after then.
    pub confirm_from: Option<Time>,
    pub order: Option<MemberOrder>,
}

/// All that one member's task needs.
pub struct Task {
    pub context: Arc<Context>,
    pub fleet: Key,
    pub canary: String,
    pub member: api::Member,
    pub report: Arc<Mutex<MemberReport>>,
    pub instructions: watch::Receiver<Instructions>,
}

struct Link {
    kubeconfig: Vec<u8>,
    cluster: Cluster,
    /// Who the hub is there, which each command must say.
    user: Option<String>,
}

type MemberFault = (MemberState, String);

fn fault(failure: Failure) -> MemberFault {
    match failure {
        Failure::Refused { code: 401 | 403, message } => {
            (MemberState::Invalid, format!("{message:.200}: apply deploy/fleet-member.yaml there"))
        }
        other => (MemberState::Unreachable, format!("{:.200}", other.to_string())),
    }
}

async fn within<T>(call: impl Future<Output = Result<T, Failure>>) -> Result<T, MemberFault> {
    timeout(PATIENCE, call).await.unwrap_or(Err(Failure::no_answer())).map_err(fault)
}

impl Task {
    /// Asks the member and carries its orders, until the hub drops its end of the channel.
    pub async fn run(mut self) {
        let (mut link, mut sent, mut refused) = (None, None::<(MemberOrder, Instant)>, None);
        loop {
            let Instructions { is_active, order, .. } = self.instructions.borrow_and_update().clone();
            let asked_at = clock::now();
            let is_repeat = |order: &MemberOrder| {
                sent.as_ref().is_some_and(|(last, at)| {
                    (last.revision, last.verb, last.phase) == (order.revision, order.verb, order.phase)
                        && at.elapsed() < REPEAT_GAP
                })
            };
            let order = order.filter(|order| !is_repeat(order));
            let status = async {
                let link = self.connect(&mut link).await?;
                if let Some(order) = order {
                    // The member is still read, or a refused order would hide its failure.
                    let reply = self.send(link, &order).await;
                    if reply == Ok(true) {
                        sent = Some((order, Instant::now()));
                    }
                    refused = reply.err();
                }
                self.read(link).await
            };
            let status = status.await;
            refused.take_if(|_| self.instructions.borrow().order.is_none());
            let report = self.report.lock().then(asked_at, status.as_ref().map_err(Clone::clone));
            *self.report.lock() = MemberReport { undelivered: refused.clone().map(|(_, why)| why), ..report };
            self.context.wake(&self.fleet);
            // A connection that was cut may never say so.
            link.take_if(|_| matches!(status, Err((MemberState::Unreachable, _))));
            drop(status);
            let gap = if is_active { BUSY_GAP } else { IDLE_GAP };
            if timeout(gap, self.instructions.changed()).await.is_ok_and(|changed| changed.is_err()) {
                return;
            }
        }
    }

    async fn connect<'a>(&self, link: &'a mut Option<Link>) -> Result<&'a mut Link, MemberFault> {
        let (controller, name) = (&self.context.controller, &self.member.kubeconfig_secret);
        let invalid = |why: String| (MemberState::Invalid, format!("kubeconfigSecret: {why}"));
        let secret = controller.runner.labelled_secret(&self.fleet.namespace, name).await.map_err(invalid)?;
        let bytes =
            secret.bytes("kubeconfig").ok_or(invalid(format!("the Secret {name} has no key kubeconfig: add it")))?;
        let current = match link.take().filter(|link| link.kubeconfig == bytes) {
            Some(current) => current,
            None => {
                let client = kubeconfig::client(bytes, &controller.runner.reach, &self.fleet.namespace)
                    .await
                    .map_err(|why| invalid(why.to_string()))?;
                let cluster = Cluster::new(client, controller.telemetry.clone(), self.context.cluster.fence.clone());
                Link { kubeconfig: bytes.into(), cluster, user: None }
            }
        };
        Ok(link.insert(current))
    }

    async fn read(&self, link: &Link) -> Result<CanaryStatus, MemberFault> {
        let key = Key::new(link.cluster.client.default_namespace(), &self.canary);
        let absent = || format!("it has no Canary {} in the namespace {}: apply it", key.name, key.namespace);
        let canary = within(link.cluster.get(CANARY, &key)).await?.ok_or_else(|| (MemberState::Invalid, absent()))?;
        // An edit that its controller has not seen may be another version, or other phases.
        let mut status = CanaryStatus::deserialize(&canary["status"])
            .map_err(|_| (MemberState::Invalid, "its Canary's status cannot be read: upgrade the hub".into()))?;
        status.reason.take_if(|_| canary["metadata"]["generation"] != status.observed_generation);
        Ok(status)
    }

    /// False while the member has yet to make the run, or to answer what is in it.
    async fn send(&self, link: &mut Link, order: &MemberOrder) -> Result<bool, MemberFault> {
        let key = Key::new(link.cluster.client.default_namespace(), &names::run(&self.canary, order.revision));
        let Some(run) = within(link.cluster.get(RUN, &key)).await? else { return Ok(false) };
        if haldane_core::workload::list(&run, "/spec/commands").len() > order.commands_seen as usize {
            return Ok(false);
        }
        if link.user.is_none() {
            let reviews = Api::<SelfSubjectReview>::all(link.cluster.client.clone());
            let ask = async { Ok(reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await?) };
            link.user = within(ask).await?.status.and_then(|status| status.user_info?.username);
        }
        let fleet = self.fleet.name.trim_start_matches(names::FLEET_PREFIX);
        let (version, note) = (Some(order.version.clone()), Some(format!("for the Fleet {fleet}")));
        let user = link.user.clone().unwrap_or_default();
        let command = Command { phase: order.phase, version, note, ..Command::new(order.verb, user) };
        let append = serde_json::from_value(json!([{"op": "add", "path": "/spec/commands/-", "value": command}]))
            .unwrap_or_default();
        within(link.cluster.patch(RUN, &key, &Patch::Json(append))).await.map(|_| true)
    }
}
