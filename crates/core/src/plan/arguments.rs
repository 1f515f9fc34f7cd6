//! Gives a Canary's templates the arguments from a command line.

use std::collections::BTreeSet;

use super::documents::Documents;
use super::with_includes;
use haldane_api::{CanarySpec, TemplateRef, TemplateSpec};

/// An argument that none of the Canary's templates has.
#[derive(Debug, thiserror::Error)]
#[error("--arg {name}: no template has such an argument: {}", match known.as_slice() {
    [] => "remove it".into(),
    names => format!("use one of {}", names.join(", ")),
})]
pub struct UnknownArgument {
    name: String,
    known: Vec<String>,
}

impl Documents {
    /// Sets each argument, as [`Self::set_argument`] does.
    pub fn set_arguments(&self, spec: &mut CanarySpec, arguments: &[(String, String)]) -> Result<(), UnknownArgument> {
        let Some((name, _)) = arguments.iter().find(|(name, value)| !self.set_argument(spec, name, value)) else {
            return Ok(());
        };
        let templates = spec.references().filter_map(|reference| self.with_includes(reference)).flatten();
        let (names, mut listed) = (templates.flat_map(|template| &template.args).map(|arg| &arg.name), BTreeSet::new());
        Err(UnknownArgument { name: name.clone(), known: names.filter(|name| listed.insert(*name)).cloned().collect() })
    }

    /// Sets an argument of each template that has it, itself or in one that it includes. Says whether any took it.
    pub fn set_argument(&self, spec: &mut CanarySpec, name: &str, value: &str) -> bool {
        let has_it = |template: &&TemplateSpec| {
            template.args.iter().any(|arg| arg.name == name)
                || template.foreign.as_ref().is_some_and(|foreign| foreign.fault.is_some())
        };
        let takes_it =
            |reference: &&mut TemplateRef| self.with_includes(reference).is_none_or(|all| all.iter().any(has_it));
        let of_phases = spec.phases.iter_mut().flat_map(|phase| phase.templates.iter_mut().flatten());
        let references = spec.analysis.iter_mut().flat_map(|analysis| &mut analysis.templates).chain(of_phases);
        let mut is_taken = false;
        for reference in references.filter(takes_it) {
            reference.min.take_if(|_| name == "min");
            reference.max.take_if(|_| name == "max");
            reference.args.insert(name.into(), value.into());
            is_taken = true;
        }
        is_taken
    }

    /// The template that is referred to, and those that it includes. None if one is missing.
    fn with_includes(&self, reference: &TemplateRef) -> Option<Vec<&TemplateSpec>> {
        let found = with_includes("", reference, &|wanted| self.template(wanted)).ok()?;
        Some(found.into_iter().map(|(_, template)| template).collect())
    }
}
