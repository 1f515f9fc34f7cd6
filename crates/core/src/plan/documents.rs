//! Reads our kinds of object from the YAML or JSON of a file, as strictly as the API server would.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::{Schema, schema_for};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::foreign;
use haldane_api::{
    Analysis, CanarySpec, ClusterTemplateSpec, Enforce, FleetSpec, FreezeSpec, Group, PhaseSpec, TemplateKind,
    TemplateRef, TemplateSpec, TestSpec,
};

pub use haldane_base::{Fault, fault};

/// The largest file that is parsed.
pub const MAX_FILE_BYTES: usize = 1024 * 1024;
const MAX_ALIASED_EVENTS: usize = 50_000;
const KINDS: [&str; 6] = ["Canary", "Fleet", "Freeze", "AnalysisTemplate", "ClusterAnalysisTemplate", "AnalysisTest"];
const TOP_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

/// The built-in ClusterAnalysisTemplate `http`, as YAML.
pub const HTTP_TEMPLATE: &str = include_str!("../../../../analysis-templates/http.yaml");
/// The templates that are built in, as the chart installs them.
const SHIPPED: &str = include_str!("../../../../deploy/chart/files/analysis-templates.yaml");

/// A template from a file, of ours or translated, with what tells it from others.
#[derive(Clone, Debug)]
pub struct NamedTemplate {
    pub group: Group,
    pub kind: TemplateKind,
    pub name: String,
    pub spec: TemplateSpec,
    pub enforce: Option<Enforce>,
}

impl NamedTemplate {
    /// A reference to this template, with no arguments.
    pub fn reference(&self) -> TemplateRef {
        TemplateRef::to((self.group, self.kind), &self.name)
    }

    /// Whether the reference is to this template. Namespaces are not compared, since files have none.
    pub fn is(&self, wanted: &TemplateRef) -> bool {
        (self.group, self.kind) == wanted.family() && self.name == wanted.name
    }
}

/// An object from a file, of a kind that haldane reads.
pub enum Object {
    Canary(Box<CanarySpec>),
    Template(NamedTemplate),
    Test(TestSpec),
    Fleet(FleetSpec),
    Freeze(FreezeSpec),
    /// A Deployment or a StatefulSet.
    Workload(Value),
}

/// The objects of one or more files, by kind.
#[derive(Clone, Debug, Default)]
pub struct Documents {
    canaries: Vec<CanarySpec>,
    pub templates: Vec<NamedTemplate>,
    pub tests: Vec<TestSpec>,
    pub workloads: Vec<Value>,
}

/// Why a file cannot be parsed, and at which line and column.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Unreadable {
    pub message: String,
    pub at: (u64, u64),
}

/// Why the files do not give what a command needs.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    /// It holds the object's kind and name.
    #[error("{0}: {1}")]
    Invalid(String, Fault),
    #[error(
        "found no Canary with apiVersion haldane.dev/v1, and no template of ours, Argo Rollouts' or Flagger's: check the file"
    )]
    NoCanary,
    #[error("found {0} Canaries: give one at a time")]
    SeveralCanaries(usize),
}

/// Parses each YAML or JSON document of a file.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, Unreadable> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Unreadable { message: "it is over 1 MiB: split it".into(), at: (1, 1) });
    }
    let limits = serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_EVENTS };
    let options = serde_saphyr::options! { strict_booleans: true, legacy_octal_numbers: true, with_snippet: false, alias_limits: limits };
    serde_saphyr::read_with_options(&mut { bytes }, options).collect::<Result<_, _>>().map_err(|error| {
        // It looks like a space, so the parser's own words would puzzle.
        let has_no_break_space = String::from_utf8_lossy(bytes).contains('\u{a0}');
        let hint = if has_no_break_space { "; it has no-break spaces: retype them" } else { "" };
        let at = error.location().map_or((1, 1), |at| (at.line(), at.column()));
        Unreadable { message: format!("it is not valid YAML: {error}{hint}"), at }
    })
}

impl Documents {
    /// Adds the objects of one file. Other kinds of object are passed over.
    pub fn read(&mut self, bytes: &[u8]) -> Result<(), Error> {
        for document in parse::<Value>(bytes)? {
            for (_, written) in objects(&document) {
                let title = format!("{} {}", text(written, "/kind"), text(written, "/metadata/name"));
                let added = Object::read(written).and_then(|object| object.map_or(Ok(()), |object| self.add(object)));
                added.map_err(|fault| Error::Invalid(title.trim().into(), fault))?;
            }
        }
        Ok(())
    }

    /// Adds the templates that are built in.
    pub fn read_shipped(&mut self) -> Result<(), Error> {
        self.read(SHIPPED.as_bytes())
    }

    /// Adds the built-in templates that a Canary refers to. One of the same name that was read before stays in force.
    pub fn add_shipped_for(&mut self, spec: &CanarySpec) -> Result<(), Error> {
        let mut shipped = Self::default();
        shipped.read_shipped()?;
        self.templates.extend(shipped.templates.into_iter().filter(|it| spec.references().any(|wanted| it.is(wanted))));
        Ok(())
    }

    /// The template that the reference is to, if the files have it.
    pub fn template(&self, wanted: &TemplateRef) -> Option<&TemplateSpec> {
        self.templates.iter().find(|template| template.is(wanted)).map(|template| &template.spec)
    }

    /// The one Canary, or else one that uses every template.
    pub fn canary(&self) -> Result<CanarySpec, Error> {
        match &self.canaries[..] {
            [one] => Ok(one.clone()),
            [] if self.templates.is_empty() => Err(Error::NoCanary),
            [] => Ok(using(self.templates.iter().map(NamedTemplate::reference))),
            many => Err(Error::SeveralCanaries(many.len())),
        }
    }

    fn add(&mut self, object: Object) -> Result<(), Fault> {
        match object {
            Object::Canary(spec) => self.canaries.push(*spec),
            Object::Template(template) if self.template(&template.reference()).is_some() => {
                return Err(fault("metadata.name", "it is used twice: keep one"));
            }
            Object::Template(template) => self.templates.push(template),
            Object::Test(spec) => self.tests.push(spec),
            Object::Fleet(_) | Object::Freeze(_) => {}
            Object::Workload(workload) => self.workloads.push(workload),
        }
        Ok(())
    }
}

/// A default Canary with these templates.
pub fn using(templates: impl IntoIterator<Item = TemplateRef>) -> CanarySpec {
    let trusted = |template| TemplateRef { run_jobs: Some(true), ..template };
    let analysis = Analysis { templates: templates.into_iter().map(trusted).collect(), ..Analysis::default() };
    CanarySpec { analysis: Some(analysis), ..CanarySpec::default() }
}

/// The document itself, or the items of a List, each with what its fields' paths start with.
pub fn objects(document: &Value) -> Vec<(String, &Value)> {
    match document["items"].as_array().filter(|_| document["kind"] == "List") {
        Some(items) => items.iter().enumerate().map(|(index, item)| (format!("items[{index}]."), item)).collect(),
        None => vec![(String::new(), document)],
    }
}

/// The trimmed text at a JSON pointer, or "" if there is none.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().trim()
}

impl Object {
    /// None for another kind of object.
    pub fn read(object: &Value) -> Result<Option<Self>, Fault> {
        let (version, kind, name) =
            (text(object, "/apiVersion"), text(object, "/kind"), text(object, "/metadata/name"));
        if matches!((version, kind), ("apps/v1", "Deployment" | "StatefulSet")) {
            return Ok(Some(Self::Workload(object.clone())));
        }
        let named =
            || Some(name.to_owned()).filter(|name| !name.is_empty()).ok_or(fault("metadata.name", "give it a name"));
        if let Some((group, kind)) = foreign::family(object) {
            let (name, spec) = (named()?, foreign::translate(group, object));
            return Ok(Some(Self::Template(NamedTemplate { group, kind, name, spec, enforce: None })));
        }
        let is_ours = version.to_lowercase().starts_with("haldane") || (version.is_empty() && KINDS.contains(&kind));
        if !is_ours || kind == "AnalysisRun" {
            return Ok(None);
        }
        if version != "haldane.dev/v1" {
            return Err(fault("apiVersion", "write haldane.dev/v1"));
        }
        let name = named()?;
        if let Some((parent, field)) =
            strays(object).into_iter().find_map(|field| Some((parent_of(kind, &field)?, field)))
        {
            return Err(fault(&field, format!("it belongs under {parent}, and does nothing here: move it there")));
        }
        let mut spec =
            object.get("spec").filter(|spec| spec.is_object()).ok_or(fault("spec", "it is missing: add it"))?.clone();
        let template = |kind, spec: &Value, enforce| {
            let spec = strictly(spec, "spec")?;
            Ok(Self::Template(NamedTemplate { group: Group::Haldane, kind, name, spec, enforce }))
        };
        let object = match kind {
            "Canary" => strictly(&spec, "spec").map(Self::Canary),
            "Fleet" => strictly(&spec, "spec").map(Self::Fleet),
            "Freeze" => strictly(&spec, "spec").map(Self::Freeze),
            "AnalysisTest" => strictly(&spec, "spec").map(Self::Test),
            "AnalysisTemplate" => template(TemplateKind::AnalysisTemplate, &spec, None),
            "ClusterAnalysisTemplate" => {
                let enforce = spec.as_object_mut().and_then(|spec| spec.remove("enforce")).unwrap_or_default();
                template(TemplateKind::ClusterAnalysisTemplate, &spec, strictly(&enforce, "spec.enforce")?)
            }
            _ => Err(fault("kind", format!("write one of {}", KINDS.join(", ")))),
        };
        object.map(Some)
    }
}

/// The paths of the fields beside `spec`, and in `metadata`, that no Kubernetes object has.
pub fn strays(object: &Value) -> Vec<String> {
    let top = names(object).filter(|name| !TOP_FIELDS.contains(&name.as_str())).cloned();
    // With no values, so that one of a wrong type cannot hide the fields after it.
    let metadata = Value::from_iter(names(&object["metadata"]).map(|name| (name, Value::Null)));
    top.chain(unknown_fields::<ObjectMeta>(&metadata, "metadata")).collect()
}

fn names(object: &Value) -> impl Iterator<Item = &String> {
    object.as_object().into_iter().flat_map(|fields| fields.keys())
}

fn has_field(schema: &Schema, name: &str) -> bool {
    schema.as_value()["properties"].get(name).is_some()
}

/// Where in the spec of this kind a field of that name belongs, if it is near the top.
fn parent_of(kind: &str, path: &str) -> Option<&'static str> {
    let parents = match kind {
        "Canary" => vec![
            ("spec", schema_for!(CanarySpec)),
            ("spec.analysis", schema_for!(Analysis)),
            ("spec.phases[]", schema_for!(PhaseSpec)),
        ],
        "Fleet" => vec![("spec", schema_for!(FleetSpec))],
        "Freeze" => vec![("spec", schema_for!(FreezeSpec))],
        "AnalysisTest" => vec![("spec", schema_for!(TestSpec))],
        _ => vec![("spec", schema_for!(ClusterTemplateSpec))],
    };
    let name = path.trim_start_matches("metadata.");
    parents.into_iter().find(|(_, schema)| has_field(schema, name)).map(|(parent, _)| parent)
}

/// A misspelt field is an error, since it may have been a bound.
fn strictly<T: DeserializeOwned>(value: &Value, root: &str) -> Result<T, Fault> {
    let (parsed, unknown) = leniently(value, root);
    unknown.first().map_or(parsed, |field| Err(fault(field, "there is no such field: correct or remove it")))
}

/// Deserializes a value whose path is `root`, and also gives the fields that `T` has no place for.
pub fn leniently<T: DeserializeOwned>(value: &Value, root: &str) -> (Result<T, Fault>, Vec<String>) {
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path| unknown.push(format!("{root}{}", dotted(&path)));
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
    (parsed.map_err(|error| fault(format!("{root}.{}", error.path()).trim_end_matches('.'), error.inner())), unknown)
}

/// Only the fields that `T` has no place for, which takes less code for a large `T` than [`leniently`] does.
pub fn unknown_fields<T: DeserializeOwned>(value: &Value, root: &str) -> Vec<String> {
    let mut unknown = Vec::new();
    _ = serde_ignored::deserialize::<_, _, T>(value, |path| unknown.push(format!("{root}{}", dotted(&path))));
    unknown
}

fn dotted(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", dotted(parent)),
        Path::Map { parent, key } => format!("{}.{key}", dotted(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => dotted(parent),
    }
}
