//! `haldane status`

use std::collections::BTreeMap;

use futures::StreamExt;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::screen::{self, Screen, print};
use super::{Connection, Error, Exit, Output, values, view};
use crate::cluster;
use crate::wait::{Awaited, NOT_SEEN_YET};
use crate::{clock, overdue};
use haldane_api::{AnalysisRun, Canary};
use haldane_base::names;
use haldane_core::analysis::without_countdowns;

const READS_AT_ONCE: usize = 16;

/// The arguments of `haldane status`.
#[derive(clap::Args)]
pub struct Args {
    /// The Canary. Without it, all in the namespace are listed
    #[arg(value_parser = values::name)]
    name: Option<String>,
    /// List those of every namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// Keep showing it as it changes
    #[arg(short, long)]
    watch: bool,
    /// With json, the whole object, and one a line when watching
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

/// Prints one Canary or all in the namespace, once or as they change.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let client = connection.client().await?;
    let canaries: Api<Canary> =
        if args.all_namespaces { Api::all(client.clone()) } else { Api::default_namespaced(client.clone()) };
    let mut found = match &args.name {
        Some(name) => vec![cluster::get(&canaries, name).await?],
        None => cluster::list(&canaries, &Default::default()).await?,
    };
    found.iter_mut().for_each(|canary| canary.metadata.managed_fields = None);
    if let (Some(_), [canary]) = (&args.name, &found[..])
        && Awaited::now(&client, canary).await.is_ok_and(|latest| !latest.is_described_by(canary))
    {
        screen::warn(NOT_SEEN_YET);
    }
    for canary in &found {
        if let Some(warning) = canary.status.as_ref().and_then(|status| overdue::warning(status, clock::now())) {
            screen::warn(&format!("{}/{}: {warning}", canary.namespace().unwrap_or_default(), canary.name_any()));
        }
    }
    match (&args.name, args.output) {
        (Some(name), _) if args.watch => watch_one(canaries, name, args.output).await,
        (None, _) if args.watch => watch_all(canaries, args.all_namespaces, args.output).await,
        (Some(_), Output::Json) => screen::print_json(&found[0]),
        (None, Output::Json) => screen::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": found})),
        (Some(_), Output::Text) => print(view::canary(&found[0], screen::width()).join("\n").trim_end()),
        (None, Output::Text) if found.is_empty() && args.all_namespaces => print("No Canary in any namespace."),
        (None, Output::Text) if found.is_empty() => {
            print(&format!("No Canary in the namespace {}.", client.default_namespace()))
        }
        (None, Output::Text) => {
            let each = futures::stream::iter(&found).map(|canary| images(&client, canary));
            let images: Vec<String> = each.buffered(READS_AT_ONCE).collect().await;
            print(&view::list(found.iter().zip(images), args.all_namespaces, clock::now()).join("\n"));
        }
    }
    Ok(Exit::Passed)
}

/// The first image of stable, and then of the canary if it differs. A rejected version is still in the Deployment, so they
/// come from the AnalysisRuns.
async fn images(client: &Client, canary: &Canary) -> String {
    let runs = Api::<AnalysisRun>::namespaced(client.clone(), &canary.namespace().unwrap_or_default());
    let mut images = Vec::new();
    for side in canary.status.iter().flat_map(|status| status.stable.iter().chain(&status.canary)) {
        let run = cluster::get(&runs, &names::run(&canary.name_any(), side.revision)).await;
        images.push(run.ok().and_then(|run| run.status?.images.into_iter().next()).unwrap_or("-".into()));
    }
    images.dedup();
    if images.is_empty() { "-".into() } else { images.join("→") }
}

fn print_json_line(mut canary: Canary) {
    canary.metadata.managed_fields = None;
    print(&json!(canary).to_string());
}

async fn watch_one(canaries: Api<Canary>, name: &str, output: Output) {
    let (mut states, mut screen) = (cluster::follow(canaries, name, screen::warn), Screen::default());
    while let Some(Some(canary)) = states.next().await {
        match output {
            Output::Json => print_json_line(canary),
            Output::Text => screen.show(&canary),
        }
    }
    if output == Output::Text {
        print(&format!("{name} is deleted."));
    }
}

async fn watch_all(canaries: Api<Canary>, names_namespace: bool, output: Output) {
    let mut changes = crate::watch::all(canaries);
    let mut shown = BTreeMap::new();
    while let Some(change) = changes.next().await {
        match (change, output) {
            (Err(error), _) => screen::warn(&error.to_string()),
            (Ok(canary), Output::Json) => print_json_line(canary),
            (Ok(canary), Output::Text) => {
                let namespace = canary.namespace().filter(|_| names_namespace).map(|it| it + "/").unwrap_or_default();
                let line = format!("{namespace}{}", view::line(&canary));
                let news = without_countdowns(&line);
                if shown.insert(namespace + &canary.name_any(), news.clone()) != Some(news) {
                    print(&format!("{} {line}", clock::now().to_the_second()));
                }
            }
        }
    }
}
