//! Restores from a backup, which bring the Canary and its target back first, and the rest in any order.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::stage::{HOUR, Stage};
use crate::Behaviour;
use haldane_api::{Reason, State};
use haldane_base::Span;

/// A stage whose stable is this revision, and is the only version that works.
fn with_stable_at(revision: u32, has_spec_replicas: bool) -> Stage {
    let mut stage = Stage::new(10, 2, Behaviour::Good, json!({"phases": [{"percent": 50, "minDuration": "5m"}]}));
    stage.world.replicas = has_spec_replicas.then_some(10);
    for _ in 1..revision {
        stage.world.deploy(Behaviour::Good);
        stage.pass(HOUR);
    }
    stage
}

#[test]
fn a_restore_at_any_moment_and_in_any_order_ends_on_the_version_that_was_stable() {
    for seed in 0..200 {
        let rng = &mut Rng::seed_from_u64(seed);
        // With this number, a target that is adopted before the revisions are back takes none of their names.
        let mut stage = with_stable_at(3, rng.random_bool(0.5));
        let proven = stage.status().stable.clone().unwrap().hash;
        stage.world.deploy(Behaviour::Errors);
        stage.pass(Span::secs(*[20, 100, 190, 3600].choose(rng).unwrap()));

        let world = &mut stage.world;
        let mut backup = Vec::from_iter(world.cluster.deployments.split_off(&1));
        backup.shuffle(rng);
        (world.status, world.runs) = Default::default();
        if rng.random_bool(0.5) {
            world.archive.retain(|number, _| *number > 2);
        } else {
            world.archive.clear();
        }
        for (number, live) in backup {
            stage.pass_unaudited(Span::secs(*[0, 3, 600].choose(rng).unwrap()));
            stage.world.cluster.deployments.entry(number).or_insert(live);
        }
        stage.pass_unaudited(HOUR);
        let (stable, case) = (stage.status().stable.clone(), format!("seed {seed}: {}", stage.status().message));
        assert_eq!((stable.map(|stable| stable.hash), stage.available()), (Some(proven), 10), "{case}");
    }
}

#[test]
fn a_target_that_was_adopted_under_stables_number_proves_nothing() {
    for has_spec_replicas in [false, true] {
        let mut stage = with_stable_at(1, has_spec_replicas);
        stage.world.deploy(Behaviour::Good);
        stage.until_says(State::Progressing, Reason::MinDuration);
        let world = &mut stage.world;
        let [_, canary] = [1, 2].map(|number| world.cluster.deployments.remove(&number).unwrap());
        (world.status, world.archive, world.runs) = Default::default();
        stage.pass_unaudited(HOUR);
        stage.world.cluster.deployments.insert(2, canary);
        stage.pass_unaudited(HOUR);
        assert_eq!((stage.status().reason, stage.status().stable.as_ref()), (Some(Reason::StableLost), None));
        assert_eq!(stage.pods(), [(1, 10), (2, 5)][usize::from(!has_spec_replicas)..]);
    }
}
