//! What a provider checks its fields with, as a metric is planned.

mod connection;
mod fields;
mod reach;

use std::collections::BTreeSet;

pub use connection::{Connection, is_reserved_header};
pub use fields::{Arg, Args, Fields, MAX_DURATION};
pub use reach::{AddressError, Reach, parse_address, plain_address};

use super::{Common, Gate, SecretRef};
use haldane_base::{Fault, Scalar, Span, Time, fault, names};

/// The default `lag` of the providers whose points arrive late.
const USUAL_LAG: Span = Span::secs(60);

/// What `haldane lint` knows of one query.
#[derive(Default)]
pub struct Facts {
    /// Each metric's name with each label that it requires, and with "".
    pub filters: BTreeSet<(String, String)>,
    /// What follows a label's name in a filter that takes any value.
    pub any_value: &'static str,
    /// The first range that is not `{{ window }}`.
    pub fixed_range: Option<Span>,
    pub has_quantile: bool,
    /// It reads only the newest sample of its series.
    pub is_instant: bool,
    /// A label's regular expression that was meant as a list or a range of codes, and what to write.
    pub misread_codes: Option<(String, String)>,
}

impl Facts {
    /// The window that lint renders queries for. No one writes it by hand, so it can only be `{{ window }}`.
    pub const WINDOW: Span = Span(61_237);
}

impl Fields<'_> {
    /// Sets the windows of a provider that counts in buckets. They are whole buckets, unless `window` fixes their length.
    pub fn set_window(&self, gate: &mut Gate, bucket: Span, [window, lag]: [&Option<Scalar>; 2]) -> Result<(), Fault> {
        gate.lag = self.duration("lag", lag, Span::ZERO)?.unwrap_or(USUAL_LAG);
        let intervals = window.as_ref().and_then(|Scalar(text)| text.trim().strip_suffix("intervals"));
        gate.lookback = match self.count("window", &intervals.map(Scalar::from))? {
            Some(count) => Some((gate.interval * count).clamp(Span::secs(1), MAX_DURATION)),
            None => self.duration("window", window, Span::secs(1))?,
        };
        if gate.lookback.is_none() {
            (gate.bucket, gate.interval) = (bucket, Span((Time(0) + gate.interval).ceil(bucket).0));
        }
        Ok(())
    }

    /// Checks that a metric is written in exactly one way, or in none if `is_optional`.
    /// `shorthands` are the provider's own ways, each with whether it is set.
    pub fn check_form(&self, common: Common, shorthands: &[(&str, bool)], is_optional: bool) -> Result<(), Fault> {
        let (Common { query, bad, total, .. }, set) = (&common, shorthands.iter().filter(|(_, set)| *set).count());
        if self.has_conditions && (bad.is_some() || total.is_some() || set > 0) {
            let cure = "a condition reads the result of a `query`: use that alone, or set min or max";
            return Err(fault(&self.path, cure));
        }
        if !is_optional && query.iter().chain(*bad).count() + set != 1 {
            let others: String = shorthands.iter().flat_map(|(name, _)| [", ", name]).collect();
            return Err(fault(&self.path, format!("set exactly one of query{others} and bad (with total)")));
        }
        let is_misnamed = common.secret_ref.as_ref().is_some_and(|SecretRef { name }| !names::is_name(name));
        self.refuse_first([
            ("total", bad.is_some() && total.is_none(), "`bad` needs it: add one that counts all requests"),
            ("secretRef.name", is_misnamed, "write a Secret's name; it takes no arguments"),
        ])
    }
}
