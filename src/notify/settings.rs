//! The file of receivers. Its URLs and headers are secrets, so no error quotes a value.

use std::sync::Arc;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use strum::IntoEnumIterator;
use url::Url;

use super::Notice;
use crate::api::Milestone;
use crate::base::names;
use crate::plan::{documents, parse_address};

const MAX_RECEIVERS: usize = 256;
const MAX_CLUSTER_CHARS: usize = 100;

pub struct Settings {
    pub cluster: Option<String>,
    pub grafana: Option<Url>,
    pub receivers: Vec<Arc<Receiver>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Slack,
    Webhook,
}

pub struct Receiver {
    /// Where it is in the file, which is all that a log may say of it.
    pub place: String,
    pub format: Format,
    pub url: Url,
    pub headers: HeaderMap,
    namespaces: Vec<String>,
    events: Vec<Milestone>,
}

impl Receiver {
    pub fn wants(&self, notice: &Notice) -> bool {
        (self.namespaces.is_empty() || self.namespaces.contains(&notice.namespace))
            && (self.events.is_empty() || self.events.contains(&notice.event))
    }
}

pub fn parse(bytes: &[u8]) -> Result<Settings, String> {
    let mut documents = documents::parse::<Value>(bytes).map_err(|unreadable| unreadable.message)?;
    documents.retain(|document| !document.is_null());
    let [file] = &documents[..] else { return Err("write one document, with a list of receivers".into()) };
    check_fields("the file", file, &["cluster", "grafanaUrl", "receivers"])?;
    let listed = file["receivers"].as_array().filter(|listed| listed.len() <= MAX_RECEIVERS);
    let listed = listed
        .ok_or(format!("receivers: write a list of at most {MAX_RECEIVERS}, each with a slack or a webhook URL"))?;
    let cluster = |value| text(value).filter(|name| name.chars().count() <= MAX_CLUSTER_CHARS);
    Ok(Settings {
        cluster: optional(&file["cluster"], cluster)
            .ok_or(format!("cluster: write a name of at most {MAX_CLUSTER_CHARS} characters"))?,
        grafana: optional(&file["grafanaUrl"], url)
            .ok_or("grafanaUrl: write a URL such as https://grafana.example.com")?,
        receivers: listed
            .iter()
            .enumerate()
            .map(|(index, written)| receiver(index, written))
            .collect::<Result<_, _>>()?,
    })
}

fn receiver(index: usize, written: &Value) -> Result<Arc<Receiver>, String> {
    let place = format!("receivers[{index}]");
    check_fields(&place, written, &["slack", "webhook", "headers", "namespaces", "events"])?;
    let (format, field) = match (written["slack"].is_null(), written["webhook"].is_null()) {
        (false, true) => (Format::Slack, "slack"),
        (true, false) => (Format::Webhook, "webhook"),
        _ => return Err(format!("{place}: give it one URL, as slack or as webhook")),
    };
    let events = Milestone::iter().map(|event| event.to_string()).collect::<Vec<_>>().join(", ");
    let event = |name: String| Milestone::iter().find(|event| event.to_string() == name);
    Ok(Arc::new(Receiver {
        format,
        url: url(&written[field])
            .ok_or(format!("{place}.{field}: write a URL that starts with https:// or http://"))?,
        headers: optional(&written["headers"], headers)
            .ok_or(format!("{place}.headers: write a map, with each name in one word and each value on one line"))?
            .unwrap_or_default(),
        namespaces: list(&written["namespaces"], |name| names::is_name(&name).then_some(name))
            .ok_or(format!("{place}.namespaces: write a list of names, or leave it out for all"))?,
        events: list(&written["events"], event)
            .ok_or(format!("{place}.events: list some of {events}, or leave it out for all"))?,
        place,
    }))
}

fn check_fields(place: &str, written: &Value, known: &[&str]) -> Result<(), String> {
    let cure = format!("use only the fields {}", known.join(", "));
    let fields = written.as_object().ok_or(format!("{place}: it is not a map: {cure}"))?;
    match fields.keys().find(|field| !known.contains(&field.as_str())) {
        // A URL that lost its field's name turns up as one.
        Some(field) if field.chars().all(char::is_alphanumeric) => {
            Err(format!("{place}: {field} is not known: {cure}"))
        }
        Some(_) => Err(format!("{place}: {cure}")),
        None => Ok(()),
    }
}

/// None if it is there and wrong.
fn optional<'a, T>(value: &'a Value, read: impl Fn(&'a Value) -> Option<T>) -> Option<Option<T>> {
    if value.is_null() { Some(None) } else { read(value).map(Some) }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(|text| text.trim().into()).or(value.as_number().map(ToString::to_string))
}

fn url(value: &Value) -> Option<Url> {
    parse_address(value.as_str()?).ok()
}

/// An empty list is refused, since it could mean all or none.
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
            let fault = parse(file.as_bytes()).err().unwrap();
            assert!(fault.starts_with(start) && !fault.contains("SECRET"), "{file}: {fault}");
        }
    }
}
