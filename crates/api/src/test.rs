//! An AnalysisTest, which `haldane test` runs. It lives in a file and never in a cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Scalar, Verdict};

/// Table tests of a template: these readings give this verdict.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct TestSpec {
    /// The template's name.
    pub template: String,
    /// The file that holds it, from this file's folder. Without it, it must be among the files given.
    pub file: Option<String>,
    /// Each starts a phase afresh.
    pub cases: Vec<Case>,
}

/// One test: a series of readings, and how the phase must stand after them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Case {
    /// What it shows.
    pub name: String,
    /// Values for the template's arguments.
    #[serde(default, deserialize_with = "super::schema::without_nulls")]
    pub args: BTreeMap<String, Scalar>,
    /// Play it as a Canary with `analysis.retrial` does.
    #[serde(default)]
    pub retrial: bool,
    /// A whole number: the pods of both sides together, which decides whether a retrial may set one aside. The default is 20.
    pub replicas: Option<Scalar>,
    /// What the provider answers, look by look.
    pub readings: Vec<Look>,
    /// How the phase stands after the last of them.
    pub expect: Ending,
    /// The last verdict of each metric that is named.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub verdicts: BTreeMap<String, Verdict>,
    /// The judge's last finding for each metric that is named: Weighing, Trusted, Worse, TooThin or Skipped.
    #[serde(default)]
    pub findings: BTreeMap<String, String>,
    /// The route that the judge suspects or rolls back for, or "" for none.
    pub route: Option<Scalar>,
    /// The pod that the retrial has set aside, or "" for none.
    pub pod_aside: Option<Scalar>,
}

/// What the providers answer at one or more looks.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Look {
    /// How many looks in a row give these answers. The default is 1.
    pub times: Option<Scalar>,
    /// The canary's answers, by metric. A metric that is left out has no data.
    #[serde(default)]
    pub canary: BTreeMap<String, Answer>,
    /// Stable's answers. Without them, stable has no pods.
    pub stable: Option<BTreeMap<String, Answer>>,
}

/// What a provider answers for one metric and one side.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Answer {
    /// What a query or a histogram gives, such as `120ms` or `NaN`.
    pub value: Option<Scalar>,
    /// The bad requests of a share, or the slow ones of a histogram that has a judge.
    pub bad: Option<Scalar>,
    /// All requests.
    pub total: Option<Scalar>,
    /// What a condition reads as `result`, such as `[0.99]` or `{ok: true}`. For one number, `value` will do.
    pub result: Option<serde_json::Value>,
    /// The query fails with these words.
    pub error: Option<String>,
    /// In place of the numbers above, each pod's requests, by its name. They are added up.
    #[serde(default)]
    pub pods: BTreeMap<String, Requests>,
    /// For a metric with `judge.by`, each route's requests. Without other numbers, they are added up.
    #[serde(default)]
    pub routes: BTreeMap<String, Requests>,
}

/// The requests of one pod or of one route.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Requests {
    /// Those that failed or were slow.
    pub bad: Scalar,
    /// All of them.
    pub total: Scalar,
}

/// How one phase's gate ends when it runs on its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Ending {
    Passed,
    Failed,
    Undecided,
}
