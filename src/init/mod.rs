//! Writes a Canary that fits what a Deployment's pods export. Only `target` and `survey` make requests.

mod bounds;
mod counters;
mod failures;
mod gate;
mod histograms;
mod manifest;
mod routes;
mod survey;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::cluster;
use crate::exit::{Exit, HasExit};
use crate::runner::{QueryError, Runner};
use haldane_base::Span;
use survey::Survey;
pub use target::Target;

/// What the user has chosen, where `init` would otherwise choose.
#[derive(Default)]
pub struct Choices {
    pub counter: Option<String>,
    pub status_label: Option<String>,
    pub histogram: Option<String>,
    /// How far back the history goes.
    pub since: Span,
}

/// A Canary as YAML, and each thing in it that a person should check. Its comments have those too.
pub struct Draft {
    pub yaml: String,
    pub doubts: Vec<String>,
}

/// Why no Canary can be written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("--prometheus-url: {0}")]
    Query(#[from] QueryError),
    #[error(
        "Prometheus has no metric of the pods of {0} but for the runtime's and Kubernetes' own: see that they count requests, \
        are scraped, and get the labels namespace and pod. A counter with labels shows only after its first request"
    )]
    NoSeries(String),
    #[error(
        "found no counter that tells failures from successes, and a gate without one would pass a version that fails everything. \
        The counters, with their labels: {0}. Choose with --counter and --status-label, or add such a label"
    )]
    NoCounter(String),
    #[error("{flag} {name}: {why}. The candidates: {candidates}")]
    NotAmong { flag: &'static str, name: String, why: &'static str, candidates: String },
    #[error(
        "{0} of its requests have been failing, so its history is no guide to a bound: mend it first, or give --since a \
        time in which it was healthy, or choose with --counter and --status-label"
    )]
    Unhealthy(String),
    #[error("the Canary that fits these metrics is not valid, so write one by hand: {0}")]
    Invalid(String),
}

impl HasExit for Error {
    fn exit(&self) -> Exit {
        match self {
            Self::Cluster(error) => error.exit(),
            Self::Query(_) | Self::Invalid(_) => Exit::CouldNotRun,
            Self::NotAmong { .. } => Exit::WrongInput,
            Self::NoSeries(_) | Self::NoCounter(_) | Self::Unhealthy(_) => Exit::Undecided,
        }
    }
}

/// One counter of the pods, or the count of one histogram.
#[derive(Clone, Debug, Default)]
struct Family {
    name: String,
    series: Vec<Tally>,
}

/// One set of a family's labels, added up over the pods. It has none of the labels that the scrape adds.
#[derive(Clone, Debug, Default)]
struct Tally {
    labels: BTreeMap<String, String>,
    /// Since the pods started.
    count: f64,
    /// A second, over the last few scrapes.
    rate: f64,
}

/// All that the pods export, and how Prometheus has it.
#[derive(Clone, Debug, Default)]
struct Exports {
    pod_label: &'static str,
    namespace_label: &'static str,
    /// None if no series has two samples yet.
    scrape_interval: Option<Span>,
    counters: Vec<Family>,
    /// Each is named without `_bucket`.
    histograms: Vec<Family>,
    is_jvm: bool,
    is_linkerd: bool,
}

impl Family {
    /// Each value of a label, with its count and its rate.
    fn values(&self, label: &str) -> BTreeMap<&str, (f64, f64)> {
        let mut values = BTreeMap::<&str, (f64, f64)>::new();
        for tally in &self.series {
            let Some(value) = tally.labels.get(label) else { continue };
            let (count, rate) = values.entry(value).or_default();
            (*count, *rate) = (*count + tally.count, *rate + tally.rate);
        }
        values
    }

    fn labels(&self) -> std::collections::BTreeSet<&str> {
        self.series.iter().flat_map(|tally| tally.labels.keys()).map(String::as_str).collect()
    }
}

/// Looks at the pods' metrics and at their history, and writes the Canary.
pub async fn draft(runner: &Runner, target: &Target, choices: &Choices) -> Result<Draft, Error> {
    let (survey, exports) = Survey::of(runner, target, choices).await?;
    let mut doubts = Vec::new();
    let counter = counters::choose(&exports, target, choices, &mut doubts)?;
    let histogram = histograms::choose(&exports, target, &counter, choices, &mut doubts)?;
    let history =
        survey.history(&counter, histogram.as_ref(), gate::interval(exports.scrape_interval), choices.since).await?;
    manifest::write(&gate::Findings { target, exports: &exports, counter, histogram, history }, doubts)
}

/// Whether it can stand in a query as the name of a metric or a label.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_:".contains(c))
}

/// Whether a name has one of these words, between its underscores.
fn has_word(name: &str, words: &[&str]) -> bool {
    name.to_lowercase().split('_').any(|word| words.contains(&word))
}

/// A regular expression for exactly this value. A character that would need an escape, or could spell a variable, matches any.
fn pattern_of(value: &str) -> String {
    let piece = |c: char| match c {
        _ if c.is_ascii_alphanumeric() || "_/:- ".contains(c) => c.to_string(),
        '.' | '*' | '+' | '?' | '(' | ')' | '$' | '|' => format!("[{c}]"),
        _ => ".".into(),
    };
    value.chars().map(piece).collect()
}

/// Whether a regular expression matches the whole value, as in PromQL.
fn matches(pattern: &str, value: &str) -> bool {
    regex::Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|regex| regex.is_match(value))
}

/// The first few of a list, for a message.
fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    const MOST: usize = 12;
    let items = Vec::from_iter(items.into_iter().map(|item| String::from_iter(item.to_string().chars().take(200))));
    match items.len() {
        0 => "none".into(),
        1..=MOST => items.join(", "),
        all => format!("{} and {} more", items[..MOST].join(", "), all - MOST),
    }
}
