//! A version is the hash of a pod template and, if that uses config, a `+` and the config's digest.

/// The version of a pod template with this hash, and of config with this digest.
pub fn of(template: &str, config: Option<&str>) -> String {
    config.map_or(template.into(), |config| format!("{template}+{config}"))
}

/// The hash of a version's pod template.
pub fn template(version: &str) -> &str {
    version.split_once('+').map_or(version, |(template, _)| template)
}

/// The digest of a version's config, if it has any.
pub fn config(version: &str) -> Option<&str> {
    version.split_once('+').map(|(_, config)| config)
}
