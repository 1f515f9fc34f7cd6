//! `haldane convert`

use std::path::PathBuf;

use serde_json::Value;

use super::screen::{self, print};
use super::{Error, Exit, files};
use crate::convert::{Converted, convert};
use haldane_core::plan::documents;

/// The arguments of `haldane convert`.
#[derive(clap::Args)]
pub struct Args {
    /// Files and folders with templates, Rollouts or Flagger Canaries, and - is standard input. Other objects are passed over
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

/// Prints the converted objects, with an error for each that was left out, and a warning for each thing to mend.
pub fn run(args: &Args) -> Result<Exit, Error> {
    let mut objects = Vec::new();
    for (path, bytes) in files::gather(&args.paths)? {
        let parsed = documents::parse::<Value>(&bytes).map_err(|unreadable| files::at(&path, unreadable.message))?;
        objects.extend(parsed.iter().flat_map(documents::objects).map(|(_, object)| object.clone()));
    }
    let Converted { printed, refusals, to_mend } = convert(&objects);
    if printed.is_empty() && refusals.is_empty() {
        return Err(Error::input("found no template, Rollout or Canary of Argo Rollouts or Flagger: check the paths"));
    }
    print(printed.join("---\n").trim_end());
    refusals.iter().for_each(|refusal| screen::error(refusal));
    to_mend.iter().for_each(|fault| screen::warn(fault));
    Ok(match (refusals.is_empty(), to_mend.is_empty()) {
        (false, _) => Exit::WrongInput,
        (true, false) => Exit::Failed,
        (true, true) => Exit::Passed,
    })
}
