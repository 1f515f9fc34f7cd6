//! A number of requests, and how many of them were bad.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// More requests than any service has, and few enough to add up.
pub const MOST_REQUESTS: f64 = 1e15;

/// One side's bad requests, and all its requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    /// The failed or slow requests.
    pub bad: f64,
    /// All requests.
    pub total: f64,
}

impl Counts {
    /// The counts that a provider gave, within what a service could have. None if either is not a number.
    pub fn checked(bad: f64, total: f64) -> Option<Self> {
        let all = total.clamp(0.0, MOST_REQUESTS);
        (bad.is_finite() && total.is_finite()).then(|| Self { bad: bad.clamp(0.0, all), total: all })
    }

    /// The bad share of the requests, or 0 if there are none.
    pub fn share(self) -> f64 {
        if self.total > 0.0 { self.bad / self.total } else { 0.0 }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        (self.bad, self.total) = (self.bad + more.bad, self.total + more.total);
    }
}
