//! `haldane test`

use std::path::{Path, PathBuf};

use console::style;

use super::screen::{plain, print};
use super::{Error, Exit, files};
use crate::analysis_test::run_case;
use haldane_api::Group;
use haldane_core::plan::documents::Documents;

/// The arguments of `haldane test`.
#[derive(clap::Args)]
pub struct Args {
    /// Files and folders that hold AnalysisTests, and their templates
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

/// Runs every case of each AnalysisTest in the files, and prints a line for each.
pub fn run(args: &Args) -> Result<Exit, Error> {
    let read = |(path, bytes): (PathBuf, Vec<u8>)| {
        let mut documents = Documents::default();
        documents.read(&bytes).map_err(|fault| files::at(&path, fault))?;
        Ok((path, documents))
    };
    let given = files::gather(&args.paths)?.into_iter().map(read).collect::<Result<Vec<_>, Error>>()?;
    let (mut passed, mut failed) = (0, 0);
    let everywhere = Vec::from_iter(given.iter().flat_map(|(_, documents)| documents.templates.clone()));
    for (path, own) in &given {
        for test in &own.tests {
            let (folder, name) = (path.parent().unwrap_or(Path::new("")), &test.template);
            // The template is in the file that the test names, or else in its own, or else in any.
            let searched = match &test.file {
                Some(file) => files::read(&[folder.join(file)])?.templates,
                None if own.templates.iter().any(|template| template.name == *name) => own.templates.clone(),
                None => everywhere.clone(),
            };
            let mut found = searched.iter().filter(|template| template.name == *name);
            let (Some(template), None) = (found.next(), found.next()) else {
                let why =
                    format!("there is not exactly one template named {name}: say which file holds it in spec.file");
                return Err(files::at(path, format!("spec.template: {why}")));
            };
            let includable = searched.iter().chain(&everywhere).filter(|other| other.group == Group::Argo);
            let includable: Vec<_> = includable.cloned().collect();
            for (index, case) in test.cases.iter().enumerate() {
                let title = plain(&format!("{name}: {}", case.name));
                let failure = run_case(template, &includable, case);
                if let Some(why) = failure.map_err(|fault| files::at(path, format!("spec.cases[{index}].{fault}")))? {
                    failed += 1;
                    print(&format!("{} {title}\n     {}", style("FAIL").red(), plain(&why)));
                } else {
                    passed += 1;
                    print(&format!("{}   {title}", style("ok").green()));
                }
            }
        }
    }
    if passed + failed == 0 {
        return Err(Error::input("found no AnalysisTest with a case: check the paths"));
    }
    print(&format!("{passed} passed, {failed} failed"));
    Ok(if failed == 0 { Exit::Passed } else { Exit::Failed })
}
