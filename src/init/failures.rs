//! How a counter's failures are told from its successes.

use super::{Family, has_word, listed, matches, pattern_of};

const HTTP_CODE: &str = "[1-5]([0-9][0-9]|xx|XX)";
const GRPC_CODE: &str = "(?i)OK|Cancell?ed|Invalid_?Argument|Not_?Found|Already_?Exists|Permission_?Denied|Resource_?Exhausted|\
    Failed_?Precondition|Aborted|Out_?Of_?Range|Unauthenticated";
/// The gRPC codes that are the server's fault, as the `grpc` template has them.
const GRPC_FAILURE: &str = "(?i)Unknown|Deadline_?Exceeded|Unimplemented|Internal|Unavailable|Data_?Loss";
/// What services call a failure. A value that has not been seen yet is likely to be one of these.
const FAILURE_WORD: &str = "(?i).*(fail|err|exception|timeout|timed.?out|panic|crash|dead|nack|unsuccess).*";
const SUCCESS_WORD: &str =
    "(?i)ok|succe(ss|ssful|eded)|done|completed?|processed|finished|ack(ed)?|sent|delivered|handled|good";
const STATUS_WORDS: [&str; 10] =
    ["code", "status", "statuscode", "result", "outcome", "state", "classification", "success", "ok", "error"];

/// Where a counter's failures are.
#[derive(Clone, Debug, PartialEq)]
pub enum Failures {
    /// A label has HTTP's codes or gRPC's. `pattern` matches those that are the server's fault.
    Codes { label: String, pattern: String, seen: Vec<String> },
    /// A label has words of the service's own. Those that are neither `good` nor `bad` count as good.
    Words { label: String, good: Vec<String>, bad: Vec<String>, unknown: Vec<String> },
    /// Another counter, with this name, has them.
    Counter(String),
}

impl Failures {
    /// What each of a counter's labels would say, codes first. `chosen` is the label that the user has named.
    pub fn by_label(family: &Family, chosen: Option<&str>) -> Vec<Self> {
        let is_meant = |label: &&str| chosen.map_or_else(|| has_word(label, &STATUS_WORDS), |chosen| chosen == *label);
        let of_label = |label| Self::codes(family, label).or_else(|| Self::words(family, label, chosen.is_some()));
        let mut found = Vec::from_iter(family.labels().into_iter().filter(is_meant).filter_map(of_label));
        found.sort_by_key(|failures| !matches!(failures, Self::Codes { .. }));
        found
    }

    fn codes(family: &Family, label: &str) -> Option<Self> {
        let seen = Vec::from_iter(family.values(label).into_keys().map(String::from));
        let (codes, others): (Vec<_>, Vec<_>) = seen.iter().partition(|value| matches(HTTP_CODE, value));
        let is_grpc = |value: &String| matches(GRPC_CODE, value) || matches(GRPC_FAILURE, value);
        let pattern = if !codes.is_empty() && codes.len() >= others.len() {
            // What is not a code, such as 0 or IO_ERROR, stands for a request that got no answer.
            others.into_iter().fold("5..".into(), |all, other| format!("{all}|{}", pattern_of(other)))
        } else if has_word(&format!("{label}_{}", family.name), &["grpc", "rpc"]) && seen.iter().all(is_grpc) {
            GRPC_FAILURE.into()
        } else {
            return None;
        };
        Some(Self::Codes { label: label.into(), pattern, seen })
    }

    fn words(family: &Family, label: &str, is_chosen: bool) -> Option<Self> {
        let (values, [mut good, mut bad, mut unknown]) = (family.values(label), [const { Vec::new() }; 3]);
        let true_is_bad = has_word(label, &["error", "failed"]);
        for &value in values.keys() {
            let is_bad = match value.to_lowercase().as_str() {
                flag @ ("true" | "false") => Some((flag == "true") == true_is_bad),
                "none" if true_is_bad => Some(false),
                _ if matches(SUCCESS_WORD, value) => Some(false),
                _ => matches(FAILURE_WORD, value).then_some(true),
            };
            is_bad.map_or(&mut unknown, |is_bad| if is_bad { &mut bad } else { &mut good }).push(value.to_owned());
        }
        // The user says that this is the label, so what most requests have is a success, and the rest is not.
        if good.is_empty() && is_chosen {
            unknown.sort_by(|one, other| values[one.as_str()].0.total_cmp(&values[other.as_str()].0));
            good.extend(unknown.pop());
            bad.append(&mut unknown);
        }
        (!good.is_empty()).then(|| Self::Words { label: label.into(), good, bad, unknown })
    }

    /// The label, and a pattern for the values that are failures.
    pub fn label_and_pattern(&self) -> Option<(&str, String)> {
        match self {
            Self::Codes { label, pattern, .. } => Some((label, pattern.clone())),
            Self::Words { label, bad, .. } => {
                let unusual = bad.iter().filter(|value| !matches(FAILURE_WORD, value));
                Some((label, unusual.fold(FAILURE_WORD.into(), |all, value| format!("{all}|{}", pattern_of(value)))))
            }
            Self::Counter(_) => None,
        }
    }

    /// The label matcher for the failures. Among words, every one that is new counts as a failure.
    pub fn matcher(&self) -> Option<String> {
        match self {
            Self::Words { label, good, unknown, .. } => {
                let seen = Vec::from_iter(good.iter().chain(unknown).map(|value| pattern_of(value)));
                Some(format!("{label}!~\"{}\"", seen.join("|")))
            }
            _ => self.label_and_pattern().map(|(label, pattern)| format!("{label}=~\"{pattern}\"")),
        }
    }

    /// What counts as a failure, in a sentence.
    pub fn describe(&self) -> String {
        match self {
            Self::Codes { label, pattern, seen } => {
                format!("Its label {label} has had {}, and {pattern} is a failure.", listed(seen))
            }
            Self::Words { label, good, .. } => {
                format!("Its label {label} is {} for a success, and any value that is new is a failure.", listed(good))
            }
            Self::Counter(name) => format!("{name} counts the failures."),
        }
    }

    /// What a person should check of it.
    pub fn doubts(&self) -> Vec<String> {
        match self {
            Self::Codes { .. } => Vec::new(),
            Self::Words { label, bad, unknown, .. } => {
                let unseen = format!("no value of {label} has shown a failure yet, so every new value counts as one");
                let unclear = format!("{label} has also had {}, which count as successes", listed(unknown));
                bad.is_empty().then_some(unseen).into_iter().chain((!unknown.is_empty()).then_some(unclear)).collect()
            }
            Self::Counter(name) => vec![format!("{name} is taken to count the failures, by its name alone")],
        }
    }
}
