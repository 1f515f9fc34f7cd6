use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

fn at(text: &str) -> Time {
    text.parse().unwrap()
}

fn windows(written: Value) -> Result<Vec<Window>, Fault> {
    parse_windows(&serde_json::from_value::<Vec<_>>(written).unwrap())
}

fn berlin(days: &str, from: &str, to: &str) -> Value {
    json!({"days": days, "from": from, "to": to, "timeZone": "Europe/Berlin"})
}

fn freeze(name: &str, from: Option<&str>, until: Option<&str>) -> Freeze {
    Freeze { name: name.into(), from: from.map(at), until: until.map(at), note: None }
}

/// The times at which it opens and shuts within two days of `start`, at which it is shut, found by being woken alone.
fn changes(written: Value, start: &str) -> Vec<String> {
    let (hours, start) = (Hours { windows: windows(written).unwrap(), freezes: &[] }, at(start));
    let wakes = std::iter::successors(Some(start), |time| hours.next_change(*time));
    let mut is_open = false;
    let is_a_change = |time: &Time| std::mem::replace(&mut is_open, hours.blackout(*time).is_none()) != is_open;
    let found = wakes.take_while(|time| *time - start < Span::secs(48 * 3600)).filter(is_a_change);
    found.map(|time| time.to_string()[5..16].to_owned()).collect()
}

#[test]
fn a_window_follows_the_clock_on_the_wall() {
    let (spring, autumn, friday) = ("2026-03-28T00:00:00Z", "2026-10-24T00:00:00Z", "2026-01-02T00:00:00Z");
    let cases: [(&str, Value, &str, &[&str]); 9] = [
        (
            "forward",
            berlin("Sat-Sun", "09:00", "16:00"),
            spring,
            &["03-28T08:00", "03-28T15:00", "03-29T07:00", "03-29T14:00"],
        ),
        (
            "back",
            berlin("Sat-Sun", "09:00", "16:00"),
            autumn,
            &["10-24T07:00", "10-24T14:00", "10-25T08:00", "10-25T15:00"],
        ),
        ("opens in the lost hour", berlin("Sun", "02:30", "04:00"), spring, &["03-29T01:00", "03-29T02:00"]),
        ("shuts in the lost hour", berlin("Sat", "22:00", "02:30"), spring, &["03-28T21:00", "03-29T01:00"]),
        ("lies in the lost hour", berlin("Sun", "02:00", "03:00"), spring, &[]),
        (
            "shuts in the hour that repeats",
            berlin("Sun", "01:00", "02:30"),
            autumn,
            &["10-24T23:00", "10-25T00:30", "10-25T01:00", "10-25T01:30"],
        ),
        ("a whole day of 25 hours", berlin("Sun", "00:00", "24:00"), autumn, &["10-24T22:00", "10-25T23:00"]),
        (
            "past midnight, on the day that it opens",
            berlin("Fri", "22:00", "06:00"),
            friday,
            &["01-02T21:00", "01-03T05:00"],
        ),
        (
            "every day, in UTC",
            json!({"from": "23:00", "to": "0:00"}),
            friday,
            &["01-02T23:00", "01-03T00:00", "01-03T23:00"],
        ),
    ];
    for (name, window, start, want) in cases {
        assert_eq!(changes(json!([window]), start), want, "{name}");
    }
    let joined = json!([berlin("Fri", "09:00", "12:00"), {"days": "Fri", "from": "16:30", "to": "18:00", "timeZone": "Asia/Kolkata"}]);
    assert_eq!(changes(joined, friday), ["01-02T08:00", "01-02T12:30"]);
}

#[test]
fn days_read_as_people_write_them() {
    let noons = || (0..7).map(|day| at("2026-01-05T12:00:00Z") + Span::secs(24 * 3600) * day);
    let cases = [
        (json!("Mon-Thu"), "1111000"),
        (json!("mon, WED ,Friday"), "1010100"),
        (json!("Sat – Mon"), "1000011"),
        (json!(["Tues", "Thurs-Fri"]), "0101100"),
        (json!("Sun-Sun"), "0000001"),
    ];
    for (days, want) in cases {
        let window = &windows(json!([{"days": days, "from": "9:00", "to": " 16:00"}])).unwrap()[0];
        assert_eq!(String::from_iter(noons().map(|noon| if window.is_open(noon) { '1' } else { '0' })), want, "{days}");
    }
}

#[test]
fn a_wrong_window_names_its_field_and_the_cure() {
    let cases = [
        (json!({"from": 540}), "from: `540` is no time of day: write one such as \"09:00\" or \"16:30\", in quotes"),
        (json!({"from": "24:00"}), "from: 24:00 is on the next day"),
        (json!({"to": "4pm"}), "to: `4pm` is no time"),
        (json!({"to": "24:01"}), "to: `24:01` is no time"),
        (json!({"to": "16:60"}), "to: `16:60` is no time"),
        (json!({"to": "16:5"}), "to: `16:5` is no time"),
        (json!({"to": "9:00"}), "to: it is the same as from"),
        (json!({"days": ""}), "days: `` is no list of days"),
        (json!({"days": []}), "days: `[]` is no list of days"),
        (json!({"days": "1-5"}), "days: `1-5` is no list of days: write one such as Mon-Thu"),
        (json!({"days": "T"}), "days: `T` is no list"),
        (json!({"timeZone": "Berlin"}), "timeZone: `Berlin` is no time zone: write its IANA name"),
        (json!({"timeZone": "Etc/Unknown"}), "timeZone: `Etc/Unknown` is no time zone"),
    ];
    for (change, want) in cases {
        let (right, mut wrong) = (berlin("Mon", "09:00", "16:00"), berlin("Mon", "09:00", "16:00"));
        json_patch::merge(&mut wrong, &change);
        let error = windows(json!([right, wrong])).unwrap_err().to_string();
        assert!(error.starts_with(&format!("spec.windows[1].{want}")), "{error}");
    }
    let error = windows(json!(vec![berlin("Mon", "09:00", "16:00"); 17])).unwrap_err();
    assert_eq!(error.to_string(), "spec.windows: there are 17: keep at most 16");
}

#[test]
fn a_blackout_says_what_it_is_and_until_when() {
    let (office, always) = (json!([berlin("Mon-Thu", "09:00", "16:00")]), json!([]));
    let (thursday_noon, thursday_night) = ("2026-01-01T11:00:00Z", "2026-01-01T20:00:00Z");
    let incident = Freeze { note: Some("INC-42".into()), ..freeze("incident", None, Some("2026-01-01T17:00:00Z")) };
    let sale = freeze("sale", Some("2026-01-04T00:00:00Z"), Some("2026-01-05T10:00:00Z"));
    let cases = [
        (&office, vec![sale.clone(), freeze("over", None, Some(thursday_noon))], thursday_noon, None),
        (
            &office,
            vec![],
            thursday_night,
            Some((Some("2026-01-05T08:00:00Z"), "no release window is open until Mon 2026-01-05 09:00 Europe/Berlin")),
        ),
        (
            &office,
            vec![sale],
            thursday_night,
            Some((
                Some("2026-01-05T10:00:00Z"),
                "no release window is open, and a Freeze covers the next, so it waits until Mon 2026-01-05 11:00 Europe/Berlin",
            )),
        ),
        (
            &always,
            vec![incident.clone()],
            thursday_noon,
            Some((Some("2026-01-01T17:00:00Z"), "the Freeze incident (INC-42) is in force until 2026-01-01T17:00:00Z")),
        ),
        (
            &office,
            vec![incident.clone()],
            thursday_noon,
            Some((
                Some("2026-01-05T08:00:00Z"),
                "the Freeze incident (INC-42) is in force until Thu 2026-01-01 18:00 Europe/Berlin, and the release then waits until Mon 2026-01-05 09:00 Europe/Berlin",
            )),
        ),
        (
            &always,
            vec![freeze("all", None, None), incident],
            thursday_noon,
            Some((None, "the Freeze all is in force until `haldane unfreeze all`")),
        ),
    ];
    for (written, freezes, now, want) in cases {
        let found = Hours { windows: windows(written.clone()).unwrap(), freezes: &freezes }.blackout(at(now));
        let want = want.map(|(until, words)| (until.map(at), words.to_owned()));
        assert_eq!(found.map(|(blackout, words)| (blackout.until, words)), want);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_blackout_ends_when_it_says_and_nothing_changes_between_wakes(
        zone in prop::sample::select(vec!["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]),
        days in prop::sample::select(vec!["Sun", "Mon-Fri", "Sat-Tue"]),
        (from, length) in (0..48, 1..48),
        (minute, frozen_from, frozen_for) in (0..525_600u32, 0..9000u32, 1..9000u32),
        part in 0.0..1.0f64,
    ) {
        let clock = |half_hours: i32| format!("{}:{:02}", half_hours % 48 / 2, half_hours % 2 * 30);
        let written = json!([{"days": days, "from": clock(from), "to": clock(from + length), "timeZone": zone}]);
        let later = |time: Time, minutes| time + Span::secs(60) * minutes;
        let now = later(at("2026-01-01T00:00:00Z"), minute);
        let freezes = [Freeze { from: Some(later(now, frozen_from)), until: Some(later(now, frozen_from + frozen_for)), ..Freeze::default() }];
        let hours = Hours { windows: windows(written).unwrap(), freezes: &freezes };
        let before = |end: Time| now + Span(((end - now).0 as f64 * part) as i64);
        prop_assert_eq!(hours.blackout(before(hours.next_change(now).unwrap())), hours.blackout(now));
        if let Some((blackout, _)) = hours.blackout(now) {
            let until = blackout.until.unwrap();
            prop_assert!(hours.blackout(until).is_none() && hours.blackout(before(until)).is_some());
        }
    }

    #[test]
    fn no_time_makes_it_panic_or_wake_in_the_past(now: i64, until: i64) {
        let freezes = [Freeze { until: Some(Time(until)), ..Freeze::default() }];
        let hours = Hours { windows: windows(json!([berlin("Sun", "02:00", "03:00")])).unwrap(), freezes: &freezes };
        prop_assert!(until <= now || hours.blackout(Time(now)).is_some());
        prop_assert!(hours.next_change(Time(now)).is_none_or(|time| time > Time(now)));
    }
}
