//! Our templates and Canaries from those of Argo Rollouts and Flagger, with a comment for all that did not carry over.

mod blue_green;
mod doubts;
mod flagger;
mod rollout;
mod services;
mod template;
mod webhooks;

use std::collections::BTreeSet;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use haldane_api::{CanarySpec, Group, Mode, PhaseSpec, Routing, TemplateRef};
use haldane_base::names;
use haldane_core::plan::documents::{Documents, Fault, NamedTemplate, Object, fault, leniently, text};
use haldane_core::plan::{self, Reach};

/// Starts the comment on an object that cannot work as it is.
const TO_MEND: &str = "To mend before you apply it";
/// The annotations that are not kept. Tools put them on an object to say that it is theirs, or what it was.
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
#[derive(Default)]
struct Conversion<'a> {
    theirs: &'a Value,
    /// All that is in the files.
    objects: &'a [Value],
    /// Their templates that are among the files, with their namespaces.
    templates: &'a [(NamedTemplate, &'a str)],
    /// That of Flagger's load tester, if it is among the files.
    tester_image: Option<&'a str>,
    notes: Vec<String>,
    /// Those of the notes that say why the result cannot work.
    to_mend: Vec<String>,
    documents: Vec<String>,
    /// The MetricTemplates of other namespaces that it uses, and so needs a copy of.
    copies: Vec<(usize, String)>,
}

/// What a set of objects has become.
#[derive(Default)]
pub struct Converted {
    /// The YAML for each object, under its comments.
    pub printed: Vec<String>,
    /// Why each object that could not be converted was left out.
    pub refusals: Vec<String>,
    /// What must be mended before the YAML is applied. Each is among its comments too.
    pub to_mend: Vec<String>,
}

/// Converts each template, Rollout and Flagger Canary among the objects, and passes over the rest.
pub fn convert(objects: &[Value]) -> Converted {
    let read = |object| {
        let template = crate::lint::read_template(object).filter(|template| template.group != Group::Haldane)?;
        Some(((template, namespace(object)), object))
    };
    let (templates, written): (Vec<_>, Vec<_>) = objects.iter().filter_map(read).unzip();
    let mut queue: Vec<Value> = objects.iter().rev().cloned().collect();
    let (mut all, mut copied) = (Converted::default(), BTreeSet::new());
    let tester_image = webhooks::tester_image(objects);
    while let Some(theirs) = queue.pop() {
        let mut conversion =
            Conversion { theirs: &theirs, objects, templates: &templates, tester_image, ..Conversion::default() };
        let (group, kind) = (text(&theirs, "/apiVersion").split('/').next(), text(&theirs, "/kind"));
        let converted = match (Object::read(&theirs), group, kind) {
            (Ok(Some(Object::Template(template))), ..) if template.group != Group::Haldane => {
                template::convert(&mut conversion, &template)
            }
            (Err(fault), Some("argoproj.io" | "flagger.app"), _) => Err(fault),
            (_, Some("argoproj.io"), "Rollout") => rollout::convert(&mut conversion),
            (_, Some("flagger.app"), "Canary") => flagger::convert(&mut conversion),
            (_, group, _) => match misspelt(&theirs, group.unwrap_or_default()) {
                Some(fault) => Err(fault),
                None => continue,
            },
        };
        let title = format!("{kind} {}", text(&theirs, "/metadata/name"));
        if let Err(Fault { field, cure, .. }) = converted {
            all.refusals.push(format!("{title} is left out: {field}: {cure}"));
            continue;
        }
        let one_line = |text: String| text.replace(|c: char| c.is_control() || "\u{2028}\u{2029}".contains(c), " ");
        let lines = [format!("From the {title}.")].into_iter().chain(conversion.notes);
        let comments: String = lines.map(|line| format!("# {}\n", one_line(line))).collect();
        all.printed.push(comments + &conversion.documents.join("---\n"));
        all.to_mend.extend(conversion.to_mend.into_iter().map(one_line));
        for (index, namespace) in conversion.copies.into_iter().filter(|copy| copied.insert(copy.clone())) {
            queue.push_mut(Value::clone(written[index]))["metadata"]["namespace"] = namespace.into();
        }
    }
    all
}

/// The fault of an object that has the spec of a kind that is converted, and not its `kind` or `apiVersion`.
fn misspelt(object: &Value, group: &str) -> Option<Fault> {
    let (spec, kind) = (&object["spec"], text(object, "/kind"));
    let is_argos = group.contains("argo") || ["", "apps"].contains(&group);
    let meant = match () {
        () if is_argos && ["canary", "blueGreen"].iter().any(|it| spec["strategy"][it].is_object()) => {
            "Rollout of argoproj.io/v1alpha1"
        }
        () if is_argos && spec["metrics"][0]["provider"].is_object() && kind != "AnalysisRun" => {
            "AnalysisTemplate of argoproj.io/v1alpha1"
        }
        () if group.contains("flagger") && spec["targetRef"].is_object() => "Canary of flagger.app/v1beta1",
        () if group.contains("flagger") && spec["query"].is_string() => "MetricTemplate of flagger.app/v1beta1",
        () => return None,
    };
    Some(fault("kind", format!("it has the spec of the kind {meant}: correct its kind or its apiVersion")))
}

/// Whether this is a Rollout or a Flagger Canary, which haldane runs only once it is converted.
pub fn is_a_release(object: &Value) -> bool {
    let group = text(object, "/apiVersion").split('/').next();
    matches!((group, text(object, "/kind")), (Some("argoproj.io"), "Rollout") | (Some("flagger.app"), "Canary"))
}

/// A phase with this percentage of the pods, and nothing else set.
fn phase(percent: u32) -> PhaseSpec {
    PhaseSpec { percent: Some(percent), ..PhaseSpec::default() }
}

fn has_router(routing: &Routing) -> bool {
    routing.nginx.is_some() || routing.istio.is_some() || routing.gateway.is_some()
}

fn namespace(object: &Value) -> &str {
    text(object, "/metadata/namespace")
}

impl Conversion<'_> {
    fn note(&mut self, field: &str, words: impl std::fmt::Display) {
        let note = format!("{field}: {words}");
        if !self.notes.contains(&note) {
            self.to_mend.extend((field == TO_MEND).then(|| note.clone()));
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

    /// The index of their template. Of several, it is the one in the reference's namespace.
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
        self.documents.push(yaml.map_err(|error| fault("spec", error))?);
        Ok(())
    }

    /// Refers to the conversion of their template if it is among the files, and else to theirs in the cluster.
    fn refer(&mut self, field: &str, theirs: TemplateRef) -> TemplateRef {
        let converted = |index: usize| Some((index, template::ours(self, &self.templates[index].0).ok()?));
        let Some((index, spec)) = self.find(&theirs).and_then(converted) else {
            let why = "was not converted, so the Canary uses it as it is. Keep its CRD installed";
            self.note(field, format!("{} {why}", theirs.name));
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
        let run_jobs = (kind.is_none() && !spec.checks.is_empty()).then_some(true);
        if run_jobs.is_some() {
            self.note(
                field,
                format!(
                    "runJobs lets whoever may write {} run Jobs as any service account of this namespace",
                    theirs.name
                ),
            );
        }
        TemplateRef {
            name: theirs.name,
            kind,
            args,
            metric_name: theirs.metric_name,
            run_jobs,
            ..TemplateRef::default()
        }
    }

    /// Prints a Canary, and says what would keep it from working as far as the files tell. It is released in place if
    /// `may_be_in_place`, unless a query or its name rules that out.
    fn print_canary(&mut self, mut spec: CanarySpec, may_be_in_place: bool) -> Result<(), Fault> {
        let mut known = Documents::default();
        for (theirs, _) in self.templates {
            known.templates.extend(template::ours(self, theirs).ok().map(|spec| template::as_ours(theirs, spec)));
        }
        known.add_shipped_for(&spec).map_err(|error| fault("spec", error))?;
        let build = |spec: &CanarySpec| plan::build(spec, &|wanted| known.template(wanted), &[], &Reach::offline());
        let (in_place, mut built) = (CanarySpec { mode: Some(Mode::InPlace), ..spec.clone() }, build(&spec));
        let is_as_sound =
            build(&in_place).err().map(|it| it.message) == built.as_ref().err().map(|it| it.message.clone());
        let has_a_mode = spec.target_ref.target_kind().is_deployment();
        if may_be_in_place && has_a_mode && is_as_sound && spec.target_ref.name.len() <= names::LONGEST_IN_PLACE {
            (built, spec) = (build(&in_place), in_place);
        } else if json!(spec).to_string().contains(rollout::POD_TEMPLATE_HASH) {
            self.note(TO_MEND, "it cannot be released in place, so its pods have no hash of their own: use {{ pods }}");
        }
        match built {
            Err(problem) if problem.reason == haldane_api::Reason::TemplateNotFound => {}
            Err(problem) => self.note(TO_MEND, problem.message),
            Ok(plan) => {
                for gate in plan.every_gate().into_iter().filter(|gate| crate::lint::reads_whole_service(gate)) {
                    self.note(TO_MEND, format!("{}: {}", gate.name, crate::lint::SAME_QUERY));
                }
            }
        }
        self.print("haldane.dev/v1", "Canary", spec)
    }
}
