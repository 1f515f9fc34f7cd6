//! Waits that grow while something keeps failing.

use haldane_base::{Span, Time};

/// When something that has failed may be tried again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    pub until: Time,
    wait: Span,
}

impl Backoff {
    /// One that waits until then, and has not failed yet.
    pub fn until(time: Time) -> Self {
        Self { until: time, wait: Span::ZERO }
    }

    /// Doubles the wait, from `first` up to `longest`.
    pub fn extend(&mut self, now: Time, first: Span, longest: Span) {
        self.wait = (self.wait * 2).clamp(first, longest);
        self.until = now + self.wait;
    }
}
