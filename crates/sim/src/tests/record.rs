//! What one world wrote, as a file in the folder that `SIM_RECORD` names, so that two builds can be compared.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write as _};
use std::path::PathBuf;

use haldane_base::Time;
use haldane_core::rollout::{Step, Write};

/// One line for each write, and one with a digest for each stored step.
pub struct Record(BufWriter<File>);

impl Record {
    /// None unless `SIM_RECORD` is set.
    pub fn if_asked_for(seed: u64) -> Option<Self> {
        let folder = PathBuf::from(std::env::var_os("SIM_RECORD")?);
        std::fs::create_dir_all(&folder).unwrap();
        Some(Self(BufWriter::new(File::create(folder.join(seed.to_string())).unwrap())))
    }

    /// Adds the digest of the status as it is stored, and of the step's messages.
    pub fn step(&mut self, now: Time, step: &Step) {
        let mut hasher = DefaultHasher::new();
        serde_json::to_string(&step.status).unwrap().hash(&mut hasher);
        step.notes.iter().for_each(|note| (note.revision, &note.message, note.warning).hash(&mut hasher));
        writeln!(self.0, "{} step {:x}", now.0, hasher.finish()).unwrap();
    }

    /// Adds a write that was made.
    pub fn write(&mut self, now: Time, write: &Write) {
        writeln!(self.0, "{} {write:?}", now.0).unwrap();
    }
}
