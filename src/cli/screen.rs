//! Writes to the terminal: a live view where there is one, and plain lines in a pipe.

use std::io::Write;

use console::{Color, Term, style};

use super::view;
use crate::clock;
use haldane_api::Canary;
use haldane_core::analysis::without_countdowns;

/// Writes a line to standard output. A closed pipe means that the reader has all it wants. The exit status still tells
/// the outcome.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// Writes a value to standard output as indented JSON.
pub fn print_json(value: &impl serde::Serialize) {
    print(&format!("{:#}", serde_json::json!(value)));
}

/// Writes an error to standard error.
pub fn error(message: &str) {
    log("error", Color::Red, message);
}

/// Writes a warning to standard error.
pub fn warn(message: &str) {
    log("warning", Color::Yellow, message);
}

/// Writes a note to standard error.
pub fn note(message: &str) {
    log("note", Color::Yellow, message);
}

fn log(level: &str, colour: Color, message: &str) {
    let _ = writeln!(std::io::stderr(), "{}: {}", style(level).for_stderr().fg(colour).bold(), plain(message));
}

/// The text with a space for each control character, since what a cluster or a file holds must not drive the terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The terminal's columns, or 100 in a pipe.
pub fn width() -> usize {
    Term::stdout().size_checked().map_or(100, |(_, columns)| columns.into())
}

/// A view that is redrawn in place. It remembers the lines that it last drew.
#[derive(Default)]
pub struct Screen {
    shown: Vec<String>,
}

impl Screen {
    /// Draws a Canary's status.
    pub fn show(&mut self, canary: &Canary) {
        self.draw(view::canary(canary, width()), view::line(canary));
    }

    /// Redraws the `live` lines in a terminal, or appends `line` in a pipe. It does nothing if they have not changed,
    /// or in a pipe if only a countdown has.
    pub fn draw(&mut self, live: Vec<String>, line: String) {
        let term = Term::stdout();
        let mut lines = if term.is_term() { live } else { vec![without_countdowns(&line)] };
        // What scrolls off the top could not be cleared.
        let rows = term.size_checked().map_or(usize::MAX, |(rows, _)| usize::from(rows).max(2) - 1);
        if lines.len() > rows {
            lines.retain(|line| !line.is_empty());
            lines.truncate(rows);
        }
        if lines == self.shown {
            return;
        }
        if term.is_term() {
            // A line that wrapped would be counted once and cleared in part.
            let fitted: Vec<_> =
                lines.iter().map(|line| console::truncate_str(line, width().saturating_sub(1), "…")).collect();
            let _ = term.clear_last_lines(self.shown.len());
            print(&fitted.join("\n"));
        } else {
            print(&format!("{} {line}", clock::now().to_the_second()));
        }
        self.shown = lines;
    }
}
