//! The watches on what exists for one Canary's checks. They run only while its status says that anything may.

use std::sync::Arc;

use super::labelled::LabelledWatch;
use crate::controller::client::{JOB, Key, POD, SERVICE};
use crate::controller::context::Context;
use haldane_base::names::CHECK_LABEL;
use haldane_core::rollout::checks::{CheckPod, Job, Listing, Objects};
use haldane_core::workload::{job, pod};

/// Dropping it ends the watches.
pub struct CheckWatch {
    jobs: LabelledWatch<Job>,
    services: LabelledWatch<()>,
    pods: LabelledWatch<CheckPod>,
}

impl CheckWatch {
    /// Starts them.
    pub fn start(context: &Arc<Context>, canary: &Key) -> Self {
        let labels = || format!("{CHECK_LABEL}={}", canary.name);
        Self {
            jobs: LabelledWatch::start(context, canary, JOB, labels(), Box::new(job::read)),
            services: LabelledWatch::start(context, canary, SERVICE, labels(), Box::new(|_| Some(()))),
            pods: LabelledWatch::start(context, canary, POD, labels(), Box::new(pod::read_for_check)),
        }
    }

    /// The objects as they were last seen.
    pub fn listing(&self) -> Listing {
        match (self.jobs.listed(), self.services.listed(), self.pods.listed()) {
            (Some(Ok(jobs)), Some(Ok(services)), Some(Ok(pods))) => {
                Listing::Listed(Objects { jobs, services: services.into_keys().collect(), pods })
            }
            (Some(Err(failure)), ..) | (_, Some(Err(failure)), _) | (.., Some(Err(failure))) => {
                Listing::Failed(failure.to_string())
            }
            _ => Listing::Unlisted,
        }
    }
}
