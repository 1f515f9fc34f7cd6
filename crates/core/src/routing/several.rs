//! Several routes of one router, which move together.

use super::{Id, RouteObjects, Router, Wanted};
use crate::plan::Problem;
use haldane_api::{Routing, Sides, Split};

/// A router for each route.
pub struct Several<R>(pub Vec<R>);

impl<R: Router> Router for Several<R> {
    fn objects(&self, routing: &Routing) -> Vec<Id> {
        self.0.iter().flat_map(|one| one.objects(routing)).collect()
    }

    fn check(&self, route_objects: &RouteObjects) -> Result<(), Problem> {
        self.0.iter().try_for_each(|one| one.check(route_objects))
    }

    fn sides(&self, route_objects: &RouteObjects, sides: Option<Sides>) -> Result<Vec<Wanted>, Problem> {
        Ok(self.0.iter().map(|one| one.sides(route_objects, sides)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn split(&self, route_objects: &RouteObjects, split: Option<Split>) -> Result<Vec<Wanted>, Problem> {
        let each = Vec::from_iter(self.0.iter().map(|one| one.split(route_objects, split)));
        let is_any_split = each.iter().any(Result::is_ok);
        // A route that is deleted or leads elsewhere must not keep the weight on the others. `check` tells of it.
        let or_put_back = |(one, wanted): (&R, Result<_, _>)| {
            if wanted.is_err() && is_any_split { one.split(route_objects, None) } else { wanted }
        };
        Ok(self.0.iter().zip(each).map(or_put_back).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The largest, while they differ.
    fn weight(&self, route_objects: &RouteObjects) -> Option<u32> {
        self.0.iter().filter_map(|one| one.weight(route_objects)).max()
    }

    fn refusal(&self, route_objects: &RouteObjects) -> Option<String> {
        self.0.iter().find_map(|one| one.refusal(route_objects))
    }

    fn is_sticky(&self, route_objects: &RouteObjects) -> bool {
        self.0.iter().any(|one| one.is_sticky(route_objects))
    }
}
