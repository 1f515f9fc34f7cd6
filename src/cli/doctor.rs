//! `haldane doctor`

use std::path::PathBuf;

use console::{Color, style};

use super::providers::LocalProviders;
use super::screen::{self, plain, print};
use super::{Connection, Error, Exit, Output, files, values, view};
use crate::doctor::{self, Doctor, Finding, Level};

/// The arguments of `haldane doctor`.
#[derive(clap::Args)]
pub struct Args {
    /// The Deployment
    #[arg(value_parser = values::name)]
    deployment: String,
    /// The Canary or the templates that you mean to use; repeatable [default: its Canary, or the http template]
    #[arg(short, long)]
    file: Vec<PathBuf>,
    /// Check it for `mode: InPlace`, whatever the Canary says
    #[arg(long)]
    in_place: bool,
    #[command(flatten)]
    providers: LocalProviders,
    /// Exit with 1 for a warning too
    #[arg(long)]
    strict: bool,
    /// With json, a list of the findings
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

/// Examines a Deployment, and prints the findings.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let runner = args.providers.runner()?;
    let doctor = Doctor::read(connection.client().await?, &args.deployment).await?;
    let given = files::read(&args.file)?;
    let spec = (!args.file.is_empty()).then(|| given.canary()).transpose().map_err(Error::input)?;
    let findings = doctor
        .diagnose(spec, args.in_place.then_some(haldane_api::Mode::InPlace), given, &runner)
        .await
        .map_err(|error| match error {
            doctor::Error::Plan(problem) => files::in_files(problem),
            other => other.into(),
        })?;
    match args.output {
        Output::Json => screen::print_json(&findings),
        Output::Text => findings.iter().for_each(|Finding { level, topic, message }| {
            let colour = [Color::Red, Color::Yellow, Color::Cyan][*level as usize];
            print(&format!("{} {topic:<11} {}", view::padded(&style(level).fg(colour).to_string(), 8), plain(message)));
        }),
    }
    let fails = |finding: &Finding| finding.level == Level::Refused || (args.strict && finding.level == Level::Warning);
    Ok(if findings.iter().any(fails) { Exit::Failed } else { Exit::Passed })
}
