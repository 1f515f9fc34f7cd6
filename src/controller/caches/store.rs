//! One kind's cache. It takes both watch events and the replies to our own writes, so that a step
//! never sees the world as it was before the last write.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;

use crate::clock;
use crate::controller::client::Key;
use haldane_base::{Span, Time};

/// Longer than any call to the API server may take.
const REMOVALS_ARE_KEPT: Span = Span::secs(60);

/// One object's summary, with its `resourceVersion`.
pub struct Entry<T> {
    pub value: T,
    pub version: CompactString,
    /// The name that it is looked up by, such as its owner's.
    parent: Option<CompactString>,
    epoch: u64,
}

/// An object that has gone, which a late reply or event must not bring back.
struct Removal {
    version: u128,
    epoch: u64,
    at: Time,
}

/// The objects of one kind, by key and by parent.
pub struct Store<T> {
    entries: BTreeMap<Key, Box<Entry<T>>>,
    /// The parent and the name of each object whose name does not start with its parent's. Most do, and so need no index.
    unlike_parent: BTreeSet<(Key, CompactString)>,
    removals: BTreeMap<Key, Removal>,
    /// Rises with each fresh listing, which tells what the listing left out.
    epoch: u64,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), unlike_parent: BTreeSet::new(), removals: BTreeMap::new(), epoch: 0 }
    }
}

impl<T> Store<T> {
    /// An object with its version.
    pub fn entry(&self, key: &Key) -> Option<&Entry<T>> {
        self.entries.get(key).map(Box::as_ref)
    }

    /// An object.
    pub fn get(&self, key: &Key) -> Option<&T> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.keys()
    }

    /// The objects, in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, &T)> {
        self.entries.iter().map(|(key, entry)| (key, &entry.value))
    }

    /// Those in `prefix`'s namespace whose name starts with its name.
    pub fn starting_with<'a>(&'a self, prefix: &'a Key) -> impl Iterator<Item = (&'a Key, &'a T)> {
        self.entries_starting_with(prefix).map(|(key, entry)| (key, &entry.value))
    }

    fn entries_starting_with<'a>(&'a self, prefix: &Key) -> impl Iterator<Item = (&'a Key, &'a Entry<T>)> {
        let inside = |(key, _): &(&Key, _)| key.namespace == prefix.namespace && key.name.starts_with(&*prefix.name);
        self.entries.range(prefix..).take_while(inside).map(|(key, entry)| (key, &**entry))
    }

    /// The keys of the objects that `is_wanted` accepts, in one namespace or in all.
    pub fn keys_where(&self, namespace: Option<&str>, is_wanted: impl Fn(&T) -> bool) -> Vec<Key> {
        let from_its_start = self.entries.range(Key::new(namespace.unwrap_or_default(), "")..);
        let inside = from_its_start.take_while(|(key, _)| namespace.is_none_or(|name| key.namespace == name));
        inside.filter(|(_, entry)| is_wanted(&entry.value)).map(|(key, _)| key.clone()).collect()
    }

    /// The objects that name this parent, with their names, in the order of those.
    pub fn children<'a>(&'a self, parent: &Key) -> Vec<(&'a str, &'a T)> {
        let indexed = self.unlike_parent.range((parent.clone(), CompactString::default())..);
        let indexed = indexed.take_while(|(key, _)| key == parent);
        let mut children = Vec::from_iter(
            self.entries_starting_with(parent)
                .filter(|(_, entry)| entry.parent.as_ref() == Some(&parent.name))
                .map(|(key, entry)| (key.name.as_str(), &entry.value)),
        );
        for child in indexed.filter_map(|(_, name)| Some((name.as_str(), self.get(&parent.sibling(name))?))) {
            children.insert(children.partition_point(|(name, _)| *name < child.0), child);
        }
        children
    }

    /// Whether the store has seen a later version than this one, or its removal, since `epoch` began.
    pub fn is_ahead_of(&self, key: &Key, version: &str, epoch: u64) -> bool {
        let Ok(new) = version.parse::<u128>() else { return false };
        match self.entry(key) {
            Some(held) => held.epoch >= epoch && held.version.parse::<u128>().is_ok_and(|held| held > new),
            None => self.removals.get(key).is_some_and(|removal| removal.epoch >= epoch && removal.version >= new),
        }
    }

    /// Adds or replaces an object, and gives the one that it replaces.
    pub fn put(&mut self, key: Key, version: CompactString, parent: Option<CompactString>, value: T) -> Option<T> {
        let old = self.take(&key);
        self.removals.remove(&key);
        let unlike = parent.as_ref().filter(|parent| !key.name.starts_with(parent.as_str()));
        self.unlike_parent.extend(unlike.map(|parent| (key.sibling(parent), key.name.clone())));
        self.entries.insert(key, Box::new(Entry { value, version, parent, epoch: self.epoch }));
        old
    }

    /// `version` is the one at which it went, where that is known.
    pub fn remove(&mut self, key: &Key, version: Option<&str>) -> Option<T> {
        let held = self.entry(key).map(|held| held.version.as_str());
        let is_known = held.is_some() || self.removals.contains_key(key);
        if let Some(version) = version.or(held).and_then(|version| version.parse().ok()).filter(|_| is_known) {
            let at = clock::now();
            self.removals.retain(|_, removal| at - removal.at < REMOVALS_ARE_KEPT);
            self.removals.insert(key.clone(), Removal { version, epoch: self.epoch, at });
        }
        self.take(key)
    }

    fn take(&mut self, key: &Key) -> Option<T> {
        let entry = self.entries.remove(key)?;
        if let Some(parent) = &entry.parent {
            self.unlike_parent.remove(&(key.sibling(parent), key.name.clone()));
        }
        Some(entry.value)
    }

    /// Starts a new epoch, and gives its number.
    pub fn begin_listing(&mut self) -> u64 {
        self.epoch += 1;
        self.epoch
    }

    /// What has not been put since `epoch` began.
    pub fn unlisted(&self, epoch: u64, namespace: Option<&str>) -> Vec<Key> {
        let inside = self.entries.iter().filter(|(key, _)| namespace.is_none_or(|name| key.namespace == name));
        inside.filter(|(_, entry)| entry.epoch < epoch).map(|(key, _)| key.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_event_does_not_undo_a_write_but_a_new_listing_does() {
        let (mut store, key) = (Store::default(), Key::new("shop", "web"));
        let first = store.begin_listing();
        store.put(key.clone(), "10".into(), None, ());
        assert!(store.is_ahead_of(&key, "9", first));
        assert!(!store.is_ahead_of(&key, "11", first));
        let after_restore = store.begin_listing();
        assert!(!store.is_ahead_of(&key, "9", after_restore));
        assert_eq!(store.unlisted(after_restore, Some("other")), []);
        assert_eq!(store.unlisted(after_restore, None), [key]);
    }

    #[test]
    fn what_was_removed_comes_back_only_at_a_later_version() {
        for (removed_at, last_that_is_late, first_that_is_new) in [(Some("12"), "12", "13"), (None, "10", "11")] {
            let (mut store, key) = (Store::default(), Key::new("shop", "web"));
            store.put(key.clone(), "10".into(), None, ());
            store.remove(&key, removed_at);
            assert!(store.is_ahead_of(&key, last_that_is_late, 0) && !store.is_ahead_of(&key, first_that_is_new, 0));
            let after_restore = store.begin_listing();
            assert!(!store.is_ahead_of(&key, "3", after_restore));
        }
    }

    #[test]
    fn children_follow_their_parent() {
        let mut store = Store::default();
        for (namespace, name, parent) in [("a", "x", "web"), ("a", "y", "web"), ("b", "z", "web"), ("a", "y", "web2")] {
            store.put(Key::new(namespace, name), "1".into(), Some(parent.into()), ());
        }
        assert_eq!(store.children(&Key::new("a", "web")), [("x", &())]);
    }

    #[test]
    fn children_are_found_in_order_whether_or_not_they_are_named_after_their_parent() {
        let mut store = Store::default();
        let theirs = [("web-v3", Some("web-v")), ("web2-v1", Some("web2")), ("web-v4", None)];
        let ours = ["z", "web-v2", "a", "web", "web-v1", "gone", "web-gone"].map(|name| (name, Some("web")));
        for (name, parent) in ours.into_iter().chain(theirs) {
            store.put(Key::new("a", name), "1".into(), parent.map(Into::into), ());
        }
        store.put(Key::new("b", "web-v5"), "1".into(), Some("web".into()), ());
        ["gone", "web-gone"].into_iter().for_each(|name| _ = store.remove(&Key::new("a", name), None));
        let names = Vec::from_iter(store.children(&Key::new("a", "web")).into_iter().map(|(name, ())| name));
        assert_eq!(names, ["a", "web", "web-v1", "web-v2", "z"]);
    }
}
