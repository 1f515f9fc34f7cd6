//! Parses the values of flags and arguments.

use std::net::SocketAddr;

use crate::helm;
use haldane_api::{TargetKind, TargetRef, Unit};
use haldane_base::{Span, names};
use haldane_core::analysis::quantity;
use haldane_core::plan;

/// Why a value is refused. clap puts the flag and the value before the message.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("a name has only lower-case letters, digits, dashes and dots")]
    Name,
    #[error("keep it to {} characters, which leaves room for -canary", helm::MAX_NAME)]
    LongRelease,
    #[error("{0}")]
    Duration(<Span as std::str::FromStr>::Err),
    #[error("use {least} to 30d")]
    DurationRange { least: Span },
    #[error("keep it from 2s to 1h")]
    LeaseDuration,
    /// It is not written in the form that this describes.
    #[error("write {0}")]
    Form(&'static str),
    /// Why a workload of this kind cannot be released.
    #[error("{0}")]
    Kind(String),
    #[error("name a chart's folder, archive or reference")]
    Chart,
}

/// The name of a Kubernetes object. Names go into URLs and queries, so nothing else may get that far.
pub fn name(text: &str) -> Result<String, Invalid> {
    names::is_name(text).then(|| text.into()).ok_or(Invalid::Name)
}

/// A workload's name, alone or after its kind as kubectl takes it, such as `deploy/web` or `sts/db`.
pub fn workload(text: &str) -> Result<(Option<TargetKind>, String), Invalid> {
    let Some((kind, rest)) = text.split_once('/') else { return Ok((None, name(text)?)) };
    let kind = kind.to_lowercase();
    let (resource, group) = kind.split_once('.').unwrap_or((&kind, ""));
    let kind = match (resource, group.trim_start_matches("v1.")) {
        ("deploy" | "deployment" | "deployments", "" | "apps") => "Deployment",
        ("sts" | "statefulset" | "statefulsets", "" | "apps") => "StatefulSet",
        ("ksvc" | "kservice", "") | ("ksvc" | "service" | "services", "serving.knative.dev") => {
            return Ok((Some(TargetKind::KnativeService), name(rest)?));
        }
        ("ds" | "daemonset" | "daemonsets", _) => "DaemonSet",
        ("dc" | "deploymentconfig" | "deploymentconfigs", _) => "DeploymentConfig",
        _ => return Err(Invalid::Form("deploy/NAME, sts/NAME or ksvc/NAME: haldane releases no other kind")),
    };
    let kind = TargetRef { kind: Some(kind.into()), ..TargetRef::default() }.checked_kind();
    Ok((Some(kind.map_err(|fault| Invalid::Kind(fault.cure))?), name(rest)?))
}

/// The same, where only a Deployment will do.
pub fn deployment(text: &str) -> Result<String, Invalid> {
    match workload(text)? {
        (None | Some(TargetKind::Deployment), name) => Ok(name),
        _ => Err(Invalid::Form(
            "a Deployment, such as web or deploy/web. For another kind, copy the Canary in its page of the docs, and check it with `haldane doctor`",
        )),
    }
}

/// The name of a Prometheus metric or label, which goes into queries as it is.
pub fn metric(text: &str) -> Result<String, Invalid> {
    crate::init::is_plain_name(text)
        .then(|| text.into())
        .ok_or(Invalid::Form("a name alone, of letters, digits and underscores"))
}

/// The name of a Helm release that can have a canary beside it.
pub fn release(text: &str) -> Result<String, Invalid> {
    Some(name(text)?).filter(|name| name.len() <= helm::MAX_NAME).ok_or(Invalid::LongRelease)
}

/// A chart's reference, which helm must not take for a flag.
pub fn chart(text: &str) -> Result<String, Invalid> {
    (!text.is_empty() && !text.starts_with('-')).then(|| text.into()).ok_or(Invalid::Chart)
}

/// A parser of durations from `least` to the longest that a plan allows.
pub fn duration_from(least: Span) -> impl Fn(&str) -> Result<Span, Invalid> + Clone {
    move |text| {
        let span = text.parse().map_err(Invalid::Duration)?;
        (least..=plan::MAX_DURATION).contains(&span).then_some(span).ok_or(Invalid::DurationRange { least })
    }
}

/// The duration of the controller's Lease.
pub fn lease_duration(text: &str) -> Result<Span, Invalid> {
    let span = text.parse().map_err(Invalid::Duration)?;
    (Span::secs(2)..=Span::secs(3600)).contains(&span).then_some(span).ok_or(Invalid::LeaseDuration)
}

/// A revision's number, written as `7`, `v7` or `web-v7`.
pub fn revision(text: &str) -> Result<u32, Invalid> {
    let of_workload = names::split_revision(text).map(|(_, number)| number);
    of_workload.or(text.trim_start_matches('v').parse().ok()).ok_or(Invalid::Form("a revision's number, such as 7"))
}

/// An address to listen on.
pub fn address(text: &str) -> Result<SocketAddr, Invalid> {
    text.parse().map_err(|_| Invalid::Form("an IP address and a port, such as 127.0.0.1:8080"))
}

/// `KEY=VALUE`, split at the first `=`.
pub fn key_value(text: &str) -> Result<(String, String), Invalid> {
    let (key, value) = text.split_once('=').ok_or(Invalid::Form("a name, an = and a value"))?;
    Ok((key.trim().into(), value.into()))
}

/// One label, written `KEY=VALUE`. The other forms of a selector would be taken for a label that nothing has.
pub fn label(text: &str) -> Result<(String, String), Invalid> {
    let is_plain = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let label = key_value(text).ok().filter(|(key, value)| !key.is_empty() && is_plain(key) && is_plain(value));
    label.ok_or(Invalid::Form("one label, such as tier=shop, and give the flag again for another"))
}

/// A number of requests a second.
pub fn rate(text: &str) -> Result<f64, Invalid> {
    text.parse().ok().filter(|rate| (0.0..=1e7).contains(rate)).ok_or(Invalid::Form("a number from 0 to 10000000"))
}

/// A share of requests under 100%, written as a percentage or a ratio.
pub fn share(text: &str) -> Result<f64, Invalid> {
    match quantity::parse(text) {
        Ok((share, Unit::Percent | Unit::Number)) if (0.0..1.0).contains(&share) => Ok(share),
        _ => Err(Invalid::Form("a share under 100%, such as 0.2%")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_deployment_is_named_as_for_kubectl() {
        for text in ["web", "deploy/web", "Deployment/web", "deployments.apps/web", "deployment.v1.apps/web"] {
            assert_eq!(super::deployment(text).unwrap(), "web");
        }
        for text in ["sts/web", "deploy/", "deploy/a/b", "deployments.example.com/web", "/web"] {
            assert!(super::deployment(text).is_err(), "{text}");
        }
    }

    #[test]
    fn another_kind_is_taken_or_refused_with_its_reason() {
        for (text, words) in [
            ("sts/web", "StatefulSet"),
            ("statefulsets.v1.apps/web", "StatefulSet"),
            ("ksvc/web", "Knative Service"),
            ("service.serving.knative.dev/web", "Knative Service"),
            ("service/web", "no other kind"),
            ("ds/web", "would keep spreading"),
            ("dc/web", "deprecated"),
        ] {
            let found = super::workload(text).map_or_else(|why| why.to_string(), |(kind, _)| kind.unwrap().to_string());
            assert!(found.contains(words), "{text}: {found}");
        }
    }
}
