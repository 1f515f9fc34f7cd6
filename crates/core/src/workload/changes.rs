//! How one version differs from another, for people to read. A value that could be a secret is never kept.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::config;
use super::template::with_stamp;
use haldane_api::{Change, ConfigKind};

const MAX_CHANGES: usize = 50;
const MAX_TEXT_CHARS: usize = 200;
const MAX_KEYS: usize = 10;

/// The annotation in which `kubectl rollout history` finds why a Deployment was changed.
const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";

/// Each field in which two pod templates differ, such as `containers[web].image`.
pub fn of_templates(before: Value, after: Value) -> Vec<Change> {
    let (before, after, mut changes) = (with_stamp(before, None), with_stamp(after, None), Vec::new());
    for part in ["spec", "metadata"] {
        compare("", &before[part], &after[part], &mut changes);
    }
    changes
}

/// Names the keys in which two copies of a ConfigMap or a Secret differ, if any do. `Null` is one that was missing.
pub fn of_config(kind: ConfigKind, name: &str, before: &Value, after: &Value) -> Option<Change> {
    let (before, after, mut differing) = (config::data(before), config::data(after), Vec::new());
    for map in ["data", "binaryData"] {
        let (before, after) = (&before[map], &after[map]);
        differing.extend(keys(before, after).into_iter().filter(|key| before[key] != after[key]));
    }
    let (shown, others) = differing.split_at(differing.len().min(MAX_KEYS));
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    (!shown.is_empty()).then(|| of_object(kind, name, &format!("changed in {}{more}", shown.join(", "))))
}

/// A change to a ConfigMap or a Secret, of which only this is known.
pub fn of_object(kind: ConfigKind, name: &str, remark: &str) -> Change {
    Change { what: format!("{kind} {name}"), remark: Some(short(remark)), ..Change::default() }
}

/// The changes as they are stored: images first, then ConfigMaps and Secrets, then settings, and no more than fit.
pub fn ordered(mut changes: Vec<Change>) -> Vec<Change> {
    let is_config = |change: &Change| change.what.starts_with("ConfigMap ") || change.what.starts_with("Secret ");
    changes.sort_by_key(|change| (!change.what.ends_with("].image"), !is_config(change)));
    if changes.len() > MAX_CHANGES {
        let what = format!("{} more fields", changes.drain(MAX_CHANGES - 1..).len());
        changes.push(Change { what, remark: Some("changed".into()), ..Change::default() });
    }
    changes
}

/// Why a Deployment was last changed, if someone has said.
pub fn cause(deployment: &Value) -> Option<String> {
    let cause = deployment["metadata"]["annotations"][CHANGE_CAUSE].as_str().filter(|it| !it.trim().is_empty())?;
    // `kubectl --record` writes its whole command line here, so all is dropped from the first word that may lead to a secret.
    let is_plain = |word: &&str| !(may_be_secret(word) && word.contains(['=', '-', ':', '"', '_']));
    let words = Vec::from_iter(cause.split_whitespace());
    let is_command = words.iter().any(|word| word.starts_with("--") || word.contains(['=', '@', '{']));
    let kept = Vec::from_iter(words.iter().copied().take_while(|word| !is_command || is_plain(word)));
    Some(
        short(&kept.join(" "))
            + if kept.len() < words.len() { " (the rest is hidden, as it may hold a secret)" } else { "" },
    )
}

fn keys<'a>(before: &'a Value, after: &'a Value) -> BTreeSet<&'a str> {
    [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys().map(String::as_str)).collect()
}

/// The names of a list's items, if each has one of its own, as containers and variables do.
fn item_names(list: &Value) -> Option<Vec<&str>> {
    let items = if list.is_null() { &[] } else { list.as_array()?.as_slice() };
    let names: Vec<&str> = items.iter().map(|item| item["name"].as_str()).collect::<Option<_>>()?;
    (BTreeSet::from_iter(&names).len() == names.len()).then_some(names)
}

fn compare(path: &str, before: &Value, after: &Value, changes: &mut Vec<Change>) {
    if before == after {
        return;
    }
    if [before, after].iter().all(|value| value.is_object() || value.is_null()) {
        // The path of a list's item has its name already.
        for key in keys(before, after).into_iter().filter(|key| *key != "name" || !path.ends_with(']')) {
            let inner = match path {
                "" => key.into(),
                "labels" | "annotations" | "nodeSelector" => format!("{path}[{key}]"),
                _ => format!("{path}.{key}"),
            };
            compare(&inner, &before[key], &after[key], changes);
        }
    } else if let Some((old_names, new_names)) = item_names(before).zip(item_names(after)) {
        compare_items(path, (before, &old_names), (after, &new_names), changes);
    } else {
        changes.push(of_field(path, before, after));
    }
}

type NamedList<'a> = (&'a Value, &'a [&'a str]);

fn compare_items(path: &str, before: NamedList, after: NamedList, changes: &mut Vec<Change>) {
    fn item<'a>((list, names): NamedList<'a>, name: &str) -> &'a Value {
        names.iter().position(|other| *other == name).map_or(&Value::Null, |index| &list[index])
    }
    let remark =
        |what: &str, remark: &str| Change { what: short(what), remark: Some(remark.into()), ..Change::default() };
    for name in BTreeSet::from_iter(before.1.iter().chain(after.1)) {
        let (inner, old, new, known) =
            (format!("{path}[{name}]"), item(before, name), item(after, name), changes.len());
        // A value that moves into a Secret or out of one is that Secret's.
        let is_from_a_secret = |item: &Value| item["valueFrom"]["secretKeyRef"].is_object();
        match (is_from_a_secret(old), is_from_a_secret(new)) {
            (false, true) if !old.is_null() => changes.push(remark(&inner, "now comes from a Secret")),
            (true, false) if !new.is_null() => changes.push(remark(&inner, "no longer comes from a Secret")),
            _ => compare(&inner, old, new, changes),
        }
        if changes.len() == known && old.is_null() != new.is_null() {
            changes.push(remark(&inner, if old.is_null() { "added" } else { "removed" }));
        }
    }
    if before.1.iter().filter(|name| after.1.contains(name)).ne(after.1.iter().filter(|name| before.1.contains(name))) {
        changes.push(remark(path, "put in another order"));
    }
}

fn of_field(path: &str, before: &Value, after: &Value) -> Change {
    let text =
        |value: &Value| (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), String::from));
    let (what, before, after) = (short(path.strip_suffix(".value").unwrap_or(path)), text(before), text(after));
    // The other fields hold names and numbers, such as the name of a Secret.
    let is_free_text = path.starts_with("annotations[")
        || [".value", ".env", ".args", ".command", "Headers"].iter().any(|end| path.ends_with(end));
    let own_name = path.rsplit('[').next().filter(|_| path.ends_with(".value") || path.ends_with(']'));
    if is_free_text && own_name.into_iter().chain(before.as_deref()).chain(after.as_deref()).any(may_be_secret) {
        return Change { what, remark: Some("changed, and hidden as it may be a secret".into()), ..Change::default() };
    }
    Change { what, before: before.as_deref().map(short), after: after.as_deref().map(short), remark: None }
}

/// Whether a name or a value has a word that secrets are called by, or a URL with a password.
fn may_be_secret(text: &str) -> bool {
    static SIGNS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?i-u)secret|pass|pwd|token|key|credential|auth|dsn|webhook|:[!-.0-?A-~]+@").ok()
    });
    SIGNS.as_ref().is_none_or(|signs| signs.is_match(text))
}

fn short(text: &str) -> String {
    let start: String = text.chars().take(MAX_TEXT_CHARS).collect();
    if start.len() < text.len() { start + "…" } else { start }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(changes: Vec<Change>) -> Vec<String> {
        let line = |Change { what, before, after, remark }| {
            format!(
                "{what}: {}",
                remark.unwrap_or(format!("{} > {}", before.unwrap_or_default(), after.unwrap_or_default()))
            )
        };
        ordered(changes).into_iter().map(line).collect()
    }

    fn template(container: Value, annotations: Value) -> Value {
        let mut web = json!({"name": "web", "image": "web:1"});
        json_patch::merge(&mut web, &container);
        json!({"metadata": {"annotations": annotations}, "spec": {"containers": [web]}})
    }

    #[test]
    fn each_field_is_named_by_its_container_and_variable_and_images_come_first() {
        let variable = |name: &str, value: &str| json!({"name": name, "value": value});
        let before = template(
            json!({"env": [variable("A", "1"), variable("B", "2"), variable("OLD", "x")], "args": ["serve"]}),
            json!({"kubectl.kubernetes.io/restartedAt": "yesterday"}),
        );
        let after = template(
            json!({
                "image": "web:2", "args": ["serve", "-v"], "resources": {"limits": {"memory": "1Gi"}},
                "env": [variable("B", "2"), variable("A", "3"), {"name": "EMPTY"}],
            }),
            json!({"checksum/config": "ab"}),
        );
        let want = [
            "containers[web].image: web:1 > web:2",
            r#"containers[web].args: ["serve"] > ["serve","-v"]"#,
            "containers[web].env[A]: 1 > 3",
            "containers[web].env[EMPTY]: added",
            "containers[web].env[OLD]: x > ",
            "containers[web].env: put in another order",
            "containers[web].resources.limits.memory:  > 1Gi",
            "annotations[checksum/config]:  > ab",
        ];
        assert_eq!(shown(of_templates(before.clone(), after)), want);
        assert_eq!(of_templates(before.clone(), before), []);
    }

    #[test]
    fn what_may_be_a_secret_is_never_kept() {
        let secrets = [
            json!({"env": [{"name": "DB_PASSWORD", "value": "hunter2"}]}),
            json!({"env": [{"name": "URL", "value": "postgres://shop:hunter2@db/shop"}]}),
            json!({"env": [{"name": "TWICE", "value": "1"}, {"name": "TWICE", "value": "2"}, {"name": "TOKEN", "value": "hunter2"}]}),
            json!({"args": ["--api-key", "hunter2"]}),
            json!({"readinessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": "hunter2"}]}}}),
        ];
        for container in secrets {
            let found = shown(of_templates(template(json!({}), json!({})), template(container, json!({})))).concat();
            assert!(found.contains("hidden") && !found.contains("hunter2"), "{found}");
        }
        let (before, after) =
            (json!({"data": {"a": "MQ==", "b": "Mg=="}}), json!({"data": {"a": "MQ==", "b": "Mw==", "c": ""}}));
        assert_eq!(
            shown(Vec::from_iter(of_config(ConfigKind::Secret, "db", &before, &after))),
            ["Secret db: changed in b, c"]
        );
        assert_eq!(of_config(ConfigKind::Secret, "db", &before, &before), None);
        let literal = template(json!({"env": [{"name": "SK", "value": "hunter2"}]}), json!({}));
        let moved = template(json!({"env": [{"name": "SK", "valueFrom": {"secretKeyRef": {"name": "s"}}}]}), json!({}));
        assert_eq!(
            shown(of_templates(literal.clone(), moved.clone())),
            ["containers[web].env[SK]: now comes from a Secret"]
        );
        assert_eq!(shown(of_templates(moved, literal)), ["containers[web].env[SK]: no longer comes from a Secret"]);
        let cause_of = |text: &str| cause(&json!({"metadata": {"annotations": {CHANGE_CAUSE: text}}})).unwrap();
        for rest in [
            "TOKEN=hunter2 A=1",
            "--token hunter2",
            r#"-p {"name": "DB_PASSWORD", "value": "hunter2"}"#,
            "URL=pg://u:hunter2@db?ssl=1",
        ] {
            let found = cause_of(&format!("kubectl set env web {rest}"));
            assert!(
                found.starts_with("kubectl set env web") && found.ends_with("secret)") && !found.contains("hunter2"),
                "{found}"
            );
        }
        assert_eq!(cause_of("fix: auth-token refresh"), "fix: auth-token refresh");
    }

    #[test]
    fn a_huge_change_is_cut_and_says_so() {
        let env = Vec::from_iter((0..80).map(|number| json!({"name": format!("V{number}"), "value": "é".repeat(900)})));
        let found = ordered(of_templates(template(json!({}), json!({})), template(json!({"env": env}), json!({}))));
        assert_eq!((found.len(), found[49].what.as_str()), (50, "31 more fields"));
        assert_eq!(found[0].after.as_ref().unwrap().chars().count(), 201);
    }
}
