//! `haldane history`

use kube::Api;
use serde_json::json;

use super::screen::{self, plain, print};
use super::{Connection, Error, Exit, values, view};
use crate::cluster;
use crate::report::markdown::{self, Folds};
use crate::report::{Report, html};
use crate::runs::{self, started_at};
use haldane_api::{AnalysisRun, Canary};
use haldane_base::Time;

/// The arguments of `haldane history`.
#[derive(clap::Args)]
pub struct Args {
    /// The Canary
    #[arg(value_parser = values::name)]
    name: String,
    /// Print the report of this revision's release: why it ended, what changed, and its readings
    #[arg(long, value_name = "N", value_parser = values::revision)]
    report: Option<u32>,
    /// With json, a list of the releases. With html, the report as one file with graphs
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
    Html,
}

/// Lists a Canary's releases, or prints the report of one.
pub async fn run(Args { name, report, output }: Args, connection: &Connection) -> Result<Exit, Error> {
    match (report, output) {
        (Some(_), Output::Json) => {
            return Err(Error::input("--report is Markdown or html: for JSON, run `kubectl get har NAME -o json`"));
        }
        (None, Output::Html) => return Err(Error::input("-o html prints one release: give its number with --report")),
        _ => {}
    }
    let client = connection.client().await?;
    let status =
        cluster::get(&Api::<Canary>::default_namespaced(client.clone()), &name).await?.status.unwrap_or_default();
    let runs = runs::list(&client, client.default_namespace(), &name).await?;
    let is_stable =
        |run: &AnalysisRun| status.stable.as_ref().is_some_and(|stable| stable.revision == run.spec.revision);
    if let Some(number) = report {
        let kept = runs.iter().map(|run| run.spec.revision.to_string()).collect::<Vec<_>>().join(", ");
        let missing = || Error::input(format!("--report: there is no record of v{number}: use one of {kept}"));
        let report = Report::of(runs.iter().find(|run| run.spec.revision == number).ok_or_else(missing)?, &runs);
        let folds = if console::Term::stdout().is_term() { Folds::LeftOut } else { Folds::Kept };
        print(&if output == Output::Html { html::file(&report) } else { markdown::render(&report, folds) });
    } else if output == Output::Json {
        let release = |run: &AnalysisRun| {
            let log = run.status.clone().unwrap_or_default();
            json!({
                "revision": run.spec.revision, "stable": is_stable(run), "startedAt": started_at(run), "endedAt": log.ended_at,
                "images": log.images, "outcome": log.outcome, "reason": log.reason, "message": log.message,
            })
        };
        screen::print_json(&runs.iter().map(release).collect::<Vec<_>>());
    } else if runs.is_empty() {
        print(&format!("{name} has no release yet."));
    } else {
        let row = |run: &AnalysisRun| {
            let log = run.status.clone().unwrap_or_default();
            vec![
                format!("{}{}", run.spec.revision, if is_stable(run) { " (stable)" } else { "" }),
                started_at(run).map(Time::to_the_second).unwrap_or_default(),
                plain(&log.images.join(", ")),
                log.outcome.map_or("Running".into(), |outcome| outcome.to_string()),
                log.reason.map_or("-".into(), |reason| reason.to_string()),
                plain(&log.message),
            ]
        };
        let headings = ["REVISION", "STARTED", "IMAGES", "OUTCOME", "REASON", "MESSAGE"];
        print(&view::table(&headings, runs.iter().map(row).collect()).join("\n"));
    }
    Ok(Exit::Passed)
}
