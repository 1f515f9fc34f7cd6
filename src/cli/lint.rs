//! `haldane lint`

use std::path::PathBuf;

use console::style;

use super::screen::{self, plain, print};
use super::{Error, Exit, files};
use crate::lint::{self, Finding, Level, Rule};
use haldane_base::counted;

/// The arguments of `haldane lint`.
#[derive(clap::Args)]
pub struct Args {
    /// Files and folders. Other kinds of object are passed over
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Do not report this rule; repeatable
    #[arg(long, value_enum, value_name = "RULE")]
    ignore: Vec<Rule>,
    /// Exit with 1 for a warning too
    #[arg(long)]
    strict: bool,
    /// With github, annotations for a workflow
    #[arg(short, long, value_enum, default_value = "text")]
    output: LintOutput,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LintOutput {
    Text,
    Json,
    Github,
}

/// Checks the files, and prints the findings.
pub fn run(args: &Args) -> Result<Exit, Error> {
    let files = files::gather(&args.paths)?;
    let (mut findings, objects) = lint::lint(&files);
    for path in lint::unconverted(&files).map(|path| path.display()) {
        screen::note(&format!(
            "{path} has a Rollout or a Flagger Canary, which is not checked: run `haldane convert {path}`"
        ));
    }
    if objects == 0 && findings.is_empty() {
        return Err(Error::input(
            "found no object with apiVersion haldane.dev/v1, and no template of Argo Rollouts or Flagger: check the paths",
        ));
    }
    findings.retain(|finding| !args.ignore.contains(&finding.rule));
    let warnings = findings.iter().filter(|finding| finding.level == Level::Warning).count();
    let faults = findings.len() - warnings;
    match args.output {
        LintOutput::Json => screen::print_json(&findings),
        LintOutput::Github => findings.iter().map(annotation).for_each(|line| print(&line)),
        LintOutput::Text => {
            for Finding { file, line, column, rule, level, message } in &findings {
                let rule = match level {
                    Level::Error => style(rule.to_string()).red(),
                    Level::Warning => style(format!("{rule}: warning")).yellow(),
                };
                print(&format!("{}:{line}:{column}: {rule}: {}", plain(file), plain(message)));
            }
            let warned =
                if warnings > 0 { format!(", {}", counted(warnings as u32, "warning")) } else { String::new() };
            print(&format!("{objects} checked, {faults} found{warned}"));
        }
    }
    Ok(if faults > 0 || (args.strict && warnings > 0) { Exit::Failed } else { Exit::Passed })
}

/// A finding as a workflow's annotation. It is escaped as GitHub asks, so that a file's text cannot end the command and
/// start another.
fn annotation(Finding { file, line, column, rule, level, message }: &Finding) -> String {
    let data = |text: &str| plain(&text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A"));
    let file = data(file).replace(':', "%3A").replace(',', "%2C");
    format!("::{level} file={file},line={line},col={column},title={rule}::{}", data(message))
}
