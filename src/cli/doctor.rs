//! `haldane doctor`

use std::path::PathBuf;

use console::{Color, style};

use super::providers::LocalProviders;
use super::screen::{self, plain, print};
use super::{Connection, Error, Exit, Output, files, values, view};
use crate::doctor::{self, Doctor, Finding, Level};
use haldane_api::TargetKind;

/// The arguments of `haldane doctor`.
#[derive(clap::Args)]
pub struct Args {
    /// The workload, such as web, deploy/web, sts/db or ksvc/api
    #[arg(value_parser = values::workload)]
    workload: (Option<TargetKind>, String),
    /// The Canary or the templates that you mean to use; repeatable [default: its Canary, or the http or knative template]
    #[arg(short, long)]
    file: Vec<PathBuf>,
    /// A template's argument, in place of the Canary's; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_value)]
    arg: Vec<(String, String)>,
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

/// Examines a workload, and prints the findings.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let runner = args.providers.runner()?;
    let given = files::read(&args.file)?;
    let spec = (!args.file.is_empty()).then(|| given.canary()).transpose().map_err(Error::input)?;
    let (kind, name) = &args.workload;
    let kind = kind.or(spec.as_ref().map(|spec| spec.target_ref.target_kind())).unwrap_or_default();
    let doctor = Doctor::read(connection.client().await?, kind, name).await?;
    let findings = doctor
        .diagnose(spec, args.in_place.then_some(haldane_api::Mode::InPlace), &args.arg, given, &runner)
        .await
        .map_err(|error| match error {
            doctor::Error::Plan(problem) if args.arg.is_empty() => files::in_files(problem),
            doctor::Error::Plan(problem) => super::gate::as_flag(problem),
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
