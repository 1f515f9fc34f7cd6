//! The chart at the top of `docs/decisions.md`.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::tables::short;

const ROW: i32 = 30;
const TOP: i32 = 72;
const LABELS: i32 = 250;
const PANEL: i32 = 290;
/// Pixels for each percentage point.
const SCALE: f64 = 2.4;

/// One rule's row.
pub struct Bar {
    pub name: String,
    /// The percentages of good releases that it rolls back, and of bad ones that it promotes.
    pub wrong: [f64; 2],
}

/// Writes the rows as an SVG file, with a panel for each way to be wrong.
pub fn draw(path: &Path, bars: &[Bar]) {
    let size = ((LABELS + 2 * PANEL) as u32, (TOP + ROW * bars.len() as i32) as u32);
    let area = SVGBackend::new(path, size).into_drawing_area();
    area.fill(&WHITE).unwrap();
    let text = |words: &str, at: (i32, i32), height: u32| {
        let style = TextStyle::from(("sans-serif", height)).pos(Pos::new(HPos::Left, VPos::Center));
        area.draw_text(words, &style, at).unwrap();
    };
    text("Wrong outcomes from 50 requests a second, on simulated traffic. Shorter is better.", (12, 18), 19);
    let panels =
        [("Good releases rolled back", RGBColor(230, 159, 0)), ("Bad releases promoted", RGBColor(0, 114, 178))];
    for (panel, (title, colour)) in panels.into_iter().enumerate() {
        let left = LABELS + PANEL * panel as i32;
        text(title, (left, TOP - 26), 18);
        for (row, bar) in (0..).zip(bars) {
            let (middle, right) = (TOP + ROW * row, left + (bar.wrong[panel] * SCALE).ceil() as i32);
            area.draw(&Rectangle::new([(left, middle - 9), (right, middle + 9)], colour.filled())).unwrap();
            text(&format!("{} %", short(bar.wrong[panel])), (right + 6, middle), 17);
        }
    }
    (0..).zip(bars).for_each(|(row, bar)| text(&bar.name, (12, TOP + ROW * row), 17));
    area.present().unwrap();
}
