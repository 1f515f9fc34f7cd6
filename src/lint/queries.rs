//! The faults of a gate that is valid: it will run, and may not measure what its author thinks.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use promql_parser::label::MatchOp;
use promql_parser::parser::{Expr, Offset, VectorSelector};
use promql_parser::util::{ExprVisitor, walk_expr};

use super::Rule;
use crate::analysis::promql::misread_codes;
use crate::analysis::{self, Queries};
use crate::api::{Aggregator, Gate, MetricStatus, Source};
use crate::base::Time;
use crate::plan::example_subject;

/// No one writes this range by hand, so in a rendered query it can only be `{{ window }}`.
const WINDOW: Duration = Duration::from_millis(61_237);
/// The parser recurses on each.
const MAX_OPERATORS: usize = 400;

/// A rule, the provider's field at fault, and its cure.
pub type Fault = (Rule, &'static str, String);

#[derive(Default)]
struct Facts {
    /// Each metric's name with each label that it requires, and with "".
    filters: BTreeSet<(String, String)>,
    fixed_range: Option<Duration>,
    has_quantile: bool,
    has_window: bool,
    /// A label's regular expression that was meant as a list or a range of codes, and what to write.
    misread_codes: Option<(String, String)>,
}

pub fn faults(gate: &Gate) -> Vec<Fault> {
    let request = analysis::request(
        gate,
        &MetricStatus::default(),
        &example_subject(gate),
        Time(WINDOW.as_millis() as i64) + gate.lag,
    );
    let (Some(source), Ok(Queries { value, total, .. })) = (gate.source(), request.canary_queries()) else {
        return Vec::new();
    };
    let field = match source {
        Source::Prometheus(source) if source.counter.is_some() => "counter",
        Source::Prometheus(source) if source.histogram.is_some() => "histogram",
        _ if gate.is_share() => "bad",
        _ => "query",
    };
    let mut faults = Vec::from_iter(analysis::foreign_label(source).map(|cure| (Rule::ForeignLabel, field, cure)));
    let blind_field = match request.stable_queries() {
        None if gate.conditions.is_some() => None,
        None => Some(field),
        Some(Ok(stable))
            if total.is_some()
                && stable.total == total
                && gate.web.is_none()
                && stable.named.is_empty()
                && stable.data.is_empty() =>
        {
            Some("total")
        }
        Some(_) => None,
    };
    let cure = "it asks the same of canary and stable, so stable's traffic hides a bad canary: use {{ pods }}, {{ workload }} or {{ labels.KEY }}";
    faults.extend(blind_field.map(|field| (Rule::SameQuery, field, cure.into())));
    let read = |query: &str| match source {
        Source::Prometheus(_) => promql(query),
        Source::Datadog(_) => Ok(datadog(query)),
        Source::Web(_) | Source::CloudWatch(_) => Ok(Facts::default()),
    };
    // A shorthand's total is ours, and has no fault that its selector lacks.
    let total = total.filter(|_| source.common().total.is_some());
    let mut facts = |field: &'static str, query: &str| {
        let facts = read(query)
            .inspect_err(|error| faults.push((Rule::Promql, field, format!("it is not PromQL: {error}"))))
            .ok()?;
        let fixed = |range| {
            format!(
                "the fixed range [{}] overlaps or skips readings, so one blip can breach several times: use [{{{{ window }}}}]",
                crate::base::Span(range)
            )
        };
        faults.extend(
            facts
                .fixed_range
                .map(|range| (Rule::FixedRange, field, fixed(range.as_millis().try_into().unwrap_or(i64::MAX)))),
        );
        let is_instant = !facts.has_window && facts.fixed_range.is_none() && !facts.filters.is_empty();
        if is_instant && gate.prometheus.as_ref().is_some_and(|source| source.range.is_none()) {
            let cure = "it has no window, so one old sample can pass every reading, and what happens between two is missed: \
                use max_over_time(…[{{ window }}]) or the like";
            faults.push((Rule::NoWindow, field, cure.into()));
        }
        if let Some((written, regex)) = facts.misread_codes.as_ref().filter(|_| !gate.is_shorthand()) {
            faults.push((
                Rule::StatusCodes,
                field,
                format!("`{written}` is a regular expression, and matches no such code: write {regex}"),
            ));
        }
        Some(facts)
    };
    let (value, total) = (facts(field, &value).unwrap_or_default(), total.and_then(|total| facts("total", &total)));

    let errors = gate.prometheus.as_ref().and_then(|source| request.render(source.errors.as_ref()?).ok());
    if let Some(matcher) = errors.as_deref().and_then(analysis::promql::doubtful_codes) {
        faults.push((Rule::StatusCodes, "errors", format!("`{matcher}` matches no HTTP code: write 5.. for those")));
    }
    if value.has_quantile && gate.conditions.is_none() && !gate.counts_requests() {
        faults.push((
            Rule::QuantileTotal,
            field,
            "a quantile of a few requests is their slowest, and rolls good releases back: add `total`".into(),
        ));
    }
    if let Some(total) = total.filter(|_| gate.is_share()) {
        let is_lacking = |filter: &&(String, String)| {
            total.filters.contains(&(filter.0.clone(), String::new())) && !total.filters.contains(filter)
        };
        for (_, label) in value.filters.iter().filter(is_lacking) {
            let matcher = if gate.datadog.is_some() { format!("{label}:*") } else { format!("{label}!=\"\"") };
            faults.push((
                Rule::TotalLabels,
                "total",
                format!(
                    "`bad` filters on {label} and it does not, so a wrong name scores 100% for ever: add {matcher}"
                ),
            ));
        }
    }
    faults
}

fn promql(query: &str) -> Result<Facts, String> {
    if query.matches(['(', '+', '-', '*', '/', '^', '%', '<', '>']).count() > MAX_OPERATORS {
        return Err("it is too complex to check: use recording rules".into());
    }
    // The parser panics on a number that is too large for a duration, as in `m[1e30]`.
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let parsed = std::panic::catch_unwind(|| promql_parser::parser::parse(query));
    std::panic::set_hook(hook);
    let mut facts = Facts::default();
    let Ok(_) = walk_expr(&mut facts, &parsed.map_err(|_| "a duration is out of range")??);
    Ok(facts)
}

impl Facts {
    fn select(&mut self, selector: &VectorSelector) {
        let regexes = selector
            .matchers
            .matchers
            .iter()
            .filter(|matcher| matches!(matcher.op, MatchOp::Re(_) | MatchOp::NotRe(_)));
        let mut misread = regexes.filter_map(|matcher| Some((matcher.value.clone(), misread_codes(&matcher.value)?)));
        self.misread_codes = self.misread_codes.take().or_else(|| misread.next());
        let labels = selector
            .matchers
            .matchers
            .iter()
            .filter(|matcher| !matcher.is_match(""))
            .map(|matcher| matcher.name.clone())
            .chain([String::new()]);
        self.filters.extend(labels.map(|label| (selector.name.clone().unwrap_or_default(), label)));
    }

    /// A range that ends where the window starts only finds a baseline.
    fn range(&mut self, range: Duration, offset: &Option<Offset>) {
        self.has_window |= range == WINDOW;
        if range != WINDOW && *offset != Some(Offset::Pos(WINDOW)) {
            self.fixed_range.get_or_insert(range);
        }
    }
}

impl ExprVisitor for Facts {
    type Error = Infallible;

    fn pre_visit(&mut self, expression: &Expr) -> Result<bool, Infallible> {
        match expression {
            Expr::VectorSelector(selector) => self.select(selector),
            Expr::MatrixSelector(matrix) => {
                self.select(&matrix.vs);
                self.range(matrix.range, &matrix.vs.offset);
            }
            Expr::Subquery(subquery) => self.range(subquery.range, &subquery.offset),
            Expr::Call(call) => self.has_quantile |= call.func.name == "histogram_quantile",
            _ => {}
        }
        Ok(true)
    }
}

/// Reads `p99:name{tag:value,!other:value}`.
fn datadog(query: &str) -> Facts {
    let (head, scope) = query.split_once('{').unwrap_or((query, ""));
    let name = head.rsplit(':').next().unwrap_or_default();
    let tags = scope
        .split('}')
        .next()
        .unwrap_or_default()
        .split([',', ' ', '('])
        .filter_map(|tag| Some(tag.split_once(':')?.0))
        .filter(|tag| !tag.starts_with(['!', '-']));
    Facts {
        filters: tags.chain([""]).map(|tag| (name.into(), tag.into())).collect(),
        has_quantile: Aggregator::suited_to(query) == Aggregator::Percentile,
        ..Facts::default()
    }
}
