//! A report as Markdown.

use super::graph::Graphs;
use super::{Block, Report};

/// What becomes of a report's folded parts.
#[derive(Clone, Copy)]
pub enum Folds {
    /// They go in `<details>`, which a page that shows Markdown folds.
    Kept,
    /// They are only named, since a terminal cannot fold.
    LeftOut,
}

/// Escapes what users and providers wrote, so that it stays text, on one line.
fn text(written: &str) -> String {
    let escaped = |c: char| if "\\`*_[]<>|&~!#@".contains(c) { format!("\\{c}") } else { c.into() };
    written.replace(char::is_control, " ").chars().map(escaped).collect()
}

fn table(headings: &[&str], rows: &[Vec<String>]) -> String {
    let line =
        |cells: &Vec<String>| format!("\n| {} |", Vec::from_iter(cells.iter().map(|cell| text(cell))).join(" | "));
    format!(
        "| {} |\n|{}{}",
        headings.join(" | "),
        "---|".repeat(headings.len()),
        String::from_iter(rows.iter().map(line))
    )
}

fn graphs(graphs: &Graphs) -> String {
    let rows = graphs.metrics.iter().map(|graph| {
        let (name, breaches) = (graph.metric.clone(), graph.breaches().to_string());
        vec![name, graph.sparkline(), graph.worst(), graph.last(), graph.last_stable(), graph.bound(), breaches]
    });
    table(&["Metric", "Start to end", "Worst", "Last", "Stable", "Bound", "Breaches"], &Vec::from_iter(rows))
}

fn blocks(all: &[Block], folds: Folds) -> String {
    let block = |block: &Block| match (block, folds) {
        (Block::Text(words), _) => text(words),
        // It is indented, since a log or a query may hold any fence.
        (Block::Code(code), _) => {
            Vec::from_iter(code.lines().map(|line| format!("    {}", line.replace(char::is_control, " ")))).join("\n")
        }
        (Block::Table(headings, rows), _) => table(headings, rows),
        (Block::Graphs(all), _) => graphs(all),
        (Block::Folded(title, inner), Folds::Kept) => {
            format!("<details><summary>{title}</summary>\n\n{}\n\n</details>", blocks(inner, folds))
        }
        (Block::Folded(title, _), Folds::LeftOut) => format!("{title}: left out here, and kept in a file or a pipe."),
    };
    Vec::from_iter(all.iter().map(block)).join("\n\n")
}

/// The whole report.
pub fn render(report: &Report, folds: Folds) -> String {
    let mut facts = Vec::from_iter(report.facts.iter().map(|(fact, value)| format!("- {fact}: {}", text(value))));
    let phases = Vec::from_iter(report.phases.iter().map(|(phase, state)| format!("{} {state}", text(phase))));
    facts.extend((!phases.is_empty()).then(|| format!("- Phases: {}", phases.join(", "))));
    let head = [format!("# {}: {}", report.title, report.outcome_in_words()), text(&report.why), facts.join("\n")];
    let sections =
        report.sections.iter().map(|section| format!("## {}\n\n{}", section.title, blocks(&section.blocks, folds)));
    Vec::from_iter(head.into_iter().chain(sections).filter(|part| !part.is_empty())).join("\n\n")
}
