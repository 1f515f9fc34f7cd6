//! A graph for each metric of a release: the canary against stable and the bound, with breaches and decisions marked.

use std::ops::Range;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use haldane_api::{Gate, ReadingRecord, Reason, RunStatus, Unit, Verdict};
use haldane_base::{Span, Time};
use haldane_core::analysis::quantity::{show, show_bound, show_exact};

const SIZE: (u32, u32) = (480, 240);
/// Decisions that are closer than this part of the graph's width share a mark.
const MARKS_ACROSS: i64 = 28;
const SPARKLINE_CELLS: usize = 24;
/// Past this, an axis could not be divided.
const LARGEST_VALUE: f64 = 1e18;

// The style sheet finds each part by its colour, and gives it the theme's.
const CANARY: RGBColor = RGBColor(0xB4, 0x69, 0x00);
const STABLE: RGBColor = RGBColor(0x25, 0x63, 0xEB);
const BREACH: RGBColor = RGBColor(0xC6, 0x28, 0x28);
const MUTED: RGBColor = RGBColor(0x5B, 0x64, 0x72);
const GRID: RGBColor = RGBColor(0xDD, 0xE1, 0xE7);

/// The graphs of one release, which share their times and their marks.
pub struct Graphs {
    pub metrics: Vec<Graph>,
    /// They are numbered from 1 in each graph.
    pub marks: Vec<Mark>,
    times: Range<Time>,
    /// Of its earlier readings, only a sample is kept.
    pub is_thinned: bool,
}

/// One metric's readings, oldest first.
pub struct Graph {
    pub metric: String,
    unit: Unit,
    readings: Vec<ReadingRecord>,
}

/// One or more decisions that were made at about the same time.
pub struct Mark {
    pub at: Time,
    pub reasons: Vec<Reason>,
}

impl Graphs {
    /// None if the release has no reading.
    pub fn of(started_at: Option<Time>, log: &RunStatus) -> Option<Self> {
        let mut metrics: Vec<Graph> = Vec::new();
        for reading in log.all_readings() {
            match metrics.iter_mut().find(|graph| graph.metric == reading.metric) {
                Some(graph) => graph.readings.push(reading.clone()),
                None => metrics.push(Graph {
                    metric: reading.metric.clone(),
                    unit: Unit::Number,
                    readings: vec![reading.clone()],
                }),
            }
        }
        for graph in &mut metrics {
            graph.unit = graph.readings.iter().rev().find_map(|reading| reading.unit).unwrap_or_default();
        }
        // What happens to a version after its release has ended is no part of these graphs.
        let is_end = |reason| matches!(reason, Reason::Promoted | Reason::RolledBack | Reason::Superseded);
        let length = log.decisions.iter().position(|it| is_end(it.reason)).map_or(log.decisions.len(), |last| last + 1);
        let is_marked = |reason| {
            matches!(reason, Reason::Advanced | Reason::ApprovalNeeded | Reason::CommandAccepted | Reason::CheckFailed)
                || is_end(reason)
                || Some(reason) == log.reason
        };
        let decisions = Vec::from_iter(log.decisions[..length].iter().filter(|decision| is_marked(decision.reason)));
        let times = || log.all_readings().map(|reading| reading.to).chain(decisions.iter().map(|decision| decision.at));
        let (start, end) = (times().chain(started_at).min()?, times().max()?);
        let times = start..end.max(start + Span::secs(5));
        let mut marks: Vec<Mark> = Vec::new();
        for decision in decisions {
            match marks.last_mut().filter(|mark| (decision.at - mark.at).0 < (times.end - times.start).0 / MARKS_ACROSS)
            {
                Some(mark) if mark.reasons.contains(&decision.reason) => {}
                Some(mark) => mark.reasons.push(decision.reason),
                None => marks.push(Mark { at: decision.at, reasons: vec![decision.reason] }),
            }
        }
        (!metrics.is_empty()).then_some(Self { metrics, marks, times, is_thinned: !log.earlier_readings.is_empty() })
    }

    /// One of the graphs as an `<svg>` element. It holds numbers and times, and no text that a user wrote.
    pub fn svg(&self, graph: &Graph) -> Option<String> {
        let mut svg = String::new();
        self.draw(graph, &mut svg).ok()?;
        Some(svg)
    }

    fn draw(&self, graph: &Graph, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let (values, (ticks, time_format)) = (graph.value_range(), time_ticks(&self.times));
        let times = (self.times.start.0..self.times.end.0).with_key_points(ticks);
        let mut layout = ChartBuilder::on(&area);
        layout.margin_top(22).margin_right(28).x_label_area_size(26).y_label_area_size(66);
        let mut chart = layout.build_cartesian_2d(times, values.clone())?;
        let font = ("sans-serif", 17).into_font().color(&MUTED);
        let time =
            |at: &i64| jiff::Timestamp::from_millisecond(*at).unwrap_or_default().strftime(time_format).to_string();
        // The margin around the values is no reason to print 101% or a negative time.
        let value = |value: &f64| {
            if graph.could_be(*value) { show_exact(graph.unit, (value * 1e9).round() / 1e9) } else { String::new() }
        };
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().max_light_lines(0).bold_line_style(GRID).axis_style(GRID).label_style(font.clone());
        mesh.y_labels(6).x_label_formatter(&time).y_label_formatter(&value).draw()?;

        let above = font.pos(Pos::new(HPos::Center, VPos::Bottom));
        for (number, Mark { at, .. }) in (1..).zip(&self.marks) {
            chart.draw_series([PathElement::new([(at.0, values.start), (at.0, values.end)], MUTED.mix(0.55))])?;
            chart.draw_series([
                EmptyElement::at((at.0, values.end)) + Text::new(format!("{number}"), (0, -4), above.clone())
            ])?;
        }
        let points = |readings: &[ReadingRecord], of: fn(&ReadingRecord) -> Option<f64>| {
            Vec::from_iter(readings.iter().filter_map(|reading| Some((reading.to.0, drawable(of(reading))?))))
        };
        for bound in [|it: &ReadingRecord| it.min, |it: &ReadingRecord| it.max] {
            chart
                .draw_series([PathElement::new(self.steps(points(&graph.readings, bound)), BREACH.stroke_width(1))])?;
        }
        // Stable's line is wider, so that it shows beside the canary's where the two are the same.
        let stable = points(&graph.readings, |reading| reading.stable);
        chart.draw_series(LineSeries::new(stable, STABLE.filled().stroke_width(4)).point_size(3))?;
        // A reading with no value breaks the line.
        for stretch in graph.readings.split(|reading| reading.value.is_none()) {
            let line = points(stretch, |reading| reading.value);
            chart.draw_series(LineSeries::new(line, CANARY.filled().stroke_width(2)).point_size(2))?;
        }
        for reading in &graph.readings {
            let place = (reading.to.0, drawable(reading.value).unwrap_or(values.start));
            match reading.verdict {
                Verdict::Breach => chart.draw_series([Circle::new(place, 5, BREACH.filled())])?,
                Verdict::NoData | Verdict::Error => chart.draw_series([Cross::new(place, 3, MUTED)])?,
                _ => continue,
            };
        }
        area.present().map_err(|error| error.to_string().into())
    }

    /// A bound from the graph's start to its end, with a step wherever it changed.
    fn steps(&self, mut bounds: Vec<(i64, f64)>) -> Vec<(i64, f64)> {
        bounds.dedup_by_key(|(_, bound)| *bound);
        let changes = || bounds.iter().skip(1).map(|(at, _)| *at);
        let stretches = [self.times.start.0].into_iter().chain(changes()).zip(changes().chain([self.times.end.0]));
        bounds.iter().zip(stretches).flat_map(|((_, bound), (from, to))| [(from, *bound), (to, *bound)]).collect()
    }
}

fn drawable(value: Option<f64>) -> Option<f64> {
    value.filter(|value| value.is_finite()).map(|value| value.clamp(-LARGEST_VALUE, LARGEST_VALUE))
}

/// Up to five round times, and the format that tells them apart.
fn time_ticks(times: &Range<Time>) -> (Vec<i64>, &'static str) {
    const STEPS: [i64; 16] = [2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
    const DAY: i64 = 86_400;
    let least = (times.end - times.start).0 / 4000 + 1;
    let step = STEPS.into_iter().find(|&step| step >= least).unwrap_or((least / DAY + 1) * DAY);
    let ticks = (0..5).map(|index| times.start.ceil(Span::secs(step)) + Span::secs(step) * index);
    let format = match step {
        ..60 => "%H:%M:%S",
        60..21_600 => "%H:%M",
        21_600..DAY => "%a %H:%M",
        _ => "%b %d",
    };
    (ticks.filter(|tick| *tick <= times.end).map(|tick| tick.0).collect(), format)
}

impl Graph {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.readings.iter().flat_map(|it| [it.value, it.stable, it.min, it.max]).filter_map(drawable)
    }

    fn extremes(&self) -> (f64, f64) {
        (self.values().reduce(f64::min).unwrap_or(0.0), self.values().reduce(f64::max).unwrap_or(1.0))
    }

    fn value_range(&self) -> Range<f64> {
        let (lowest, highest) = self.extremes();
        let margin = ((highest - lowest) / 12.0).max(highest.abs() / 1e4).max(1e-6);
        lowest - margin..highest + margin
    }

    fn could_be(&self, value: f64) -> bool {
        let (lowest, highest) = self.extremes();
        (value > -1e-12 || lowest < 0.0) && (self.unit != Unit::Percent || value < 1.0 + 1e-12 || highest > 1.0)
    }

    fn shown(&self, value: Option<f64>) -> String {
        value.map_or("-".into(), |value| show(self.unit, value))
    }

    /// The canary's last value.
    pub fn last(&self) -> String {
        self.shown(self.readings.iter().rev().find_map(|reading| reading.value))
    }

    /// Stable's last value.
    pub fn last_stable(&self) -> String {
        self.shown(self.readings.iter().rev().find_map(|reading| reading.stable))
    }

    /// The canary's value that was furthest past its bound, or nearest to it.
    pub fn worst(&self) -> String {
        self.shown(worst_of(&self.readings).filter(|reading| reading.past_bound().is_some()).and_then(|it| it.value))
    }

    /// The bound of the last reading, in words.
    pub fn bound(&self) -> String {
        match self.readings.last().filter(|reading| reading.min.or(reading.max).is_some()) {
            Some(&ReadingRecord { min, max, .. }) => show_bound(&Gate { min, max, unit: self.unit, ..Gate::default() }),
            None => "-".into(),
        }
    }

    /// How many of the readings that are kept were breaches.
    pub fn breaches(&self) -> usize {
        self.readings.iter().filter(|reading| reading.verdict == Verdict::Breach).count()
    }

    /// The canary's line in a few characters, each the worst of its readings. A dot is one with no value.
    pub fn sparkline(&self) -> String {
        const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let range = self.value_range();
        let bar = |value: f64| BARS[(((value - range.start) / (range.end - range.start) * 8.0) as usize).min(7)];
        let cells = self.readings.chunks(self.readings.len().div_ceil(SPARKLINE_CELLS).max(1));
        cells.map(|cell| drawable(worst_of(cell).and_then(|reading| reading.value)).map_or('·', bar)).collect()
    }
}

fn worst_of(readings: &[ReadingRecord]) -> Option<&ReadingRecord> {
    let past_bound = |reading: &ReadingRecord| reading.past_bound().unwrap_or(f64::NEG_INFINITY);
    readings.iter().max_by(|one, other| past_bound(one).total_cmp(&past_bound(other)))
}
