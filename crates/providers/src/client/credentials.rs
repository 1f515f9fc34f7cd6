//! The keys of a Secret, wherever it came from. It has no `Debug`, so that it cannot be logged.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The most that a Secret can hold.
const MAX_FILE_BYTES: u64 = 1024 * 1024;
/// These name things and grant nothing.
const PUBLIC_KEYS: [&str; 3] = ["username", "token-url", "scopes"];

const LEADING_KEYS: [&str; 6] = ["token", "username", "token-url", "ca.crt", "tls.crt", "AWS_ACCESS_KEY_ID"];

/// Why credentials cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the credentials in {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, std::io::Error),
    #[error("it has no key that is known: use {} or header.NAME", LEADING_KEYS.join(", "))]
    NoKnownKey,
}

/// The keys and values of one Secret.
#[derive(Clone, Default)]
pub struct Credentials(Arc<BTreeMap<String, Vec<u8>>>);

impl FromIterator<(String, Vec<u8>)> for Credentials {
    fn from_iter<T: IntoIterator<Item = (String, Vec<u8>)>>(keys: T) -> Self {
        Self(Arc::new(keys.into_iter().collect()))
    }
}

impl Credentials {
    /// Reads a folder with a file for each key, as a mounted Secret has.
    pub fn from_folder(folder: &Path) -> Result<Self, Error> {
        let read = || -> std::io::Result<Self> {
            let paths =
                std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
            let key = |path: &Path| {
                let mut bytes = Vec::new();
                std::fs::File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
                Ok((path.file_name().unwrap_or_default().to_string_lossy().into_owned(), bytes))
            };
            paths.iter().filter(|path| path.is_file()).map(|path| key(path)).collect()
        };
        read().map_err(|error| Error::Unreadable(folder.into(), error))
    }

    /// Checks that some key is one that an HTTP call uses. A misnamed key would otherwise look like a wrong password.
    pub fn check_for_http(&self) -> Result<(), Error> {
        let is_known = |key: &str| LEADING_KEYS.contains(&key) || key.starts_with("header.");
        if self.keys().any(is_known) { Ok(()) } else { Err(Error::NoKnownKey) }
    }

    /// The headers that it sets, each a name and a value.
    pub fn headers(&self) -> impl Iterator<Item = (String, String)> {
        self.keys().filter_map(|key| Some((key.strip_prefix("header.")?.into(), self.text(key)?)))
    }

    /// These credentials without the keys that would set any of these headers.
    pub fn without_headers(&self, headers: &[(String, String)]) -> Self {
        let is_named = |header: &str| headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(header));
        let kept = self.0.iter().filter(|(key, _)| !key.strip_prefix("header.").is_some_and(is_named));
        kept.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// The value of a key, as it is stored.
    pub fn bytes(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(Vec::as_slice)
    }

    /// The value of a key, without the line ending or the byte-order mark that an editor adds.
    pub fn text(&self, key: &str) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes(key)?).trim_start_matches('\u{feff}').trim().to_owned())
    }

    /// The names of the keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The values that must not be shown, should a server send them back.
    pub fn secret_texts(&self) -> impl Iterator<Item = String> {
        self.keys().filter(|key| !PUBLIC_KEYS.contains(key)).filter_map(|key| self.text(key))
    }

    /// A hash of these keys' values, which tells one set of them from another.
    pub fn digest(&self, keys: &[&str]) -> [u8; 32] {
        use sha2::Digest;
        sha2::Sha256::digest(serde_json::json!(keys.iter().map(|key| self.bytes(key)).collect::<Vec<_>>()).to_string())
            .into()
    }
}
