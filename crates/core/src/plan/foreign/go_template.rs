//! The part of Go's templates that Flagger's queries use: its variables, texts and `printf`.

use std::collections::BTreeSet;

/// What a query takes from whoever uses it, beside the variables that we have too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    /// A function whose value is the Deployment's name, unless it is given.
    Name(String),
    Variable(String),
}

/// Flagger's functions whose value is the Deployment's name, unless one is given.
pub const NAMES: [&str; 4] = ["name", "service", "ingress", "route"];

/// Why a query cannot be translated.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a {{{{ is never closed: end it with }}}}")]
    UnclosedAction,
    #[error("a {0} is never closed: add the other")]
    UnclosedQuote(char),
    #[error("haldane cannot run {{{{ {0} }}}}: use Flagger's variables, and printf with %s")]
    UnknownAction(String),
    #[error("haldane cannot run printf's %{0}: use %s")]
    UnknownVerb(String),
    #[error("printf needs one value for each %s: add or remove one")]
    ValueCount,
}

/// The query with our variables, and its inputs, which are `{{ args.NAME }}` and `{{ variables.KEY }}` in it.
pub fn translate(template: &str) -> Result<(String, BTreeSet<Input>), Error> {
    let (mut query, mut inputs, mut rest) = (String::new(), BTreeSet::new(), template);
    while let Some((before, action)) = rest.split_once("{{") {
        let (action, after) = action.split_once("}}").ok_or(Error::UnclosedAction)?;
        let (trims_before, trims_after) = (action.starts_with("- "), action.ends_with(" -"));
        query += if trims_before { before.trim_end() } else { before };
        rest = if trims_after { after.trim_start() } else { after };
        let action = action.trim_start_matches("- ").trim_end_matches(" -").trim();
        if !(action.starts_with("/*") && action.ends_with("*/")) {
            query += &run(&words(action)?, &mut inputs)?;
        }
    }
    Ok((query + rest, inputs))
}

/// A text keeps its quotes.
fn words(mut action: &str) -> Result<Vec<&str>, Error> {
    let mut words = Vec::new();
    while let Some(first) = action.chars().next() {
        let mut is_escaped = false;
        let closes = |c: char| {
            let closes = c == first && !is_escaped;
            is_escaped = first == '"' && c == '\\' && !is_escaped;
            closes
        };
        let end = match first {
            '"' | '`' => action[1..].find(closes).ok_or(Error::UnclosedQuote(first))? + 2,
            _ => action.find(char::is_whitespace).unwrap_or(action.len()),
        };
        words.push(&action[..end]);
        action = action[end..].trim_start();
    }
    Ok(words)
}

fn run(words: &[&str], inputs: &mut BTreeSet<Input>) -> Result<String, Error> {
    match words {
        [one] => value(one, inputs),
        ["index", "variables", key] => value(&format!("variables.{}", text(key)?), inputs),
        ["printf", format, values @ ..] if !values.contains(&"|") => {
            let values: Vec<String> = values.iter().map(|word| value(word, inputs)).collect::<Result<_, _>>()?;
            printf(&text(format)?, values)
        }
        _ => Err(Error::UnknownAction(words.join(" "))),
    }
}

fn text(word: &str) -> Result<String, Error> {
    match word.strip_prefix('`') {
        Some(raw) => Ok(raw.trim_end_matches('`').into()),
        None => serde_json::from_str(word).map_err(|_| Error::UnknownAction(word.into())),
    }
}

fn value(word: &str, inputs: &mut BTreeSet<Input>) -> Result<String, Error> {
    let is_key = |key: &&str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let variable = match (word, word.strip_prefix("variables.").filter(is_key)) {
        ("namespace", _) => "namespace".into(),
        ("target", _) => "workload".into(),
        ("interval", _) => "window".into(),
        _ if NAMES.contains(&word) => {
            inputs.insert(Input::Name(word.into()));
            format!("args.{word}")
        }
        (_, Some(key)) => {
            inputs.insert(Input::Variable(key.into()));
            word.into()
        }
        _ => return text(word),
    };
    Ok(format!("{{{{ {variable} }}}}"))
}

fn printf(format: &str, values: Vec<String>) -> Result<String, Error> {
    let (mut out, mut values, mut chars) = (String::new(), values.into_iter(), format.chars());
    while let Some(c) = chars.next() {
        match (c == '%').then(|| chars.next()) {
            None | Some(Some('%')) => out.push(c),
            Some(Some('s' | 'v')) => out += &values.next().ok_or(Error::ValueCount)?,
            Some(verb) => return Err(Error::UnknownVerb(String::from_iter(verb))),
        }
    }
    values.next().map_or(Ok(out), |_| Err(Error::ValueCount))
}
