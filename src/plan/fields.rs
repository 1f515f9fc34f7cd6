//! Reads the fields of one object, with its arguments filled in and its path in every error.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::Problem;
use crate::analysis::{quantity, render};
use crate::api::{MAX_QUERY_BYTES, Scalar, Span, Unit};

pub const MAX_DURATION: Span = Span::secs(30 * 24 * 3600);
const MAX_COUNT: u32 = 1_000_000_000;
static NO_ARGS: BTreeMap<String, String> = BTreeMap::new();

pub struct Fields<'a> {
    pub path: String,
    pub args: &'a BTreeMap<String, String>,
    /// The object is a cluster template, whose users must not steer where its credentials go.
    pub is_shared: bool,
}

impl Fields<'_> {
    pub fn plain(path: String) -> Self {
        Self { path, args: &NO_ARGS, is_shared: false }
    }

    pub fn within(&self, field: &str) -> Self {
        Self { path: format!("{}.{field}", self.path), ..*self }
    }

    /// An address or a header, which takes arguments only outside a cluster template.
    pub fn destination(&self, field: &str, template: &str) -> Result<String, Problem> {
        if self.is_shared && template.contains("{{") {
            return Err(
                self.problem(field, "a cluster template's addresses and headers take no arguments: write the value")
            );
        }
        self.text(field, template)
    }

    pub fn problem(&self, field: &str, cure: impl Display) -> Problem {
        Problem::at(&format!("{}.{field}", self.path), cure)
    }

    fn argument(&self, variable: &str) -> Result<Option<String>, String> {
        let Some(name) = variable.strip_prefix("args.") else { return Ok(None) };
        let value = self
            .args
            .get(name)
            .ok_or_else(|| format!("`{name}` is not an argument: declare it in a template's spec.args"))?;
        Ok(Some(value.clone()))
    }

    pub fn text(&self, field: &str, template: &str) -> Result<String, Problem> {
        let lookup = |name: &str| match self.argument(name)? {
            None => Err(format!("`{name}` cannot be used outside a query: use args.NAME")),
            value => Ok(value),
        };
        self.bounded(field, template, || render::text(template, &lookup))
    }

    /// Leaves the variables that differ between readings in place.
    pub fn query(
        &self,
        renderer: render::Renderer,
        field: &str,
        template: &Option<String>,
    ) -> Result<Option<String>, Problem> {
        let fill =
            |template: &str| match self.bounded(field, template, || renderer(template, &|name| self.argument(name)))? {
                query if query.is_empty() => Err(self.problem(field, "it is empty: write the query")),
                query => Ok(query),
            };
        template.as_deref().map(fill).transpose()
    }

    fn bounded(
        &self,
        field: &str,
        template: &str,
        render: impl Fn() -> Result<String, String>,
    ) -> Result<String, Problem> {
        let too_long = || self.problem(field, format!("it is too long: keep to {MAX_QUERY_BYTES} bytes"));
        if template.len() > MAX_QUERY_BYTES {
            return Err(too_long());
        }
        let text = render().map_err(|cure| self.problem(field, cure))?;
        if text.len() > MAX_QUERY_BYTES { Err(too_long()) } else { Ok(text.trim().into()) }
    }

    fn parse<T>(
        &self,
        field: &str,
        value: &Option<Scalar>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let Some(Scalar(template)) = value else { return Ok(None) };
        parse(&self.text(field, template)?).map(Some).map_err(|cure| self.problem(field, cure))
    }

    pub fn quantity(&self, field: &str, value: &Option<Scalar>) -> Result<Option<(f64, Unit)>, Problem> {
        self.parse(field, value, quantity::parse)
    }

    pub fn duration(&self, field: &str, value: &Option<Scalar>, least: Span) -> Result<Option<Span>, Problem> {
        self.parse(field, value, |text| match text.parse()? {
            span if (least..=MAX_DURATION).contains(&span) => Ok(span),
            _ => Err(format!("`{text}` is out of range: use {least} to 30d")),
        })
    }

    pub fn count(&self, field: &str, value: &Option<Scalar>) -> Result<Option<u32>, Problem> {
        self.parse(field, value, |text| match text.parse::<f64>() {
            Ok(count) if count.fract() == 0.0 && (1.0..=f64::from(MAX_COUNT)).contains(&count) => Ok(count as u32),
            _ => Err(format!("`{text}` is not a count: write a whole number from 1 to {MAX_COUNT}")),
        })
    }
}
