//! Argo Rollouts' and Flagger's templates, as they are cached.

use serde_json::Value;

use super::on_demand::{Demanded, ListingError, Watches};
use super::store::Store;
use super::{Cached, Caches, StoreOf};
use crate::controller::client::{Key, Kind, kind};
use haldane_api::{Group, TemplateKind, TemplateRef, TemplateSpec};
use haldane_base::names;
use haldane_core::plan::{Problem, foreign};

const KINDS: [((Group, TemplateKind), Kind); 3] = [
    ((Group::Argo, TemplateKind::AnalysisTemplate), ARGO),
    ((Group::Argo, TemplateKind::ClusterAnalysisTemplate), ARGO_CLUSTER),
    ((Group::Flagger, TemplateKind::MetricTemplate), FLAGGER),
];
const ARGO: Kind = Kind { version: "v1alpha1", ..kind("argoproj.io", "AnalysisTemplate", "analysistemplates") };
const ARGO_CLUSTER: Kind = Kind { name: "ClusterAnalysisTemplate", plural: "clusteranalysistemplates", ..ARGO };
const FLAGGER: Kind = Kind { version: "v1beta1", ..kind("flagger.app", "MetricTemplate", "metrictemplates") };

/// The translation of a template of one of the `KINDS`.
#[derive(Clone, Debug, PartialEq)]
pub struct Template<const KIND: usize>(TemplateSpec);

/// The other tools' templates, translated.
#[derive(Default)]
pub struct Templates {
    stores: (Store<Template<0>>, Store<Template<1>>, Store<Template<2>>),
}

macro_rules! cached {
    ($($index:tt),*) => {$(
        impl Cached for Template<$index> {
            const KIND: Kind = KINDS[$index].1;

            fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
                Ok(Some(Self(foreign::translate(KINDS[$index].0.0, object))))
            }

            const STORE: StoreOf<Self> = |caches| &mut caches.foreign.stores.$index;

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
    caches.canaries.keys_where(None, |canary| canary.spec.references().any(is_of_tool))
}

/// The kinds that a reference may need, and where they are. A cluster template's namespace is empty.
pub fn needs<'a>(reference: &'a TemplateRef, canary: &'a Key) -> impl Iterator<Item = (usize, &'a str)> {
    let of_tool = KINDS.iter().enumerate().filter(|(_, ((group, _), _))| *group == reference.family().0);
    let of_tool = of_tool.filter(|_| reference.namespace.as_deref().is_none_or(names::is_name));
    of_tool.map(|(index, ((_, kind), _))| match kind {
        TemplateKind::AnalysisTemplate => (index, canary.namespace.as_str()),
        TemplateKind::ClusterAnalysisTemplate => (index, ""),
        TemplateKind::MetricTemplate => (index, reference.namespace.as_deref().unwrap_or(&canary.namespace)),
    })
}

impl Templates {
    /// The template that a Canary's reference names, once its kind has been listed.
    pub fn get(&self, watches: &Watches, reference: &TemplateRef, canary: &Key) -> Option<&TemplateSpec> {
        let (kind, namespace) = needs(reference, canary).find(|(kind, _)| KINDS[*kind].0 == reference.family())?;
        let key = Key::new(namespace, &reference.name);
        // Without a watch that has listed, what is stored is left from an earlier one.
        watches.listing(Demanded::Template(kind), namespace)?.ok()?;
        match kind {
            0 => self.stores.0.get(&key).map(|cached| &cached.0),
            1 => self.stores.1.get(&key).map(|cached| &cached.0),
            _ => self.stores.2.get(&key).map(|cached| &cached.0),
        }
    }

    /// Says so if a template that was not found could not have been.
    pub fn explain<'a>(
        watches: &Watches,
        problem: Problem,
        references: impl Iterator<Item = &'a TemplateRef>,
        canary: &Key,
    ) -> Problem {
        let refusal = |(kind, namespace): (usize, &str)| {
            let is_meant = problem.missing_template.as_ref().is_some_and(|missing| missing.family() == KINDS[kind].0);
            watches.listing(Demanded::Template(kind), namespace)?.err().filter(|_| is_meant)
        };
        match references.flat_map(|reference| needs(reference, canary)).find_map(refusal) {
            Some(why @ ListingError::NoCrd(_)) => Problem {
                message: format!("{}: {why}, or use the template that `haldane convert` prints", problem.field),
                ..problem
            },
            Some(why) => Problem { message: format!("{}: {why}", problem.field), ..problem },
            None => problem,
        }
    }
}
