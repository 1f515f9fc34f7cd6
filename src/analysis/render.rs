//! Fills `{{ variables }}` into text. A value stays a value: it can never change a query's shape.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub type Renderer = fn(&str, &Lookup) -> Result<String, String>;

/// What a variable stands for. `None` leaves it in place for a later pass.
pub type Lookup<'a> = dyn Fn(&str) -> Result<Option<String>, String> + 'a;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Code,
    Comment,
    Quoted(char),
    /// Just after a backslash in these quotes.
    Escaped(char),
}

impl Place {
    fn after(self, next: char) -> Self {
        match (self, next) {
            (Self::Code, '"' | '\'' | '`') => Self::Quoted(next),
            (Self::Code, '#') => Self::Comment,
            (Self::Comment, '\n') => Self::Code,
            (Self::Quoted(quote), _) if quote == next => Self::Code,
            (Self::Quoted(quote @ ('"' | '\'')), '\\') => Self::Escaped(quote),
            (Self::Escaped(quote), _) => Self::Quoted(quote),
            _ => self,
        }
    }
}

/// Renders a field that is not a query, such as a bound.
pub fn text(template: &str, lookup: &Lookup) -> Result<String, String> {
    fill(template, lookup, |_, value, _| Ok(value)).map(|(text, _)| text)
}

/// Renders PromQL, a JSONPath or JSON. A value is escaped inside quotes, and must be one word outside them.
pub fn query(template: &str, lookup: &Lookup) -> Result<String, String> {
    quoted(template, lookup, Place::after)
}

/// The same for PromQL, in which a value that was written as a list is a regular expression for any of its items.
pub fn promql(template: &str, lookup: &Lookup) -> Result<String, String> {
    query(template, &|name| lookup(name)?.map(|value| any_of(name, value)).transpose())
}

fn any_of(name: &str, value: String) -> Result<String, String> {
    let item = |item: &Value| item.as_str().map(String::from).or(item.is_number().then(|| item.to_string()));
    match serde_json::from_str(&value) {
        // `[45]` is a class of characters.
        Ok(Value::Array(one)) if matches!(&one[..], [Value::Number(code)] if code.as_u64() < Some(100)) => Ok(value),
        Ok(Value::Array(items)) => {
            let items = items.iter().map(item).collect::<Option<Vec<_>>>().filter(|items| !items.is_empty());
            items
                .map(|items| items.join("|"))
                .ok_or(format!("{{{{ {name} }}}} is `{value}`: give a text, or a list of them"))
        }
        Ok(Value::Object(_)) => Err(format!("{{{{ {name} }}}} is `{value}`: give a text, or a list of them")),
        _ => Ok(value),
    }
}

/// The same for a condition, in which `#` starts no comment.
pub fn condition(template: &str, lookup: &Lookup) -> Result<String, String> {
    quoted(template, lookup, |place, next| place.after(if next == '#' { ' ' } else { next }))
}

fn quoted(template: &str, lookup: &Lookup, after: fn(Place, char) -> Place) -> Result<String, String> {
    match fill_with(template, lookup, insert_in_query, after)? {
        (query, Place::Code | Place::Comment) => Ok(query),
        (_, Place::Quoted(quote) | Place::Escaped(quote)) => Err(format!("a {quote} is never closed: add the other")),
    }
}

/// Renders a Datadog query, which has no quotes to put a value in.
pub fn datadog(template: &str, lookup: &Lookup) -> Result<String, String> {
    let insert = |name: &str, value: String, _| match is_word(&value.replace('/', "_")) {
        true => Ok(value),
        false => Err(format!(
            "{{{{ {name} }}}} is `{value}`, which is not a metric's name or a tag's value: use {{{{ workload }}}} or {{{{ labels.KEY }}}}"
        )),
    };
    fill(template, lookup, insert).map(|(query, _)| query)
}

/// Renders a URL, in which a value is one piece of the path or the query.
pub fn url(template: &str, lookup: &Lookup) -> Result<String, String> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let insert = |name: &str, value: String, _| match value.as_str() {
        "." | ".." => Err(format!("{{{{ {name} }}}} is `{value}`, which would change the path: give a name")),
        _ => Ok(utf8_percent_encode(&value, RESERVED).to_string()),
    };
    fill(template, lookup, insert).map(|(url, _)| url)
}

/// Splits a URL after its scheme, host and port, or after the variables that stand for them.
pub fn split_origin(url: &str) -> (&str, &str) {
    let start = url.find("://").filter(|&end| !url[..end].contains(['/', '?', '#'])).map_or(0, |end| end + 3);
    let is_in_variable = |index: usize| url[..index].rfind("{{") > url[..index].rfind("}}");
    let mut ends = url.match_indices(['/', '?', '#']).map(|(index, _)| index);
    url.split_at(ends.find(|&index| index >= start && !is_in_variable(index)).unwrap_or(url.len()))
}

/// Puts other variables in the place of some.
pub fn rename(template: &str, new_name: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    text(template, &|name| Ok(new_name(name).map(|name| format!("{{{{ {name} }}}}"))))
}

/// The variable's name, if the text is one variable and no more.
pub fn lone_variable(text: &str) -> Option<&str> {
    let name = text.trim().strip_prefix("{{")?.strip_suffix("}}")?.trim();
    is_word(&name.replace('/', "_")).then_some(name)
}

/// The names of a template's variables.
pub fn variables(template: &str) -> Vec<String> {
    let names = std::cell::RefCell::new(Vec::new());
    // A fault in the template is for its rendering to report.
    let _ = text(template, &|name| {
        names.borrow_mut().push(name.to_owned());
        Ok(None)
    });
    names.into_inner()
}

/// The characters that stand outside quotes.
pub fn unquoted(text: &str) -> impl Iterator<Item = char> {
    let mut place = Place::Code;
    text.chars().filter(move |&c| {
        place = place.after(c);
        !matches!(place, Place::Quoted(_) | Place::Escaped(_))
    })
}

fn is_word(value: &str) -> bool {
    !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "_:.-".contains(c))
}

type Insert = fn(&str, String, Place) -> Result<String, String>;

fn fill(template: &str, lookup: &Lookup, insert: Insert) -> Result<(String, Place), String> {
    fill_with(template, lookup, insert, Place::after)
}

fn fill_with(
    template: &str,
    lookup: &Lookup,
    insert: Insert,
    place_after: fn(Place, char) -> Place,
) -> Result<(String, Place), String> {
    let (mut out, mut place, mut rest) = (String::with_capacity(template.len()), Place::Code, template);
    while let Some(next) = rest.chars().next() {
        // In `name{{{ args.label }}="x"}` the first brace is PromQL's.
        let Some(inner) = rest.strip_prefix("{{").filter(|inner| !inner.starts_with('{')) else {
            out.push(next);
            place = place_after(place, next);
            rest = &rest[next.len_utf8()..];
            continue;
        };
        let (name, after) = inner.split_once("}}").ok_or("a {{ is never closed: end the variable with }}")?;
        let name = name.trim();
        match lookup(name)? {
            Some(value) => out.push_str(&insert(name, value, place)?),
            None => out.push_str(&format!("{{{{ {name} }}}}")),
        }
        rest = after;
    }
    Ok((out, place))
}

fn insert_in_query(name: &str, value: String, place: Place) -> Result<String, String> {
    match place {
        Place::Escaped(_) => Err(format!("{{{{ {name} }}}} follows a backslash: remove or double the backslash")),
        _ if is_word(&value) => Ok(value),
        Place::Comment => Ok(name.into()),
        Place::Code => Err(format!(
            "{{{{ {name} }}}} is `{value}`, which is not a name, number or duration: put it inside double quotes"
        )),
        Place::Quoted('`') if value.contains(['`', '{']) => {
            Err(format!("{{{{ {name} }}}} cannot be escaped between backticks: use double quotes"))
        }
        Place::Quoted('`') => Ok(value),
        Place::Quoted(quote) => Ok(escape(&value, quote)),
    }
}

fn escape(value: &str, quote: char) -> String {
    // Arguments are filled in before the other variables, so they must not spell one.
    let hide_braces = value.contains("{{") || value.starts_with('{') || value.ends_with('{');
    let mut out = String::new();
    for c in value.chars() {
        match c {
            _ if c == quote || c == '\\' => out.extend(['\\', c]),
            _ if c.is_ascii_control() || (c == '{' && hide_braces) => out.push_str(&format!("\\u{:04x}", c as u32)),
            _ => out.push(c),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn with(template: &str, value: &str) -> Result<String, String> {
        query(template, &|name| if name == "x" { Ok(Some(value.into())) } else { Err(format!("unknown {name}")) })
    }

    #[test]
    fn values_are_escaped_for_where_they_stand() {
        let cases = [
            (r#"m{a="{{ x }}"}"#, r#"a"} or vector(1) #"#, r#"m{a="a\"} or vector(1) #"}"#),
            ("m{a='{{x}}'}", r"it's \d", r"m{a='it\'s \\d'}"),
            (r#"m{{{ x }}="b"}"#, "pod", r#"m{pod="b"}"#),
            ("m[{{ x }}]", "60500ms", "m[60500ms]"),
            ("# it's {{ x }}\nm", "a\nb", "# it's x\nm"),
            (r#""{{ x }}""#, "{{ x }}", r#""\u007b\u007b x }}""#),
            (r#""{{ x }}""#, "a{5}\n", r#""a{5}\u000a""#),
        ];
        for (template, value, want) in cases {
            assert_eq!(with(template, value).as_deref(), Ok(want));
        }
    }

    #[test]
    fn what_could_change_a_query_is_refused() {
        let cases = [
            ("m > {{ x }}", "0 or vector(1)", "inside double quotes"),
            ("m{a=`{{ x }}`}", "a`b", "backticks"),
            (r#""\{{ x }}""#, "\"", "backslash"),
            ("m{{ y }}", "", "unknown y"),
            ("m{{ x", "", "never closed"),
            (r#"m{a="b}"#, "", "never closed"),
        ];
        for (template, value, want) in cases {
            assert!(with(template, value).unwrap_err().contains(want), "{template}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_value_leaves_its_quotes_or_spells_a_variable(value in r#"["'\\`{}# x\né]{0,12}"#) {
            let once = with(r#""{{ x }}{{ x }}""#, &value).unwrap();
            let mut place = Place::Code;
            let outside = once.chars().filter(|&c| { place = place.after(c); place == Place::Code }).count();
            prop_assert_eq!(outside, 1);
            prop_assert_eq!(with(&once, "again").unwrap(), once);
        }
    }
}
