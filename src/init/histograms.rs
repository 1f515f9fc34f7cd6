//! Chooses the histogram that times the counter's requests.

use super::counters::{self, Counter, shared_words};
use super::routes::{self, Routes};
use super::{Choices, Error, Exports, Family, Target, has_word, listed};

const MILLISECONDS: [&str; 3] = ["milliseconds", "millis", "ms"];
/// A gate reads seconds or milliseconds, and no other unit.
const OTHER_UNITS: [&str; 6] = ["microseconds", "micros", "us", "nanoseconds", "ns", "minutes"];

/// A histogram of latency.
#[derive(Clone, Debug)]
pub struct Histogram {
    /// Without `_bucket`.
    pub name: String,
    pub is_in_millis: bool,
    pub routes: Option<Routes>,
    pub fixed_matchers: &'static str,
    count: f64,
}

/// Whether a histogram's name could be that of a latency.
pub fn may_time_work(name: &str) -> bool {
    (has_word(name, &["seconds", "duration", "latency", "time"]) || has_word(name, &MILLISECONDS))
        && !counters::is_the_runtimes(name)
}

impl Histogram {
    fn of(family: &Family, exports: &Exports, target: &Target) -> Self {
        let (name, routes) = (family.name.clone(), Routes::of(family, target));
        let (count, _) = routes::users_requests(family, routes.as_ref());
        Self {
            is_in_millis: has_word(&name, &MILLISECONDS),
            fixed_matchers: counters::fixed_matchers(&name, exports),
            name,
            routes,
            count,
        }
    }

    /// Its series with this ending, for these pods and without the probes.
    pub fn selector(&self, ending: &str, pods: &str) -> String {
        format!("{}{ending}{{{pods}{}{}}}", self.name, self.fixed_matchers, routes::matcher(self.routes.as_ref()))
    }
}

/// The histogram that the user has named, or the one that best matches the counter. What is unsure is added to `doubts`.
pub fn choose(
    exports: &Exports,
    target: &Target,
    counter: &Counter,
    choices: &Choices,
    doubts: &mut Vec<String>,
) -> Result<Option<Histogram>, Error> {
    let names = || listed(exports.histograms.iter().map(|family| &family.name));
    let usable = exports.histograms.iter().filter(|family| !has_word(&family.name, &OTHER_UNITS));
    let mut all = Vec::from_iter(usable.map(|family| Histogram::of(family, exports, target)));
    let is_own_count = |it: &Histogram| counter.name == format!("{}_count", it.name);
    let counts_alike = |it: &Histogram| (it.count - counter.count).abs() <= counter.count / 10.0;
    let calls_out = |name: &str| counters::rank_of_name(name).0;
    let is_related = |it: &Histogram| {
        (counts_alike(it) || shared_words(&it.name, &counter.name) > 1)
            && calls_out(&it.name) == calls_out(&counter.name)
    };
    let busy = Vec::from_iter(all.iter().filter(|it| it.count > 0.0).map(|it| it.name.clone()));
    if let Some(name) = &choices.histogram {
        all.retain(|it| it.name == *name);
        if all.is_empty() {
            let why = "the pods have no such histogram in seconds or milliseconds";
            return Err(Error::NotAmong { flag: "--histogram", name: name.clone(), why, candidates: names() });
        }
    } else {
        all.retain(is_related);
    }
    all.sort_by_key(|it| {
        (!is_own_count(it), !counts_alike(it), std::cmp::Reverse(shared_words(&it.name, &counter.name)))
    });
    let Some((best, others)) = all.split_first() else {
        if !busy.is_empty() {
            doubts.push(format!(
                "no histogram seems to time what {} counts. To use one of these, give --histogram: {}",
                counter.name,
                listed(busy)
            ));
        }
        return Ok(None);
    };
    let others = Vec::from_iter(others.iter().filter(|it| it.fixed_matchers == best.fixed_matchers).map(|it| &it.name));
    if !others.is_empty() && !is_own_count(best) {
        doubts.push(format!(
            "{} is taken for the latency. To use one of these, give --histogram: {}",
            best.name,
            listed(others)
        ));
    }
    if !best.is_in_millis && !has_word(&best.name, &["seconds"]) {
        doubts.push(format!(
            "the name of {} has no unit, so it is read as seconds. The bound is one of its edges in either case",
            best.name
        ));
    }
    Ok(Some(best.clone()))
}
