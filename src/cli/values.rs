//! Parses the values of flags and arguments.

use std::net::SocketAddr;

use crate::helm;
use haldane_api::Unit;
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
    #[error("name a chart's folder, archive or reference")]
    Chart,
}

/// The name of a Kubernetes object. Names go into URLs and queries, so nothing else may get that far.
pub fn name(text: &str) -> Result<String, Invalid> {
    names::is_name(text).then(|| text.into()).ok_or(Invalid::Name)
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
