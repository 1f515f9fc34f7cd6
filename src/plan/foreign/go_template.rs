//! The part of Go's templates that Flagger's queries use: its variables, texts and `printf`.

use std::collections::BTreeSet;

/// What a query takes from whoever uses it, beside the variables that we have too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    /// A function whose value is the Deployment's name, unless it is given.
    Name(String),
    Variable(String),
}

pub const NAMES: [&str; 4] = ["name", "service", "ingress", "route"];

/// The query with our variables, and its inputs, which are `{{ args.NAME }}` and `{{ variables.KEY }}` in it.
pub fn translate(template: &str) -> Result<(String, BTreeSet<Input>), String> {
    let (mut query, mut inputs, mut rest) = (String::new(), BTreeSet::new(), template);
    while let Some((before, action)) = rest.split_once("{{") {
        let (action, after) = action.split_once("}}").ok_or("a {{ is never closed: end it with }}")?;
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
fn words(mut action: &str) -> Result<Vec<&str>, String> {
    let mut words = Vec::new();
    while let Some(first) = action.chars().next() {
        let mut is_escaped = false;
        let closes = |c: char| {
            let closes = c == first && !is_escaped;
            is_escaped = first == '"' && c == '\\' && !is_escaped;
            closes
        };
        let end = match first {
            '"' | '`' => action[1..].find(closes).ok_or(format!("a {first} is never closed: add the other"))? + 2,
            _ => action.find(char::is_whitespace).unwrap_or(action.len()),
        };
        words.push(&action[..end]);
        action = action[end..].trim_start();
    }
    Ok(words)
}

fn run(words: &[&str], inputs: &mut BTreeSet<Input>) -> Result<String, String> {
    match words {
        [one] => value(one, inputs),
        ["index", "variables", key] => value(&format!("variables.{}", text(key)?), inputs),
        ["printf", format, values @ ..] if !values.contains(&"|") => {
            let values: Vec<String> = values.iter().map(|word| value(word, inputs)).collect::<Result<_, _>>()?;
            printf(&text(format)?, values)
        }
        _ => Err(unknown(&words.join(" "))),
    }
}

fn unknown(action: &str) -> String {
    format!("haldane cannot run {{{{ {action} }}}}: use Flagger's variables, and printf with %s")
}

fn text(word: &str) -> Result<String, String> {
    match word.strip_prefix('`') {
        Some(raw) => Ok(raw.trim_end_matches('`').into()),
        None => serde_json::from_str(word).map_err(|_| unknown(word)),
    }
}

fn value(word: &str, inputs: &mut BTreeSet<Input>) -> Result<String, String> {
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

fn printf(format: &str, values: Vec<String>) -> Result<String, String> {
    let miscounted = || "printf needs one value for each %s: add or remove one".to_owned();
    let (mut out, mut values, mut chars) = (String::new(), values.into_iter(), format.chars());
    while let Some(c) = chars.next() {
        match (c == '%').then(|| chars.next()) {
            None | Some(Some('%')) => out.push(c),
            Some(Some('s' | 'v')) => out += &values.next().ok_or_else(miscounted)?,
            Some(verb) => return Err(format!("haldane cannot run printf's %{}: use %s", String::from_iter(verb))),
        }
    }
    values.next().map_or(Ok(out), |_| Err(miscounted()))
}
