//! Watches on Argo Rollouts' and Flagger's templates. Each starts when a Canary first refers to one, since
//! most clusters lack their CRDs.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::Error;
use serde_json::Value;
use tokio::task::JoinHandle;

use super::Context;
use super::cache::{Cached, Caches, Canary};
use super::cluster::Kind;
use super::store::{Key, Store};
use super::watch::{self, Scope};
use crate::api::{Group, TemplateKind, TemplateRef, TemplateSpec, names};
use crate::plan::{Problem, borrowed};

const KINDS: [((Group, TemplateKind), Kind); 3] = [
    (
        (Group::Argo, TemplateKind::AnalysisTemplate),
        Kind { group: "argoproj.io", version: "v1alpha1", name: "AnalysisTemplate", plural: "analysistemplates" },
    ),
    (
        (Group::Argo, TemplateKind::ClusterAnalysisTemplate),
        Kind {
            group: "argoproj.io",
            version: "v1alpha1",
            name: "ClusterAnalysisTemplate",
            plural: "clusteranalysistemplates",
        },
    ),
    (
        (Group::Flagger, TemplateKind::MetricTemplate),
        Kind { group: "flagger.app", version: "v1beta1", name: "MetricTemplate", plural: "metrictemplates" },
    ),
];

/// A first listing that takes longer must not keep a release from being guarded.
const PATIENCE: Duration = Duration::from_secs(5);

/// The translation of a template of one of the `KINDS`.
#[derive(Clone, Debug, PartialEq)]
struct Template<const KIND: usize>(TemplateSpec);

#[derive(Default)]
pub struct Templates {
    stores: (Store<Template<0>>, Store<Template<1>>, Store<Template<2>>),
    watches: std::collections::BTreeMap<Watched, Watch>,
}

/// One of the `KINDS`, in one namespace or in all.
type Watched = (usize, Option<String>);

struct Watch {
    task: JoinHandle<()>,
    /// None until the first listing ends, and then why it failed.
    listed: Option<Result<(), String>>,
}

macro_rules! cached {
    ($($index:tt),*) => {$(
        impl Cached for Template<$index> {
            const KIND: Kind = KINDS[$index].1;

            fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
                Ok(Some(Self(borrowed::translate(KINDS[$index].0.0, object))))
            }

            fn store(caches: &mut Caches) -> &mut Store<Self> {
                &mut caches.borrowed.stores.$index
            }

            fn concerns(&self, _: &Key, caches: &Caches) -> Vec<Key> {
                users(caches, $index)
            }
        }
    )*};
}
cached!(0, 1, 2);

/// Any of a tool's templates may include any other.
fn users(caches: &Caches, kind: usize) -> Vec<Key> {
    let is_of_tool = |reference: &TemplateRef| reference.family().0 == KINDS[kind].0.0;
    caches
        .canaries
        .iter()
        .filter(|(_, canary)| canary.spec.references().any(is_of_tool))
        .map(|(key, _)| key.clone())
        .collect()
}

/// The kinds that a reference may need, and where they are. A cluster template's namespace is empty.
fn needs<'a>(reference: &'a TemplateRef, canary: &'a Key) -> impl Iterator<Item = (usize, &'a str)> {
    let of_tool = KINDS.iter().enumerate().filter(|(_, ((group, _), _))| *group == reference.family().0);
    let of_tool = of_tool.filter(|_| reference.namespace.as_deref().is_none_or(names::is_name));
    of_tool.map(|(index, ((_, kind), _))| match kind {
        TemplateKind::AnalysisTemplate => (index, canary.namespace.as_str()),
        TemplateKind::ClusterAnalysisTemplate => (index, ""),
        TemplateKind::MetricTemplate => (index, reference.namespace.as_deref().unwrap_or(&canary.namespace)),
    })
}

impl Templates {
    fn listing(&self, kind: usize, namespace: &str) -> Option<&Result<(), String>> {
        self.watches.get(&(kind, None)).or(self.watches.get(&(kind, Some(namespace.into()))))?.listed.as_ref()
    }

    pub fn get(&self, reference: &TemplateRef, canary: &Key) -> Option<&TemplateSpec> {
        let (kind, namespace) = needs(reference, canary).find(|(kind, _)| KINDS[*kind].0 == reference.family())?;
        let key = Key::new(namespace, &reference.name);
        // Without a watch that has listed, what is stored is left from an earlier one.
        self.listing(kind, namespace)?.as_ref().ok()?;
        match kind {
            0 => self.stores.0.get(&key).map(|cached| &cached.0),
            1 => self.stores.1.get(&key).map(|cached| &cached.0),
            _ => self.stores.2.get(&key).map(|cached| &cached.0),
        }
    }

    /// Says so if a template that was not found could not have been.
    pub fn explain<'a>(
        &self,
        problem: Problem,
        references: impl Iterator<Item = &'a TemplateRef>,
        canary: &Key,
    ) -> Problem {
        let refusal = |(kind, namespace): (usize, &str)| {
            let is_meant =
                problem.cure.starts_with(&format!("there is no {} of {} ", KINDS[kind].0.1, KINDS[kind].0.0));
            self.listing(kind, namespace)?.clone().err().filter(|_| is_meant)
        };
        match references.flat_map(|reference| needs(reference, canary)).find_map(refusal) {
            Some(why) => Problem { message: format!("{}: {why}", problem.field), ..problem },
            None => problem,
        }
    }

    pub fn stop(&mut self) {
        std::mem::take(&mut self.watches).values().for_each(|watch| watch.task.abort());
    }
}

/// Starts the watches that the Canary needs. Until each has listed or failed, a template would only seem to be missing.
pub fn are_listed(context: &Arc<Context>, key: &Key) -> bool {
    let caches = &mut *context.caches.lock();
    let references = caches.canaries.get(key).into_iter().flat_map(|canary| canary.spec.references());
    let mut are_listed = true;
    for (kind, namespace) in references.flat_map(|reference| needs(reference, key)) {
        let is_everywhere = namespace.is_empty() || context.controller.namespaces.is_empty();
        let watched = (kind, (!is_everywhere).then(|| namespace.to_owned()));
        let watch = caches.borrowed.watches.entry(watched.clone()).or_insert_with(|| {
            let task = match kind {
                0 => tokio::spawn(follow::<Template<0>>(context.clone(), watched)),
                1 => tokio::spawn(follow::<Template<1>>(context.clone(), watched)),
                _ => tokio::spawn(follow::<Template<2>>(context.clone(), watched)),
            };
            Watch { task, listed: None }
        });
        are_listed &= watch.listed.is_some();
    }
    are_listed
}

async fn follow<T: Cached>(context: Arc<Context>, watched: Watched) {
    let scope = Scope::Served(watched.1.clone());
    let mut listings = watch::listings::<T>(&context, &scope).boxed();
    loop {
        let next = tokio::time::timeout(PATIENCE, listings.next()).await;
        let mut caches = context.caches.lock();
        let needs_it = |(key, canary): &(&Key, &Canary)| {
            let mut needed = canary.spec.references().flat_map(|reference| needs(reference, key));
            needed.any(|(kind, namespace)| kind == watched.0 && scope.namespace().is_none_or(|own| own == namespace))
        };
        let users: Vec<Key> = caches.canaries.iter().filter(needs_it).map(|(key, _)| key.clone()).collect();
        let Some(watch) = caches.borrowed.watches.get_mut(&watched).filter(|_| !users.is_empty()) else {
            return drop(caches.borrowed.watches.remove(&watched));
        };
        let listed = match next {
            Ok(Some(Ok(()))) => Ok(()),
            Ok(Some(Err(error @ Error::InitialListFailed(_)))) if watch.listed != Some(Ok(())) => {
                Err(refusal(T::KIND, &error))
            }
            Err(_) if watch.listed.is_none() => Err(format!("the API server is slow to list {}: wait", T::KIND.plural)),
            // What was listed stays in use while the watch is tried again.
            Ok(Some(Err(_))) | Err(_) => continue,
            Ok(None) => return drop(caches.borrowed.watches.remove(&watched)),
        };
        let is_news = watch.listed.replace(listed.clone()) != Some(listed);
        drop(caches);
        users.into_iter().filter(|_| is_news).for_each(|key| context.wake(key));
    }
}

fn refusal(kind: Kind, error: &Error) -> String {
    let Kind { plural, group, .. } = kind;
    match error {
        Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404 => {
            format!(
                "the cluster has no {plural}.{group}: install that CRD, or use the template that `haldane convert` prints"
            )
        }
        Error::InitialListFailed(kube::Error::Api(status)) if status.code == 403 => {
            format!("the controller may not list {plural}.{group} there: give its role list and watch on them")
        }
        _ => format!("{plural}.{group} cannot be listed now, and are asked for again"),
    }
}
