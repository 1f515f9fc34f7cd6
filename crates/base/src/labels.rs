//! Labels, or a selector of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use litemap::LiteMap;

/// Labels in the order of their keys. Its clones share them. Several are cached for every Canary, and a `BTreeMap`
/// would take half a kilobyte for even one label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Arc<LiteMap<String, String>>);

impl Labels {
    /// These labels and one more, which replaces any of the same key.
    pub fn with(&self, key: &str, value: &str) -> Self {
        let own = self.iter().map(|(key, value)| (key.clone(), value.clone()));
        own.chain([(key.into(), value.into())]).collect()
    }
}

impl std::ops::Deref for Labels {
    type Target = LiteMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut sorted = BTreeMap::new();
        sorted.extend(pairs.into_iter().map(|(key, value)| (key.into(), value.into())));
        let mut pairs = Vec::from_iter(sorted);
        pairs.shrink_to_fit();
        Self(Arc::new(LiteMap::from_sorted_store_unchecked(pairs)))
    }
}

#[test]
fn labels_are_found_in_any_order_and_the_last_of_a_key_counts() {
    let labels = Labels::from_iter([("tier", "front"), ("app", "old"), ("app", "web")]).with("tier", "back");
    assert_eq!(labels, Labels::from_iter([("app", "web"), ("tier", "back")]));
    assert_eq!([labels.get("app").unwrap(), labels.get("tier").unwrap()], ["web", "back"]);
}
