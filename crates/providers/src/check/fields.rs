//! Reads the fields of one object, with its arguments filled in and its path in every error.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::render::{self, Error, Lookup, Renderer};
use crate::{MAX_QUERY_BYTES, is_variable, secret_name};
use haldane_base::{Cause, Fault, Scalar, Span, Unit, fault, quantity};

/// The longest duration that any field may have.
pub const MAX_DURATION: Span = Span::secs(30 * 24 * 3600);
const MAX_COUNT: u32 = 1_000_000_000;
static NO_ARGS: Args = BTreeMap::new();

/// A template's arguments, by name.
pub type Args = BTreeMap<String, Arg>;

/// The value of one of a template's arguments.
pub struct Arg {
    pub value: String,
    /// By the template's user, and not its author.
    pub is_given: bool,
}

/// Reads the fields of one object. It fills in the arguments, and puts the object's path in every fault.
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
    /// The fields of the object at `path`, which is in no template and so has no arguments.
    pub fn plain(path: String) -> Self {
        Self { path, args: &NO_ARGS, is_shared: false, is_foreign: false, has_conditions: false }
    }

    /// The fields of an object that is one of this one's fields.
    pub fn within(&self, field: &str) -> Self {
        Self { path: format!("{}.{field}", self.path), ..*self }
    }

    /// An address, which takes arguments only outside a cluster template.
    pub fn destination(&self, field: &str, template: &str) -> Result<String, Fault> {
        self.check_destination(field, template)?;
        self.text(field, template)
    }

    /// Refuses arguments in a cluster template's address or header.
    /// Another tool's template cannot be expected to know the rule, so its own defaults may stand there.
    pub fn check_destination(&self, field: &str, template: &str) -> Result<(), Fault> {
        let is_users_argument = |variable: &String| {
            let arg = variable.strip_prefix("args.").map(|name| self.args.get(name));
            arg.is_some_and(|arg| !self.is_foreign || arg.is_some_and(|arg| arg.is_given))
        };
        let cure = "a cluster template's addresses and headers take no arguments: write the value";
        self.refuse_first([(field, self.is_shared && render::variables(template).iter().any(is_users_argument), cure)])
            .map_err(|fault| Fault { cause: Cause::SharedDestination, ..fault })
    }

    /// An argument that is one variable stands for it. Only its author may name a cluster template's Secrets.
    fn with_aliases(&self, template: &str) -> Result<String, Error> {
        render::rename(template, |variable| {
            let arg = self.args.get(variable.strip_prefix("args.")?)?;
            let may_be_secret = !(arg.is_given && self.is_shared);
            let is_known = |name: &&str| is_variable(name) || (may_be_secret && secret_name(name).is_some());
            render::lone_variable(&arg.value).filter(is_known).map(String::from)
        })
    }

    /// A text that is one value as a whole, with every variable but the arguments left in place.
    pub fn value(&self, field: &str, template: &str) -> Result<String, Fault> {
        self.fill(render::text, field, template, &|name| self.argument(name))
    }

    /// A fault of one of the object's fields.
    pub fn fault(&self, field: &str, cure: impl Display) -> Fault {
        fault(&format!("{}.{field}", self.path), cure)
    }

    /// Makes an error a fault of one of the object's fields.
    pub fn at<T>(&self, field: &str, result: Result<T, impl Display>) -> Result<T, Fault> {
        result.map_err(|error| self.fault(field, error))
    }

    /// Takes rules, each a field, whether it is wrong, and the cure. Gives the first that is broken.
    pub fn refuse_first<const N: usize>(&self, rules: [(&str, bool, &str); N]) -> Result<(), Fault> {
        rules.into_iter().find(|(_, wrong, _)| *wrong).map_or(Ok(()), |(field, _, cure)| Err(self.fault(field, cure)))
    }

    /// A text with its arguments filled in. It may have no other variable.
    pub fn text(&self, field: &str, template: &str) -> Result<String, Fault> {
        self.fill(render::text, field, template, &|name| match self.argument(name)? {
            None if secret_name(name).is_some() => Err(Error::MisplacedSecret),
            None => Err(Error::OutsideQuery(name.into())),
            value => Ok(value),
        })
    }

    /// A query with its arguments filled in. The variables that differ between readings stay in place.
    pub fn query(&self, renderer: Renderer, field: &str, template: &Option<String>) -> Result<Option<String>, Fault> {
        let Some(template) = template else { return Ok(None) };
        let query = self.fill(renderer, field, template, &|name| self.argument(name))?;
        if query.is_empty() { Err(self.fault(field, "it is empty: write the query")) } else { Ok(Some(query)) }
    }

    fn fill(&self, renderer: Renderer, field: &str, template: &str, lookup: &Lookup) -> Result<String, Fault> {
        let too_long = || self.fault(field, format!("it is too long: keep to {MAX_QUERY_BYTES} bytes"));
        if template.len() > MAX_QUERY_BYTES {
            return Err(too_long());
        }
        let text = self.at(field, self.with_aliases(template).and_then(|template| renderer(&template, lookup)))?;
        if text.len() > MAX_QUERY_BYTES { Err(too_long()) } else { Ok(text.trim().into()) }
    }

    fn scalar(&self, field: &str, value: &Option<Scalar>) -> Result<Option<String>, Fault> {
        value.as_ref().map(|Scalar(template)| self.text(field, template)).transpose()
    }

    /// A duration from `least` to [`MAX_DURATION`], if one is written.
    pub fn duration(&self, field: &str, value: &Option<Scalar>, least: Span) -> Result<Option<Span>, Fault> {
        let Some(text) = self.scalar(field, value)? else { return Ok(None) };
        let span = Some(self.at(field, text.parse())?).filter(|span| (least..=MAX_DURATION).contains(span));
        span.map(Some).ok_or_else(|| self.fault(field, format!("`{text}` is out of range: use {least} to 30d")))
    }

    /// A whole number from `least`, if one is written.
    pub fn whole(&self, field: &str, value: &Option<Scalar>, least: u32) -> Result<Option<u32>, Fault> {
        let Some(text) = self.scalar(field, value)? else { return Ok(None) };
        let is_count = |count: &f64| count.fract() == 0.0 && (f64::from(least)..=f64::from(MAX_COUNT)).contains(count);
        let cure = || format!("`{text}` is not a count: write a whole number from {least} to {MAX_COUNT}");
        text.parse().ok().filter(is_count).map(|count| Some(count as u32)).ok_or_else(|| self.fault(field, cure()))
    }

    fn argument(&self, variable: &str) -> Result<Option<String>, Error> {
        let Some(name) = variable.strip_prefix("args.") else { return Ok(None) };
        self.args.get(name).map(|arg| Some(arg.value.clone())).ok_or_else(|| Error::UnknownArgument(name.into()))
    }

    /// A value with its unit, if one is written.
    pub fn quantity(&self, field: &str, value: &Option<Scalar>) -> Result<Option<(f64, Unit)>, Fault> {
        self.scalar(field, value)?.map(|text| self.at(field, quantity::parse(&text))).transpose()
    }

    /// Whether it is an argument that has an empty default and was not given, and so sets nothing.
    pub fn is_unset(&self, Scalar(template): &Scalar) -> bool {
        let arg = render::lone_variable(template).and_then(|name| self.args.get(name.strip_prefix("args.")?));
        arg.is_some_and(|arg| !arg.is_given && arg.value.is_empty())
    }

    /// A whole number from 1, if one is written.
    pub fn count(&self, field: &str, value: &Option<Scalar>) -> Result<Option<u32>, Fault> {
        self.whole(field, value, 1)
    }
}
