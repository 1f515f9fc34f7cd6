//! The Jobs, Services and preview pods of checks. A Job that calls a version fails if that version is bad.

use std::collections::BTreeMap;

use crate::cluster::NEVER;
use haldane_api::When;
use haldane_base::{Span, Time};
use haldane_core::rollout::checks::{CheckPod, Job, Objects};

/// How long a Job runs once its pod has started.
pub const RUN_TIME: Span = Span::secs(20);
/// The requests a second that each Job of a check `Throughout` sends to the canary.
pub const LOAD: f64 = 20.0;

/// What every Job does from now on, whatever it calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum JobFault {
    #[default]
    None,
    #[cfg(test)]
    Fails,
    #[cfg(test)]
    Hangs,
    #[cfg(test)]
    IsNotPulled,
    #[cfg(test)]
    IsRefused,
}

/// One Job, with all that will become of it.
#[derive(Clone, Debug)]
pub struct SimulatedJob {
    pub when: When,
    pub starts_at: Time,
    pub ends_at: Time,
    pub passes: bool,
}

/// All that exists for a Canary's checks.
#[derive(Default)]
pub struct Jobs {
    pub fault: JobFault,
    /// Why nothing can be listed, if that is so.
    pub listing_fault: Option<String>,
    pub jobs: BTreeMap<String, SimulatedJob>,
    /// Why each Job that could not be made was refused.
    pub refusals: BTreeMap<String, String>,
    /// Each Service, with the time at which its preview pod's containers are ready, if it has one.
    pub services: BTreeMap<String, Option<Time>>,
}

impl Jobs {
    /// Makes a Job, unless it exists or is refused. Gives whether it exists. Kubernetes ends it at `deadline`.
    pub fn make(&mut self, name: &str, job: SimulatedJob, deadline: Time) -> bool {
        let job = match self.fault {
            JobFault::None => job,
            #[cfg(test)]
            JobFault::Fails => SimulatedJob { passes: false, ..job },
            #[cfg(test)]
            JobFault::Hangs => SimulatedJob { ends_at: NEVER, ..job },
            #[cfg(test)]
            JobFault::IsNotPulled => SimulatedJob { starts_at: NEVER, ends_at: NEVER, ..job },
            #[cfg(test)]
            JobFault::IsRefused => {
                self.refusals.insert(name.into(), "a quota is full".into());
                return self.jobs.contains_key(name);
            }
        };
        let (passes, ends_at) = (job.passes && job.ends_at <= deadline, job.ends_at.min(deadline));
        self.jobs.entry(name.into()).or_insert(SimulatedJob { passes, ends_at, ..job });
        true
    }

    /// The next time at which any of it changes.
    pub fn next_event(&self, now: Time) -> Option<Time> {
        let of_jobs = self.jobs.values().flat_map(|job| [job.starts_at, job.ends_at]);
        of_jobs.chain(self.services.values().flatten().copied()).filter(|time| *time > now && *time < NEVER).min()
    }

    /// The requests a second that the canary gets from checks.
    pub fn load(&self) -> f64 {
        LOAD * self.jobs.values().filter(|job| job.when == When::Throughout && job.starts_at < NEVER).count() as f64
    }

    /// The objects as a watch shows them.
    pub fn objects(&self, now: Time) -> Objects {
        let job = |(name, job): (&String, &SimulatedJob)| {
            let ending = if job.passes { Ok(()) } else { Err("its Job failed".into()) };
            (
                name.clone(),
                Job {
                    when: job.when,
                    ending: (job.ends_at <= now).then_some(ending),
                    has_stopped: job.ends_at <= now,
                    is_suspended: false,
                },
            )
        };
        let pod = |owner: &String, since: Time| {
            let (has_run, trouble) = (since <= now, (since == NEVER).then(|| "a container does not start".into()));
            (
                owner.clone(),
                CheckPod {
                    owner: owner.clone(),
                    has_run,
                    are_containers_ready: has_run,
                    trouble,
                    ..CheckPod::default()
                },
            )
        };
        let previews = self.services.iter().filter_map(|(name, ready_at)| Some(pod(name, (*ready_at)?)));
        Objects {
            jobs: self.jobs.iter().map(job).collect(),
            services: self.services.keys().cloned().collect(),
            pods: self.jobs.iter().map(|(name, job)| pod(name, job.starts_at)).chain(previews).collect(),
        }
    }
}
