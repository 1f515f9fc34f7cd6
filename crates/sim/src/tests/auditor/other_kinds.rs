//! Checks which pods of a StatefulSet are made, stopped and read, and where Knative sends requests.

use std::collections::BTreeMap;

use super::Auditor;
use crate::world::World;
use haldane_api::{Activity, TargetKind};
use haldane_base::Time;
use haldane_core::analysis::Workload;
use haldane_core::rollout::Step;

/// What the auditor knows of a target that is no Deployment.
#[derive(Default)]
pub struct OtherKindRecord {
    /// Each ordinal's pods, oldest first, with when each was made and its version.
    lives: BTreeMap<u32, Vec<(Time, String)>>,
    /// The versions that have been on trial, each with the time at which it last was.
    tried: BTreeMap<String, Time>,
    most_replicas: u32,
    /// When a pod was last stopped.
    replicas_at_stop: u32,
    /// The largest phase that any release has come to.
    most_percent: u32,
}

/// A write that was decided while a version was on trial may take effect this much later.
fn grace(world: &World) -> haldane_base::Span {
    world.weather.lag * 4 + haldane_base::Span::secs(120)
}

impl Auditor {
    /// Whether a version may be given a pod or a request. One whose trial has just ended may, while the controller
    /// cannot write.
    fn may_serve(&self, world: &World, hash: &str) -> bool {
        let status = &world.status;
        let is_on_trial = status.activity == Activity::Releasing && status.canary.iter().any(|it| it.hash == hash);
        let is_in_flight = self.other_kind.tried.get(hash).is_some_and(|at| world.now < *at + grace(world));
        is_on_trial || is_in_flight || self.proven.contains(hash) || !status.guarded || status.stable.is_none()
    }

    pub(super) fn follow_other_kind(&mut self, world: &World, step: &Step) {
        let on_trial = world.status.canary.iter().filter(|_| world.status.activity == Activity::Releasing);
        self.other_kind.tried.extend(on_trial.map(|canary| (canary.hash.clone(), world.now)));
        let phase =
            step.status.plan.as_ref().zip(step.status.phase).map(|(plan, number)| plan.phases[number as usize - 1]);
        self.other_kind.most_percent = self.other_kind.most_percent.max(phase.map_or(0, |phase| phase.percent));
        self.other_kind.most_replicas = self.other_kind.most_replicas.max(world.target.replicas);
        let counted = step.requests.iter().filter(|request| !request.is_probe);
        for request in counted.filter(|_| world.kind() == TargetKind::StatefulSet) {
            let sides = [
                (&step.status.canary, Some(&request.subject.canary)),
                (&step.status.stable, request.subject.stable.as_ref()),
            ];
            for (side, workload) in sides.into_iter().filter_map(|(side, workload)| side.as_ref().zip(workload)) {
                self.check_ordinals(workload, &side.hash, request.window.start, request.window.end);
            }
        }
    }

    /// No ordinal that a query selects had a pod of another version in its window.
    fn check_ordinals(&mut self, workload: &Workload, hash: &str, from: Time, to: Time) {
        let listed = workload.pods.rsplit('(').next().unwrap_or_default().trim_end_matches(')');
        for ordinal in listed.split('|').map(|digits| digits.parse::<u32>().unwrap()) {
            let lives = self.other_kind.lives.get(&ordinal).cloned().unwrap_or_default();
            let first = lives.iter().rposition(|(made_at, _)| *made_at <= from).unwrap_or(0);
            let is_own = lives[first..].iter().all(|(made_at, version)| version == hash || *made_at > to);
            self.check(is_own, || {
                format!("evidence: the pod {ordinal} is read as {hash} from {from}, and was {lives:?}")
            });
        }
    }

    pub(super) fn check_new_pod(&mut self, world: &World, ordinal: u32) {
        let set = &world.stateful_set;
        let hash = &set.versions[&set.pods[&ordinal].revision_name];
        self.check(self.may_serve(world, hash), || {
            format!("evidence: the pod {ordinal} was made with the version {hash}")
        });
        self.check_share_of_pods(world, hash);
        let lives = self.other_kind.lives.entry(ordinal).or_insert_with(|| {
            match ordinal < set.start + world.setting.replicas {
                true => vec![(Time(0), "0".into())],
                false => Vec::new(),
            }
        });
        lives.push((world.now, hash.clone()));
    }

    /// A version on trial gets no more pods than its phase has, but for those of a scale-up while the partition is low.
    fn check_share_of_pods(&mut self, world: &World, hash: &str) {
        let (set, status, record) = (&world.stateful_set, &world.status, &self.other_kind);
        let is_gated = status.release.as_ref().is_some_and(|release| !release.skip_all) && !self.proven.contains(hash);
        let known = set.pods.range(..set.start + record.replicas_at_stop).map(|(_, pod)| pod);
        let pods = known.filter(|pod| set.versions[&pod.revision_name] == hash).count() as u32;
        let most = (record.most_replicas * record.most_percent).div_ceil(100);
        self.check(!is_gated || pods <= most, || format!("evidence: the version {hash} has {pods} pods, over {most}"));
    }

    /// A pod that serves is stopped only while all the others are available, but in an `abort --now`.
    pub(super) fn check_stop(&mut self, world: &World, ordinal: u32) {
        let (set, status) = (&world.stateful_set, &world.status);
        self.other_kind.replicas_at_stop = world.target.replicas;
        let is_forced = status.rollback.as_ref().is_some_and(|rollback| rollback.now);
        if is_forced || !status.guarded || !set.pods[&ordinal].is_ready(world.now) || self.pods_dropped_out {
            return;
        }
        let available =
            set.pods.values().filter(|pod| pod.is_ready(world.now - world.weather.min_ready)).count() as u32;
        self.check(available >= world.target.replicas, || {
            format!("floor: the pod {ordinal} was stopped with {available} of {} available", world.target.replicas)
        });
    }

    pub(super) fn check_route(&mut self, world: &World) {
        let knative = &world.knative;
        let all: u32 = knative.routed.iter().map(|share| share.percent).sum();
        self.check(all == 100, || format!("floor: {all}% of the requests are routed"));
        for revision in knative.revisions.iter().filter(|revision| knative.percent(&revision.name) > 0) {
            self.check(self.may_serve(world, &revision.hash), || {
                format!("evidence: {} was given requests", revision.name)
            });
        }
    }
}
