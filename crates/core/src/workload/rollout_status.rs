//! A Deployment's status, as far as `kubectl rollout status` and deploy tools read it.

use serde_json::{Value, json};

use super::{count, list, text};
use haldane_base::{Span, Time};

/// What the condition `Progressing` says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Unstated,
    Moving,
    Complete,
    Paused,
    /// The only state in which `kubectl rollout status` fails.
    Failed,
    /// Kubernetes could not make the new ReplicaSet.
    Refused,
}

/// The counts and conditions of a Deployment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RolloutStatus {
    /// It describes the latest spec.
    pub is_current: bool,
    pub pods: u32,
    /// The pods that have the Deployment's template.
    pub updated: u32,
    pub ready: u32,
    pub available: u32,
    pub unavailable: u32,
    /// The condition `Available`.
    pub is_available: bool,
    pub progress: Progress,
    /// When `Progressing` was last written. Kubernetes counts `progressDeadlineSeconds` from then.
    pub progress_at: Time,
}

impl Progress {
    /// The condition's status and reason.
    fn words(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Unstated => None,
            Self::Moving => Some(("True", "ReplicaSetUpdated")),
            Self::Complete => Some(("True", "NewReplicaSetAvailable")),
            Self::Paused => Some(("Unknown", "DeploymentPaused")),
            Self::Failed => Some(("False", "ProgressDeadlineExceeded")),
            Self::Refused => Some(("False", "ReplicaSetCreateError")),
        }
    }
}

impl RolloutStatus {
    /// Reads it from a whole Deployment.
    pub fn read(deployment: &Value) -> Self {
        let condition =
            |kind: &str| list(deployment, "/status/conditions").iter().find(|condition| condition["type"] == kind);
        let progress = |condition: &Value| {
            let known = [Progress::Complete, Progress::Paused, Progress::Failed, Progress::Refused];
            let is_it = |progress: &Progress| progress.words().is_some_and(|(_, reason)| condition["reason"] == reason);
            known.into_iter().find(is_it).unwrap_or(Progress::Moving)
        };
        let updated_at =
            condition("Progressing").and_then(|condition| text(condition, "/lastUpdateTime")?.parse().ok());
        Self {
            is_current: count(deployment, "/status/observedGeneration") >= count(deployment, "/metadata/generation"),
            pods: count(deployment, "/status/replicas"),
            updated: count(deployment, "/status/updatedReplicas"),
            ready: count(deployment, "/status/readyReplicas"),
            available: count(deployment, "/status/availableReplicas"),
            unavailable: count(deployment, "/status/unavailableReplicas"),
            is_available: condition("Available").is_some_and(|condition| condition["status"] == "True"),
            progress: condition("Progressing").map_or(Progress::Unstated, progress),
            progress_at: updated_at.unwrap_or_default(),
        }
    }

    /// A strategic merge patch that takes the status of a Deployment at `generation` from `before` to this.
    pub fn patch(&self, before: &Self, generation: i64, message: &str, now: Time) -> Value {
        let now = now.floor(Span::secs(1));
        let condition = |kind: &str, (status, reason): (&str, &str), message: &str, has_turned: bool| {
            let mut condition =
                json!({"type": kind, "status": status, "reason": reason, "message": message, "lastUpdateTime": now});
            if has_turned {
                condition["lastTransitionTime"] = json!(now);
            }
            condition
        };
        let has_turned = self.progress.words().map(|words| words.0) != before.progress.words().map(|words| words.0);
        let mut conditions =
            Vec::from_iter(self.progress.words().map(|words| condition("Progressing", words, message, has_turned)));
        if self.is_available != before.is_available {
            conditions.push(match self.is_available {
                true => condition("Available", ("True", "MinimumReplicasAvailable"), "Enough pods are available", true),
                false => {
                    condition("Available", ("False", "MinimumReplicasUnavailable"), "Too few pods are available", true)
                }
            });
        }
        json!({"status": {
            "observedGeneration": generation,
            "replicas": self.pods,
            "updatedReplicas": self.updated,
            "readyReplicas": self.ready,
            "availableReplicas": self.available,
            "unavailableReplicas": self.unavailable,
            "conditions": conditions,
        }})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back() {
        let now = Time(1_767_225_600_000);
        for progress in [Progress::Moving, Progress::Complete, Progress::Paused, Progress::Failed, Progress::Refused] {
            let status = RolloutStatus {
                is_current: true,
                pods: 5,
                updated: 2,
                ready: 4,
                available: 3,
                unavailable: 1,
                is_available: true,
                progress,
                progress_at: now,
            };
            let mut deployment = status.patch(&RolloutStatus::default(), 7, "why", now + Span(900));
            deployment["metadata"] = json!({"generation": 7});
            assert_eq!(RolloutStatus::read(&deployment), status);
        }
    }
}
