//! Argo Rollouts' AnalysisTemplate and ClusterAnalysisTemplate.

use serde::Deserialize;
use serde_json::Value;

use super::argo_providers::ArgoProvider;
use super::{metric_name, read};
use crate::analysis::render;
use crate::plan::documents::{Fault, fault};
use crate::workload::job;
use haldane_api::{
    Argument, CheckSpec, Foreign, Group, MAX_ARGS, MAX_METRICS, MAX_TEMPLATES, Metric, Scalar, TemplateKind,
    TemplateRef, TemplateSpec, When,
};
use haldane_base::at_most;

/// Our fields of a metric and theirs. The first that fits applies.
pub const FIELDS: [(&str, &str); 24] = [
    ("passIf", "successCondition"),
    ("failIf", "failureCondition"),
    ("passes", "count"),
    ("measurements", "count"),
    ("warmUp", "initialDelay"),
    ("allowedBreaches", "failureLimit"),
    ("allowedErrors", "consecutiveErrorLimit"),
    ("allowedInconclusive", "inconclusiveLimit"),
    ("prometheus.range.since", "provider.prometheus.rangeQuery.start"),
    ("prometheus.range.until", "provider.prometheus.rangeQuery.end"),
    ("prometheus.range", "provider.prometheus.rangeQuery"),
    ("prometheus.credentials.token-url", "provider.prometheus.authentication.oauth2.tokenUrl"),
    ("prometheus.credentials.client-secret", "provider.prometheus.authentication.oauth2.clientSecret"),
    ("prometheus.credentials", "provider.prometheus.authentication"),
    ("prometheus", "provider.prometheus"),
    ("datadog.window", "provider.datadog.interval"),
    ("datadog", "provider.datadog"),
    ("cloudwatch.window", "provider.cloudWatch.interval"),
    ("cloudwatch.queries", "provider.cloudWatch.metricDataQueries"),
    ("cloudwatch", "provider.cloudWatch"),
    ("web.query", "provider.web.jsonPath"),
    ("web.timeout", "provider.web.timeoutSeconds"),
    ("web.credentials", "provider.web.authentication"),
    ("web", "provider.web"),
];
const DEFAULT_ERROR_LIMIT: &str = "4";
const KUBERNETES_BACKOFF_LIMIT: u32 = 6;
const MAX_PATTERN_LENGTH: usize = 256;
const MAX_PATTERN_BYTES: usize = 64 * 1024;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Template {
    args: Option<Vec<Arg>>,
    metrics: Option<Vec<TheirMetric>>,
    dry_run: Option<Vec<DryRun>>,
    templates: Option<Vec<Include>>,
    /// It decides nothing, and a run's record has a bound of its own.
    #[serde(rename = "measurementRetention")]
    _retention: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Arg {
    name: String,
    value: Option<Scalar>,
    value_from: Option<ValueFrom>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ValueFrom {
    secret_key_ref: Option<SecretKey>,
    field_ref: Option<FieldRef>,
}

#[derive(Deserialize)]
struct SecretKey {
    name: String,
    key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FieldRef {
    field_path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DryRun {
    metric_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Include {
    template_name: String,
    cluster_scope: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TheirMetric {
    name: String,
    provider: ArgoProvider,
    interval: Option<Scalar>,
    initial_delay: Option<Scalar>,
    count: Option<Scalar>,
    success_condition: Option<Scalar>,
    failure_condition: Option<Scalar>,
    failure_limit: Option<Scalar>,
    inconclusive_limit: Option<Scalar>,
    consecutive_error_limit: Option<Scalar>,
    consecutive_success_limit: Option<Scalar>,
}

/// Translates the `spec` of an Argo Rollouts template.
pub fn translate(spec: &Value) -> Result<TemplateSpec, Fault> {
    let theirs: Template = read(spec, "spec")?;
    let sizes = [("metrics", MAX_METRICS), ("dryRun", MAX_METRICS), ("args", MAX_ARGS), ("templates", MAX_TEMPLATES)];
    for (field, most) in sizes {
        let length = spec[field].as_array().map_or(0, Vec::len);
        at_most(most, length, &format!("spec.{field}"))?;
    }
    let (mut metrics, mut checks) = (Vec::new(), Vec::new());
    for (index, mut theirs) in theirs.metrics.into_iter().flatten().enumerate() {
        match theirs.provider.job.take() {
            Some(job) => checks.push(check(&theirs.name, job.spec)),
            None => metrics.push(metric(theirs, &format!("spec.metrics[{index}]"))?),
        }
    }
    let include = |Include { template_name, cluster_scope }| {
        let kind = if cluster_scope == Some(true) { TemplateKind::ClusterAnalysisTemplate } else { Default::default() };
        TemplateRef::to((Group::Argo, kind), &template_name)
    };
    let includes: Vec<TemplateRef> = theirs.templates.into_iter().flatten().map(include).collect();
    let mut dry_run: Vec<String> = theirs.dry_run.into_iter().flatten().map(|listed| listed.metric_name).collect();
    if includes.is_empty() {
        for (index, pattern) in dry_run.drain(..).enumerate() {
            mark_dry_run_in(&pattern, &mut metrics, &mut checks)
                .map_err(|cure| fault(&format!("spec.dryRun[{index}].metricName"), cure))?;
        }
    }
    let used = used_variables(&metrics, &checks);
    let args = theirs.args.into_iter().flatten().map(|arg| argument(arg, &used)).collect();
    Ok(TemplateSpec {
        args,
        metrics,
        checks,
        foreign: Some(Foreign { includes, dry_run, fault: None }.into()),
        is_served: false,
    })
}

/// The variables that a template's metrics and checks read.
pub fn used_variables(metrics: &[Metric], checks: &[CheckSpec]) -> Vec<String> {
    let of_checks = job::argument_names(&serde_json::json!(checks)).into_iter().map(|name| format!("args.{name}"));
    render::variables(&serde_json::json!(metrics).to_string()).into_iter().chain(of_checks).collect()
}

/// Their Job keeps the retries that Kubernetes gives it, and its own deadline is its timeout.
fn check(name: &str, mut job: Value) -> CheckSpec {
    if job.is_object() && job["backoffLimit"].is_null() {
        job["backoffLimit"] = KUBERNETES_BACKOFF_LIMIT.into();
    }
    let timeout = job["activeDeadlineSeconds"].as_u64().map(|seconds| Scalar(format!("{seconds}s")));
    CheckSpec { name: metric_name(name), when: When::EachPhase, timeout, advisory: None, job }
}

/// The same as [`mark_dry_run`], for a template's metrics and checks.
pub fn mark_dry_run_in(pattern: &str, metrics: &mut [Metric], checks: &mut [CheckSpec]) -> Result<(), PatternError> {
    let of_metrics = metrics.iter_mut().map(|metric| (&metric.name, &mut metric.advisory));
    let mut all = Vec::from_iter(of_metrics.chain(checks.iter_mut().map(|check| (&check.name, &mut check.advisory))));
    let mut marks = vec![false; all.len()];
    mark_dry_run(pattern, all.iter().map(|(name, _)| name.as_str()).zip(&mut marks))?;
    for ((_, advisory), _) in all.iter_mut().zip(marks).filter(|(_, is_marked)| *is_marked) {
        **advisory = Some(true);
    }
    Ok(())
}

/// Why a pattern in `dryRun` is refused.
#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("it is too long: keep to {MAX_PATTERN_LENGTH} bytes")]
    TooLong,
    #[error("`{0}` is not a small regular expression: write a metric's name, or .*")]
    Malformed(String),
    #[error("`{0}` matches no metric: correct or remove it")]
    NoMatch(String),
}

/// Makes advisory the metrics whose names the pattern is found in.
pub fn mark_dry_run<'a>(
    pattern: &str,
    metrics: impl Iterator<Item = (&'a str, &'a mut bool)>,
) -> Result<(), PatternError> {
    if pattern.len() > MAX_PATTERN_LENGTH {
        return Err(PatternError::TooLong);
    }
    let regex = regex::RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build();
    let regex = regex.map_err(|_| PatternError::Malformed(pattern.into()))?;
    let matching = metrics.filter(|(name, _)| regex.is_match(name) || *name == metric_name(pattern));
    let marked = matching.map(|(_, advisory)| *advisory = true).count();
    if marked == 0 { Err(PatternError::NoMatch(pattern.into())) } else { Ok(()) }
}

/// One that no metric reads needs no value.
fn argument(Arg { name, value, value_from }: Arg, used: &[String]) -> Argument {
    let from = value_from.and_then(|from| match (from.secret_key_ref, from.field_ref) {
        (Some(SecretKey { name, key }), _) => Some(format!("secrets.{name}/{key}")),
        (None, Some(FieldRef { field_path })) if field_path == "metadata.namespace" => Some("namespace".into()),
        (None, Some(FieldRef { field_path })) if field_path == "metadata.name" => Some("target".into()),
        _ => None,
    });
    let unused = (!used.contains(&format!("args.{name}"))).then(Scalar::default);
    let default = value.or(from.map(|variable| Scalar(format!("{{{{ {variable} }}}}")))).or(unused);
    Argument { name, default, description: None }
}

fn metric(theirs: TheirMetric, path: &str) -> Result<Metric, Fault> {
    let at = |field: &str, cure: &str| fault(&format!("{path}.{field}"), cure);
    let written = |value: Option<Scalar>| value.filter(|value| !value.0.trim().is_empty());
    let positive = |value: Option<Scalar>| written(value).filter(|value| value.0 != "0");
    let [pass_if, fail_if] =
        [theirs.success_condition, theirs.failure_condition].map(|text| Some(written(text)?.0.trim().to_owned()));
    if pass_if.is_none() && fail_if.is_none() {
        return Err(at("successCondition", "with no condition the gate cannot fail: add one"));
    }
    let (interval, count, streak) =
        (written(theirs.interval), positive(theirs.count), positive(theirs.consecutive_success_limit));
    let number = |value: &Option<Scalar>| value.as_ref()?.0.parse::<u32>().ok();
    let allowed_breaches = match written(theirs.failure_limit) {
        // With more failures than this, the count ends before the streak can.
        Some(limit) if limit.0 == "-1" => {
            let spare = number(&count).zip(number(&streak)).and_then(|(count, streak)| count.checked_sub(streak));
            let cure = "with -1 the gate cannot fail: set a limit, or numbers for count and consecutiveSuccessLimit";
            Scalar(spare.ok_or(at("failureLimit", cure))?.to_string())
        }
        limit => limit.unwrap_or("0".into()),
    };
    let once = interval.is_none().then(|| "1".into());
    let provider = theirs
        .provider
        .translate()
        .map_err(|Fault { field, cure, .. }| fault(&format!("{path}.provider{field}"), cure))?;
    Ok(Metric {
        name: metric_name(&theirs.name),
        pass_if,
        fail_if,
        interval,
        warm_up: written(theirs.initial_delay),
        passes: streak.or(count.clone()).or(once),
        measurements: count,
        allowed_breaches: Some(allowed_breaches),
        allowed_errors: written(theirs.consecutive_error_limit).or(Some(DEFAULT_ERROR_LIMIT.into())),
        allowed_inconclusive: written(theirs.inconclusive_limit),
        ..provider
    })
}
