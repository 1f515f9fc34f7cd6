//! Bounds as people write them, and values as people read them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// From this many, a bare `m` is surely Kubernetes' thousandths or a slip for `ms`, and not minutes.
const IMPLAUSIBLE_MINUTES: f64 = 100.0;
const DECIMAL_PREFIXES: [&str; 4] = ["k", "M", "G", "T"];
const BINARY_PREFIXES: [&str; 4] = ["Ki", "Mi", "Gi", "Ti"];

/// What kind of quantity a value is, which decides how it is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Unit {
    #[default]
    Number,
    Percent,
    Seconds,
    Bytes,
}

/// Why a text is not a quantity.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{}", minutes_or_thousandths(*.0))]
    BareMinutes(f64),
    #[error("`{0}` is not a value: write one such as 99.5%, 500ms, 512Mi or 0.25")]
    Malformed(String),
    #[error("{}, with a point for decimals and no commas", Self::Malformed(.0.clone()))]
    Comma(String),
}

/// Reads `99.9%`, `500ms`, `512Mi` or `0.5` as a ratio, seconds, bytes or a plain number.
pub fn parse(text: &str) -> Result<(f64, Unit), Error> {
    let text = text.trim();
    if let Some(number) = bare_minutes(text).filter(|&number| number >= IMPLAUSIBLE_MINUTES) {
        return Err(Error::BareMinutes(number));
    }
    let parsed = if let Some(percent) = text.strip_suffix('%') {
        // Dividing by 100 would give 0.9990000000000001, and a bound is inclusive.
        format!("{}e-2", percent.trim_end()).parse().ok().map(|ratio| (ratio, Unit::Percent))
    } else if let Ok(number) = text.parse() {
        Some((number, Unit::Number))
    } else {
        let duration =
            || humantime::parse_duration(text).ok().map(|time| (time.as_nanos() as f64 / 1e9, Unit::Seconds));
        with_prefix(text).or_else(duration)
    };
    let error = if text.contains(',') { Error::Comma } else { Error::Malformed };
    parsed.filter(|(value, _): &(f64, Unit)| value.is_finite()).ok_or_else(|| error(text.into()))
}

/// Reads Kubernetes' `512M` and `512Mi`, with or without a `B`.
fn with_prefix(text: &str) -> Option<(f64, Unit)> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let (number, prefix): (f64, _) = (number.trim_end().parse().ok()?, suffix.strip_suffix('B').unwrap_or(suffix));
    let power =
        |prefixes: [&str; 4], prefix| prefixes.iter().position(|known| *known == prefix).map(|at| at as i32 + 1);
    match power(BINARY_PREFIXES, prefix) {
        Some(power) => Some((number * 1024_f64.powi(power), Unit::Bytes)),
        None => {
            let power =
                power(DECIMAL_PREFIXES, if prefix == "K" { "k" } else { prefix }).or((suffix == "B").then_some(0))?;
            Some((number * 1000_f64.powi(power), if prefix == suffix { Unit::Number } else { Unit::Bytes }))
        }
    }
}

/// The number in `5m`, which Kubernetes reads as thousandths.
pub fn bare_minutes(text: &str) -> Option<f64> {
    text.trim().strip_suffix('m')?.trim_end().parse().ok().filter(|number: &f64| number.is_finite())
}

/// The cure for a value such as `500m`, which may mean minutes, milliseconds or thousandths.
pub fn minutes_or_thousandths(number: f64) -> String {
    let thousandths = show_exact(Unit::Number, number / 1000.0);
    format!(
        "`{number}m` is {number} minutes: write {number}ms, {thousandths} for thousandths, or {number}min if that is meant"
    )
}

/// A value in about three digits, such as `97.1%` or `4.95ms`.
pub fn show(unit: Unit, value: f64) -> String {
    // Rounding must not make a service with errors look perfect.
    show_apart(unit, value, if unit == Unit::Percent { 1.0 } else { 0.0 })
}

/// A value with as many digits as it takes not to look like `other`.
pub fn show_apart(unit: Unit, value: f64, other: f64) -> String {
    let apart = |&digits: &i32| value == other || with_digits(unit, value, digits) != with_digits(unit, other, digits);
    with_digits(unit, value, (3..12).find(apart).unwrap_or(12))
}

/// A value with every digit that was written, as for a bound.
pub fn show_exact(unit: Unit, value: f64) -> String {
    with_digits(unit, value, 10)
}

fn with_digits(unit: Unit, value: f64, digits: i32) -> String {
    let (scaled, suffix) = match unit {
        Unit::Percent => (value * 100.0, "%"),
        Unit::Seconds if value.abs() < 1.0 => (value * 1000.0, "ms"),
        Unit::Seconds => (value, "s"),
        Unit::Number => (value, ""),
        Unit::Bytes => {
            let sizes = (1..).map(|power| 1024_f64.powi(power)).zip(BINARY_PREFIXES);
            let (size, prefix) = sizes.filter(|(size, _)| value.abs() >= *size).last().unwrap_or((1.0, "B"));
            (value / size, prefix)
        }
    };
    let magnitude = if scaled == 0.0 { 0 } else { scaled.abs().log10().floor().clamp(-99.0, 99.0) as i32 };
    if magnitude.abs() > 14 {
        return format!("{scaled:.3e}{suffix}");
    }
    let decimals = usize::try_from(digits - 1 - magnitude).unwrap_or(0);
    let text = format!("{scaled:.decimals$}");
    let text = if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
    format!("{text}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_exact_ratios_and_seconds() {
        let cases = [
            ("99.9%", 0.999, Unit::Percent),
            (" 99 % ", 0.99, Unit::Percent),
            ("99\u{a0}%", 0.99, Unit::Percent),
            ("500ms", 0.5, Unit::Seconds),
            ("1.1 s", 1.1, Unit::Seconds),
            ("1m30s", 90.0, Unit::Seconds),
            ("99m", 5940.0, Unit::Seconds),
            ("500min", 30_000.0, Unit::Seconds),
            ("512M", 512e6, Unit::Number),
            ("1.5 k", 1500.0, Unit::Number),
            ("512Mi", 536_870_912.0, Unit::Bytes),
            ("1 GiB", 1_073_741_824.0, Unit::Bytes),
            ("2MB", 2e6, Unit::Bytes),
            ("-3", -3.0, Unit::Number),
            ("1e3", 1000.0, Unit::Number),
        ];
        for (text, value, unit) in cases {
            assert_eq!(parse(text), Ok((value, unit)), "{text}");
        }
        for text in ["", "%", "NaN", "inf", "1e999", "99,5%", "100m", "500 m", "1e308Ti", "Mi", "fast", "{\"a\":1}"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_shown_value_never_looks_like_the_bound_that_it_missed() {
        assert_eq!(show(Unit::Percent, 0.97123), "97.1%");
        assert_eq!(show(Unit::Percent, 0.99996), "99.996%");
        assert_eq!(show_apart(Unit::Percent, 0.98996, 0.99), "98.996%");
        assert_eq!(show(Unit::Seconds, 0.004951), "4.95ms");
        assert_eq!(show(Unit::Seconds, 2.5), "2.5s");
        assert_eq!(show(Unit::Bytes, 536_870_912.0), "512Mi");
        assert_eq!(show(Unit::Number, 1200.0), "1200");
        assert_eq!(show_exact(Unit::Percent, 0.9995), "99.95%");
    }
}
