//! Reads the files that a command is given.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::Error;
use crate::plan::documents::{Documents, MAX_FILE_BYTES};

pub fn read(paths: &[PathBuf]) -> Result<Documents, Error> {
    let mut documents = Documents::default();
    for path in paths {
        let read = bytes(path).map_err(|error| error.to_string()).and_then(|bytes| documents.read(&bytes));
        read.map_err(|fault| Error::input(format!("{}: {fault}", path.display())))?;
    }
    Ok(documents)
}

/// Stops one byte past the limit, however large the file is.
fn bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
