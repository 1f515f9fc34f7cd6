//! `haldane lint`

use std::path::PathBuf;

use console::style;

use super::screen::{plain, print};
use super::{Error, Exit, files};
use crate::check::lint::{self, Finding, Rule};

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders. Other kinds of object are passed over
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Do not report this rule; repeatable
    #[arg(long, value_enum, value_name = "RULE")]
    ignore: Vec<Rule>,
    /// With github, annotations for a workflow
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Github,
}

pub fn run(args: &Args) -> Result<Exit, Error> {
    let (mut findings, objects) = lint::lint(&files::gather(&args.paths)?);
    if objects == 0 && findings.is_empty() {
        return Err(Error::input(
            "found no object with apiVersion haldane.dev/v1, and no template of Argo Rollouts or Flagger: check the paths",
        ));
    }
    findings.retain(|finding| !args.ignore.contains(&finding.rule));
    match args.output {
        Format::Json => print(&format!("{:#}", serde_json::json!(findings))),
        Format::Github => findings.iter().map(annotation).for_each(|line| print(&line)),
        Format::Text => {
            for Finding { file, line, column, rule, message } in &findings {
                print(&format!("{}:{line}:{column}: {}: {}", plain(file), style(rule).red(), plain(message)));
            }
            print(&format!("{objects} checked, {} found", findings.len()));
        }
    }
    Ok(if findings.is_empty() { Exit::Passed } else { Exit::Failed })
}

/// Escaped as GitHub asks, so that a file's text cannot end the command and start another.
fn annotation(Finding { file, line, column, rule, message }: &Finding) -> String {
    let data = |text: &str| plain(&text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A"));
    format!(
        "::error file={},line={line},col={column},title={rule}::{}",
        data(file).replace(':', "%3A").replace(',', "%2C"),
        data(message)
    )
}
