//! Reads the files that a command is given.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::Error;
use haldane_core::plan::documents::{Documents, MAX_FILE_BYTES, parse};

/// The error for a fault in this file.
pub fn at(path: &Path, fault: impl std::fmt::Display) -> Error {
    Error::input(format!("{}: {fault}", path.display()))
}

/// Whether the path is standard input, a pipe or anything else that cannot be read twice like a plain file.
pub fn is_stream(path: &Path) -> bool {
    path.as_os_str() == "-" || path.exists() && !path.is_file()
}

/// The Canaries, templates, tests and workloads in these files.
pub fn read(paths: &[PathBuf]) -> Result<Documents, Error> {
    let mut documents = Documents::default();
    for path in paths {
        documents.read(&bytes(path).map_err(|error| at(path, error))?).map_err(|fault| at(path, fault))?;
    }
    Ok(documents)
}

/// The bytes of a file, or of standard input for `-`. It stops one byte past the limit, however large the file is.
pub fn bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    if path.is_dir() {
        return Err(std::io::Error::other("it is a folder: name the files in it"));
    }
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Like [`bytes`], but refuses a file that is past the limit.
pub fn whole(path: &Path) -> std::io::Result<Vec<u8>> {
    let too_large = std::io::Error::other("it is over 1 MiB: give a plain file");
    Some(bytes(path)?).filter(|bytes| bytes.len() <= MAX_FILE_BYTES).ok_or(too_large)
}

/// Each path and its bytes, with each folder replaced by the YAML and JSON files in it.
pub fn gather(paths: &[PathBuf]) -> Result<Vec<(PathBuf, Vec<u8>)>, Error> {
    let load = |path: &Path| bytes(path).map_err(|error| at(path, error));
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push((path.clone(), load(path)?));
            continue;
        }
        let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown) {
            let path = entry.map_err(Error::input)?.into_path();
            let has_ending = |known: &str| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case(known));
            if ["yaml", "yml", "json"].into_iter().any(has_ending) && path.is_file() {
                let bytes = load(&path)?;
                // A folder also holds Helm templates and much else that is not YAML, and not ours to judge.
                if parse::<serde_json::Value>(&bytes).is_ok() || mentions_us(&path) {
                    files.push((path, bytes));
                }
            }
        }
    }
    Ok(files)
}

/// Whether a file names our API group. It looks through the whole file, however large, and past the zeros of UTF-16.
fn mentions_us(path: &Path) -> bool {
    let lines =
        std::fs::File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n')).map_while(Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).replace('\0', "")).any(|line| line.contains("haldane.dev/v"))
}

/// A plan's problem, worded for someone who has files and no cluster.
pub fn in_files(problem: haldane_core::plan::Problem) -> Error {
    Error::input(problem.in_files())
}
