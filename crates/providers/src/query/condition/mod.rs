//! Conditions in the expr language, as Argo Rollouts has them. No data never passes, whatever they say.

mod syntax;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

/// What a condition reads as `result`.
pub use expr::Value as Found;
use expr::{Context, Environment, Error::ExprError};

use super::{Answers, Reply};
use crate::Conditions;

pub use syntax::compile;

/// Prometheus's own limit on the points of a series.
const MOST_VALUES: usize = 11_000;

/// What a gate's conditions make of one result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Passes,
    Fails,
    Neither,
}

/// Why a condition cannot be run on a result. None quotes the result, which may hold anything.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Syntax(#[from] syntax::Error),
    #[error("`{0}` compares {1} with the result, which is {2}: correct it")]
    ComparesKinds(String, &'static str, &'static str),
    #[error("`{0}` gives {1}, and not true or false: compare it with something")]
    NotBoolean(String, &'static str),
    #[error("`{0}` reads a field that is missing or null: correct it, or compare it with nil")]
    MissingField(String),
    #[error("`{0}` loops over a list that is missing or empty, which is no evidence")]
    EmptyList(String),
    #[error("`{0}` divides by nothing, which is no evidence")]
    NoDivisor(String),
    #[error("`{0}` does not fit the result, which is {1}: check its fields and types")]
    Mismatch(String, &'static str),
}

/// A JSON value as a condition reads it. Every number becomes a float.
pub fn from_json(value: &serde_json::Value) -> Found {
    use serde_json::Value;
    match value {
        Value::Null => Found::Nil,
        Value::Bool(holds) => Found::Bool(*holds),
        Value::Number(number) => Found::Float(number.as_f64().unwrap_or(f64::NAN)),
        Value::String(text) => Found::String(text.clone()),
        Value::Array(items) => Found::Array(items.iter().map(from_json).collect()),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), from_json(field))).collect(),
    }
}

/// Runs the conditions on a result. One that is empty or NaN has no outcome.
pub fn evaluate(conditions: &Conditions, mut result: Found) -> Reply {
    if size(&result) > MOST_VALUES {
        return Err(format!("the result has over {MOST_VALUES} values: make the query give fewer"));
    }
    let numbers: Vec<f64> = match &result {
        Found::Array(items) => items.iter().filter_map(Found::as_float).collect(),
        one => one.as_float().into_iter().collect(),
    };
    let gap = numbers.iter().copied().find(|number| !number.is_finite());
    let is_nan = |value: &Found| value.as_float().is_some_and(f64::is_nan);
    if let Found::Array(items) = &mut result {
        items.retain(|item| !is_nan(item));
    }
    let no_data = Answers { value: gap, ..Answers::default() };
    if is_empty(&result) || is_nan(&result) {
        return Ok(no_data);
    }
    let test = |text: &Option<String>| text.as_deref().map(|text| holds(text, &result)).transpose();
    let outcome = test(&conditions.pass_if).and_then(|passes| {
        Ok(match (passes, test(&conditions.fail_if)?) {
            (_, Some(true)) | (Some(false), None) => Outcome::Fails,
            (Some(true), _) | (None, Some(false)) => Outcome::Passes,
            _ => Outcome::Neither,
        })
    });
    match (outcome, gap) {
        // The numbers that are there can fail it, but cannot speak for those that are not.
        (Ok(Outcome::Passes | Outcome::Neither) | Err(_), Some(_)) => Ok(no_data),
        (outcome, _) => {
            let value = numbers.first().copied().filter(|_| numbers.len() == 1);
            Ok(Answers { value, outcome: Some(outcome.map_err(|error| error.to_string())?), ..Answers::default() })
        }
    }
}

fn size(value: &Found) -> usize {
    match value {
        Found::Array(items) => items.iter().map(|item| size(item).max(1)).sum(),
        Found::Map(fields) => fields.values().map(|field| size(field).max(1)).sum(),
        _ => 1,
    }
}

fn is_empty(value: &Found) -> bool {
    match value {
        Found::Nil => true,
        Found::String(text) => text.trim().is_empty(),
        Found::Array(items) => items.iter().all(is_empty),
        Found::Map(fields) => fields.is_empty(),
        _ => false,
    }
}

fn kind(value: &Found) -> &'static str {
    match value {
        Found::Integer(_) | Found::Float(_) => "a number",
        Found::String(_) => "a text",
        Found::Bool(_) => "true or false",
        Found::Array(_) => "a list",
        Found::Nil => "nil",
        _ => "an object",
    }
}

fn holds(text: &str, result: &Found) -> Result<bool, Error> {
    let compiled = compile(text)?;
    // The language would call them unequal, and so let a failure condition pass for ever.
    if let Some(other) = compiled.compared_with.iter().find(|other| **other != kind(result)) {
        return Err(Error::ComparesKinds(text.into(), other, kind(result)));
    }
    let mut context = Context::default();
    context.insert("result", result.clone());
    compiled.texts.into_iter().for_each(|(name, text)| context.insert(name, text));
    match FUNCTIONS.run(&compiled.program, &context) {
        Ok(Found::Bool(holds)) => Ok(holds),
        Ok(other) => Err(Error::NotBoolean(text.into(), kind(&other))),
        Err(ExprError(guard)) if guard == syntax::PRESENT => Err(Error::MissingField(text.into())),
        Err(ExprError(guard)) if guard == syntax::FILLED => Err(Error::EmptyList(text.into())),
        Err(ExprError(guard)) if guard == syntax::DIVISOR => Err(Error::NoDivisor(text.into())),
        // The language's own words may quote the reply.
        Err(_) => Err(Error::Mismatch(text.into(), kind(result))),
    }
}

/// The language's own, and those that Argo adds.
static FUNCTIONS: LazyLock<Environment> = LazyLock::new(|| {
    let mut functions = Environment::new();
    let mismatch = || ExprError(String::new());
    let number = |arguments: &[Found]| match arguments {
        [Found::Float(number)] => Some(*number),
        [Found::Integer(number)] => Some(*number as f64),
        [Found::String(text)] => text.trim().parse().ok().filter(|number: &f64| !number.is_nan()),
        _ => None,
    };
    type OfNumber = fn(f64) -> Found;
    let of_a_number: [(&str, OfNumber); 5] = [
        ("isNaN", |number| number.is_nan().into()),
        ("isInf", |number| number.is_infinite().into()),
        ("asFloat", Found::Float),
        ("float", Found::Float),
        ("asInt", |number| Found::Integer(number as i64)),
    ];
    for (name, function) in of_a_number {
        functions.add_function(name, move |call| number(&call.args).map(function).ok_or_else(mismatch));
    }
    // Both look at the whole result, which is never nil here.
    functions.add_function("isNil", |_| Ok(false.into()));
    functions.add_function("default", move |call| call.ctx.get("result").cloned().ok_or_else(mismatch));
    // The language's own indexing gives nil past the end.
    functions.add_function(syntax::ITEM, move |call| match &call.args[..] {
        [Found::Array(items), Found::Integer(index)] => items.get(*index as usize).cloned().ok_or_else(mismatch),
        _ => Err(mismatch()),
    });
    // A guard fails with its own name, since the language carries only texts as errors.
    type IsGap = fn(&Found) -> bool;
    let guards: [(&str, IsGap); 3] = [
        (syntax::PRESENT, |_| false),
        (syntax::FILLED, is_empty),
        (syntax::DIVISOR, |value| value.as_float() == Some(0.0)),
    ];
    for (name, is_gap) in guards {
        functions.add_function(name, move |mut call| {
            let value = call.args.pop().filter(|value| *value != Found::Nil && !is_gap(value));
            value.ok_or(ExprError(name.into()))
        });
    }
    functions
});
