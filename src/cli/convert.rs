//! `haldane convert`

use std::path::PathBuf;

use serde_json::Value;

use super::screen::{self, print};
use super::{Error, Exit, files};
use crate::convert::{TO_MEND, convert};
use crate::plan::documents;

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders with templates, Rollouts or Flagger Canaries, and - is standard input. Other objects are passed over
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Result<Exit, Error> {
    let mut objects = Vec::new();
    for (path, bytes) in files::gather(&args.paths)? {
        let parsed = documents::parse::<Value>(&bytes);
        let parsed =
            parsed.map_err(|unreadable| Error::input(format!("{}: {}", path.display(), unreadable.message)))?;
        objects.extend(parsed.iter().flat_map(documents::objects).map(|(_, object)| object.clone()));
    }
    let (printed, refusals) = convert(&objects);
    if printed.is_empty() && refusals.is_empty() {
        return Err(Error::input("found no template, Rollout or Canary of Argo Rollouts or Flagger: check the paths"));
    }
    print(printed.join("---\n").trim_end());
    refusals.iter().for_each(|refusal| screen::error(refusal));
    let mark = format!("# {TO_MEND}");
    let to_mend = printed.iter().flat_map(|text| text.lines()).filter(|line| line.starts_with(&mark));
    to_mend.for_each(|line| screen::warn(line.trim_start_matches("# ")));
    Ok(if refusals.is_empty() { Exit::Passed } else { Exit::WrongInput })
}
