//! Whether the windows and the Freezes let a release go on at a given time, and if not, until when.

#[cfg(test)]
mod tests;
mod window;

use haldane_api::{Blackout, MAX_WINDOWS};
use haldane_base::{Fault, Span, Time, at_most};
pub use window::Window;

/// Every window opens in this time, even one that a change of the clocks leaves out for a week.
const LONGEST_SHUT: Span = Span::secs(15 * 24 * 3600);

/// A Freeze that selects the Canary's namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Freeze {
    pub name: String,
    pub from: Option<Time>,
    pub until: Option<Time>,
    pub note: Option<String>,
}

/// The windows and the Freezes that one release must keep to.
pub struct Hours<'a> {
    /// With none, it is never outside them.
    pub windows: Vec<Window>,
    pub freezes: &'a [Freeze],
}

/// Parses a Canary's `spec.windows`.
pub fn parse_windows(written: &[haldane_api::Window]) -> Result<Vec<Window>, Fault> {
    at_most(MAX_WINDOWS, written.len(), "spec.windows")?;
    written.iter().enumerate().map(|(index, window)| Window::parse(window, &format!("spec.windows[{index}]"))).collect()
}

impl Hours<'_> {
    /// What holds a release at this time, if anything does, and the same in words.
    pub fn blackout(&self, now: Time) -> Option<(Blackout, String)> {
        let freeze = self.freeze_at(now);
        if freeze.is_none() && self.is_in_a_window(now) {
            return None;
        }
        let until = self.end_of_blackout(now);
        let until_in_words = until.map_or("someone lifts a Freeze".into(), |time| self.show(time));
        let words = match freeze {
            Some(Freeze { name, until: own_end, note, .. }) => {
                let note = note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
                let end = own_end.map_or(format!("`haldane unfreeze {name}`"), |time| self.show(time));
                let more = if *own_end == until {
                    String::new()
                } else {
                    format!(", and the release then waits until {until_in_words}")
                };
                format!("the Freeze {name}{note} is in force until {end}{more}")
            }
            None if until == self.next_opening(now) => format!("no release window is open until {until_in_words}"),
            None => {
                format!("no release window is open, and a Freeze covers the next, so it waits until {until_in_words}")
            }
        };
        Some((Blackout { freeze: freeze.map(|freeze| freeze.name.clone()), until, holds_new_version: false }, words))
    }

    /// The first time after `now` at which [`Self::blackout`] may give another answer.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let of_freezes = self.freezes.iter().flat_map(|freeze| [freeze.from, freeze.until]).flatten();
        of_freezes.filter(|time| *time > now).chain(self.next_edge(now)).min()
    }

    /// The one in force that lasts longest.
    fn freeze_at(&self, time: Time) -> Option<&Freeze> {
        let is_in_force = |freeze: &&Freeze| freeze.from <= Some(time) && freeze.until.is_none_or(|until| time < until);
        self.freezes.iter().filter(is_in_force).max_by_key(|freeze| (freeze.until.is_none(), freeze.until))
    }

    fn is_in_a_window(&self, time: Time) -> bool {
        self.windows.is_empty() || self.windows.iter().any(|window| window.is_open(time))
    }

    fn next_edge(&self, time: Time) -> Option<Time> {
        self.windows.iter().map(|window| window.next_edge(time)).min().filter(|edge| *edge > time)
    }

    /// The first time from `start` on that is in a window.
    fn next_opening(&self, start: Time) -> Option<Time> {
        let times = std::iter::successors(Some(start), |time| self.next_edge(*time));
        times.take_while(|time| *time - start <= LONGEST_SHUT).find(|time| self.is_in_a_window(*time))
    }

    /// Each round leaves one Freeze behind for good.
    fn end_of_blackout(&self, now: Time) -> Option<Time> {
        let mut time = self.next_opening(now)?;
        while let Some(freeze) = self.freeze_at(time) {
            time = self.next_opening(freeze.until?)?;
        }
        Some(time)
    }

    /// In the zone of a window, where there is one.
    fn show(&self, time: Time) -> String {
        let window = self.windows.iter().find(|window| window.is_open(time)).or(self.windows.first());
        window.map_or(time.to_string(), |window| window.show(time))
    }
}
