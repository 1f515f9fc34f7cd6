//! `haldane test`

use std::path::{Path, PathBuf};

use console::style;

use super::screen::{plain, print};
use super::{Error, Exit, files};
use crate::analysis_test::run_case;
use crate::api::Group;
use crate::plan::documents::Documents;

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders that hold AnalysisTests, and their templates
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Result<Exit, Error> {
    let read = |(path, bytes): (PathBuf, Vec<u8>)| {
        let mut documents = Documents::default();
        documents.read(&bytes).map_err(|fault| Error::input(format!("{}: {fault}", path.display())))?;
        Ok((path, documents))
    };
    let given = files::gather(&args.paths)?.into_iter().map(read).collect::<Result<Vec<_>, Error>>()?;
    let (mut passed, mut failed) = (0, 0);
    for (path, own) in &given {
        let within = |fault: String| Error::input(format!("{}: {fault}", path.display()));
        for test in &own.tests {
            let named = test
                .file
                .as_ref()
                .map(|file| files::read(&[path.parent().unwrap_or(Path::new("")).join(file)]))
                .transpose()?;
            let is_it =
                |documents: &&Documents| documents.templates.iter().any(|template| template.name == test.template);
            let nearest = named.as_ref().or(Some(own).filter(is_it));
            let places: Vec<&Documents> =
                nearest.map_or(given.iter().map(|(_, documents)| documents).collect(), |documents| vec![documents]);
            let mut found = places
                .iter()
                .flat_map(|documents| &documents.templates)
                .filter(|template| template.name == test.template);
            let (Some(template), None) = (found.next(), found.next()) else {
                return Err(within(format!(
                    "spec.template: there is not exactly one template named {}: say which file holds it in spec.file",
                    test.template
                )));
            };
            let all = places.iter().copied().chain(given.iter().map(|(_, documents)| documents));
            let includable: Vec<_> = all
                .flat_map(|documents| &documents.templates)
                .filter(|other| other.group == Group::Argo)
                .cloned()
                .collect();
            for (index, case) in test.cases.iter().enumerate() {
                let title = plain(&format!("{}: {}", test.template, case.name));
                match run_case(template, &includable, case)
                    .map_err(|fault| within(format!("spec.cases[{index}].{fault}")))?
                {
                    None => passed += 1,
                    Some(why) => {
                        failed += 1;
                        print(&format!("{} {title}\n     {}", style("FAIL").red(), plain(&why)));
                        continue;
                    }
                }
                print(&format!("{}   {title}", style("ok").green()));
            }
        }
    }
    if passed + failed == 0 {
        return Err(Error::input("found no AnalysisTest with a case: check the paths"));
    }
    print(&format!("{passed} passed, {failed} failed"));
    Ok(if failed == 0 { Exit::Passed } else { Exit::Failed })
}
