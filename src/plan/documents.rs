//! Reads our kinds of object from the YAML or JSON of a file, as strictly as the API server would.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::{Analysis, CanarySpec, TemplateKind, TemplateRef, TemplateSpec};

pub const MAX_FILE_BYTES: usize = 1024 * 1024;
pub const HTTP_TEMPLATE: &str = include_str!("../../analysis-templates/http.yaml");

#[derive(Debug)]
pub struct NamedTemplate {
    pub kind: TemplateKind,
    pub name: String,
    pub spec: TemplateSpec,
}

#[derive(Debug, Default)]
pub struct Documents {
    canaries: Vec<CanarySpec>,
    pub templates: Vec<NamedTemplate>,
    pub deployments: Vec<Value>,
}

impl Documents {
    /// Adds the objects of one file. Other kinds of object are passed over.
    pub fn read(&mut self, bytes: &[u8]) -> Result<(), String> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err("it is over 1 MiB: split it".into());
        }
        let mut reader = bytes;
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        for document in serde_saphyr::read_with_options::<_, Value>(&mut reader, options) {
            match document.map_err(|error| format!("it is not valid YAML: {error}"))? {
                Value::Object(mut list) if list.get("kind").is_some_and(|kind| kind == "List") => {
                    let Some(Value::Array(items)) = list.remove("items") else { continue };
                    items.into_iter().try_for_each(|item| self.add(item))?;
                }
                document => self.add(document)?,
            }
        }
        Ok(())
    }

    pub fn template(&self, kind: TemplateKind, name: &str) -> Option<&TemplateSpec> {
        self.templates
            .iter()
            .find(|template| template.kind == kind && template.name == name)
            .map(|template| &template.spec)
    }

    /// The one Canary, or else one that uses every template.
    pub fn canary(&self) -> Result<CanarySpec, String> {
        let reference = |template: &NamedTemplate| TemplateRef {
            name: template.name.clone(),
            kind: Some(template.kind),
            ..TemplateRef::default()
        };
        match &self.canaries[..] {
            [one] => Ok(one.clone()),
            [] if self.templates.is_empty() => {
                Err("found no Canary, AnalysisTemplate or ClusterAnalysisTemplate with apiVersion haldane.dev/v1: check the file".into())
            }
            [] => {
                let analysis = Analysis { templates: self.templates.iter().map(reference).collect(), ..Analysis::default() };
                Ok(CanarySpec { analysis: Some(analysis), ..CanarySpec::default() })
            }
            many => Err(format!("found {} Canaries: give one at a time", many.len())),
        }
    }

    fn add(&mut self, object: Value) -> Result<(), String> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().trim().to_owned();
        let (version, kind) = (text("/apiVersion"), text("/kind"));
        if (version.as_str(), kind.as_str()) == ("apps/v1", "Deployment") {
            self.deployments.push(object);
            return Ok(());
        }
        let ours = ["Canary", "AnalysisTemplate", "ClusterAnalysisTemplate"].contains(&kind.as_str());
        if !(version.starts_with("haldane.dev") || ours && version.is_empty()) || kind == "AnalysisRun" {
            return Ok(());
        }
        let name = text("/metadata/name");
        let within = |fault: String| format!("{kind} {name}: {fault}");
        if version != "haldane.dev/v1" {
            return Err(within("apiVersion: write haldane.dev/v1".into()));
        }
        if name.is_empty() {
            return Err(format!("{kind}: metadata.name: give it a name"));
        }
        let kind = match kind.as_str() {
            "Canary" => {
                let spec = spec_of(&object).map_err(within)?;
                self.canaries.push(spec);
                return Ok(());
            }
            "AnalysisTemplate" => TemplateKind::AnalysisTemplate,
            "ClusterAnalysisTemplate" => TemplateKind::ClusterAnalysisTemplate,
            _ => return Err(within("kind: write Canary, AnalysisTemplate or ClusterAnalysisTemplate".into())),
        };
        if self.template(kind, &name).is_some() {
            return Err(within("metadata.name: it is used twice: keep one".into()));
        }
        let spec = spec_of(&object).map_err(within)?;
        self.templates.push(NamedTemplate { kind, name, spec });
        Ok(())
    }
}

/// A misspelt field is an error, since it may have been a bound.
fn spec_of<T: DeserializeOwned>(object: &Value) -> Result<T, String> {
    let spec = object.get("spec").filter(|spec| spec.is_object()).ok_or("spec: it is missing: add it")?;
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| {
        unknown.get_or_insert_with(|| dotted(&path));
    };
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(spec, &mut note));
    match (unknown, parsed) {
        (Some(path), _) => Err(format!("{path}: there is no such field: correct or remove it")),
        (None, Err(error)) => {
            Err(format!("{}: {}", format!("spec.{}", error.path()).trim_end_matches('.'), error.inner()))
        }
        (None, Ok(spec)) => Ok(spec),
    }
}

fn dotted(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => "spec".into(),
        Path::Seq { parent, index } => format!("{}[{index}]", dotted(parent)),
        Path::Map { parent, key } => format!("{}.{key}", dotted(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => dotted(parent),
    }
}
