//! Credentials from the cluster's Secrets. They are fetched by name, so the
//! controller holds only those in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::ByteString;
use parking_lot::Mutex;
use serde::Deserialize;

use super::fence::Fence;
use super::{Cluster, Failure, Key, SECRET};
use crate::clock;
use crate::runner::Secrets;
use crate::telemetry::Telemetry;
use haldane_base::names::CREDENTIALS_LABEL;
use haldane_base::{Span, Time};
use haldane_providers::Credentials;

/// A rotated or relabelled Secret takes effect within this time.
const KEPT: Span = Span::secs(30);

/// The labelled Secrets of a cluster, each kept for a short time after it is read.
pub struct ClusterSecrets {
    cluster: Cluster,
    own_namespace: String,
    recent: Mutex<BTreeMap<Key, (Time, Credentials)>>,
}

impl ClusterSecrets {
    /// `own_namespace` holds the Secrets of cluster templates.
    pub fn new(client: kube::Client, telemetry: Arc<Telemetry>, own_namespace: String) -> Self {
        Self { cluster: Cluster::new(client, telemetry, Fence::default()), own_namespace, recent: Mutex::default() }
    }

    async fn fetch(&self, key: Key) -> Result<Credentials, String> {
        let now = clock::now();
        self.recent.lock().retain(|_, (at, _)| now - *at < KEPT);
        if let Some((_, credentials)) = self.recent.lock().get(&key) {
            return Ok(credentials.clone());
        }
        let Key { namespace, name } = &key;
        let cure = |failure: &Failure| match failure.has_code(403) {
            true => format!("; add {namespace} to the chart's credentials.namespaces"),
            false => String::new(),
        };
        let unreadable = |failure| format!("cannot read the Secret {name}: {failure}{}", cure(&failure));
        let secret = self.cluster.get(SECRET, &key).await.map_err(unreadable)?;
        // One answer for both, so that a template cannot be used to learn which Secrets exist.
        let secret = secret.filter(|secret| secret["metadata"]["labels"][CREDENTIALS_LABEL] == "true").ok_or_else(|| {
            format!("the namespace {namespace} has no Secret {name} labelled {CREDENTIALS_LABEL}=true: make it, or label it")
        })?;
        let data = BTreeMap::<String, ByteString>::deserialize(&secret["data"]).unwrap_or_default();
        let credentials: Credentials = data.into_iter().map(|(key, value)| (key, value.0)).collect();
        self.recent.lock().insert(key, (now, credentials.clone()));
        Ok(credentials)
    }
}

impl Secrets for ClusterSecrets {
    fn get<'a>(
        &'a self,
        namespace: Option<&'a str>,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Credentials>, String>> {
        Box::pin(async move { self.fetch(Key::new(namespace.unwrap_or(&self.own_namespace), name)).await.map(Some) })
    }
}
