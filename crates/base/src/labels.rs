//! Labels, or a selector of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;

/// Labels in the order of their keys, in one allocation that its clones share. Several are cached for every Canary,
/// and a `BTreeMap` would take half a kilobyte for even one label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[(CompactString, CompactString)]>);

impl Labels {
    /// Each key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// A label's value.
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.iter().find_map(|(key, value)| (key == wanted).then_some(value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// These labels and one more, which replaces any of the same key.
    pub fn with(&self, key: &str, value: &str) -> Self {
        self.iter().chain([(key, value)]).collect()
    }
}

impl<K: Into<CompactString>, V: Into<CompactString>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut sorted = BTreeMap::new();
        sorted.extend(pairs.into_iter().map(|(key, value)| (key.into(), value.into())));
        Self(sorted.into_iter().collect())
    }
}

#[test]
fn labels_are_found_in_any_order_and_the_last_of_a_key_counts() {
    let labels = Labels::from_iter([("tier", "front"), ("app", "old"), ("app", "web")]).with("tier", "back");
    assert_eq!(labels, Labels::from_iter([("app", "web"), ("tier", "back")]));
    assert_eq!([labels.get("app").unwrap(), labels.get("tier").unwrap()], ["web", "back"]);
}
