//! One Canary's queries, which run beside its steps.

use std::sync::Arc;

use futures::future::OptionFuture;
use tokio::task::JoinSet;

use crate::clock;
use crate::controller::client::backoff::Backoff;
use crate::controller::context::Context;
use crate::controller::journal::publish;
use crate::runner;
use haldane_api::{Activity, Timeline};
use haldane_base::{Span, Time};
use haldane_core::analysis::{Reading, Request};
use haldane_core::rollout::{Observed, Step};

const FIRST_PROBE_RETRY: Span = Span::secs(2);
const LONGEST_PROBE_RETRY: Span = Span::secs(300);

/// The queries that are out, and the readings that have come back.
#[derive(Default)]
pub struct Queries {
    running: JoinSet<Vec<Reading>>,
    /// The readings that no stored step has counted yet.
    pub readings: Vec<Reading>,
    /// The metrics whose queries are out, and whether they are probes.
    in_flight: Vec<(String, bool)>,
    /// The plan's digest, and when its queries may next be tried on stable.
    probe: (String, Backoff),
}

impl Queries {
    /// Waits for the next group of answers, and gives None at once if no query is out.
    pub async fn answered(&mut self) -> Option<()> {
        let readings = match self.running.join_next().await? {
            Ok(readings) => readings,
            // Its metrics would stay in flight for ever, so the whole task starts again.
            Err(error) => std::panic::resume_unwind(error.try_into_panic().ok()?),
        };
        self.in_flight.retain(|(name, probe)| {
            !readings.iter().any(|read| read.request.gate.name == *name && read.request.is_probe == *probe)
        });
        self.in_flight.shrink_to_fit();
        self.readings.extend(readings);
        Some(())
    }

    /// Starts the step's queries, and gives when a probe that must wait is due.
    pub fn start(&mut self, context: &Arc<Context>, seen: &Observed, step: &mut Step, now: Time) -> Option<Time> {
        step.requests.retain(|request| !self.in_flight.contains(&(request.gate.name.clone(), false)));
        runner::looks(std::mem::take(&mut step.requests))
            .into_iter()
            .for_each(|look| self.spawn(context, look, step.status.timeline.clone()));

        let plan = seen.plan.as_ref().ok()?;
        if self.probe.0 != plan.digest {
            self.probe = (plan.digest.clone(), Backoff::default());
        }
        if step.status.activity == Activity::Adopting {
            // The new pods have not been scraped yet.
            let interval = plan.every_gate().iter().map(|gate| gate.interval + gate.lag).min().unwrap_or_default();
            self.probe.1 = Backoff::until(now + interval.min(Span::secs(60)));
        }
        if step.probes.is_empty() || self.in_flight.iter().any(|(_, probe)| *probe) {
            return None;
        }
        if self.probe.1.until > clock::now() {
            return Some(self.probe.1.until);
        }
        self.probe.1.extend(now, FIRST_PROBE_RETRY, LONGEST_PROBE_RETRY);
        self.spawn(context, std::mem::take(&mut step.probes), None);
        None
    }

    fn spawn(&mut self, context: &Arc<Context>, requests: Vec<Request>, timeline: Option<Timeline>) {
        self.in_flight.extend(requests.iter().map(|request| (request.gate.name.clone(), request.is_probe)));
        let context = context.clone();
        self.running.spawn(async move {
            let (controller, are_probes) = (&context.controller, requests.iter().any(|request| request.is_probe));
            let _permit = OptionFuture::from(are_probes.then(|| context.probes.acquire())).await;
            let on_read = |reading: &Reading, began| publish::query(controller, timeline.as_ref(), reading, began);
            Box::pin(controller.runner.read_each(requests, on_read)).await
        });
    }
}
