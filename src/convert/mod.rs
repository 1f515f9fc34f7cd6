//! Our templates and Canaries from those of Argo Rollouts and Flagger, with a comment for all that did not carry over.

mod flagger;
mod rollout;
mod template;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{CanarySpec, Group, TemplateRef};
use crate::plan::documents::{Documents, Fault, NamedTemplate, Object, leniently, text};
use crate::plan::{self, Reach};

/// Starts the comment on an object that would be Invalid.
pub const TO_MEND: &str = "To mend before you apply it";
/// Tools put them on an object to say that it is theirs, or what it was.
const MARKS: [&str; 4] =
    ["kubectl.kubernetes.io/", "rollout.argoproj.io/", "argocd.argoproj.io/tracking-id", "meta.helm.sh/"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Written<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Value,
    spec: T,
}

/// What one object of theirs has become.
struct Conversion<'a> {
    theirs: &'a Value,
    /// Their templates that are among the files, with their namespaces.
    templates: &'a [(NamedTemplate, &'a str)],
    notes: Vec<String>,
    documents: Vec<String>,
    /// The MetricTemplates of other namespaces that it uses, and so needs a copy of.
    copies: Vec<(usize, String)>,
}

/// Gives the documents to print, and why any object was left out.
pub fn convert(objects: &[Value]) -> (Vec<String>, Vec<String>) {
    let read = |object| match Object::read(object) {
        Ok(Some(Object::Template(template))) if template.group != Group::Haldane => {
            Some(((template, namespace(object)), object))
        }
        _ => None,
    };
    let (templates, written): (Vec<_>, Vec<_>) = objects.iter().filter_map(read).unzip();
    let mut queue: Vec<Value> = objects.iter().rev().cloned().collect();
    let (mut printed, mut refusals, mut copied) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(theirs) = queue.pop() {
        let mut conversion = Conversion {
            theirs: &theirs,
            templates: &templates,
            notes: Vec::new(),
            documents: Vec::new(),
            copies: Vec::new(),
        };
        let converted =
            match (Object::read(&theirs), text(&theirs, "/apiVersion").split('/').next(), text(&theirs, "/kind")) {
                (Ok(Some(Object::Template(template))), ..) if template.group != Group::Haldane => {
                    template::convert(&mut conversion, &template)
                }
                (Err(fault), Some("argoproj.io" | "flagger.app"), _) => Err(fault),
                (_, Some("argoproj.io"), "Rollout") => rollout::convert(&mut conversion),
                (_, Some("flagger.app"), "Canary") => flagger::convert(&mut conversion),
                _ => continue,
            };
        let title = format!("{} {}", text(&theirs, "/kind"), text(&theirs, "/metadata/name"));
        if let Err(Fault { field, cure }) = converted {
            refusals.push(format!("{title} is left out: {field}: {cure}"));
            continue;
        }
        let lines = [format!("From the {title}.")].into_iter().chain(conversion.notes);
        let comments: String = lines
            .map(|line| {
                format!("# {}\n", line.replace(|c: char| c.is_control() || "\u{2028}\u{2029}".contains(c), " "))
            })
            .collect();
        printed.push(comments + &conversion.documents.join("---\n"));
        for (index, namespace) in conversion.copies {
            if !copied.contains(&(index, namespace.clone())) {
                let mut copy: Value = Value::clone(written[index]);
                copy["metadata"]["namespace"] = namespace.as_str().into();
                queue.push(copy);
                copied.push((index, namespace));
            }
        }
    }
    (printed, refusals)
}

fn namespace(object: &Value) -> &str {
    text(object, "/metadata/namespace")
}

impl Conversion<'_> {
    fn note(&mut self, field: &str, words: impl std::fmt::Display) {
        let note = format!("{field}: {words}");
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Reads their spec, and notes each field that `T` has no place for. `advice` is by the end of a field's path.
    fn read<T: DeserializeOwned>(&mut self, advice: &[(&str, &str)]) -> Result<T, Fault> {
        let (spec, unknown) = leniently(&self.theirs["spec"], "spec");
        for field in unknown {
            let advice = advice.iter().find(|(end, _)| field.ends_with(end)).map(|(_, advice)| format!(": {advice}"));
            self.note(&field, format!("did not carry over{}", advice.unwrap_or_default()));
        }
        spec
    }

    /// The one in this namespace, if there are several.
    fn find(&self, wanted: &TemplateRef) -> Option<usize> {
        let near = wanted.namespace.as_deref().unwrap_or(namespace(self.theirs));
        let named = || self.templates.iter().enumerate().filter(|(_, (template, _))| template.is(wanted));
        named().find(|(_, (_, namespace))| *namespace == near).or(named().next()).map(|(index, _)| index)
    }

    fn print(&mut self, api_version: &str, kind: &str, spec: impl Serialize) -> Result<(), Fault> {
        let theirs = &self.theirs["metadata"];
        let mut metadata = json!({});
        let kept = json!({"name": theirs["name"], "namespace": theirs["namespace"], "labels": theirs["labels"], "annotations": theirs["annotations"]});
        json_patch::merge(&mut metadata, &kept);
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|key, _| !MARKS.iter().any(|mark| key.starts_with(mark)));
        }
        let yaml = serde_saphyr::to_string(&Written { api_version, kind, metadata, spec });
        self.documents.push(yaml.map_err(|error| plan::documents::fault("spec", error))?);
        Ok(())
    }

    /// Refers to the conversion of their template if it is among the files, and else to theirs in the cluster.
    fn refer(&mut self, field: &str, theirs: TemplateRef) -> TemplateRef {
        let found = self.find(&theirs).map(|index| (index, &self.templates[index]));
        let Some((index, spec)) =
            found.and_then(|(index, (template, _))| Some((index, template::ours(self, template).ok()?)))
        else {
            self.note(
                field,
                format!("{} was not converted, so the Canary uses it as it is. Keep its CRD installed", theirs.name),
            );
            return theirs;
        };
        let (own, its) = (namespace(self.theirs), self.templates[index].1);
        if theirs.family().0 == Group::Flagger && own != its && !own.is_empty() && !its.is_empty() {
            self.copies.push((index, own.into()));
        }
        let bounds = [("min", theirs.min.clone()), ("max", theirs.max.clone())];
        let mut args = theirs.args.clone();
        args.extend(bounds.into_iter().filter_map(|(name, bound)| Some((name.into(), bound?))));
        args.retain(|name, _| spec.args.iter().any(|arg| arg.name == *name));
        let kind = Some(template::our_kind(theirs.family().1)).filter(|kind| *kind != Default::default());
        TemplateRef { name: theirs.name, kind, args, metric_name: theirs.metric_name, ..TemplateRef::default() }
    }

    /// Prints it, and says what would make it Invalid as far as the files tell.
    fn print_canary(&mut self, spec: CanarySpec) -> Result<(), Fault> {
        let mut known = Documents::default();
        for (theirs, _) in self.templates {
            let ours = |spec| NamedTemplate {
                group: Group::Haldane,
                kind: template::our_kind(theirs.kind),
                spec,
                ..theirs.clone()
            };
            known.templates.extend(template::ours(self, theirs).ok().map(ours));
        }
        let problem = plan::build(&spec, &|wanted| known.template(wanted), &[], &Reach::offline()).err();
        if let Some(problem) = problem.filter(|problem| problem.reason != crate::api::Reason::TemplateNotFound) {
            self.note(TO_MEND, problem.message);
        }
        self.print("haldane.dev/v1", "Canary", spec)
    }
}
