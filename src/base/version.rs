//! A version is the hash of a pod template and, if that uses config, a `+` and the config's digest.

pub fn of(template: &str, config: Option<&str>) -> String {
    config.map_or(template.into(), |config| format!("{template}+{config}"))
}

pub fn template(version: &str) -> &str {
    version.split_once('+').map_or(version, |(template, _)| template)
}

pub fn config(version: &str) -> Option<&str> {
    version.split_once('+').map(|(_, config)| config)
}
