//! Reads the objects around a workload, and notes each that it may not read.

use std::collections::{BTreeMap, BTreeSet};

use kube::Client;
use serde_json::Value;

use super::{Error, Finding, Level, Surroundings};
use crate::cluster::call;
use crate::lint;
use haldane_api::{CanarySpec, ConfigKind, Group, Plan, TargetKind};
use haldane_base::names;
use haldane_core::plan::documents::NamedTemplate;
use haldane_core::routing::{self, Id};
use haldane_core::workload::rival::RIVALS;
use haldane_core::workload::{config, guard_policy, labels, list, template};

const SAMPLED_PODS: u32 = 20;

/// Reads raw objects from the client's namespace.
pub struct Reader {
    pub client: Client,
    /// A warning for each read that failed.
    pub unread: Vec<Finding>,
}

impl Reader {
    /// Reads one path, and gives `None` for a 404. It is an error if it cannot be told whether it exists.
    async fn get(&mut self, path: &str) -> Result<Option<Value>, Error> {
        let request = http::Request::get(path).body(Vec::new())?;
        let found = async {
            match self.client.request(request).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                found => found.map(Some),
            }
        };
        let unread = |why: &_| Level::Warning.finding("access", format!("not checked: {why}"));
        Ok(call(found).await.inspect_err(|why| self.unread.push(unread(why)))?)
    }

    fn inside(&self, group: &str, rest: &str) -> String {
        let root = if group == "v1" { "api" } else { "apis" };
        format!("/{root}/{group}/namespaces/{}/{rest}", self.client.default_namespace())
    }

    async fn items(&mut self, path: &str) -> Vec<Value> {
        self.get(path).await.ok().flatten().map(|found| list(&found, "/items").to_vec()).unwrap_or_default()
    }

    async fn list(&mut self, group: &str, plural: &str) -> Vec<Value> {
        self.items(&self.inside(group, plural)).await
    }

    /// The workload and all around it but its route, which depends on the plan.
    pub async fn surroundings(&mut self, kind: TargetKind, name: &str) -> Result<Surroundings, Error> {
        let workload = self.get(&self.inside(&kind.api_version(), &format!("{}/{name}", kind.resource().2))).await?;
        let namespace = self.client.default_namespace().into();
        let workload = workload.ok_or(Error::NoWorkload { kind, name: name.into(), namespace })?;
        let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
        let guard = self.get(&format!("{policies}/{}", guard_policy(kind))).await;
        let mut around = Surroundings {
            has_guard: !matches!(guard, Ok(None)),
            canaries: self.list("haldane.dev/v1", "canaries").await,
            replica_sets: self.list("apps/v1", "replicasets").await,
            services: self.list("v1", "services").await,
            autoscalers: self.list("autoscaling/v2", "horizontalpodautoscalers").await,
            disruption_budgets: self.list("policy/v1", "poddisruptionbudgets").await,
            quotas: self.list("v1", "resourcequotas").await,
            claims: self.list("v1", "persistentvolumeclaims").await,
            kind,
            workload,
            ..Surroundings::default()
        };
        let selected = labels(&around.workload, "/spec/selector/matchLabels");
        let selector = Vec::from_iter(selected.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
        if !selector.is_empty() {
            around.pods = self.list("v1", &format!("pods?limit={SAMPLED_PODS}&labelSelector={selector}")).await;
        }
        for rival in &RIVALS {
            let theirs = self.list(&format!("{}/{}", rival.group, rival.version), rival.plural).await;
            around.rivals.extend(theirs.into_iter().map(|object| (rival, object)));
        }
        for used in config::references(&mut template::of(&around.workload)) {
            let plural = if used.kind == ConfigKind::Secret { "secrets" } else { "configmaps" };
            let object = self.get(&self.inside("v1", &format!("{plural}/{}", used.name))).await;
            around.config.extend(object.ok().map(|object| (used, object)));
        }
        Ok(around)
    }

    /// The objects of the plan's routing, or `None` if it has no routing or one of them cannot be read.
    pub async fn route(&mut self, plan: &Plan) -> Option<BTreeMap<Id, Value>> {
        let mut objects = BTreeMap::new();
        for id in routing::objects(plan.routing.as_ref()?) {
            let path = self.inside(&id.kind.api_version(), &format!("{}/{}", id.kind.resource().1, id.name));
            objects.extend(self.get(&path).await.ok()?.map(|object| (id, object)));
        }
        Some(objects)
    }

    /// The installed templates: ours, and those of each other tool that the Canary refers to.
    pub async fn templates(&mut self, spec: &CanarySpec) -> Vec<NamedTemplate> {
        let of_group =
            |group| [self.inside(group, "analysistemplates"), format!("/apis/{group}/clusteranalysistemplates")];
        let mut paths = BTreeSet::from(of_group("haldane.dev/v1"));
        for reference in spec.references() {
            let named = reference.namespace.as_deref().filter(|name| names::is_name(name));
            let namespace = named.unwrap_or(self.client.default_namespace());
            match reference.family().0 {
                Group::Haldane => {}
                Group::Argo => paths.extend(of_group("argoproj.io/v1alpha1")),
                Group::Flagger => {
                    paths.extend([format!("/apis/flagger.app/v1beta1/namespaces/{namespace}/metrictemplates")])
                }
            }
        }
        let mut installed = Vec::new();
        for path in paths {
            installed.extend(self.items(&path).await.iter().filter_map(lint::read_template));
        }
        installed
    }
}
