//! The file of receivers. Its URLs and headers are secrets, so no error quotes a value.

use std::sync::Arc;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use strum::IntoEnumIterator;
use url::Url;

use super::Notice;
use haldane_api::Milestone;
use haldane_base::names;
use haldane_core::plan::{documents, parse_address};

const MAX_RECEIVERS: usize = 256;
const MAX_CLUSTER_CHARS: usize = 100;

/// Why the file of receivers cannot be used. `place` is the path of the field at fault.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    /// With the parser's message.
    #[error("{0}")]
    NotYaml(String),
    #[error("write one document, with a list of receivers")]
    NotOneDocument,
    #[error("{place}: {cure}")]
    Field { place: String, cure: String },
}

/// The contents of the file of receivers.
pub struct Settings {
    pub cluster: Option<String>,
    pub grafana: Option<Url>,
    pub receivers: Vec<Arc<Receiver>>,
}

/// The form of body that a receiver takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Slack,
    Webhook,
}

/// One URL to post notices to, and which of them it wants.
pub struct Receiver {
    /// The receiver's path in the file, which is all that a log may say of it.
    pub place: String,
    pub format: Format,
    pub url: Url,
    pub headers: HeaderMap,
    namespaces: Vec<String>,
    events: Vec<Milestone>,
}

impl Receiver {
    /// Whether the notice passes this receiver's filters of namespaces and events.
    pub fn wants(&self, notice: &Notice) -> bool {
        (self.namespaces.is_empty() || self.namespaces.contains(&notice.namespace))
            && (self.events.is_empty() || self.events.contains(&notice.event))
    }
}

/// Reads and checks the file of receivers.
pub fn parse(bytes: &[u8]) -> Result<Settings, SettingsError> {
    let mut documents = documents::parse::<Value>(bytes).map_err(|it| SettingsError::NotYaml(it.message))?;
    documents.retain(|document| !document.is_null());
    let [file] = &documents[..] else { return Err(SettingsError::NotOneDocument) };
    check_fields("the file", file, &["cluster", "grafanaUrl", "receivers"])?;
    let listed = file["receivers"].as_array().filter(|listed| listed.len() <= MAX_RECEIVERS);
    let cure = format!("write a list of at most {MAX_RECEIVERS}, each with a slack or a webhook URL");
    let listed = listed.ok_or(wrong("receivers", cure))?;
    let cluster = |value| text(value).filter(|name| name.chars().count() <= MAX_CLUSTER_CHARS);
    Ok(Settings {
        cluster: optional(&file["cluster"], cluster)
            .ok_or(wrong("cluster", format!("write a name of at most {MAX_CLUSTER_CHARS} characters")))?,
        grafana: optional(&file["grafanaUrl"], url)
            .ok_or(wrong("grafanaUrl", "write a URL such as https://grafana.example.com"))?,
        receivers: listed.iter().enumerate().map(receiver).collect::<Result<_, _>>()?,
    })
}

fn wrong(place: &str, cure: impl Into<String>) -> SettingsError {
    SettingsError::Field { place: place.into(), cure: cure.into() }
}

fn receiver((index, written): (usize, &Value)) -> Result<Arc<Receiver>, SettingsError> {
    let place = format!("receivers[{index}]");
    check_fields(&place, written, &["slack", "webhook", "headers", "namespaces", "events"])?;
    let (format, field) = match (written["slack"].is_null(), written["webhook"].is_null()) {
        (false, true) => (Format::Slack, "slack"),
        (true, false) => (Format::Webhook, "webhook"),
        _ => return Err(wrong(&place, "give it one URL, as slack or as webhook")),
    };
    let at = |field: &str, cure: &str| wrong(&format!("{place}.{field}"), cure);
    let url = url(&written[field]).ok_or(at(field, "write a URL that starts with https:// or http://"))?;
    let headers = optional(&written["headers"], headers)
        .map(Option::unwrap_or_default)
        .ok_or(at("headers", "write a map, with each name in one word and each value on one line"))?;
    let namespaces = list(&written["namespaces"], |name| names::is_name(&name).then_some(name))
        .ok_or(at("namespaces", "write a list of names, or leave it out for all"))?;
    let known = Milestone::iter().map(|event| event.to_string()).collect::<Vec<_>>().join(", ");
    let events = list(&written["events"], |name| Milestone::iter().find(|event| event.to_string() == name))
        .ok_or(at("events", &format!("list some of {known}, or leave it out for all")))?;
    Ok(Arc::new(Receiver { place, format, url, headers, namespaces, events }))
}

fn check_fields(place: &str, written: &Value, known: &[&str]) -> Result<(), SettingsError> {
    let cure = format!("use only the fields {}", known.join(", "));
    let fields = written.as_object().ok_or(wrong(place, format!("it is not a map: {cure}")))?;
    let Some(field) = fields.keys().find(|field| !known.contains(&field.as_str())) else { return Ok(()) };
    // A URL that lost its field's name turns up as one.
    let is_quotable = field.chars().all(char::is_alphanumeric);
    Err(wrong(place, if is_quotable { format!("{field} is not known: {cure}") } else { cure }))
}

/// Reads a field that may be absent. It gives `None` if the field is there and wrong.
fn optional<'a, T>(value: &'a Value, read: impl Fn(&'a Value) -> Option<T>) -> Option<Option<T>> {
    if value.is_null() { Some(None) } else { read(value).map(Some) }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(|text| text.trim().into()).or(value.as_number().map(ToString::to_string))
}

fn url(value: &Value) -> Option<Url> {
    parse_address(value.as_str()?).ok()
}

/// Reads a list that may be absent. An empty one is refused, since it could mean all or none.
fn list<T>(value: &Value, read: impl Fn(String) -> Option<T>) -> Option<Vec<T>> {
    let items = |value: &Value| {
        value.as_array().filter(|items| !items.is_empty())?.iter().map(|item| read(text(item)?)).collect()
    };
    optional(value, items).map(Option::unwrap_or_default)
}

fn headers(value: &Value) -> Option<HeaderMap> {
    let header = |(name, value): (&String, &Value)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(text(value)?).ok()?))
    };
    value.as_object()?.iter().map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let file = "\u{feff}---\r\ncluster: 7\r\nreceivers:\r\n  - webhook: ' https://h/x '\r\n    headers: {X-Team: 12}\r\n    events: [Promoted]\r\n---\r\n";
        let Settings { cluster, receivers, .. } = parse(file.as_bytes()).unwrap();
        assert_eq!((cluster.as_deref(), receivers[0].url.as_str()), (Some("7"), "https://h/x"));
        assert_eq!((receivers[0].format, &receivers[0].events[..]), (Format::Webhook, &[Milestone::Promoted][..]));
        assert_eq!(receivers[0].headers["x-team"], "12");
    }

    #[test]
    fn a_fault_names_its_field_and_shows_no_secret() {
        let cases = [
            ("", "write one document"),
            ("https://h/SECRET", "the file: it is not a map"),
            ("receivers: https://h/SECRET", "receivers: write a list"),
            ("receivers: [https://h/SECRET]", "receivers[0]: it is not a map"),
            ("receivers: [{slack https://h/SECRET}]", "receivers[0]: use only"),
            ("receivers: [{teams: https://h/SECRET}]", "receivers[0]: teams is not known"),
            ("receivers: [{slack: h/SECRET}]", "receivers[0].slack: write a URL"),
            ("receivers: [{slack: 'https://h/SECRET}]", "it is not valid YAML"),
            ("receivers: [{slack: https://h/SECRET, webhook: https://h}]", "receivers[0]: give it one URL"),
            ("receivers: [{slack: https://h, headers: {a: \"SECRET\\nb\"}}]", "receivers[0].headers"),
            ("receivers: [{slack: https://h, events: [Failed]}]", "receivers[0].events: list some of Started"),
            ("receivers: [{slack: https://h, namespaces: []}]", "receivers[0].namespaces"),
            ("{receivers: [], grafanaUrl: grafana}", "grafanaUrl: write a URL"),
        ];
        for (file, start) in cases {
            let fault = parse(file.as_bytes()).err().unwrap().to_string();
            assert!(fault.starts_with(start) && !fault.contains("SECRET"), "{file}: {fault}");
        }
    }
}
