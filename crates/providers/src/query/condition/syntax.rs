//! Keeps a condition to the part of the language whose work is in step with the result's size,
//! and rewrites what our implementation of it spells otherwise.

use std::sync::LazyLock;

use regex::Regex;

/// The function that the rewritten code indexes a list with. It fails past the end.
pub(super) const ITEM: &str = "item";
/// The function that fails on a missing or null field.
pub(super) const PRESENT: &str = "present";
/// The function that fails on a missing or empty list.
pub(super) const FILLED: &str = "filled";
/// The function that fails on a missing or zero divisor.
pub(super) const DIVISOR: &str = "divisor";
const MAX_BYTES: usize = 1024;
/// The parser and the evaluator recurse, and the parser tries each bracket twice.
const MAX_TOKENS: usize = 200;
const MAX_DEPTH: usize = 8;
const MAX_LOOPS: usize = 2;

/// Each takes a list and a condition on `#`.
const LOOPS: [&str; 8] = ["all", "any", "none", "one", "count", "filter", "map", "sum"];
const FUNCTIONS: [&str; 25] = [
    "len",
    "min",
    "max",
    "mean",
    "median",
    "abs",
    "ceil",
    "floor",
    "round",
    "first",
    "last",
    "int",
    "float",
    "string",
    "lower",
    "upper",
    "trim",
    "hasPrefix",
    "hasSuffix",
    "isNaN",
    "isInf",
    "isNil",
    "asInt",
    "asFloat",
    "default",
];
const OPERATORS: [&str; 7] = ["and", "or", "not", "in", "contains", "startsWith", "endsWith"];

static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let text = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"#;
    let number = r"(?:[0-9][0-9_]*(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?";
    Regex::new(&format!(r"{text}|{number}|[A-Za-z_$#][A-Za-z0-9_]*|\.\.|\?\.|\?\?|\*\*|&&|\|\||[<>=!]=|[^ \t\r\n]"))
        .ok()
});

type Texts = Vec<(String, String)>;

/// Why a condition is refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is too long: keep to {MAX_BYTES} bytes and {MAX_TOKENS} words and signs")]
    TooLong,
    #[error("it is nested too deeply: keep to {MAX_DEPTH} brackets and {MAX_LOOPS} loops")]
    TooDeep,
    #[error("`result` cannot be read inside a loop over it: use #")]
    ResultInLoop,
    #[error("it never reads `result`, so the gate cannot fail: compare that with something")]
    ResultUnread,
    #[error("the function {0} cannot be run: use {loops}, {others}", loops = LOOPS.join(", "), others = FUNCTIONS.join(", "))]
    UnknownFunction(String),
    #[error("`{0}` cannot be run: a condition reads `result`, and # in a loop")]
    UnknownName(String),
    #[error("`{0}` cannot be run: write the condition without it")]
    UnknownOperator(String),
    #[error("{0} has an unknown escape: double its backslash")]
    UnknownEscape(String),
    #[error("a field of # has no methods: remove the call")]
    MethodCall,
    #[error("it is not an expression: write one such as result[0] >= 0.99")]
    Malformed,
}

/// A condition that is ready to run.
pub struct Compiled {
    pub(super) program: expr::Program,
    /// The texts in it, as variables, since the parser misreads escapes.
    pub(super) texts: Texts,
    /// The kinds of constant that the whole result is tested to be equal to.
    pub(super) compared_with: Vec<&'static str>,
}

/// An open bracket.
#[derive(Default)]
struct Frame {
    is_loop: bool,
    is_past_list: bool,
}

/// Checks a condition, and compiles it with its guards.
pub fn compile(text: &str) -> Result<Compiled, Error> {
    let tokens: Vec<&str> = TOKEN.iter().flat_map(|token| token.find_iter(text)).map(|found| found.as_str()).collect();
    if text.len() > MAX_BYTES || tokens.len() > MAX_TOKENS || text.matches('?').count() > 2 * MAX_DEPTH {
        return Err(Error::TooLong);
    }
    let (mut code, mut texts, mut open) = (String::new(), Vec::new(), Vec::<Frame>::new());
    let (mut reads_result, mut index) = (false, 0);
    while let Some(&token) = tokens.get(index) {
        let (before, after) = (index.checked_sub(1).map_or("", |index| tokens[index]), &tokens[index + 1..]);
        let loops = open.iter().filter(|frame| frame.is_loop && frame.is_past_list).count();
        let is_call = after.first() == Some(&"(");
        let mut rewritten = token.to_owned();
        match token {
            _ if is_name(token) && [".", "?."].contains(&before) && !is_call => {}
            "result" if loops > 0 => return Err(Error::ResultInLoop),
            "result" => {
                reads_result = true;
                (rewritten, index) = path("result", &tokens, index, index + 1, &mut texts)?;
            }
            "#" if loops > 0 => (rewritten, index) = path("#", &tokens, index, index + 1, &mut texts)?,
            "." if loops > 0 && !ends_operand(before) && after.first().is_some_and(|name| is_name(name)) => {
                (rewritten, index) = path("#", &tokens, index, index, &mut texts)?;
            }
            "true" | "false" | "nil" => {}
            _ if OPERATORS.contains(&token) => {}
            _ if is_name(token)
                && is_call
                && before != "."
                && (LOOPS.contains(&token) || FUNCTIONS.contains(&token)) => {}
            _ if is_name(token) && is_call => return Err(Error::UnknownFunction(token.into())),
            _ if is_name(token) => return Err(Error::UnknownName(token.into())),
            ".." | "|" | ";" | "=" => return Err(Error::UnknownOperator(token.into())),
            "(" | "[" | "{" => open.push(Frame { is_loop: LOOPS.contains(&before), ..Frame::default() }),
            ")" | "]" | "}" => _ = open.pop(),
            "," if let Some(frame) = open.last_mut() => frame.is_past_list = true,
            _ if is_text(token) => rewritten = variable_for(token, &mut texts)?,
            // The parser panics on a whole number that is too large for it.
            _ if is_number(token) && token.len() > 15 && !token.contains(['.', 'e', 'E']) => rewritten += ".0",
            _ => {}
        }
        if open.len() > MAX_DEPTH || loops > MAX_LOOPS {
            return Err(Error::TooDeep);
        }
        (code, index) = (code + &rewritten + " ", index + 1);
    }
    if !reads_result {
        return Err(Error::ResultUnread);
    }
    let program = std::panic::catch_unwind(|| expr::compile(&code).ok()).ok().flatten();
    let program = program.ok_or(Error::Malformed)?;
    Ok(Compiled { program, texts, compared_with: compared_with(&tokens) })
}

/// Reads the fields and items that follow `root`, and gives their code and their last token. It guards
/// what would let a condition hold with nothing behind it, unless the condition itself looks for nil.
fn path(
    root: &str,
    tokens: &[&str],
    first: usize,
    mut next: usize,
    texts: &mut Texts,
) -> Result<(String, usize), Error> {
    let mut code = root.to_owned();
    loop {
        (code, next) = match tokens[next..] {
            [".", name, ref rest @ ..] if is_name(name) && rest.first() != Some(&"(") => {
                (format!("{code}.{name}"), next + 2)
            }
            ["[", position, "]", ..] if position.parse::<u16>().is_ok() => {
                (format!("{ITEM}({code}, {position})"), next + 3)
            }
            ["[", key, "]", ..] if is_text(key) => (format!("{code}[{}]", variable_for(key, texts)?), next + 3),
            _ => break,
        };
    }
    if next == first {
        return Err(Error::MethodCall);
    }
    let guard = match (&tokens[..first], &tokens[next..]) {
        ([.., "nil", "==" | "!="], _) | (_, ["==" | "!=", "nil", ..] | ["??" | "?." | "." | "[", ..]) => "",
        ([.., "isNil" | "default", "("], _) => "",
        ([.., "all" | "none", "("], [",", ..]) => FILLED,
        ([.., "/"], _) => DIVISOR,
        _ => PRESENT,
    };
    Ok((if guard.is_empty() { code } else { format!("{guard}({code})") }, next - 1))
}

fn variable_for(text: &str, texts: &mut Texts) -> Result<String, Error> {
    let name = format!("text{}", texts.len());
    texts.push((name.clone(), unquote(text)?));
    Ok(name)
}

fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_alphabetic() || "_$#".contains(c))
}

fn is_text(token: &str) -> bool {
    token.len() > 1 && token.starts_with(['"', '\'', '`'])
}

fn is_number(token: &str) -> bool {
    token.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit())
}

fn ends_operand(token: &str) -> bool {
    [")", "]", "}"].contains(&token) || is_text(token) || (is_name(token) && !OPERATORS.contains(&token))
}

fn unquote(token: &str) -> Result<String, Error> {
    let inner = &token[1..token.len() - 1];
    let as_json = match &token[..1] {
        "`" => return Ok(inner.into()),
        "'" => {
            inner.split(r"\\").map(|part| part.replace(r"\'", "'").replace('"', "\\\"")).collect::<Vec<_>>().join(r"\\")
        }
        _ => inner.into(),
    };
    serde_json::from_str(&format!("\"{as_json}\"")).map_err(|_| Error::UnknownEscape(token.into()))
}

fn compared_with(tokens: &[&str]) -> Vec<&'static str> {
    let is_edge = |token: &str| ["", "(", ")", "&&", "||", "and", "or", "?"].contains(&token);
    let padded = [&[""], tokens, &[""]].concat();
    let constant = |window: &[&str]| match *window {
        [before, "result", "==" | "!=", constant, after] | [before, constant, "==" | "!=", "result", after]
            if is_edge(before) && is_edge(after) =>
        {
            let kinds = [
                (is_text(constant), "a text"),
                (is_number(constant), "a number"),
                (["true", "false"].contains(&constant), "true or false"),
            ];
            kinds.into_iter().find_map(|(is_it, kind)| is_it.then_some(kind))
        }
        _ => None,
    };
    padded.windows(5).filter_map(constant).collect()
}
