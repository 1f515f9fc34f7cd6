//! The parts of a message that change at every reading while nothing happens.

use std::sync::LazyLock;

use regex::Regex;

use haldane_api::Gate;
use haldane_base::Span;

/// How long a hold may still last.
pub(super) fn hold_limit(left: Span) -> String {
    format!("; hold limit in {}", left.rounded())
}

/// How far a window of this length and this many requests is from a verdict.
pub(super) fn still_needed(gate: &Gate, requests: f64, window: Span) -> String {
    let wanted = f64::from(gate.min_count);
    if requests >= wanted {
        return format!("; {requests:.0} requests are too few to rule out chance");
    }
    let left = Span((window.0 as f64 * (wanted - requests) / requests) as i64).rounded();
    format!("; {:.0} of {wanted} requests, about {left} to go", requests.floor())
}

/// A message without those parts, to tell whether it has news.
pub fn without_countdowns(message: &str) -> String {
    static COUNTDOWN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"hold limit in \w+|\d+ requests are too few|\d+ of \d+ requests, about \w+ to go|has \d+ of its \d+ bad requests left").ok()
    });
    COUNTDOWN.as_ref().map_or(message.into(), |countdown| countdown.replace_all(message, "").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_countdown_is_no_news() {
        let (gate, minute) = (Gate { min_count: 200, ..Gate::default() }, Span::secs(60));
        let pairs = [
            [hold_limit(Span::secs(1790)), hold_limit(Span(900))],
            [still_needed(&gate, 3.0, minute), still_needed(&gate, 150.0, minute)],
            [still_needed(&gate, 210.0, minute), still_needed(&gate, 900.0, minute)],
        ];
        for [earlier, later] in pairs {
            let line =
                |value: &str, countdown: &str| without_countdowns(&format!("p99 is {value}{countdown}; pass 1 of 4"));
            assert!(earlier != later && line("5ms", &earlier) == line("5ms", &later), "{earlier}");
            assert_ne!(line("5ms", &earlier), line("9ms", &earlier));
            assert!(line("5ms", &earlier).ends_with("pass 1 of 4"));
        }
    }
}
