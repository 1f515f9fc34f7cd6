//! The resource types. The CRDs are generated from them, so a field's doc comment is what
//! `kubectl explain` prints. All that is here is stored in clusters: add, and never rename.

mod canary;
mod cloudwatch;
mod coverage;
pub mod crds;
mod fleet;
mod judge;
mod plan;
mod policy;
mod provider;
mod restarts;
mod routing;
mod run;
mod schema;
mod status;
#[cfg(test)]
mod stored;
mod template;
mod test;
mod words;

pub use canary::*;
pub use cloudwatch::*;
pub use coverage::*;
pub use fleet::*;
pub use judge::*;
pub use plan::*;
pub use policy::*;
pub use provider::*;
pub use restarts::*;
pub use routing::*;
pub use run::*;
pub use schema::Scalar;
pub use status::*;
pub use template::*;
pub use test::*;
pub use words::*;
