//! What one Canary knows of its target's ConfigMaps and Secrets: a digest of each. The watches
//! keep none of their content, and only say when to read them again.

use serde_json::Value;

use crate::clock;
use crate::controller::client::backoff::Backoff;
use crate::controller::client::{Cluster, Failure, Key};
use haldane_api::{ConfigKind, ConfigRecord};
use haldane_base::{Span, Time};
use haldane_core::rollout;
use haldane_core::workload::config::{self, Content, Reference};

const FIRST_RETRY: Span = Span(500);
const LONGEST_RETRY: Span = Span::secs(30);

/// One ConfigMap or Secret that a template uses, as it was read.
pub struct Source {
    pub reference: Reference,
    pub content: Content,
    version: String,
}

/// Reads these ConfigMaps and Secrets, each with its object unless that is missing. A failure says which it was.
pub async fn fetch(
    cluster: &Cluster,
    near: &Key,
    references: &[Reference],
) -> Result<Vec<(Source, Option<Value>)>, Failure> {
    let mut sources = Vec::new();
    for reference in references {
        let object = cluster.get(reference.kind.into(), &near.sibling(&reference.name)).await;
        let object = object.map_err(|failure| {
            Failure::Unknown(format!("cannot read the {} {}: {failure}", reference.kind, reference.name))
        })?;
        let version = object.as_ref().and_then(|object| object["metadata"]["resourceVersion"].as_str());
        let version = version.unwrap_or_default().into();
        let content = config::content(reference.kind, object.as_ref());
        sources.push((Source { reference: reference.clone(), content, version }, object));
    }
    Ok(sources)
}

/// The digest of these together, or None if none is versioned.
pub fn digest<'a>(sources: impl Iterator<Item = &'a Source>) -> Option<String> {
    config::digest(sources.map(|source| (&source.reference, &source.content)))
}

/// The config of one Canary's target, as it was last read.
#[derive(Default)]
pub struct ConfigDigests {
    sources: Box<[Source]>,
    pub is_stale: bool,
    /// The references that could not be read, and why.
    failure: Option<Box<(Vec<Reference>, String, Backoff)>>,
}

impl ConfigDigests {
    fn describes(&self, references: &[Reference]) -> bool {
        self.sources.iter().map(|source| &source.reference).eq(references)
    }

    /// When to try again, after a failure.
    pub fn retry_at(&self) -> Option<Time> {
        self.failure.as_ref().map(|failure| failure.2.until)
    }

    /// Whether these must be read before the next step.
    pub fn is_due(&self, references: &[Reference], now: Time) -> bool {
        match &self.failure {
            Some(failure) => failure.0 != references || failure.2.until <= now,
            None => !self.describes(references) || (self.is_stale && !references.is_empty()),
        }
    }

    /// Reads them again, from the namespace of `near`. A failure is kept, and tried again later.
    pub async fn refresh(&mut self, cluster: &Cluster, near: &Key, references: Vec<Reference>) {
        let mut backoff = self.failure.take().map(|failure| failure.2).unwrap_or_default();
        self.is_stale = false;
        match fetch(cluster, near, &references).await {
            Ok(fetched) => self.sources = fetched.into_iter().map(|(source, _)| source).collect(),
            Err(failure) => {
                backoff.extend(clock::now(), FIRST_RETRY, LONGEST_RETRY);
                self.failure = Some(Box::new((references, failure.to_string(), backoff)));
            }
        }
    }

    /// The digest, and the rest of what a step needs. What was last read stands until it can be read again.
    pub fn observed(&self, target: &str, references: &[Reference]) -> (Option<String>, rollout::Config) {
        if !self.describes(references) {
            let why =
                self.failure.as_ref().map_or("its config has not been read yet".into(), |failure| failure.1.clone());
            return (None, rollout::Config { problem: Some(why), ..Default::default() });
        }
        let record = |Source { reference, version, .. }: &Source| ConfigRecord {
            kind: reference.kind,
            name: reference.name.clone(),
            resource_version: version.clone(),
        };
        let missing =
            self.sources.iter().find(|source| source.content == Content::Missing && !source.reference.optional);
        let problem = missing.map(|Source { reference: Reference { kind, name, .. }, .. }| {
            format!("{target} uses the {kind} {name}, which does not exist: apply it, or mark it optional")
        });
        let sources = self.sources.iter().filter(|source| source.content != Content::Live).map(record).collect();
        let of_kind = |kind| self.sources.iter().filter(move |source| source.reference.kind == kind);
        let has_secrets = of_kind(ConfigKind::Secret).any(|source| source.content != Content::Live);
        let without_secrets = has_secrets.then(|| digest(of_kind(ConfigKind::ConfigMap)).unwrap_or_default());
        (digest(self.sources.iter()), rollout::Config { sources, without_secrets, problem })
    }
}
