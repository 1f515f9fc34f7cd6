//! A Canary from Flagger's.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Conversion, has_router, phase, webhooks};
use haldane_api::{
    self as api, CanarySpec, GatewayRouting, Group, HeaderMatch, MAX_PHASES, Metric, NginxRouting, PhaseSpec,
    ReleaseStrategy, Routing, Scalar, TargetKind, TargetRef, TemplateKind, TemplateRef,
};
use haldane_core::plan::documents::{Fault, fault};
use haldane_core::plan::{DEFAULT_PERCENTS, foreign};
use haldane_core::workload::{config, template};

const ADVICE: [(&str, &str); 8] = [
    ("progressDeadlineSeconds", "set it on the Deployment, or for Knative set spec.progressDeadline"),
    ("autoscalerRef", "haldane finds the autoscaler by itself"),
    ("skipAnalysis", "use `haldane promote --full` for one release"),
    ("revertOnDeletion", "deleting a Canary always hands the pods back"),
    ("suspend", "use `haldane pause`"),
    ("alerts", "use the controller's --notifications"),
    ("metricsServer", "use the controller's --prometheus-url"),
    ("mirror", "haldane does not mirror requests"),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Canary {
    provider: Option<String>,
    target_ref: Reference,
    ingress_ref: Option<Reference>,
    #[serde(default)]
    service: Value,
    #[serde(default, alias = "canaryAnalysis")]
    analysis: Analysis,
}

#[derive(Deserialize)]
struct Reference {
    #[serde(rename = "apiVersion")]
    api_version: Option<String>,
    kind: Option<String>,
    name: String,
    namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Analysis {
    interval: Option<Scalar>,
    threshold: Option<Scalar>,
    iterations: Option<Scalar>,
    max_weight: Option<Scalar>,
    step_weight: Option<Scalar>,
    step_weights: Vec<Scalar>,
    metrics: Vec<TheirMetric>,
    webhooks: Vec<Value>,
    #[serde(rename = "match")]
    matches: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TheirMetric {
    name: String,
    interval: Option<Scalar>,
    threshold: Option<Scalar>,
    threshold_range: Option<Range>,
    query: Option<String>,
    template_ref: Option<Reference>,
    template_variables: Option<BTreeMap<String, Scalar>>,
}

#[derive(Clone, Default, Deserialize)]
struct Range {
    min: Option<Scalar>,
    max: Option<Scalar>,
}

/// Converts a Flagger Canary to one of ours.
pub fn convert(conversion: &mut Conversion) -> Result<(), Fault> {
    let theirs: Canary = conversion.read(&ADVICE)?;
    let kind = theirs.target_kind()?;
    let mut spec = CanarySpec { target_ref: TargetRef::to(kind, &theirs.target_ref.name), ..CanarySpec::default() };
    if kind.moves_pods() {
        spec.routing = routing(conversion, &theirs).map(Box::new);
    } else {
        note_knative(conversion, &theirs);
    }
    let mut analysis = api::Analysis { interval: theirs.analysis.interval.clone(), ..Default::default() };
    analysis.breach_limit = theirs.analysis.threshold.clone().filter(|limit| limit.0 != "0").or(Some("1".into()));
    conversion.note(
        "spec.analysis.threshold",
        "Flagger counts failed checks over a release. breachLimit counts them in a row, and twice as many in a phase",
    );
    match &theirs.analysis.iterations {
        Some(iterations) if iterations.0 != "0" && !kind.moves_pods() => {
            conversion.note(
                "spec.analysis.iterations",
                "on Knative every phase takes users' requests, so the phases are haldane's usual ones: to test first, add a check BeforeTraffic",
            );
            analysis.passes = Some(iterations.clone());
        }
        Some(iterations) if iterations.0 != "0" => {
            if theirs.analysis.step_weight.is_some() || !theirs.analysis.step_weights.is_empty() {
                conversion.note("spec.analysis", "its weights did not carry over, since iterations win over them");
            }
            let traffic = spec.routing.as_ref().map(|_| 0);
            if traffic.is_none() {
                conversion.note(
                    "spec.analysis.iterations",
                    "with no router, the new pods take half of the requests at once: add spec.routing, and traffic: 0",
                );
            }
            spec.phases = vec![PhaseSpec { traffic, ..phase(100) }, phase(100)];
            (spec.strategy, analysis.passes) = (Some(ReleaseStrategy::Standard), Some(iterations.clone()));
        }
        _ => {
            spec.phases = weights(conversion, &theirs.analysis)?.into_iter().map(phase).collect();
            conversion.note(
                "spec.analysis",
                "each phase needs 4 passes in a row, where Flagger needs one: set `passes` to change that",
            );
        }
    }
    for (index, metric) in theirs.analysis.metrics.iter().enumerate() {
        add_metric(conversion, &theirs, &format!("spec.analysis.metrics[{index}]"), metric, &mut analysis)?;
    }
    webhooks::convert(conversion, &theirs.analysis.webhooks, theirs.service_name(), &mut spec);
    let has_load = json!(spec.checks.iter().filter(|it| it.when == api::When::Throughout).collect::<Vec<_>>())
        .to_string()
        .contains("HALDANE_HOST");
    let has_a_way_in = spec.routing.as_ref().is_some_and(|it| it.header.is_some() || it.cookie.is_some());
    if spec.phases.first().is_some_and(|first| first.traffic == Some(0)) && !has_load && !has_a_way_in {
        let cure = "set routing.header or routing.cookie, or add a check Throughout that calls $(HALDANE_HOST)";
        conversion
            .note(super::TO_MEND, format!("spec.phases[0]: no request can reach the canary at traffic: 0: {cure}"));
    }
    let may_be_in_place = theirs.analysis.metrics.iter().all(|it| it.template_ref.is_none() && it.query.is_none())
        && uses_no_config(conversion, &theirs);
    conversion.print_canary(CanarySpec { analysis: Some(analysis), ..spec }, may_be_in_place)
}

/// Flagger gates a change of config, which only the numbered mode does too. So the Deployment must be among the files.
fn uses_no_config(conversion: &Conversion, theirs: &Canary) -> bool {
    let is_it =
        |object: &&Value| object["kind"] == "Deployment" && object["metadata"]["name"] == theirs.target_ref.name;
    conversion.objects.iter().find(is_it).is_some_and(|it| config::references(&mut template::of(it)).is_empty())
}

fn weights(conversion: &mut Conversion, theirs: &Analysis) -> Result<Vec<u32>, Fault> {
    let read = |field: &str, Scalar(weight): &Scalar| {
        let weight = weight.trim().parse().ok().filter(|weight| (1..=100).contains(weight));
        weight.ok_or(fault(&format!("spec.analysis.{field}"), "write a whole percentage from 1 to 100"))
    };
    let mut weights: Vec<u32> = match &theirs.step_weight {
        Some(step) if theirs.step_weights.is_empty() => {
            let step: u32 = read("stepWeight", step)?;
            let most: u32 = theirs.max_weight.as_ref().map_or(Ok(100), |most| read("maxWeight", most))?;
            (1..=most.div_ceil(step)).map(|steps| (steps * step).min(100)).collect()
        }
        _ => theirs.step_weights.iter().map(|weight| read("stepWeights", weight)).collect::<Result<_, _>>()?,
    };
    if weights.is_empty() {
        conversion.note("spec.analysis", "it has no steps, so the phases are haldane's usual ones");
        weights = DEFAULT_PERCENTS.into();
    }
    if weights.len() >= MAX_PHASES {
        let every = weights.len().div_ceil(MAX_PHASES - 1);
        conversion.note(
            "spec.analysis.stepWeight",
            format!("a Canary has at most {MAX_PHASES} phases, so one step in {every} is kept"),
        );
        weights = weights.into_iter().step_by(every).collect();
    }
    Ok(weights)
}

/// Says what differs for a Knative Service, whose traffic needs no router.
fn note_knative(conversion: &mut Conversion, theirs: &Canary) {
    conversion.note(
        "spec.targetRef",
        "delete Flagger's Canary between releases, while one Revision has all the traffic. That one is adopted as stable",
    );
    if !theirs.service.is_null() {
        conversion.note("spec.service", "did not carry over: Knative makes its own Services");
    }
    if !theirs.analysis.matches.is_empty() {
        conversion
            .note("spec.analysis.match", "did not carry over: give the latest Revision a tag, and call that host");
    }
}

impl Canary {
    /// Flagger also takes a plain Service as a target, which has no template to release.
    fn target_kind(&self) -> Result<TargetKind, Fault> {
        let Reference { api_version, kind, name, .. } = &self.target_ref;
        let is_knatives = api_version.as_ref().map_or(self.provider() == "knative", |it| it.contains("knative.dev/"));
        match kind.as_deref() {
            None | Some("Deployment") => Ok(TargetKind::Deployment),
            Some("Service") if is_knatives => Ok(TargetKind::KnativeService),
            Some("Service") => {
                Err(fault("spec.targetRef.kind", "a plain Service has no pods to release: name its Deployment"))
            }
            _ => TargetRef { api_version: api_version.clone(), kind: kind.clone(), name: name.clone() }.checked_kind(),
        }
    }

    fn service_name(&self) -> &str {
        self.service["name"].as_str().unwrap_or(&self.target_ref.name)
    }

    /// The router or mesh. Where the Canary leaves it to Flagger's flag, it is guessed from the other fields.
    fn provider(&self) -> &str {
        let has = |field: &str| !self.service[field].is_null();
        match &self.provider {
            Some(provider) => provider.split(':').next().unwrap_or_default(),
            None if self.ingress_ref.is_some() => "nginx",
            None if has("gatewayRefs") => "gatewayapi",
            None if has("gateways") || has("hosts") => "istio",
            None => "kubernetes",
        }
    }
}

fn routing(conversion: &mut Conversion, theirs: &Canary) -> Option<Routing> {
    let service = theirs.service_name();
    conversion.note(
        "spec.service",
        format!("did not carry over: haldane makes no Service or route for you, so keep your own named {service}"),
    );
    if theirs.provider.is_none() {
        conversion.note("spec.provider", format!("it is not set, and is taken to be {}", theirs.provider()));
    }
    let mut ours = Routing { service: service.into(), ..Routing::default() };
    let name = Some(service.into());
    match (theirs.provider(), &theirs.ingress_ref) {
        ("istio", _) => ours.istio = Some(api::IstioRouting { virtual_service: name, ..Default::default() }.into()),
        ("gatewayapi", _) => ours.gateway = Some(GatewayRouting { http_route: name, ..Default::default() }.into()),
        ("nginx", Some(ingress)) => {
            ours.nginx = Some(NginxRouting { ingress: Some(ingress.name.clone()), ingresses: Vec::new() })
        }
        ("kubernetes", _) => {}
        (other, _) => conversion.note(
            "spec.provider",
            format!("did not carry over: haldane has no router for {other}, so traffic follows the pods"),
        ),
    }
    let mut routing = Some(ours).filter(has_router);
    for (index, condition) in theirs.analysis.matches.iter().enumerate() {
        let headers = condition["headers"]
            .as_object()
            .filter(|headers| headers.len() == 1 && *condition == json!({"headers": headers}));
        let exact =
            headers.and_then(|headers| headers.iter().find_map(|(name, rule)| Some((name, rule["exact"].as_str()?))));
        match (&mut routing, exact) {
            (Some(Routing { cookie: cookie @ None, nginx: Some(_), .. }), Some((name, value))) if name == "cookie" => {
                *cookie = Some(value.into())
            }
            (Some(Routing { header: header @ None, .. }), Some((name, value))) => {
                *header = Some(HeaderMatch { name: name.clone(), value: value.into() }.into())
            }
            _ => conversion.note(
                &format!("spec.analysis.match[{index}]"),
                "did not carry over: a router takes one exact header, and one cookie",
            ),
        }
    }
    routing
}

fn add_metric(
    conversion: &mut Conversion,
    canary: &Canary,
    field: &str,
    theirs: &TheirMetric,
    ours: &mut api::Analysis,
) -> Result<(), Fault> {
    let is_success_rate = theirs.name == "request-success-rate";
    let threshold = |is_it: bool| theirs.threshold.clone().filter(|_| is_it);
    let lone = Range { min: threshold(is_success_rate), max: threshold(!is_success_rate) };
    let Range { min, max } = theirs.threshold_range.clone().unwrap_or(lone);
    if theirs.interval.is_some() && theirs.interval != canary.analysis.interval {
        conversion
            .note(&format!("{field}.interval"), "did not carry over: a Prometheus query covers the time since the last verdict. For Datadog and CloudWatch, set the template's window to ten times this");
    }
    let names = [
        ("name", conversion.theirs["metadata"]["name"].as_str()),
        ("service", Some(canary.service_name())),
        ("ingress", canary.ingress_ref.as_ref().map(|ingress| ingress.name.as_str())),
    ];
    let differing = names.into_iter().filter(|(_, name)| *name != Some(&canary.target_ref.name));
    let mut args = BTreeMap::from_iter(differing.filter_map(|(key, name)| Some((key.into(), name?.into()))));
    for (key, value) in theirs.template_variables.iter().flatten() {
        args.insert(foreign::argument_of(key), value.clone());
    }
    let other_bound = if is_success_rate { &max } else { &min };
    if theirs.template_ref.is_none() && theirs.query.is_none() && other_bound.is_some() {
        conversion
            .note(&format!("{field}.thresholdRange"), "only a success rate's min and a duration's max carried over");
    }
    let name = foreign::metric_name(&theirs.name);
    match (&theirs.template_ref, &theirs.query) {
        (Some(template), _) => {
            let namespace =
                template.namespace.clone().filter(|namespace| namespace != super::namespace(conversion.theirs));
            let metric_name = Some(name).filter(|name| *name != template.name);
            let reference = TemplateRef::to((Group::Flagger, TemplateKind::MetricTemplate), &template.name);
            ours.templates
                .push(conversion.refer(field, TemplateRef { namespace, min, max, metric_name, args, ..reference }));
        }
        (None, Some(query)) => {
            let template =
                json!({"metadata": {"name": name}, "spec": {"provider": {"type": "prometheus"}, "query": query}});
            let translated = foreign::translate(Group::Flagger, &template);
            let metric = translated.metrics.first().filter(|_| translated.args.len() == 2);
            let metric = metric.ok_or(fault(
                &format!("{field}.query"),
                "it takes more than namespace, target and interval: move it to a MetricTemplate",
            ))?;
            ours.metrics.push(Metric { min, max, ..metric.clone() });
        }
        (None, None) if is_success_rate => {
            built_in(conversion, canary, field, ours, "minSuccess", min.map(|Scalar(percent)| percent + "%"))
        }
        (None, None) if theirs.name == "request-duration" => {
            built_in(conversion, canary, field, ours, "maxP99", max.map(|Scalar(millis)| millis + "ms"))
        }
        (None, None) => return Err(fault(field, "it is not built in, and has no templateRef: add one")),
    }
    Ok(())
}

/// Sets a bound of the shipped template that stands for both of Flagger's built-in metrics.
fn built_in(
    conversion: &mut Conversion,
    canary: &Canary,
    field: &str,
    ours: &mut api::Analysis,
    argument: &str,
    bound: Option<String>,
) {
    let ingress = canary.ingress_ref.as_ref().filter(|_| canary.provider() == "nginx");
    let name = match canary.provider() {
        _ if canary.target_kind() == Ok(TargetKind::KnativeService) => "knative",
        mesh @ ("istio" | "linkerd") => mesh,
        _ => ingress.map_or("http", |_| "ingress-nginx"),
    };
    conversion.note("Flagger's built-in metrics", format!("the shipped template {name} stands for both, with its own defaults for the rest. Check it with `haldane doctor`"));
    if name == "ingress-nginx" && argument == "maxP99" {
        conversion.note(
            field,
            "with NGINX, Flagger bounds the mean duration. This bounds the 99th percentile, so it may need raising",
        );
    }
    if name == "knative" {
        conversion.note("Flagger's built-in metrics", "they came from the gateway, and these come from Knative's queue-proxy, which Prometheus must scrape. Before Knative 1.19, use knative-legacy");
    }
    let mut shipped = TemplateRef::to((Group::Haldane, TemplateKind::ClusterAnalysisTemplate), name);
    shipped.args.extend(ingress.map(|ingress| ("ingress".into(), Scalar(ingress.name.clone()))));
    let listed = ours.templates.iter().position(|listed| listed.family() == shipped.family() && listed.name == name);
    let reference = match listed {
        Some(index) => &mut ours.templates[index],
        None => ours.templates.push_mut(shipped),
    };
    // A `critical` may not be inside the bound.
    let is_low = |bound: &String| {
        bound.strip_suffix('%').and_then(|percent| percent.parse().ok()).is_some_and(|percent: f64| percent < 80.0)
    };
    reference.args.extend(bound.clone().filter(is_low).map(|_| ("criticalSuccess".into(), "0%".into())));
    match bound {
        Some(bound) => drop(reference.args.insert(argument.into(), Scalar(bound))),
        None => conversion.note(field, format!("its bound did not carry over: set {argument}")),
    }
}
