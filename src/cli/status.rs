//! `haldane status`

use std::collections::BTreeMap;

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::screen::{self, Screen, print};
use super::{Connection, Error, Exit, Output, values, view};
use crate::clock;
use crate::cluster::{self, call};
use crate::wait::{Awaited, NOT_SEEN_YET};
use haldane_api::Canary;

/// The arguments of `haldane status`.
#[derive(clap::Args)]
pub struct Args {
    /// The Canary. Without it, all in the namespace are listed
    #[arg(value_parser = values::name)]
    name: Option<String>,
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
    let canaries = Api::<Canary>::default_namespaced(client.clone());
    let mut found = match &args.name {
        Some(name) => vec![call(canaries.get(name)).await?],
        None => call(canaries.list(&Default::default())).await?.items,
    };
    found.iter_mut().for_each(|canary| canary.metadata.managed_fields = None);
    if let (Some(_), [canary]) = (&args.name, &found[..])
        && Awaited::now(&client, canary).await.is_ok_and(|latest| !latest.is_described_by(canary))
    {
        screen::warn(NOT_SEEN_YET);
    }
    match (&args.name, args.output) {
        (Some(name), _) if args.watch => watch_one(canaries, name, args.output).await,
        (None, _) if args.watch => watch_all(canaries, args.output).await,
        (Some(_), Output::Json) => screen::print_json(&found[0]),
        (None, Output::Json) => screen::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": found})),
        (Some(_), Output::Text) => print(view::canary(&found[0], screen::width()).join("\n").trim_end()),
        (None, Output::Text) if found.is_empty() => {
            print(&format!("No Canary in the namespace {}.", client.default_namespace()))
        }
        (None, Output::Text) => print(&view::list(&found).join("\n")),
    }
    Ok(Exit::Passed)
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

async fn watch_all(canaries: Api<Canary>, output: Output) {
    let mut changes = watcher(canaries, watcher::Config::default()).default_backoff().applied_objects().boxed();
    let mut shown = BTreeMap::new();
    while let Some(change) = changes.next().await {
        match (change, output) {
            (Err(error), _) => screen::warn(&error.to_string()),
            (Ok(canary), Output::Json) => print_json_line(canary),
            (Ok(canary), Output::Text) => {
                let line = view::line(&canary);
                if shown.insert(canary.name_any(), line.clone()).as_ref() != Some(&line) {
                    print(&format!("{} {line}", screen::clock(clock::now())));
                }
            }
        }
    }
}
