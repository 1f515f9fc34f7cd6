//! `haldane history`

use kube::api::ListParams;
use kube::{Api, Client};
use serde_json::json;

use super::screen::{self, clock, plain, print};
use super::{Connection, Error, Exit, Output, report, values, view};
use crate::cluster::call;
use haldane_api::{AnalysisRun, Canary};
use haldane_base::{Time, names};

/// The arguments of `haldane history`.
#[derive(clap::Args)]
pub struct Args {
    /// The Canary
    #[arg(value_parser = values::name)]
    name: String,
    /// Print this revision's release as Markdown, for a post-mortem
    #[arg(long, value_name = "N", value_parser = values::revision, conflicts_with = "output")]
    report: Option<u32>,
    /// With json, a list of the releases
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

/// A Canary's AnalysisRuns, oldest first.
pub async fn runs(client: &Client, canary: &str) -> Result<Vec<AnalysisRun>, Error> {
    let its = ListParams::default().labels(&format!("{}={canary}", names::CANARY_LABEL));
    let mut runs = call(Api::<AnalysisRun>::default_namespaced(client.clone()).list(&its)).await?.items;
    // Only its name and its status cannot be rewritten by whoever may give commands.
    runs.retain(|run| run.metadata.name == Some(names::run(canary, run.spec.revision)));
    runs.sort_by_key(|run| run.spec.revision);
    Ok(runs)
}

/// When a release began, which is when its AnalysisRun was created.
pub fn started_at(run: &AnalysisRun) -> Option<Time> {
    run.metadata.creation_timestamp.as_ref().map(|made| Time(made.0.as_millisecond()))
}

/// Lists a Canary's releases, or prints one as Markdown.
pub async fn run(Args { name, report, output }: Args, connection: &Connection) -> Result<Exit, Error> {
    let client = connection.client().await?;
    let status = call(Api::<Canary>::default_namespaced(client.clone()).get(&name)).await?.status.unwrap_or_default();
    let runs = runs(&client, &name).await?;
    let is_stable =
        |run: &AnalysisRun| status.stable.as_ref().is_some_and(|stable| stable.revision == run.spec.revision);
    if let Some(number) = report {
        let kept = runs.iter().map(|run| run.spec.revision.to_string()).collect::<Vec<_>>().join(", ");
        let missing = || Error::input(format!("--report: there is no record of v{number}: use one of {kept}"));
        print(&report::markdown(runs.iter().find(|run| run.spec.revision == number).ok_or_else(missing)?));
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
                started_at(run).map(clock).unwrap_or_default(),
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
