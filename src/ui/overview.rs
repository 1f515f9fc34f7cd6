//! Every Canary and Fleet, with those that need a person first.

use axum::extract::Query;
use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::index::{Listing, Row};
use super::layout::{Page, notice};
use super::{Shared, Ui};
use crate::clock;
use crate::report::html::{badge, prose, table};
use haldane_base::Time;

/// More rows than this in one group would be slow to lay out, and nobody reads them.
const MAX_ROWS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Group {
    NeedsPerson,
    Moving,
    AtRest,
}

/// The overview's query string.
#[derive(Deserialize)]
pub struct Filter {
    #[serde(default)]
    q: String,
}

/// Its group, and its rank there. A release that waits comes before one that has ended.
fn place(row: &Row, now: Time) -> (Group, u8) {
    match row.state.as_str() {
        _ if overdue(row, now).is_some() => (Group::NeedsPerson, 0),
        "AwaitingApproval" | "Halted" => (Group::NeedsPerson, 0),
        "RolledBack" | "Failed" => (Group::NeedsPerson, 2),
        "Paused" | "Invalid" => (Group::NeedsPerson, 1),
        _ if row.is_stalled => (Group::NeedsPerson, 0),
        "Healthy" => (Group::AtRest, 0),
        "Holding" | "RollingBack" => (Group::Moving, 0),
        _ => (Group::Moving, 1),
    }
}

fn overdue(row: &Row, now: Time) -> Option<String> {
    row.overdue?.warning(now)
}

/// Answers `GET /`.
pub async fn show(ui: Shared, Query(filter): Query<Filter>) -> Response {
    ui.respond(Ok(page(&ui, &ui.index.listings().await, filter.q.trim())))
}

fn page(ui: &Ui, listings: &[Listing; 2], wanted: &str) -> Page {
    let [canaries, fleets] = listings;
    let all = Vec::from_iter(listings.iter().flat_map(|listing| listing.rows.iter().flatten()).map(|(_, row)| row));
    let (words, now) = (wanted.to_lowercase(), clock::now());
    let is_wanted =
        |row: &&Row| format!("{}/{} {}", row.namespace, row.name, row.state.to_lowercase()).contains(&words);
    let mut rows = Vec::from_iter(all.iter().copied().filter(is_wanted));
    rows.sort_by_key(|row| (place(row, now).1, std::cmp::Reverse(row.changed_at)));
    let group = |group: Group| Vec::from_iter(rows.iter().copied().filter(|row| place(row, now).0 == group));
    let scope = canaries.namespace.as_ref().map_or("every namespace".into(), |one| format!("the namespace {one}"));
    let waiting = group(Group::NeedsPerson);
    let main = html! {
        header #top {
            h1 { "Releases" }
            form role="search" action="/" {
                input type="hidden" name="token" value=(ui.token);
                input #filter type="search" name="q" value=(wanted) placeholder="Name or state" aria-label="Filter by namespace, name or state";
                button { "Filter" }
            }
        }
        div #troubles {
            @if let Some(trouble) = &canaries.trouble {
                (notice("bad", &format!("The Canaries {}: {trouble}", if canaries.rows.is_some() { "below may be out of date" } else { "cannot be listed" })))
            } @else if let Some(trouble) = &fleets.trouble {
                (notice("wait", &format!("The Fleets cannot be listed: {trouble}")))
            }
        }
        @if canaries.rows.is_none() {
            @if canaries.trouble.is_none() { section #loading .empty role="status" { h2 { "Loading…" } p { "The cluster is listing its Canaries." } } }
        } @else if all.is_empty() {
            section #none .empty {
                h2 { "No Canary yet" }
                p { "There is none, and no Fleet, in " (canaries.namespace.as_ref().map_or("any namespace", |_| &scope)) ". To make one for a Deployment:" }
                pre { "haldane init deploy/web --prometheus-url URL > canary.yaml\nkubectl apply -f canary.yaml" }
            }
        } @else if rows.is_empty() {
            section #none .empty { h2 { "Nothing matches" } p { a href=(ui.link("/")) { "Show all " (all.len()) } } }
        } @else {
            (section(ui, "needs-a-person", "Needs a person", &waiting, "Nothing waits for a person."))
            (section(ui, "in-progress", "In progress", &group(Group::Moving), "None."))
            (section(ui, "at-rest", "At rest", &group(Group::AtRest), "None."))
            p #scope .muted { "This is " (scope) "." }
        }
    };
    let title = if waiting.is_empty() { "Releases".into() } else { format!("({}) Releases", waiting.len()) };
    Page { title, is_live: true, main }
}

fn section(ui: &Ui, id: &str, title: &str, rows: &[&Row], when_empty: &str) -> Markup {
    let now = clock::now();
    let cells = |row: &&Row| {
        let path = format!("/{}/{}/{}", if row.is_fleet { "fleets" } else { "canaries" }, row.namespace, row.name);
        let (state, message) = match row.state.as_str() {
            "" => ("New", "No controller has seen it yet."),
            state => (state, row.message.as_str()),
        };
        vec![
            html! { a.name href=(ui.link(&path)) { span.muted { (row.namespace) "/" } (row.name) } @if row.is_fleet { " " span.tag { "Fleet" } } },
            badge(state),
            html! { (row.phase) },
            html! { (row.versions) },
            html! { @if let Some(at) = row.changed_at { time title=(at.to_the_second()) { ((now - at).roughly()) } } },
            prose(overdue(row, now).as_deref().unwrap_or(message)),
        ]
    };
    html! {
        section.listing id=(id) {
            h2 { (title) " " span.muted { (rows.len()) } }
            @if rows.is_empty() {
                p.muted { (when_empty) }
            } @else {
                (table(&["Name", "State", "Phase", "Versions", "Age", "Why"], rows.iter().take(MAX_ROWS).map(cells)))
            }
            @if rows.len() > MAX_ROWS { p.muted { "These are the first " (MAX_ROWS) ". Use the filter to find the others." } }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_waits_for_a_person_comes_first() {
        let cases = [
            ("AwaitingApproval", false, (Group::NeedsPerson, 0)),
            ("Holding", true, (Group::NeedsPerson, 0)),
            ("Invalid", true, (Group::NeedsPerson, 1)),
            ("RolledBack", true, (Group::NeedsPerson, 2)),
            ("Holding", false, (Group::Moving, 0)),
            ("AStateOfALaterRelease", false, (Group::Moving, 1)),
            ("Healthy", false, (Group::AtRest, 0)),
        ];
        for (state, is_stalled, want) in cases {
            let stalled = json!({"type": "Stalled", "status": if is_stalled { "True" } else { "False" }});
            let object = json!({"metadata": {}, "status": {"state": state, "conditions": [stalled], "summary": 7}});
            assert_eq!(place(&Row::of(&serde_json::from_value(object).unwrap(), false), Time(0)), want, "{state}");
        }
        let status = json!({"state": "Progressing", "budget": 4, "release": {"hasServed": true}, "plan": {"gates": [{}]}, "metrics": [{}]});
        let row = Row::of(&serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap(), false);
        assert_eq!([Time(0), Time(3_600_000)].map(|now| place(&row, now).0), [Group::Moving, Group::NeedsPerson]);
    }
}
