//! The outside systems that metrics are read from, one folder each, and what they share.
//!
//! Only the modules named `client` do I/O or read the clock. docs/architecture.md says how to add a provider.

mod check;
#[cfg(feature = "client")]
pub mod client;
pub mod metric;
pub mod query;

pub mod cloudwatch;
pub mod datadog;
pub mod prometheus;
pub mod web;

pub use check::*;
#[cfg(feature = "client")]
pub use client::{Credentials, http, http::Http, http::Transport};
use metric::*;
use query::*;

use haldane_base::Fault;

/// An error at the boundary of a trait, behind which each provider has types of its own.
pub type ProviderError = Box<dyn std::error::Error + Send + Sync>;

/// Whichever provider a metric has.
pub type Source = dyn Provider;

/// A provider's fields in a metric, and all that can be worked out from them with no I/O.
///
/// [`Self::plan`] is called on the fields as they are written, and the others mostly on what it stored in the gate.
pub trait Provider: Sync {
    /// The fields that every provider has.
    fn common(&self) -> Common<'_>;

    /// The texts that variables are filled into, beside `query`, `bad` and `total`.
    fn own_templates(&self) -> Vec<&String>;

    /// Checks the fields, and stores them in `gate` with the arguments filled in. It also sets the gate's `lag`.
    fn plan(&self, gate: &mut Gate, fields: &Fields, reach: &Reach) -> Result<(), Fault>;

    /// Renders the queries of one side for one reading.
    fn queries(&self, variables: &Variables) -> Result<Queries, Fault>;

    /// Checks an example of the rendered queries, so that a fault shows in planning and not at the first reading.
    fn check_rendered(&self, _: &Gate, _: Queries, _: &Fields) -> Result<(), Fault> {
        Ok(())
    }

    /// The shorthand that the metric is written in, if any.
    fn shorthand(&self) -> Option<Shorthand> {
        None
    }

    /// The series that its shorthand selects for the canary, as a person would write them.
    fn selector(&self, _: &Request) -> Option<String> {
        None
    }

    /// Whether its queries select series, and are not paths into one reply.
    fn reads_series(&self) -> bool {
        true
    }

    /// What `haldane lint` can tell from one rendered query, or why that cannot be parsed.
    fn facts(&self, _query: &str) -> Result<Facts, ProviderError> {
        Ok(Facts::default())
    }

    /// A matcher in `errors` that looks meant for HTTP codes, and matches none.
    fn doubtful_codes(&self, _: &Request) -> Option<String> {
        None
    }

    /// What a probe's answers say of a gate that finds data, and may still miss failures.
    fn remark(&self, _: &Request, _: &Answers) -> Option<Remark> {
        None
    }
}

impl Source {
    /// The provider's field in a metric, such as `prometheus`.
    pub fn field(&self) -> &'static str {
        self.common().field
    }

    /// Every text that variables are filled into.
    pub fn templates(&self) -> impl Iterator<Item = &str> {
        let Common { query, bad, total, .. } = self.common();
        self.own_templates().into_iter().chain([query, bad, total].into_iter().flatten()).map(String::as_str)
    }
}

/// Takes each provider's field in [`Metric`] and [`Gate`].
macro_rules! providers {
    ($($field:ident),*) => {
        impl Gate {
            /// A gate that has only this metric's providers, as they are written.
            pub fn of_source(metric: &Metric) -> Self {
                Self { $($field: metric.$field.clone(),)* ..Self::default() }
            }

            /// Each provider that is set. A planned gate has one.
            pub fn sources(&self) -> impl Iterator<Item = &Source> {
                [$(self.$field.as_ref().map(|fields| fields as &Source)),*].into_iter().flatten()
            }

            #[cfg(feature = "client")]
            fn client(&self) -> Option<&dyn client::Client> {
                None$(.or(self.$field.as_ref().map(|fields| fields as &dyn client::Client)))*
            }
        }
    };
}

providers!(prometheus, datadog, cloudwatch, web);
