//! Fills `{{ variables }}` into text. A value stays a value: it can never change a query's shape.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::VARIABLES;

/// Why a template cannot be rendered. The first field is mostly a variable's name, and the second its value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("a {{{{ is never closed: end the variable with }}}}")]
    UnclosedVariable,
    #[error("a {0} is never closed: add the other")]
    UnclosedQuote(char),
    #[error("`{0}` is not a variable: use {VARIABLES}")]
    UnknownVariable(String),
    #[error("`{0}` is not an argument: declare it in a template's spec.args")]
    UnknownArgument(String),
    #[error("the pods of {1} have no known label `{0}`: add it, or use {{{{ pods }}}}")]
    UnknownLabel(String, String),
    #[error("{{{{ revision }}}} needs a name that ends in -vN, not {0}")]
    NoRevision(String),
    #[error("`{0}` cannot be used outside a query: use args.NAME")]
    OutsideQuery(String),
    #[error("a secret can stand only in a header, in credentials, or in a web url or body: give the value itself")]
    MisplacedSecret,
    #[error("{{{{ {0} }}}} follows a backslash: remove or double the backslash")]
    AfterBackslash(String),
    #[error("{{{{ {0} }}}} cannot be escaped between backticks: use double quotes")]
    InBackticks(String),
    /// The value does not fit where it stands. The renderer says why, in the terms of its language.
    #[error("{{{{ {0} }}}} is `{1}`{2}")]
    UnfitValue(String, String, &'static str),
}

/// Fills variables into a template by the rules of one language.
pub type Renderer = fn(&str, &Lookup) -> Result<String, Error>;

/// What a variable stands for. `None` leaves it in place for a later pass.
pub type Lookup<'a> = dyn Fn(&str) -> Result<Option<String>, Error> + 'a;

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
pub fn text(template: &str, lookup: &Lookup) -> Result<String, Error> {
    fill(template, lookup, |_, value, _| Ok(value), Place::after).map(|(text, _)| text)
}

/// Renders PromQL, a JSONPath or JSON. A value is escaped inside quotes, and must be one word outside them.
pub fn query(template: &str, lookup: &Lookup) -> Result<String, Error> {
    quoted(template, lookup, Place::after)
}

/// Renders a condition as [`query`] does, except that `#` starts no comment.
pub fn condition(template: &str, lookup: &Lookup) -> Result<String, Error> {
    quoted(template, lookup, |place, next| place.after(if next == '#' { ' ' } else { next }))
}

fn quoted(template: &str, lookup: &Lookup, after: fn(Place, char) -> Place) -> Result<String, Error> {
    match fill(template, lookup, insert_in_query, after)? {
        (query, Place::Code | Place::Comment) => Ok(query),
        (_, Place::Quoted(quote) | Place::Escaped(quote)) => Err(Error::UnclosedQuote(quote)),
    }
}

/// Renders a URL, in which a value is one piece of the path or the query.
pub fn url(template: &str, lookup: &Lookup) -> Result<String, Error> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    text(template, &|name| match lookup(name)? {
        Some(value) if value == "." || value == ".." => {
            Err(Error::UnfitValue(name.into(), value, ", which would change the path: give a name"))
        }
        value => Ok(value.map(|value| utf8_percent_encode(&value, RESERVED).to_string())),
    })
}

/// Splits a URL after its scheme, host and port, or after the variables that stand for them.
pub fn split_origin(url: &str) -> (&str, &str) {
    let start = url.find("://").filter(|&end| !url[..end].contains(['/', '?', '#'])).map_or(0, |end| end + 3);
    let is_in_variable = |index: usize| url[..index].rfind("{{") > url[..index].rfind("}}");
    let mut ends = url.match_indices(['/', '?', '#']).map(|(index, _)| index);
    url.split_at(ends.find(|&index| index >= start && !is_in_variable(index)).unwrap_or(url.len()))
}

/// Puts other variables in the place of some.
pub fn rename(template: &str, new_name: impl Fn(&str) -> Option<String>) -> Result<String, Error> {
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

/// Whether a value is a name, a number or a duration, which needs no quotes.
pub fn is_word(value: &str) -> bool {
    !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "_:.-".contains(c))
}

fn fill(
    template: &str,
    lookup: &Lookup,
    insert: fn(&str, String, Place) -> Result<String, Error>,
    place_after: fn(Place, char) -> Place,
) -> Result<(String, Place), Error> {
    let (mut out, mut place, mut rest) = (String::with_capacity(template.len()), Place::Code, template);
    while let Some(next) = rest.chars().next() {
        // In `name{{{ args.label }}="x"}` the first brace is PromQL's.
        let Some(inner) = rest.strip_prefix("{{").filter(|inner| !inner.starts_with('{')) else {
            out.push(next);
            place = place_after(place, next);
            rest = &rest[next.len_utf8()..];
            continue;
        };
        let (name, after) = inner.split_once("}}").ok_or(Error::UnclosedVariable)?;
        let name = name.trim();
        match lookup(name)? {
            Some(value) => out.push_str(&insert(name, value, place)?),
            None => out.push_str(&format!("{{{{ {name} }}}}")),
        }
        rest = after;
    }
    Ok((out, place))
}

fn insert_in_query(name: &str, value: String, place: Place) -> Result<String, Error> {
    const NEEDS_QUOTES: &str = ", which is not a name, number or duration: put it inside double quotes";
    match place {
        Place::Escaped(_) => Err(Error::AfterBackslash(name.into())),
        _ if is_word(&value) => Ok(value),
        Place::Comment => Ok(name.into()),
        Place::Code => Err(Error::UnfitValue(name.into(), value, NEEDS_QUOTES)),
        Place::Quoted('`') if value.contains(['`', '{']) => Err(Error::InBackticks(name.into())),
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

    fn with(template: &str, value: &str) -> Result<String, Error> {
        let unknown = |name: &str| Error::UnknownVariable(format!("unknown {name}"));
        query(template, &|name| if name == "x" { Ok(Some(value.into())) } else { Err(unknown(name)) })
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
            assert!(with(template, value).unwrap_err().to_string().contains(want), "{template}");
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
