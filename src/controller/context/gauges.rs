//! Each Canary's and Fleet's series, read from the caches at the scrape.

use super::Context;
use crate::telemetry::gauges::{self, Shown, ShownRun, Source};
use haldane_api::FleetStatus;
use haldane_base::{Time, names};

impl Source for Context {
    fn each_fleet(&self, visit: &mut dyn FnMut(&str, &str, &FleetStatus)) {
        self.caches.lock().fleets.iter().for_each(|(key, fleet)| visit(&key.namespace, &key.name, &fleet.status));
    }

    fn each(&self, now: Time, visit: &mut dyn FnMut(&Shown)) {
        for (key, canary) in self.caches.lock().canaries.iter() {
            let status = &canary.status;
            let recent = status.timeline.as_ref().filter(|timeline| gauges::is_recent(timeline.ended_at, now));
            visit(&Shown {
                namespace: &key.namespace,
                canary: &key.name,
                state: status.state.zip(status.reason).map(|(state, reason)| (state.to_string(), reason.to_string())),
                workloads: Some((&canary.spec.target_ref.name, status)),
                run: recent.map(|timeline| ShownRun {
                    name: names::run(&key.name, timeline.revision),
                    started_at: timeline.started_at,
                    metrics: &status.metrics,
                }),
            });
        }
    }
}
