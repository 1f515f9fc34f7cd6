//! A counter's `errors`: which of its series are failed requests. A pattern that matches no code would
//! pass every canary, so the usual ways of writing codes are made to work, and the hopeless ones refused.

use super::selector::{MAX_ALTERNATIVES, Matcher, after_or, split_matcher};

const HINT: &str = "write label matchers, such as code=~\"5..\"";

/// A series is an error if it meets every matcher of any alternative. There is at least one of each.
pub fn parse(text: &str) -> Result<Vec<Vec<Matcher>>, String> {
    let text = text.trim();
    let mut rest = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text).trim();
    let (mut alternatives, mut matchers) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (matcher, after) = split_matcher(rest).ok_or(HINT)?;
        matchers.push(as_meant(matcher)?);
        rest = match after_or(after) {
            Some(next) => {
                alternatives.push(std::mem::take(&mut matchers));
                next
            }
            None if after.is_empty() => after,
            None => after.strip_prefix(',').ok_or(HINT)?.trim_start(),
        };
    }
    if matchers.is_empty() {
        return Err(HINT.into());
    }
    alternatives.push(matchers);
    if alternatives.len() > MAX_ALTERNATIVES {
        return Err(format!("it has too many alternatives: keep to {MAX_ALTERNATIVES}"));
    }
    Ok(alternatives)
}

fn as_meant(matcher: Matcher) -> Result<Matcher, String> {
    let (label, written) = (&matcher.label, matcher.inner().trim());
    let refuse = |why: &str| Err(format!("`{matcher}` {why}"));
    if written.is_empty() {
        let cure = "a misspelt label could not be told from no errors, so write `bad` and `total` instead";
        return Err(format!("`{label}` is compared with an empty string: {cure}"));
    }
    if !matcher.operator.ends_with('~') {
        // `5xx` and `500-599` can be a label's very value.
        let is_pattern = written.contains([',', '|', '.', '*']) && items(written).all(|item| codes(item).is_some());
        let regex = if matcher.is_negative() { "!~" } else { "=~" };
        return if is_pattern { refuse(&format!("takes its value as it is: write {regex}")) } else { Ok(matcher) };
    }
    if ["null", "~"].contains(&written) || written.starts_with(['<', '>', '=', '!']) {
        return refuse("would match no error: write the codes, such as 5.., 500-599 or 500,502");
    }
    let written = &written.replace(" - ", "-");
    let quote = matcher.value.chars().next().unwrap_or('"');
    Ok(Matcher { value: format!("{quote}{}{quote}", as_regex(written)), ..matcher })
}

/// The regular expression that a list, a range or a class of codes stands for, if the text is not that already.
pub fn misread_codes(written: &str) -> Option<String> {
    let list = items(written).map(codes).collect::<Option<Vec<_>>>().filter(|list| !list.is_empty());
    list.map(|list| list.join("|")).filter(|regex| regex != written && !has_empty_alternative(written))
}

/// The same, with names among the codes. In a regular expression of the user's own, only a class is changed.
fn as_regex(written: &str) -> String {
    // A space parts codes, but may well be inside a name such as `Bad Gateway`.
    let is_name = |item: &str| item.chars().all(|c| c.is_ascii_alphanumeric() || "_- ".contains(c));
    let items = written.split([',', '|']).map(str::trim).filter(|item| !item.is_empty());
    let list = items.map(|item| codes(item).or(is_name(item).then(|| item.into()))).collect::<Option<Vec<_>>>();
    let widen = |text: String, class| {
        text.replace(&format!("{class}xx"), &format!("{class}..")).replace(&format!("{class}XX"), &format!("{class}.."))
    };
    let list = list.filter(|list| !list.is_empty());
    let regex = misread_codes(written).or(list.map(|list| list.join("|"))).filter(|_| !has_empty_alternative(written));
    regex.unwrap_or_else(|| ('1'..='5').fold(written.into(), widen))
}

/// One, as in `2..|`, stands for a series without the label.
fn has_empty_alternative(written: &str) -> bool {
    written.split('|').any(str::is_empty)
}

fn items(written: &str) -> impl Iterator<Item = &str> {
    written.split([',', '|', ';', ' ']).filter(|item| !item.is_empty())
}

/// Reads `500`, `5xx`, `50x`, `5..`, `5??`, `5*` and `500-599`. Each also goes on matching its own text.
fn codes(item: &str) -> Option<String> {
    let is_code = |code: &u32| (100..=599).contains(code);
    if let Some((low, high)) = item.split_once('-') {
        let (low, high) = (low.parse().ok().filter(is_code)?, high.parse().ok().filter(is_code)?);
        let (mut parts, mut code) = (vec![item.to_owned()], low);
        while code <= high {
            let step = [100, 10].into_iter().find(|step| code % step == 0 && code + step - 1 <= high).unwrap_or(1);
            parts.push(format!("{:.<3}", code / step));
            code += step;
        }
        return (low < high).then(|| parts.join("|"));
    }
    let digits = item.trim_end_matches(['x', 'X', '.', '?', '*']);
    let is_digits = digits.starts_with(['1', '2', '3', '4', '5']) && digits.chars().all(|c| c.is_ascii_digit());
    match &item[digits.len()..] {
        _ if !is_digits || digits.len() > 3 => None,
        "*" => Some(format!("{digits}.*")),
        wild if item.len() == 3 && !wild.contains('*') => Some(format!("{digits:.<3}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str) -> Vec<&'static str> {
        let matcher = parse(&format!("code=~\"{pattern}\"")).unwrap().remove(0).remove(0);
        let regex = regex::Regex::new(&format!("^(?:{})$", matcher.inner())).unwrap();
        let values = ["200", "429", "499", "500", "502", "503", "511", "5xx", "Internal", "Bad Gateway"];
        values.into_iter().filter(|value| regex.is_match(value)).collect()
    }

    #[test]
    fn codes_match_however_people_write_them() {
        let cases = [
            ("500,502,503", "500 502 503"),
            ("500, 502 ,503,", "500 502 503"),
            ("500 502", "500 502"),
            ("500 | 502", "500 502"),
            ("500-599", "500 502 503 511 5xx"),
            ("499-502, 429", "429 499 500 502"),
            ("500 - 599", "500 502 503 511 5xx"),
            ("5*", "500 502 503 511 5xx"),
            ("50x", "500 502 503"),
            ("5??", "500 502 503 511 5xx"),
            ("5XX|429", "429 500 502 503 511 5xx"),
            ("5..,Internal", "500 502 503 511 5xx Internal"),
            ("Unknown, Internal", "Internal"),
            ("Bad Gateway|Internal", "Internal Bad Gateway"),
            ("(5xx|429)", "429 500 502 503 511 5xx"),
            ("5[0-9]{1,2}", "500 502 503 511"),
        ];
        for (pattern, want) in cases {
            assert_eq!(matches(pattern).join(" "), want, "{pattern}");
        }
    }

    #[test]
    fn what_could_match_no_error_is_refused_with_the_cure() {
        let cases = [
            ("code=~'null'", "write the codes"),
            ("code=~'>=500'", "write the codes"),
            ("code='5..'", "write =~"),
            ("code!='200,204'", "write !~"),
            ("code=~' '", "an empty string"),
            ("code=~'5..' or", "write label matchers"),
            ("code=~'5..' or ,", "write label matchers"),
        ];
        for (errors, want) in cases {
            assert!(parse(errors).unwrap_err().contains(want), "{errors}");
        }
    }
}
