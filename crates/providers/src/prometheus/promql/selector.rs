//! Reads and writes a PromQL selector, with the quoted names of Prometheus 3.

/// One condition on a label.
#[derive(Clone, Debug, PartialEq)]
pub struct Matcher {
    /// Without quotes.
    pub label: String,
    pub operator: &'static str,
    /// With its quotes.
    pub value: String,
}

/// A metric's name, and the matchers for its other labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    pub name: String,
    pub matchers: Vec<Matcher>,
}

impl Matcher {
    /// A matcher whose value is put in double quotes.
    pub fn new(label: &str, operator: &'static str, value: &str) -> Self {
        Self { label: label.into(), operator, value: format!("\"{value}\"") }
    }

    /// What stands between the value's quotes.
    pub fn inner(&self) -> &str {
        unquoted(&self.value)
    }

    /// Whether the operator is `!=` or `!~`.
    pub fn is_negative(&self) -> bool {
        self.operator.starts_with('!')
    }
}

impl std::fmt::Display for Matcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", label(&self.label), self.operator, self.value)
    }
}

impl Selector {
    /// One selector, or several with `or` between them.
    pub fn parse_all(text: &str) -> Option<Vec<Self>> {
        let (mut all, mut rest) = (Vec::new(), text);
        loop {
            let (selector, after) = Self::split(rest)?;
            all.push(selector);
            if after.is_empty() {
                return Some(all).filter(|all| all.len() <= MAX_ALTERNATIVES);
            }
            rest = after_or(after)?;
        }
    }

    /// Takes `name{…}`, `{"name", …}` and `{__name__="name", …}`. A name may have dots with or without quotes.
    fn split(text: &str) -> Option<(Self, &str)> {
        let text = text.trim();
        let (name, after) = if text.starts_with('{') { ("", text) } else { split_name(text)? };
        let (mut names, mut matchers) = (Vec::from_iter((!name.is_empty()).then(|| name.to_owned())), Vec::new());
        let Some(mut rest) = after.strip_prefix('{').map(str::trim_start) else {
            return Some((Self { name: name.into(), matchers }, after));
        };
        while !rest.starts_with('}') {
            match split_matcher(rest) {
                Some((matcher, after)) if (matcher.label.as_str(), matcher.operator) == ("__name__", "=") => {
                    names.push(matcher.inner().into());
                    rest = after;
                }
                Some((matcher, after)) => {
                    matchers.push(matcher);
                    rest = after;
                }
                None => {
                    let (name, after) = split_name(rest).filter(|_| rest.starts_with(QUOTES))?;
                    names.push(name.into());
                    rest = after;
                }
            }
            rest = if rest.starts_with('}') { rest } else { rest.strip_prefix(',')?.trim_start() };
        }
        let name = names.pop().filter(|name| names.is_empty() && is_quotable(name))?;
        Some((Self { name, matchers }, rest[1..].trim_start()))
    }

    /// The same series, with more matchers.
    pub fn and(&self, more: &[Matcher]) -> Self {
        Self { name: self.name.clone(), matchers: [&self.matchers[..], more].concat() }
    }

    /// The same labels, on another metric.
    pub fn named(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), matchers: self.matchers.clone() }
    }
}

/// A name that needs quotes is written as `__name__`, which every server takes.
impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (bare, quoted) = match is_plain(&self.name) {
            true => (self.name.as_str(), None),
            false => ("", Some(Matcher::new("__name__", "=", &self.name))),
        };
        let matchers: Vec<String> = quoted.iter().chain(&self.matchers).map(ToString::to_string).collect();
        write!(f, "{bare}{{{}}}", matchers.join(","))
    }
}

const QUOTES: [char; 3] = ['"', '\'', '`'];
/// The most alternatives in a selector or in `errors`. Each repeats the whole query, and the two multiply.
pub const MAX_ALTERNATIVES: usize = 4;

/// What follows a leading `or`.
pub fn after_or(text: &str) -> Option<&str> {
    text.strip_prefix("or").filter(|rest| rest.starts_with(char::is_whitespace))
}

/// A label's name as it stands in a matcher or after `by`.
pub fn label(name: &str) -> String {
    if is_plain(name) { name.into() } else { format!("\"{name}\"") }
}

fn is_plain(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "_:".contains(c))
}

/// Whether it can go between double quotes as it is.
fn is_quotable(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '"' || c == '\\' || c.is_control())
}

fn unquoted(literal: &str) -> &str {
    literal.get(1..literal.len().saturating_sub(1)).unwrap_or_default()
}

/// A name without any quotes, and the rest without its leading space.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_:.".contains(c)).unwrap_or(text.len());
    let (name, rest) = split_string(text).map_or(text.split_at(end), |(literal, rest)| (unquoted(literal), rest));
    is_quotable(name).then(|| (name, rest.trim_start()))
}

/// A matcher, and the rest without its leading space.
pub fn split_matcher(text: &str) -> Option<(Matcher, &str)> {
    let (label, rest) = split_name(text)?;
    let operator = ["=~", "!~", "!=", "="].into_iter().find(|operator| rest.starts_with(operator))?;
    let (value, rest) = split_string(rest[operator.len()..].trim_start())?;
    Some((Matcher { label: label.into(), operator, value: value.into() }, rest.trim_start()))
}

fn split_string(text: &str) -> Option<(&str, &str)> {
    let mut chars = text.char_indices();
    let (_, quote) = chars.next().filter(|(_, c)| QUOTES.contains(c))?;
    while let Some((at, c)) = chars.next() {
        if c == quote {
            return Some(text.split_at(at + 1));
        } else if c == '\\' && quote != '`' {
            chars.next();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dotted_name_is_written_one_way_however_it_was_given() {
        for written in [
            r#"{"http.server.hits", "k8s.pod.name"=~"a", code='5'}"#,
            r#"{ 'k8s.pod.name' =~ "a", `http.server.hits`, "code"='5', }"#,
            r#"{__name__="http.server.hits", k8s.pod.name=~"a", code='5'}"#,
            r#"http.server.hits{k8s.pod.name=~"a", code='5'}"#,
        ] {
            let want = r#"{__name__="http.server.hits","k8s.pod.name"=~"a",code='5'}"#;
            assert_eq!(Selector::parse_all(written).map(|all| all[0].to_string()).as_deref(), Some(want));
        }
        for written in [
            r#"{a="b"}"#,
            r#"m{"n"}"#,
            r#"{"m", "n"}"#,
            r#"{""}"#,
            "{m}",
            r#"{'a"b'}"#,
            r#"{"a\\"}"#,
            "a or",
            "a or b or c or d or e",
        ] {
            assert_eq!(Selector::parse_all(written), None, "{written}");
        }
        let both = Selector::parse_all("a{x=' or }'} or\n b").unwrap();
        assert_eq!(Vec::from_iter(both.iter().map(ToString::to_string)), ["a{x=' or }'}", "b{}"]);
    }
}
