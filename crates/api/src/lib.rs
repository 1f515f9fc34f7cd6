//! The resource types. The CRDs are generated from them, so a field's doc comment is what
//! `kubectl explain` prints. All that is here is stored in clusters: add, and never rename.
//!
//! The doc comment of a type in a list would be printed too, so such a type has `description = ""`.

mod canary;
mod checks;
mod coverage;
pub mod crds;
mod fleet;
mod hours;
mod in_place;
mod judge;
mod metric_status;
mod plan;
mod policy;
mod restarts;
mod retrial;
mod routing;
mod run;
mod status;
#[cfg(test)]
mod stored;
mod target;
mod template;
mod test;
mod words;

pub use canary::*;
pub use checks::*;
pub use coverage::*;
pub use fleet::*;
pub use hours::*;
pub use in_place::*;
pub use judge::*;
pub use metric_status::*;
pub use plan::*;
pub use policy::*;
pub use restarts::*;
pub use retrial::*;
pub use routing::*;
pub use run::*;
pub use status::*;
pub use target::*;
pub use template::*;
pub use test::*;
pub use words::*;

use haldane_base::schema;
pub use haldane_base::{Scalar, Unit};
pub use haldane_providers::cloudwatch::{CloudWatch, DataQuery};
pub use haldane_providers::datadog::{Datadog, DatadogApi};
pub use haldane_providers::prometheus::{Prometheus, Range, SigV4};
pub use haldane_providers::web::{Method, Web};
pub use haldane_providers::{Source, metric::*};
