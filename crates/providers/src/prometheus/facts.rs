//! What `haldane lint` can tell from a query in PromQL.

use std::convert::Infallible;
use std::time::Duration;

use promql_parser::label::MatchOp;
use promql_parser::parser::{Expr, Offset, VectorSelector};
use promql_parser::util::{ExprVisitor, walk_expr};

use super::promql::misread_codes;
use crate::Facts;
use haldane_base::Span;

/// The parser recurses on each.
const MAX_OPERATORS: usize = 400;

/// Why a query cannot be parsed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not PromQL: it is too complex to check: use recording rules")]
    TooComplex,
    #[error("it is not PromQL: a duration is out of range")]
    HugeDuration,
    #[error("it is not PromQL: {0}")]
    Syntax(String),
}

/// Parses a query that was rendered for [`Facts::WINDOW`].
pub fn read(query: &str) -> Result<Facts, Error> {
    if query.matches(['(', '+', '-', '*', '/', '^', '%', '<', '>']).count() > MAX_OPERATORS {
        return Err(Error::TooComplex);
    }
    // The parser panics on a number that is too large for a duration, as in `m[1e30]`.
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let parsed = std::panic::catch_unwind(|| promql_parser::parser::parse(query));
    std::panic::set_hook(hook);
    let mut facts = Facts { any_value: "!=\"\"", is_instant: true, ..Facts::default() };
    let Ok(_) = walk_expr(&mut facts, &parsed.map_err(|_| Error::HugeDuration)?.map_err(Error::Syntax)?);
    facts.is_instant &= !facts.filters.is_empty();
    Ok(facts)
}

fn note_selector(facts: &mut Facts, VectorSelector { name, matchers, .. }: &VectorSelector) {
    let regexes = matchers.matchers.iter().filter(|matcher| matches!(matcher.op, MatchOp::Re(_) | MatchOp::NotRe(_)));
    let mut misread = regexes.filter_map(|matcher| Some((matcher.value.clone(), misread_codes(&matcher.value)?)));
    facts.misread_codes = facts.misread_codes.take().or_else(|| misread.next());
    let labels = matchers.matchers.iter().filter(|matcher| !matcher.is_match("")).map(|matcher| matcher.name.as_str());
    facts.filters.extend(labels.chain([""]).map(|label| (name.clone().unwrap_or_default(), label.into())));
}

/// A range that ends where the window starts only finds a baseline.
fn note_range(facts: &mut Facts, range: Duration, offset: &Option<Offset>) {
    let window = Duration::from(Facts::WINDOW);
    if range != window && *offset != Some(Offset::Pos(window)) {
        facts.fixed_range.get_or_insert(Span(range.as_millis().try_into().unwrap_or(i64::MAX)));
    }
    facts.is_instant &= range != window && facts.fixed_range.is_none();
}

impl ExprVisitor for Facts {
    type Error = Infallible;

    fn pre_visit(&mut self, expression: &Expr) -> Result<bool, Infallible> {
        match expression {
            Expr::VectorSelector(selector) => note_selector(self, selector),
            Expr::MatrixSelector(matrix) => {
                note_selector(self, &matrix.vs);
                note_range(self, matrix.range, &matrix.vs.offset);
            }
            Expr::Subquery(subquery) => note_range(self, subquery.range, &subquery.offset),
            Expr::Call(call) => self.has_quantile |= call.func.name == "histogram_quantile",
            _ => {}
        }
        Ok(true)
    }
}
