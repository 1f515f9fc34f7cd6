//! Reads the fields of one object, with its arguments filled in and its path in every error.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::Problem;
use crate::analysis::{MISPLACED_SECRET, is_variable, quantity, render, secret_name};
use crate::api::{MAX_QUERY_BYTES, Scalar, Unit};
use crate::base::Span;

pub const MAX_DURATION: Span = Span::secs(30 * 24 * 3600);
const MAX_COUNT: u32 = 1_000_000_000;
static NO_ARGS: Args = BTreeMap::new();

pub type Args = BTreeMap<String, Arg>;

pub struct Arg {
    pub value: String,
    /// By the template's user, and not its author.
    pub is_given: bool,
}

pub struct Fields<'a> {
    pub path: String,
    pub args: &'a Args,
    /// The object is a cluster template, whose users must not steer where its credentials go.
    pub is_shared: bool,
    /// The object is another tool's template.
    pub is_foreign: bool,
    /// The metric has conditions, and no bound.
    pub has_conditions: bool,
}

impl Fields<'_> {
    pub fn plain(path: String) -> Self {
        Self { path, args: &NO_ARGS, is_shared: false, is_foreign: false, has_conditions: false }
    }

    pub fn within(&self, field: &str) -> Self {
        Self { path: format!("{}.{field}", self.path), ..*self }
    }

    /// An address, which takes arguments only outside a cluster template.
    pub fn destination(&self, field: &str, template: &str) -> Result<String, Problem> {
        self.check_destination(field, template)?;
        self.text(field, template)
    }

    /// Another tool's template cannot be expected to know the rule, so its own defaults may stand there.
    pub fn check_destination(&self, field: &str, template: &str) -> Result<(), Problem> {
        let steers = |variable: &String| {
            let arg = variable.strip_prefix("args.").map(|name| self.args.get(name));
            arg.is_some_and(|arg| !self.is_foreign || arg.is_some_and(|arg| arg.is_given))
        };
        if self.is_shared && render::variables(template).iter().any(steers) {
            return Err(
                self.problem(field, "a cluster template's addresses and headers take no arguments: write the value")
            );
        }
        Ok(())
    }

    /// An argument that is one variable stands for it. Only its author may name a cluster template's Secrets.
    fn with_aliases(&self, template: &str) -> Result<String, String> {
        render::rename(template, |variable| {
            let arg = self.args.get(variable.strip_prefix("args.")?)?;
            let may_be_secret = !(arg.is_given && self.is_shared);
            let is_known = |name: &&str| is_variable(name) || (may_be_secret && secret_name(name).is_some());
            render::lone_variable(&arg.value).filter(is_known).map(String::from)
        })
    }

    /// A text that is one value as a whole, with every variable but the arguments left in place.
    pub fn value(&self, field: &str, template: &str) -> Result<String, Problem> {
        self.bounded(field, template, || render::text(&self.with_aliases(template)?, &|name| self.argument(name)))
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
        Ok(Some(value.value.clone()))
    }

    pub fn text(&self, field: &str, template: &str) -> Result<String, Problem> {
        let lookup = |name: &str| match self.argument(name)? {
            None if secret_name(name).is_some() => Err(MISPLACED_SECRET.into()),
            None => Err(format!("`{name}` cannot be used outside a query: use args.NAME")),
            value => Ok(value),
        };
        self.bounded(field, template, || render::text(&self.with_aliases(template)?, &lookup))
    }

    /// Leaves the variables that differ between readings in place.
    pub fn query(
        &self,
        renderer: render::Renderer,
        field: &str,
        template: &Option<String>,
    ) -> Result<Option<String>, Problem> {
        let fill = |template: &str| match self
            .bounded(field, template, || renderer(&self.with_aliases(template)?, &|name| self.argument(name)))?
        {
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

    /// Whether it is an argument that has an empty default and was not given, and so sets nothing.
    pub fn is_unset(&self, Scalar(template): &Scalar) -> bool {
        let arg = render::lone_variable(template).and_then(|name| self.args.get(name.strip_prefix("args.")?));
        arg.is_some_and(|arg| !arg.is_given && arg.value.is_empty())
    }

    pub fn duration(&self, field: &str, value: &Option<Scalar>, least: Span) -> Result<Option<Span>, Problem> {
        self.parse(field, value, |text| match text.parse()? {
            span if (least..=MAX_DURATION).contains(&span) => Ok(span),
            _ => Err(format!("`{text}` is out of range: use {least} to 30d")),
        })
    }

    pub fn count(&self, field: &str, value: &Option<Scalar>) -> Result<Option<u32>, Problem> {
        self.whole(field, value, 1)
    }

    pub fn whole(&self, field: &str, value: &Option<Scalar>, least: u32) -> Result<Option<u32>, Problem> {
        self.parse(field, value, |text| match text.parse::<f64>() {
            Ok(count) if count.fract() == 0.0 && (f64::from(least)..=f64::from(MAX_COUNT)).contains(&count) => {
                Ok(count as u32)
            }
            _ => Err(format!("`{text}` is not a count: write a whole number from {least} to {MAX_COUNT}")),
        })
    }
}
