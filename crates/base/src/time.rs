//! Instants and durations in whole milliseconds, whose arithmetic saturates and never panics.

use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Milliseconds since the Unix epoch, stored as RFC 3339.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr, JsonSchema,
)]
#[schemars(with = "String", description = "", extend("format" = "date-time"))]
pub struct Time(pub i64);

/// A length of time in milliseconds, stored as `1m30s`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr, JsonSchema,
)]
#[schemars(with = "String", description = "")]
pub struct Span(pub i64);

impl Time {
    /// The latest multiple of `step` that is not after this.
    pub fn floor(self, step: Span) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(step.0.max(1))))
    }

    /// The time without its milliseconds, in RFC 3339.
    pub fn to_the_second(self) -> String {
        self.floor(Span::secs(1)).to_string()
    }

    /// The earliest multiple of `step` that is not before this.
    pub fn ceil(self, step: Span) -> Self {
        (self + (step - Span(1))).floor(step)
    }
}

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0);

    /// A span of this many seconds.
    pub const fn secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    /// The span rounded up to a whole second, for messages.
    pub fn rounded(self) -> Self {
        Self::secs(self.0.saturating_add(999) / 1000)
    }

    /// The span in its largest unit of which it has two, such as `90s`, `7h` or `9d`.
    pub fn roughly(self) -> String {
        let seconds = self.0.max(0) / 1000;
        let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
        let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
        format!("{}{unit}", seconds / size)
    }

    /// The span in seconds.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Duration::from_millis(span.0.try_into().unwrap_or(0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instant = jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX);
        write!(f, "{instant}")
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let cure = |_| format!("`{text}` is no time with a zone: write one such as 2026-12-24T18:00:00+01:00");
        Ok(Self(text.parse::<jiff::Timestamp>().map_err(cure)?.as_millisecond()))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&humantime::format_duration((*self).into()).to_string().replace(' ', ""))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match humantime::parse_duration(text) {
            Ok(duration) => Ok(Self(duration.as_millis().try_into().unwrap_or(i64::MAX))),
            Err(_) if text.parse::<u64>().is_ok() => Err(format!("`{text}` needs a unit: write {text}s or {text}m")),
            Err(_) => Err(format!("`{text}` is not a duration: write one such as 30s, 5m or 1m30s")),
        }
    }
}

/// Implements an operator from what it does to the milliseconds of its left side, and to its right side.
macro_rules! operator {
    ($trait:ident::$method:ident($left:ty, $right:ty) -> $output:ident, $millis:expr) => {
        impl $trait<$right> for $left {
            type Output = $output;

            fn $method(self, right: $right) -> $output {
                let millis: fn(i64, $right) -> i64 = $millis;
                $output(millis(self.0, right))
            }
        }
    };
}

operator!(Add::add(Time, Span) -> Time, |time, span| time.saturating_add(span.0));
operator!(Sub::sub(Time, Span) -> Time, |time, span| time.saturating_sub(span.0));
// A difference is never negative, since clocks step back.
operator!(Sub::sub(Time, Time) -> Span, |time, earlier| time.saturating_sub(earlier.0).max(0));
operator!(Add::add(Span, Span) -> Span, |span, other| span.saturating_add(other.0));
operator!(Sub::sub(Span, Span) -> Span, |span, other| span.saturating_sub(other.0).max(0));
operator!(Mul::mul(Span, u32) -> Span, |span, times| span.saturating_mul(times.into()));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, millis) in [("1m30s", 90_000), ("1m 30s", 90_000), (" 500 ms", 500), ("1.5s", 1500), ("0", 0)] {
            assert_eq!(text.parse(), Ok(Span(millis)), "{text}");
        }
        assert_eq!("30".parse::<Span>().unwrap_err(), "`30` needs a unit: write 30s or 30m");
        assert!("soon".parse::<Span>().unwrap_err().contains("such as 30s"));
    }

    #[test]
    fn what_is_stored_reads_back_the_same() {
        for millis in [0, 1, 60_500, 86_400_000, 40 * 86_400_000 + 7] {
            assert_eq!(Span(millis).to_string().parse(), Ok(Span(millis)));
            assert_eq!(Time(millis).to_string().parse::<Time>().unwrap(), Time(millis));
        }
    }
}
