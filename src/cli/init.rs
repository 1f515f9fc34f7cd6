//! `haldane init`

use super::providers::LocalProviders;
use super::{Connection, Error, Exit, screen, values};
use crate::init::{self, Choices, Target};
use haldane_base::Span;

/// The arguments of `haldane init`.
#[derive(clap::Args)]
#[command(mut_arg("prometheus_url", |url| url.required(true).help("The Prometheus that scrapes its pods")))]
pub struct Args {
    /// The Deployment, such as web or deploy/web
    #[arg(value_parser = values::deployment)]
    workload: String,
    /// The counter of requests or jobs [default: the one that fits best]
    #[arg(long, value_name = "NAME", value_parser = values::metric)]
    counter: Option<String>,
    /// The counter's label that says how each ended [default: found by its values]
    #[arg(long, value_name = "NAME", value_parser = values::metric)]
    status_label: Option<String>,
    /// The histogram of latency [default: the one that counts the same requests]
    #[arg(long, value_name = "NAME", value_parser = values::metric)]
    histogram: Option<String>,
    /// How much history the bounds are picked from
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::duration_from(Span::secs(10)))]
    since: Span,
    #[command(flatten)]
    providers: LocalProviders,
}

/// Prints a Canary for a Deployment, and warns of each thing that was unsure. It changes nothing.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let Args { workload, counter, status_label, histogram, since, providers } = args;
    let runner = providers.runner()?;
    let target = Target::read(&connection.client().await?, &workload).await?;
    let histogram = histogram.map(|name| name.trim_end_matches("_bucket").into());
    let draft = init::draft(&runner, &target, &Choices { counter, status_label, histogram, since }).await?;
    screen::print(draft.yaml.trim_end());
    draft.doubts.iter().for_each(|doubt| screen::warn(doubt));
    Ok(Exit::Passed)
}
