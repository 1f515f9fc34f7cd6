//! Bounds as people write them, and values as people read them.

use crate::api::{Gate, Unit};

/// Reads `99.9%`, `500ms` or `0.5` as a ratio, seconds or a plain number.
pub fn parse(text: &str) -> Result<(f64, Unit), String> {
    let text = text.trim();
    let parsed = if let Some(percent) = text.strip_suffix('%') {
        // Dividing by 100 would give 0.9990000000000001, and a bound is inclusive.
        format!("{}e-2", percent.trim_end()).parse().ok().map(|ratio| (ratio, Unit::Percent))
    } else if let Ok(number) = text.parse() {
        Some((number, Unit::Number))
    } else {
        humantime::parse_duration(text).ok().map(|time| (time.as_nanos() as f64 / 1e9, Unit::Seconds))
    };
    parsed.filter(|(value, _): &(f64, Unit)| value.is_finite()).ok_or_else(|| {
        let hint = if text.contains(',') { ", with a point for decimals and no commas" } else { "" };
        format!("`{text}` is not a value: write one such as 99.5%, 500ms or 0.25{hint}")
    })
}

pub fn show(unit: Unit, value: f64) -> String {
    // Rounding must not make a service with errors look perfect.
    show_apart(unit, value, if unit == Unit::Percent { 1.0 } else { 0.0 })
}

/// With as many digits as it takes not to look like `other`.
pub fn show_apart(unit: Unit, value: f64, other: f64) -> String {
    let apart = |&digits: &i32| value == other || with_digits(unit, value, digits) != with_digits(unit, other, digits);
    with_digits(unit, value, (3..12).find(apart).unwrap_or(12))
}

/// A bound keeps every digit that was written.
pub fn show_exact(unit: Unit, value: f64) -> String {
    with_digits(unit, value, 10)
}

pub fn show_bound(gate: &Gate) -> String {
    if let Some(conditions) = &gate.conditions {
        let fails = conditions.fail_if.as_ref().map(|condition| format!("not {condition}"));
        return conditions.pass_if.iter().cloned().chain(fails).collect::<Vec<_>>().join(", and ");
    }
    let show = |value| show_exact(gate.unit, value);
    let bound = match (gate.min, gate.max) {
        (Some(min), Some(max)) => format!("{} to {}", show(min), show(max)),
        (Some(min), None) => format!("at least {}", show(min)),
        (None, max) => format!("at most {}", show(max.unwrap_or(f64::INFINITY))),
    };
    let margin = gate.versus_stable.map(|margin| format!(", within {} of stable", show_exact(Unit::Percent, margin)));
    format!("{bound}{}{}", margin.unwrap_or_default(), if gate.judge.is_some() { ", judged" } else { "" })
}

fn with_digits(unit: Unit, value: f64, digits: i32) -> String {
    let (scaled, suffix) = match unit {
        Unit::Percent => (value * 100.0, "%"),
        Unit::Seconds if value.abs() < 1.0 => (value * 1000.0, "ms"),
        Unit::Seconds => (value, "s"),
        Unit::Number => (value, ""),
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
            ("-3", -3.0, Unit::Number),
            ("1e3", 1000.0, Unit::Number),
        ];
        for (text, value, unit) in cases {
            assert_eq!(parse(text), Ok((value, unit)), "{text}");
        }
        for text in ["", "%", "NaN", "inf", "1e999", "99,5%", "fast", "{\"a\":1}"] {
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
        assert_eq!(show(Unit::Number, 1200.0), "1200");
        assert_eq!(show_exact(Unit::Percent, 0.9995), "99.95%");
    }
}
