//! A report as HTML: one file that needs no other, or the parts of it for the web page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::graph::Graphs;
use super::{Block, PhaseState, Report, Section};
use haldane_base::{Time, counted};

/// The style of the file and of the web page.
pub const STYLE: &str = include_str!("style.css");

/// One page that runs no script and loads nothing.
pub fn file(report: &Report) -> String {
    let head = html! {
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
        style { (PreEscaped(STYLE)) }
    };
    let body = html! { main { (summary(report)) @for part in &report.sections { (section(part)) } } };
    document(&format!("{}: {}", report.title, report.outcome_in_words()), head, body).into_string()
}

/// An HTML document with this title, and these in its head and its body.
pub fn document(title: &str, head: Markup, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) }
                (head)
            }
            body { (body) }
        }
    }
}

/// The title, the outcome, why it was so, and the facts.
pub fn summary(report: &Report) -> Markup {
    html! {
        header #summary {
            h1 { (report.title) " " (badge(&report.outcome_in_words())) }
            p.why { (prose(&report.why)) }
            (facts(&report.facts))
            (phases(report))
        }
    }
}

/// The release's phases, each with how far it got.
pub fn phases(report: &Report) -> Markup {
    let tone = |state: PhaseState| match state {
        PhaseState::Done => "good",
        PhaseState::Skipped => "wait",
        PhaseState::Running => "busy",
        PhaseState::Stopped => "bad",
        PhaseState::NotReached => "",
    };
    html! {
        @if !report.phases.is_empty() {
            ol.phases aria-label="Phases" {
                @for (phase, state) in &report.phases { li class=(tone(*state)) { strong { (phase) } " " (state.to_string()) } }
            }
        }
    }
}

/// One of haldane's messages, with what it has between backticks as code.
pub fn prose(message: &str) -> Markup {
    if message.matches('`').count() % 2 == 1 {
        return html! { (message) };
    }
    html! { @for (index, part) in message.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// A row of names and values.
pub fn facts(facts: &[(&str, String)]) -> Markup {
    html! { dl.facts { @for (fact, value) in facts { div { dt { (fact) } dd { (value) } } } } }
}

/// A state, an outcome or a verdict, in the colour of what it means.
pub fn badge(word: &str) -> Markup {
    let tone = match word {
        "Healthy" | "Promoted" | "Adopted" | "Pass" | "Passed" | "Idle" => "good",
        "RollingBack" | "RolledBack" | "Invalid" | "Breach" | "Failed" | "Halted" | "Unreachable" => "bad",
        "Holding" | "Paused" | "AwaitingApproval" | "NoData" | "Error" | "Inconclusive" | "Missing" => "wait",
        _ => "busy",
    };
    html! { span.badge.(tone) { (word) } }
}

/// One section, with an id that is made from its title.
pub fn section(Section { title, blocks }: &Section) -> Markup {
    html! { section id=(title.to_lowercase().replace(' ', "-")) { h2 { (title) } @for one in blocks { (block(one)) } } }
}

fn block(one: &Block) -> Markup {
    match one {
        Block::Text(text) => html! { p { (text) } },
        Block::Code(code) => html! { pre { (code) } },
        Block::Table(headings, rows) => {
            let cell = |(heading, text): (&&str, &String)| match *heading {
                "Verdict" | "State" => badge(text),
                "When" | "Until" => html! { time { (text) } },
                "What" => html! { code { @for part in text.split_inclusive('.') { (part) wbr; } } },
                "Message" | "Why" | "Reading" => prose(text),
                _ => html! { (text) },
            };
            table(headings, rows.iter().map(|row| headings.iter().zip(row).map(cell).collect()))
        }
        Block::Graphs(all) => graphs(all),
        Block::Folded(title, blocks) => html! { details { summary { (title) } @for one in blocks { (block(one)) } } },
    }
}

/// A table. On a narrow screen each row is a card, in which each cell has its heading beside it.
pub fn table(headings: &[&str], rows: impl Iterator<Item = Vec<Markup>>) -> Markup {
    html! {
        table {
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody { @for row in rows { tr { @for (heading, cell) in headings.iter().zip(row) { td data-label=(heading) { (cell) } } } } }
        }
    }
}

fn graphs(graphs: &Graphs) -> Markup {
    html! {
        ul.legend {
            li.canary { "canary" }
            li.stable { "stable" }
            li.bound { "bound" }
            li.breach { "breach" }
            li { "× no data" }
            li { "times in UTC" }
        }
        div.graphs {
            @for graph in &graphs.metrics {
                @let words = format!("last {}, stable {}, bound {}", graph.last(), graph.last_stable(), graph.bound());
                @let breaches = format!("{} outside", counted(graph.breaches() as u32, "reading"));
                figure {
                    figcaption { strong { (graph.metric) } " " span.muted { (words) } }
                    div role="img" aria-label={ "Graph of " (graph.metric) ": " (words) ", " (breaches) } {
                        @match graphs.svg(graph) {
                            Some(svg) => (PreEscaped(svg)),
                            None => p { "These readings could not be drawn." },
                        }
                    }
                }
            }
        }
        ol.marks {
            @for mark in &graphs.marks {
                li { (Vec::from_iter(mark.reasons.iter().map(ToString::to_string)).join(", ")) " " span.muted { (time_of_day(mark.at)) } }
            }
        }
        @if graphs.is_thinned {
            p.muted { "Before the last 200 readings, each point is the worst of its stretch of time." }
        }
    }
}

fn time_of_day(time: Time) -> String {
    jiff::Timestamp::from_millisecond(time.0).unwrap_or_default().strftime("%H:%M:%S").to_string()
}
