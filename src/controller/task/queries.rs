//! One Canary's queries, which run beside its steps.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use tokio::sync::OwnedSemaphorePermit;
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

/// A probe that takes longer goes on without its permit, so that a silent provider holds up no other Canary's probe.
const LONGEST_PROBE_TURN: Span = Span::secs(2);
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
    /// Its place in the line for a permit to probe. It holds no query, since every Canary may be in that line at once.
    probe_place: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
    /// The permit that has just come, for the next step.
    probe_permit: Option<OwnedSemaphorePermit>,
}

impl Queries {
    /// Waits for the next group of answers or for a turn to probe, and gives None at once if neither is to come.
    pub async fn progressed(&mut self) -> Option<()> {
        let answered = tokio::select! {
            Some(answered) = self.running.join_next() => answered,
            Some(permit) = OptionFuture::from(self.probe_place.as_mut()) => {
                (self.probe_place, self.probe_permit) = (None, permit);
                return Some(());
            }
            else => return None,
        };
        let readings = match answered {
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

    /// Lets another Canary probe, if the step that was woken for it has not.
    pub fn give_up_unused_permit(&mut self) {
        self.probe_permit = None;
    }

    /// Starts the step's queries, and gives when a probe that must wait is due.
    pub fn start(&mut self, context: &Arc<Context>, seen: &Observed, step: &mut Step, now: Time) -> Option<Time> {
        step.requests.retain(|request| !self.in_flight.contains(&(request.gate.name.clone(), false)));
        runner::looks(std::mem::take(&mut step.requests))
            .into_iter()
            .for_each(|look| self.spawn(context, look, step.status.timeline.clone(), None));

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
        let probes = &context.probes;
        let Some(permit) = self.probe_permit.take().or_else(|| probes.clone().try_acquire_owned().ok()) else {
            self.probe_place.get_or_insert_with(|| probes.clone().acquire_owned().map(Result::ok).boxed());
            return None;
        };
        self.probe_place = None;
        self.probe.1.extend(now, FIRST_PROBE_RETRY, LONGEST_PROBE_RETRY);
        self.spawn(context, std::mem::take(&mut step.probes), None, Some(permit));
        None
    }

    fn spawn(
        &mut self,
        context: &Arc<Context>,
        requests: Vec<Request>,
        timeline: Option<Box<Timeline>>,
        permit: Option<OwnedSemaphorePermit>,
    ) {
        self.in_flight.extend(requests.iter().map(|request| (request.gate.name.clone(), request.is_probe)));
        let context = context.clone();
        self.running.spawn(async move {
            let controller = &context.controller;
            let on_read = |reading: &Reading, began| publish::query(controller, timeline.as_deref(), reading, began);
            let mut reading = Box::pin(controller.runner.read_each(requests, on_read));
            if let Some(_permit) = permit
                && let Ok(readings) = tokio::time::timeout(LONGEST_PROBE_TURN.into(), &mut reading).await
            {
                return readings;
            }
            reading.await
        });
    }
}
