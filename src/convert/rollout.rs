//! A Canary, and a Deployment, from an Argo Rollout.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Conversion, TO_MEND, blue_green, has_router, phase, services};
use haldane_api::{
    self as api, CanarySpec, GatewayRouting, Group, IstioRouting, NginxRouting, PhaseSpec, ReleaseStrategy, Routing,
    Scalar, TargetRef, TemplateKind, TemplateRef,
};
use haldane_base::Span;
use haldane_core::plan::documents::{Fault, fault, text};

const ADVICE: [(&str, &str); 7] = [
    ("canaryService", "haldane makes its own Services in a release"),
    ("experiment", "it gates nothing now: compare the sides with a judge"),
    ("setHeaderRoute", "use routing.header"),
    ("dryRun", "those metrics now count: mark them advisory in the template"),
    ("canaryMetadata", "pick a side's pods with {{ pods }}"),
    ("stableMetadata", "pick a side's pods with {{ pods }}"),
    ("paused", "use `haldane pause`"),
];
/// In place, the hash in the names of a side's pods.
pub const POD_TEMPLATE_HASH: &str = "{{ labels.pod-template-hash }}";
const GATEWAY_PLUGIN: &str = "argoproj-labs/gatewayAPI";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    replicas: Option<Value>,
    selector: Option<Value>,
    template: Option<Value>,
    min_ready_seconds: Option<Value>,
    revision_history_limit: Option<Value>,
    progress_deadline_seconds: Option<Value>,
    workload_ref: Option<Workload>,
    strategy: Strategy,
}

#[derive(Deserialize)]
struct Workload {
    #[serde(rename = "apiVersion")]
    _api_version: Option<String>,
    kind: Option<String>,
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Strategy {
    canary: Option<Canary>,
    blue_green: Option<BlueGreen>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Canary {
    steps: Vec<Step>,
    analysis: Option<Analysis>,
    max_surge: Option<Value>,
    max_unavailable: Option<Value>,
    stable_service: Option<String>,
    traffic_routing: Option<TrafficRouting>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BlueGreen {
    active_service: Option<String>,
    preview_service: Option<String>,
    auto_promotion_enabled: Option<bool>,
    auto_promotion_seconds: Option<Scalar>,
    pre_promotion_analysis: Option<Analysis>,
    post_promotion_analysis: Option<Analysis>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    set_weight: Option<Scalar>,
    pause: Option<Pause>,
    analysis: Option<Analysis>,
    set_canary_scale: Option<Scale>,
}

#[derive(Deserialize)]
struct Pause {
    duration: Option<Scalar>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scale {
    replicas: Option<u32>,
    weight: Option<u32>,
    #[serde(rename = "matchTrafficWeight")]
    _follows_traffic: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Analysis {
    templates: Vec<Template>,
    /// The form from before `templates`.
    template_name: Option<String>,
    starting_step: Option<Scalar>,
    args: Vec<Arg>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Template {
    template_name: String,
    cluster_scope: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Arg {
    name: String,
    value: Option<Scalar>,
    #[serde(default)]
    value_from: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TrafficRouting {
    max_traffic_weight: Option<Scalar>,
    nginx: Option<Nginx>,
    istio: Option<Istio>,
    plugins: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Nginx {
    stable_ingress: Option<String>,
    #[serde(default)]
    stable_ingresses: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Istio {
    virtual_service: Option<Named>,
    #[serde(default)]
    virtual_services: Vec<Named>,
    destination_rule: Option<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// Converts a Rollout to a Canary, and to a Deployment unless it refers to one.
pub fn convert(conversion: &mut Conversion) -> Result<(), Fault> {
    let theirs: Rollout = conversion.read(&ADVICE)?;
    let mut spec = match (&theirs.strategy.canary, &theirs.strategy.blue_green) {
        (Some(canary), None) => from_steps(conversion, canary)?,
        (None, Some(blue_green)) => from_blue_green(conversion, blue_green),
        _ => return Err(fault("spec.strategy", "set exactly one of canary and blueGreen")),
    };
    services::map(conversion, &mut spec);
    services::check_labels(conversion);
    if theirs.replicas.is_none() {
        conversion.note(
            "spec.replicas",
            "it has none, so the Deployment starts with 1 pod: scale it to the Rollout's size before the Rollout goes",
        );
    }
    let bounded = theirs.strategy.canary.filter(|it| it.max_surge.is_some() || it.max_unavailable.is_some());
    let bounds = bounded.map(|it| json!({"maxSurge": it.max_surge, "maxUnavailable": it.max_unavailable}));
    let mut deployment = json!({});
    let fields = json!({
        "replicas": theirs.replicas, "selector": theirs.selector, "template": theirs.template, "minReadySeconds": theirs.min_ready_seconds,
        "revisionHistoryLimit": theirs.revision_history_limit, "progressDeadlineSeconds": theirs.progress_deadline_seconds,
        "strategy": bounds.map(|bounds| json!({"rollingUpdate": bounds})),
    });
    json_patch::merge(&mut deployment, &fields);
    let name = match theirs.workload_ref {
        Some(Workload { kind: Some(kind), .. }) if kind != "Deployment" => {
            return Err(fault("spec.workloadRef.kind", "haldane releases only Deployments"));
        }
        Some(Workload { name, .. }) => {
            conversion.note(
                "spec.workloadRef",
                format!("the Deployment {name} must run its own pods before the Rollout goes: give it {deployment}"),
            );
            name
        }
        None if theirs.template.is_none() => {
            return Err(fault("spec.template", "it is missing: add it, or a workloadRef"));
        }
        None => {
            conversion.note("Order", "apply the Deployment first, and the Canary once the Rollout is gone");
            conversion.print("apps/v1", "Deployment", deployment)?;
            text(conversion.theirs, "/metadata/name").into()
        }
    };
    conversion.print_canary(CanarySpec { target_ref: TargetRef { name, ..TargetRef::default() }, ..spec }, true)
}

fn from_steps(conversion: &mut Conversion, theirs: &Canary) -> Result<CanarySpec, Fault> {
    let routing = routing(conversion, theirs);
    let background = references(conversion, "spec.strategy.canary.analysis", theirs.analysis.as_ref());
    if !background.is_empty() {
        conversion.note(
            "spec.strategy.canary.analysis",
            "its failure limits now count in each phase, and not over the whole release",
        );
    }
    let (mut phases, mut weight, mut scale) = (Vec::<PhaseSpec>::new(), 0, Scale::default());
    let mut early = PhaseSpec::default();
    let first_analysed = theirs.analysis.as_ref().and_then(|it| it.starting_step.as_ref()?.0.parse().ok()).unwrap_or(0);
    // How many phases end before the background analysis begins.
    let mut unwatched = 0;
    for (index, step) in theirs.steps.iter().enumerate() {
        let field = format!("spec.strategy.canary.steps[{index}]");
        if let Some(Scalar(written)) = &step.set_weight {
            let parsed = written.trim().parse().ok().filter(|weight| *weight <= 100);
            weight = parsed.ok_or(fault(&format!("{field}.setWeight"), "write a whole percentage from 0 to 100"))?;
        }
        scale = step.set_canary_scale.filter(|_| routing.is_some()).unwrap_or(scale);
        let (count, percent) = (scale.replicas, scale.weight.or(Some(weight)).filter(|_| scale.replicas.is_none()));
        let traffic = Some(weight).filter(|weight| percent != Some(*weight));
        let is_new =
            phases.last().is_none_or(|last| (last.count, last.percent, last.traffic) != (count, percent, traffic));
        if is_new && count.or(percent) > Some(0) {
            if early.approval.is_some() {
                phases.push(before_any_pod(conversion, std::mem::take(&mut early), routing.is_some()));
            }
            unwatched = if index <= first_analysed { phases.len() } else { unwatched };
            phases.push(PhaseSpec { count, percent, traffic, ..std::mem::take(&mut early) });
        }
        let is_timed = step.pause.as_ref().is_some_and(|pause| pause.duration.is_some());
        if phases.is_empty() && (is_timed || step.analysis.is_some()) {
            conversion.note(&field, "it came before any canary pod, and is now part of the first phase");
        }
        let phase = phases.last_mut().unwrap_or(&mut early);
        match step.pause.as_ref().map(|pause| &pause.duration) {
            Some(None) if phase.approval.is_some() => {
                conversion.note(&field, "a phase has one approval, so this one and the one before are now the same")
            }
            Some(None) => phase.approval = Some(true),
            Some(Some(duration)) => {
                let before = phase.min_duration.as_ref().and_then(span).unwrap_or_default();
                let more =
                    span(duration).ok_or(fault(&format!("{field}.pause.duration"), "write one such as 30s or 10m"))?;
                phase.min_duration = Some(Scalar((before + more).to_string()));
            }
            None => {}
        }
        if step.analysis.is_some() {
            if phase.min_duration.is_some() {
                conversion
                    .note(&field, "it now runs during the pause before it too: give its metrics a warmUp to wait");
            }
            let more = references(conversion, &format!("{field}.analysis"), step.analysis.as_ref());
            add(phase.templates.get_or_insert(background.clone()), more);
        }
    }
    if phases.is_empty() && early.approval.is_some() {
        phases.push(before_any_pod(conversion, early, routing.is_some()));
    } else if phases.is_empty() {
        phases.push(PhaseSpec { percent: Some(100), ..early });
    }
    let waits =
        |phase: &&mut PhaseSpec| phase.approval.is_some() || phase.min_duration.is_some() || phase.templates.is_some();
    for phase in phases.iter_mut().take(if background.is_empty() { 0 } else { unwatched }).filter(waits) {
        phase.templates.get_or_insert_default().retain(|own| !background.contains(own));
    }
    let mut templates = background;
    if templates.is_empty() && phases.iter().any(|phase| phase.templates.is_some()) {
        conversion.note(
            "spec.strategy.canary.steps",
            "a phase with no analysis of its own would have no gate, so it takes those of all the steps",
        );
        phases.iter().flat_map(|phase| phase.templates.clone()).for_each(|more| add(&mut templates, more));
    }
    phases.iter_mut().for_each(|phase| drop(phase.templates.take_if(|own| *own == templates)));
    Ok(CanarySpec { routing: routing.map(Box::new), ..canary_spec(phases, templates) })
}

/// An approval that came before any request to the canary gets the smallest phase there is.
fn before_any_pod(conversion: &mut Conversion, early: PhaseSpec, is_routed: bool) -> PhaseSpec {
    let requests = if is_routed { "no request" } else { "its share of the requests" };
    conversion.note(
        "spec.phases[0]",
        format!("its approval came before the canary had traffic, so it has one pod, which gets {requests}"),
    );
    let templates = early.templates.or(is_routed.then(Vec::new));
    PhaseSpec { count: Some(1), traffic: is_routed.then_some(0), templates, ..early }
}

/// A template that comes again with other arguments is another gate, and needs another name.
fn add(listed: &mut Vec<TemplateRef>, more: Vec<TemplateRef>) {
    for reference in more {
        let alike =
            || listed.iter().filter(|known| (known.family(), &known.name) == (reference.family(), &reference.name));
        if alike().all(|known| known.args != reference.args) {
            let metric_name = alike().next().map(|_| format!("{}-{}", reference.name, alike().count() + 1));
            listed.push(TemplateRef { metric_name, ..reference });
        }
    }
}

/// One of Argo's durations, in which a bare number is in seconds.
fn span(Scalar(text): &Scalar) -> Option<Span> {
    text.parse::<u32>().map(|seconds| Span::secs(seconds.into())).ok().or(text.parse().ok())
}

fn from_blue_green(conversion: &mut Conversion, theirs: &BlueGreen) -> CanarySpec {
    const FIELD: &str = "spec.strategy.blueGreen";
    let routing = theirs.active_service.as_ref().and_then(|service| blue_green::routing_to(conversion, service));
    let waits = theirs.auto_promotion_enabled == Some(false)
        || theirs.auto_promotion_seconds.as_ref().and_then(span) > Some(Span::ZERO);
    let is_previewed = theirs.preview_service.is_some() || theirs.pre_promotion_analysis.is_some() || waits;
    let unrouted = "with no router, the new pods take half of the requests at once: give convert your route too, or add spec.routing, and traffic: 0 in the first phase";
    match (&routing, &theirs.preview_service) {
        (None, _) if is_previewed => conversion.note(TO_MEND, format!("{FIELD}: {unrouted}")),
        (None, _) => conversion.note(FIELD, unrouted),
        (Some(Routing { service, .. }), preview) => {
            conversion.note(
                FIELD,
                format!("your route is split in each release: remove the pod hash from the selector of {service}"),
            );
            if let Some(preview) = preview {
                conversion.note(
                    &format!("{FIELD}.previewService"),
                    format!(
                        "{service}-canary takes the place of {preview} in each release: point any route to it there"
                    ),
                );
            }
        }
    }
    let before =
        references(conversion, &format!("{FIELD}.prePromotionAnalysis"), theirs.pre_promotion_analysis.as_ref());
    let after =
        references(conversion, &format!("{FIELD}.postPromotionAnalysis"), theirs.post_promotion_analysis.as_ref());

    let is_dark = routing.is_some() && (!before.is_empty() || waits);
    let preview = PhaseSpec {
        approval: (theirs.auto_promotion_enabled == Some(false)).then_some(true),
        min_duration: theirs.auto_promotion_seconds.as_ref().and_then(span).map(|span| Scalar(span.to_string())),
        // With no requests, it could not pass the analysis that came after the switch.
        templates: Some(before.clone()).filter(|before| !after.is_empty() && (!before.is_empty() || is_dark)),
        traffic: is_dark.then_some(0),
        ..phase(100)
    };
    let templates = if after.is_empty() { before } else { after };
    let (strategy, routing) = (Some(ReleaseStrategy::Standard), routing.map(Box::new));
    CanarySpec { strategy, routing, ..canary_spec(vec![preview, phase(100)], templates) }
}

fn canary_spec(phases: Vec<PhaseSpec>, templates: Vec<TemplateRef>) -> CanarySpec {
    let analysis = (!templates.is_empty()).then(|| api::Analysis { templates, ..Default::default() });
    CanarySpec { phases, analysis, ..CanarySpec::default() }
}

fn references(conversion: &mut Conversion, field: &str, theirs: Option<&Analysis>) -> Vec<TemplateRef> {
    let Some(Analysis { templates, template_name, args, .. }) = theirs else { return Vec::new() };
    let value = |(index, arg): (usize, &Arg)| {
        Some((arg.name.clone(), argument(conversion, &format!("{field}.args[{index}]"), arg)?))
    };
    let args: BTreeMap<String, Scalar> = args.iter().enumerate().filter_map(value).collect();
    let refer = |Template { template_name, cluster_scope }: &Template| {
        let is_clusters = *cluster_scope == Some(true);
        let kind = if is_clusters { TemplateKind::ClusterAnalysisTemplate } else { TemplateKind::AnalysisTemplate };
        let reference = TemplateRef::to((Group::Argo, kind), template_name);
        conversion.refer(field, TemplateRef { args: args.clone(), ..reference })
    };
    let lone = template_name.clone().map(|template_name| Template { template_name, cluster_scope: None });
    templates.iter().chain(&lone).map(refer).collect()
}

fn argument(conversion: &mut Conversion, field: &str, arg: &Arg) -> Option<Scalar> {
    let path = text(&arg.value_from, "/fieldRef/fieldPath");
    let (fields, key) = path.split_once("['").map_or((path, None), |(fields, key)| (fields, key.strip_suffix("']")));
    let found =
        fields.split('.').chain(key).try_fold(conversion.theirs, |value, name| value.get(name)).and_then(Value::as_str);
    let (value, words) = match (text(&arg.value_from, "/podTemplateHashValue"), path) {
        _ if arg.value.is_some() => return arg.value.clone(),
        (_, "metadata.namespace") => return Some("{{ namespace }}".into()),
        (_, "metadata.name") => return Some("{{ target }}".into()),
        ("Latest", _) => (
            Some(POD_TEMPLATE_HASH),
            "it is now the hash in the names of the side's pods, and in their label pod-template-hash",
        ),
        ("Stable", _) => (
            None,
            "did not carry over: a query is rendered for each side, so compare them with versusStable or a judge",
        ),
        _ if found.is_some() => (found, "it is the field's value today, and does not follow it"),
        _ => (None, "did not carry over: give it a value"),
    };
    conversion.note(&format!("{field} ({})", arg.name), words);
    value.map(Scalar::from)
}

fn routing(conversion: &mut Conversion, theirs: &Canary) -> Option<Routing> {
    const FIELD: &str = "spec.strategy.canary.trafficRouting";
    let TrafficRouting { nginx, istio, plugins, max_traffic_weight } = theirs.traffic_routing.as_ref()?;
    if let Some(Scalar(most)) = max_traffic_weight.as_ref().filter(|most| most.0 != "100") {
        conversion.note(
            TO_MEND,
            format!("spec.phases: their weights were out of {most}, and are now percentages: scale them"),
        );
    }
    for name in plugins.iter().flat_map(BTreeMap::keys).filter(|name| *name != GATEWAY_PLUGIN) {
        conversion.note(&format!("{FIELD}.plugins.{name}"), "did not carry over");
    }
    let name = |reference: &Option<Named>| reference.as_ref().map(|reference| reference.name.clone());
    let plugin = plugins.as_ref().and_then(|plugins| plugins.get(GATEWAY_PLUGIN));
    let is_known = |key: &&String| ["httpRoute", "grpcRoute", "httpRoutes", "grpcRoutes"].contains(&key.as_str());
    for key in
        plugin.and_then(Value::as_object).into_iter().flat_map(|fields| fields.keys()).filter(|key| !is_known(key))
    {
        if key != "namespace" || plugin.is_some_and(|plugin| plugin[key] != super::namespace(conversion.theirs)) {
            conversion.note(
                &format!("{FIELD}.plugins.{key}"),
                "did not carry over: haldane splits HTTPRoutes and GRPCRoutes, in the Canary's namespace",
            );
        }
    }
    let route = |kind: &str| Some(plugin?[kind].as_str()?.to_owned());
    let routes = |kind: &str| {
        let listed = plugin.and_then(|plugin| plugin[kind].as_array()).into_iter().flatten();
        Vec::from_iter(listed.filter_map(|route| Some(route["name"].as_str()?.to_owned())))
    };
    let gateway = GatewayRouting {
        http_route: route("httpRoute"),
        grpc_route: route("grpcRoute"),
        http_routes: routes("httpRoutes"),
        grpc_routes: routes("grpcRoutes"),
    };
    let nginx = nginx
        .as_ref()
        .map(|it| NginxRouting { ingress: it.stable_ingress.clone(), ingresses: it.stable_ingresses.clone() });
    let istio = istio.as_ref().map(|istio| IstioRouting {
        virtual_service: name(&istio.virtual_service),
        virtual_services: istio.virtual_services.iter().map(|listed| listed.name.clone()).collect(),
        destination_rule: name(&istio.destination_rule),
    });
    let routing = Routing {
        service: theirs.stable_service.clone().unwrap_or(text(conversion.theirs, "/metadata/name").into()),
        nginx: nginx.filter(|nginx| *nginx != NginxRouting::default()),
        istio: istio.map(Box::new),
        gateway: (gateway != GatewayRouting::default()).then(|| gateway.into()),
        ..Routing::default()
    };
    if !has_router(&routing) {
        conversion.note(FIELD, "did not carry over, so traffic follows the pods");
        return None;
    }
    conversion.note(
        FIELD,
        format!(
            "make the route lead to the Service {} alone, and remove the pod hash from its selector",
            routing.service
        ),
    );
    Some(routing)
}
