//! A counter's `errors`: which of its series are failed requests. A pattern that matches no code would
//! pass every canary, so the usual ways of writing codes are made to work, and the hopeless ones refused.

use std::sync::LazyLock;

use regex::Regex;

use super::selector::{MAX_ALTERNATIVES, Matcher, after_or, split_matcher};

/// Why `errors` is refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("write label matchers, such as code=~\"5..\"")]
    Malformed,
    #[error("it has too many alternatives: keep to {MAX_ALTERNATIVES}")]
    TooManyAlternatives,
    #[error(
        "`{0}` is compared with an empty string: a misspelt label could not be told from no errors, so write `bad` and `total` instead"
    )]
    EmptyValue(String),
    #[error("`{0}` takes its value as it is: write {regex}", regex = if .0.is_negative() { "!~" } else { "=~" })]
    PatternAsValue(Matcher),
    #[error("`{0}` would miss the errors: write the codes, such as 5.., 500-599 or 500,502")]
    MissesCodes(Matcher),
}

/// Parses `errors` into alternatives. A series is an error if it meets every matcher of any one.
pub fn parse(text: &str) -> Result<Vec<Vec<Matcher>>, Error> {
    let text = text.trim();
    let mut rest = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text).trim();
    let (mut alternatives, mut matchers) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (matcher, after) = split_matcher(rest).ok_or(Error::Malformed)?;
        matchers.push(as_meant(matcher)?);
        rest = match after_or(after) {
            Some(next) => {
                alternatives.push(std::mem::take(&mut matchers));
                next
            }
            None if after.is_empty() => after,
            None => after.strip_prefix(',').ok_or(Error::Malformed)?.trim_start(),
        };
    }
    if matchers.is_empty() {
        return Err(Error::Malformed);
    }
    alternatives.push(matchers);
    if alternatives.len() > MAX_ALTERNATIVES {
        return Err(Error::TooManyAlternatives);
    }
    Ok(alternatives)
}

fn as_meant(matcher: Matcher) -> Result<Matcher, Error> {
    let written = matcher.inner().trim();
    if written.is_empty() {
        return Err(Error::EmptyValue(matcher.label));
    }
    if !matcher.operator.ends_with('~') {
        // `5xx` and `500-599` can be a label's very value.
        let is_pattern = written.contains([',', '|', '.', '*']) && items(written).all(|item| codes(item).is_some());
        return if is_pattern { Err(Error::PatternAsValue(matcher)) } else { Ok(matcher) };
    }
    let regex = as_regex(&without_brackets(&with_plain_ranges(written)));
    let is_comparison = written.starts_with(['<', '>', '=', '!']) && written.ends_with(|c: char| c.is_ascii_digit());
    if !matcher.is_negative() && (["null", "~"].contains(&written) || is_comparison || misses_its_codes(&regex)) {
        return Err(Error::MissesCodes(matcher));
    }
    let quote = matcher.value.chars().next().unwrap_or('"');
    Ok(Matcher { value: format!("{quote}{regex}{quote}"), ..matcher })
}

/// Reads `500 - 599`, `500 to 599` and `500 or 502`, and leaves a name such as `failed to connect` as it is.
fn with_plain_ranges(written: &str) -> String {
    let plain = written.replace('–', "-").replace(" - ", "-").replace(" to ", "-").replace(" or ", ",");
    if items(&plain).all(|item| codes(item).is_some()) { plain } else { written.into() }
}

/// Reads `[500, 502]` and `(500-599)` as the codes in them.
fn without_brackets(written: &str) -> String {
    let inner = written.strip_prefix(['[', '(']).and_then(|rest| rest.strip_suffix([']', ')']));
    let is_list = |inner: &&str| inner.len() > "0-9".len() && items(inner).all(|item| codes(item).is_some());
    inner.filter(is_list).unwrap_or(written).into()
}

/// Whether a pattern of digits and signs names an HTTP code that it does not match, as `500/502` does.
fn misses_its_codes(pattern: &str) -> bool {
    static CODE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\b([1-5]\d\d)\b($|[^.\[({*+?])").ok());
    let (Some(code), Ok(regex)) = (&*CODE, Regex::new(&format!("^(?:{pattern})$"))) else { return false };
    let is_numeric = !pattern.contains(|c: char| (c.is_alphabetic() && !"xX".contains(c)) || c == '\\');
    is_numeric && code.captures_iter(pattern).any(|found| !regex.is_match(&found[1]))
}

/// A matcher that starts like the 5xx codes and matches none of them. It may still fit codes of the service's own.
pub fn doubtful_codes(errors: &str) -> Option<String> {
    let is_doubtful = |matcher: &Matcher| {
        let pattern = matcher.inner();
        let is_like_codes =
            pattern.starts_with('5') && pattern.chars().all(|c| c.is_ascii_digit() || "xX.%".contains(c));
        let regex = Regex::new(&format!("^(?:{pattern})$"));
        matcher.operator == "=~"
            && is_like_codes
            && regex.is_ok_and(|regex| !(500..600).any(|code| regex.is_match(&code.to_string())))
    };
    parse(errors).ok()?.into_iter().flatten().find(is_doubtful).map(|matcher| matcher.to_string())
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

/// Reads `500`, `5xx`, `50x`, `5..`, `5??`, `5*`, `^5`, and a range such as `500-599` or `12-15`. Each also goes on matching its own text.
fn codes(item: &str) -> Option<String> {
    let is_code = |code: &u32| *code < 1000;
    if let Some((low, high)) = item.split_once('-') {
        let (low, high) = (low.replace(['x', 'X'], "0"), high.replace(['x', 'X'], "9"));
        let (low, high) = (low.parse().ok().filter(is_code)?, high.parse().ok().filter(is_code)?);
        let (mut parts, mut code) = (vec![item.to_owned()], low);
        while code <= high {
            let fits = |step: &u32| code > 0 && code % step == 0 && code + step - 1 <= high;
            let step = [100, 10].into_iter().find(fits).unwrap_or(1);
            parts.push(format!("{}{}", code / step, ".".repeat(step.ilog10() as usize)));
            code += step;
        }
        return (low < high).then(|| parts.join("|"));
    }
    if let Some(class @ ("4" | "5")) = item.strip_prefix('^') {
        return Some(format!("{class}.*"));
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
        let values = ["2", "13", "200", "429", "499", "500", "502", "503", "511", "5xx", "Internal", "Bad Gateway"];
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
            ("500 to 599", "500 502 503 511 5xx"),
            ("4xx-5xx", "429 499 500 502 503 511 5xx"),
            ("500–599", "500 502 503 511 5xx"),
            ("500 or 502", "500 502"),
            ("500-600", "500 502 503 511 5xx"),
            ("[500-999]", "500 502 503 511 5xx"),
            ("(500,502)", "500 502"),
            ("[5xx, 429]", "429 500 502 503 511 5xx"),
            ("^5", "500 502 503 511 5xx"),
            ("2,12-15", "2 13"),
            ("[1-9]", "2"),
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
    fn a_pattern_for_other_values_than_http_codes_is_sent_as_it_is() {
        let patterns =
            ["!~'<nil>'", "!~'null'", "=~'<nil>'", "=~'500[0-9]'", "=~'10001|-32603'", "=~'failed to connect'"];
        for pattern in patterns {
            let errors = format!("error{pattern}");
            assert_eq!(parse(&errors).unwrap()[0][0].to_string(), errors);
        }
    }

    #[test]
    fn a_near_miss_of_the_5xx_codes_is_doubtful() {
        let is_doubtful = |pattern| doubtful_codes(&format!("code=~'{pattern}'")).is_some();
        assert_eq!(["5", "50", "5.", "5x", "5...", "5xxx", "5000", "5%"].map(is_doubtful), [true; 8]);
        assert_eq!(["5..", "503", "5xx", "5*", "13", "5|13"].map(is_doubtful), [false; 6]);
    }

    #[test]
    fn what_could_match_no_error_is_refused_with_the_cure() {
        let cases = [
            ("code=~'null'", "write the codes"),
            ("code=~'>=500'", "write the codes"),
            ("code=~'500..599'", "write the codes"),
            ("code=~'429|500/502'", "write the codes"),
            ("code=~'599-500'", "write the codes"),
            ("code=~'500,502,5[1-9].'", "write the codes"),
            ("code='5..'", "write =~"),
            ("code!='200,204'", "write !~"),
            ("code=~' '", "an empty string"),
            ("code=~'5..' or", "write label matchers"),
            ("code=~'5..' or ,", "write label matchers"),
        ];
        for (errors, want) in cases {
            assert!(parse(errors).unwrap_err().to_string().contains(want), "{errors}");
        }
    }
}
