//! One of a Canary's windows. It is open whenever a clock on the wall in its zone shows one of its times.

use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use haldane_base::{Fault, Span, Time, fault};

const DAY_NAMES: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTE: i64 = 60_000;
const DAY: i64 = 24 * 60 * MINUTE;
/// The place in `DAY_NAMES` of 1 January 1970.
const FIRST_DAY: i64 = 3;

/// A window, parsed.
#[derive(Clone, Debug)]
pub struct Window {
    /// Whether it opens on each day, from Monday.
    days: [bool; 7],
    /// When it opens and for how long, in milliseconds of the clock on the wall.
    from: i64,
    length: i64,
    zone: TimeZone,
}

impl Window {
    /// `field` is the path of the window as it was written.
    pub fn parse(written: &haldane_api::Window, field: &str) -> Result<Self, Fault> {
        let wrong = |name: &str, cure: String| fault(&format!("{field}.{name}"), cure);
        let time = |name, text: &str| {
            let cure = format!("`{text}` is no time of day: write one such as \"09:00\" or \"16:30\", in quotes");
            time_of_day(text).ok_or_else(|| wrong(name, cure))
        };
        let (from, to) = (time("from", &written.from.0)?, time("to", &written.to.0)?);
        if from == DAY {
            return Err(wrong("from", "24:00 is on the next day: write \"00:00\"".into()));
        }
        if from == to {
            return Err(wrong("to", "it is the same as from: for a whole day, write \"00:00\" to \"24:00\"".into()));
        }
        let days = written.days.as_ref().map_or(Ok([true; 7]), |text| {
            let cure = format!("`{}` is no list of days: write one such as Mon-Thu or Mon,Wed,Fri", text.0);
            days(&text.0).ok_or_else(|| wrong("days", cure))
        })?;
        let name = written.time_zone.as_deref().map_or("UTC", str::trim);
        let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
        let cure = || format!("`{name}` is no time zone: write its IANA name, such as Europe/Berlin or UTC");
        let zone = zone.ok_or_else(|| wrong("timeZone", cure()))?;
        Ok(Self { days, from, length: if to > from { to - from } else { to + DAY - from }, zone })
    }

    /// Whether it is open at this time.
    pub fn is_open(&self, time: Time) -> bool {
        let since_an_opening = self.wall_clock(time).saturating_sub(self.from);
        let day = (since_an_opening.div_euclid(DAY) + FIRST_DAY).rem_euclid(7);
        self.days[day as usize] && since_an_opening.rem_euclid(DAY) < self.length
    }

    /// The first time after this one at which it may open or shut: the clock shows `from` or `to`, or is changed.
    pub fn next_edge(&self, time: Time) -> Time {
        let clock = self.wall_clock(time);
        let until = |edge: i64| Span(DAY - clock.saturating_sub(edge).rem_euclid(DAY));
        let edge = time + until(self.from).min(until(self.from + self.length));
        let change =
            self.zone.following(timestamp(time)).next().map(|change| Time(change.timestamp().as_millisecond()));
        change.filter(|change| *change > time).map_or(edge, |change| change.min(edge))
    }

    /// This time as the window's author would read it.
    pub fn show(&self, time: Time) -> String {
        timestamp(time).to_zoned(self.zone.clone()).strftime("%a %Y-%m-%d %H:%M %Q").to_string()
    }

    fn wall_clock(&self, time: Time) -> i64 {
        (time + Span::secs(self.zone.to_offset(timestamp(time)).seconds().into())).0
    }
}

fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.0).unwrap_or(Timestamp::MAX)
}

/// The milliseconds from midnight to a time such as `9:00`.
fn time_of_day(text: &str) -> Option<i64> {
    let (hours, minutes) = text.trim().split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?);
    Some((i64::from(hours) * 60 + i64::from(minutes)) * MINUTE).filter(|time| *time <= DAY)
}

/// Names and ranges of days, between commas or in a YAML list. A range may pass the end of the week.
fn days(text: &str) -> Option<[bool; 7]> {
    let day = |name: &str| {
        let name = name.trim().to_lowercase();
        DAY_NAMES.iter().position(|whole| name.len() >= 3 && whole.starts_with(&name))
    };
    let mut days = [false; 7];
    for range in serde_json::from_str::<Vec<String>>(text).map_or(text.into(), |list| list.join(",")).split(',') {
        let (first, last) = range.split_once(['-', '–']).unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        for later in 0..=(last + 7 - first) % 7 {
            days[(first + later) % 7] = true;
        }
    }
    Some(days)
}
