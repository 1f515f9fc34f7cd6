//! Simulated pods by name, for the rules that look at each.

use std::collections::BTreeMap;

use super::Behaviour;
use super::cluster::Deployment;
use haldane_api::Exit;
use haldane_base::{Span, Time, names};
use haldane_core::analysis::coverage::PodCounts;
use haldane_core::rollout::Pod;

/// A few of a Deployment's pods are as telling as all, and far quicker.
pub const SAMPLE: u32 = 4;
const TIME_BETWEEN_CRASHES: Span = Span::secs(120);

/// How many times a version that crashes has done so. It is back before its Deployment notices.
pub fn exits(live: &Deployment, behaviour: Behaviour, now: Time) -> u32 {
    let since = live.first_ready_at.filter(|_| behaviour == Behaviour::Crashes);
    since.map_or(0, |since| ((now - since).0 / TIME_BETWEEN_CRASHES.0) as u32)
}

/// The first of its ready pods, and those that have dropped out. Only the very first ever exits.
pub fn sample(target: &str, revision: u32, live: &Deployment, behaviour: Behaviour, now: Time) -> Vec<Pod> {
    let pod = |index: u32| {
        let name = format!("{}-{index}", names::workload(target, revision));
        let exits = if index == 0 { exits(live, behaviour, now) } else { 0 };
        let last_exit = live.first_ready_at.filter(|_| exits > 0).map(|since| Exit {
            pod: name.clone(),
            container: target.into(),
            at: since + TIME_BETWEEN_CRASHES * exits,
            exit_code: 137,
            reason: "OOMKilled".into(),
        });
        let node = Some(format!("node-{index}"));
        Pod {
            name,
            revision,
            node,
            ready_since: live.first_ready_at,
            was_ready: true,
            exits,
            last_exit,
            ..Pod::default()
        }
    };
    let dropped_out = (SAMPLE..SAMPLE + live.dropped_out).map(|index| Pod { ready_since: None, ..pod(index) });
    (0..live.cached.ready.min(SAMPLE)).map(pod).chain(dropped_out).collect()
}

/// What a query by pod gives for the pods that are listed. Only the very first is ever not scraped.
pub fn counts(
    listed: impl Iterator<Item = String>,
    behaviour: Behaviour,
    ready: u32,
    total: f64,
) -> BTreeMap<String, PodCounts> {
    let first = u32::from(behaviour == Behaviour::Unscraped);
    let counts = PodCounts { has_series: true, requests: Some(total / f64::from(ready.saturating_sub(first).max(1))) };
    listed.skip(first as usize).map(|name| (name, counts)).collect()
}
