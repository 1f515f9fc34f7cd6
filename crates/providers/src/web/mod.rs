//! A metric from any endpoint that answers in JSON.

#[cfg(feature = "client")]
mod client;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::*;
use haldane_base::{Scalar, Span, fault, schema};

const MAX_URL_BYTES: usize = 2048;
const MAX_PATH_BRACKETS: usize = 8;

/// How to read a metric from any endpoint that answers in JSON.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = schema::query_or_counts()))]
pub struct Web {
    /// What to fetch. The controller's `--allow-address` must list its scheme, host and port.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// `GET`, `POST` or `PUT`. The default is `POST` with a body, and `GET` without.
    pub method: Option<Method>,
    /// JSON to send.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub body: Option<String>,
    /// Headers to send.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_HEADERS))]
    pub headers: BTreeMap<String, Scalar>,
    /// Credentials, with the same keys as for Prometheus.
    pub secret_ref: Option<SecretRef>,
    /// Credentials written here, with the keys of a Secret. A secret one is `{{ secrets.NAME/KEY }}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_HEADERS))]
    pub credentials: BTreeMap<String, Scalar>,
    /// Do not check the server's certificate.
    pub insecure: Option<bool>,
    /// How long to wait for an answer, up to `5m`. The default is `10s`.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub timeout: Option<Scalar>,
    /// A JSONPath to one number in the reply. True is 1 and false is 0. A condition gets the first match, whatever it is.
    #[schemars(length(min = 1, max = 1024))]
    pub query: Option<String>,
    /// A JSONPath to a count of bad requests. The metric's value is the good share of `total`.
    #[schemars(length(min = 1, max = 1024))]
    pub bad: Option<String>,
    /// A JSONPath to a count of all requests.
    #[schemars(length(min = 1, max = 1024))]
    pub total: Option<String>,
    /// Windows end this long ago. The default is `0s`.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub lag: Option<Scalar>,
}

/// The HTTP method of a web metric's request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Post,
    Put,
}

impl Web {
    fn connection(&self) -> Connection<'_> {
        let Self { headers, credentials, secret_ref, insecure, timeout, .. } = self;
        Connection { headers, credentials, secret_ref, insecure, timeout }
    }
}

impl Provider for Web {
    fn common(&self) -> Common<'_> {
        let (Self { query, bad, total, secret_ref, .. }, connection) = (self, Some(self.connection()));
        Common { field: "web", server: self.url.split('/').nth(2), query, bad, total, secret_ref, connection }
    }

    fn own_templates(&self) -> Vec<&String> {
        [&self.url].into_iter().chain(&self.body).collect()
    }

    fn plan(&self, gate: &mut Gate, fields: &Fields, reach: &Reach) -> Result<(), Fault> {
        fields.check_form(self.common(), &[], false)?;
        if self.body.is_some() && self.method == Some(Method::Get) {
            return Err(fields.fault("method", "a GET has no body: use POST or PUT"));
        }
        let query = |field, template| fields.query(render::query, field, template);
        gate.web = Some(Self {
            url: url(self.url.trim(), fields, reach)?,
            body: query("body", &self.body)?,
            headers: self.connection().headers(fields, reach)?,
            credentials: self.connection().credentials(fields, reach)?,
            insecure: self.insecure.filter(|&insecure| insecure),
            timeout: self.connection().timeout(fields)?,
            query: query("query", &self.query)?,
            bad: query("bad", &self.bad)?,
            total: query("total", &self.total)?,
            lag: None,
            ..self.clone()
        });
        gate.lag = fields.duration("lag", &self.lag, Span::ZERO)?.unwrap_or_default();
        Ok(())
    }

    fn queries(&self, variables: &Variables) -> Result<Queries, Fault> {
        // Secrets are filled in as the request is sent, and so never reach a record.
        let lookup = |name: &str| if secret_name(name).is_some() { Ok(None) } else { variables.get(name).map(Some) };
        let url = render::url(&self.url, &lookup).map_err(|error| fault("url", error))?;
        let body = self.body.as_deref().map(|body| render::query(body, &lookup).map_err(|error| fault("body", error)));
        let call = Some(Call { url, body: body.transpose()? });
        Ok(Queries { call, ..variables.queries(render::query, self.common())? })
    }

    fn check_rendered(&self, gate: &Gate, queries: Queries, fields: &Fields) -> Result<(), Fault> {
        let body = queries.call.and_then(|call| call.body).filter(|_| gate.conditions.is_none());
        if let Some(Err(error)) = body.as_deref().map(serde_json::from_str::<serde_json::Value>) {
            let cure = format!("it is not JSON ({error}): put each text, and each variable, in double quotes");
            return Err(fields.fault("body", cure));
        }
        check_path(if gate.is_share() { "bad" } else { "query" }, &queries.value, fields)?;
        queries.total.map_or(Ok(()), |total| check_path("total", &total, fields))
    }

    fn reads_series(&self) -> bool {
        false
    }
}

/// An argument may be the start of the URL. Past the host, it is one piece of the path or the query.
fn url(written: &str, fields: &Fields, reach: &Reach) -> Result<String, Fault> {
    if written.len() > MAX_URL_BYTES {
        return Err(fields.fault("url", format!("it is too long: keep to {MAX_URL_BYTES} bytes")));
    }
    fields.check_destination("url", written.split('?').next().unwrap_or_default())?;
    let (start, rest) = render::split_origin(written);
    let rest = fields.query(render::url, "url", &Some(rest.to_owned()).filter(|rest| !rest.is_empty()))?;
    let url = fields.value("url", start)? + &rest.unwrap_or_default();
    let origin = render::split_origin(&url).0;
    match &render::variables(origin)[..] {
        [] => drop(reach.permit(origin).map_err(|cure| fields.fault("url", cure))?),
        // Where it leads is checked as it is sent.
        secrets if secrets.iter().all(|name| secret_name(name).is_some()) => {}
        _ => return Err(fields.fault("url", "variables may stand only after the host and port: write those out")),
    }
    Ok(url)
}

/// The limits keep a path's work in step with the reply's size, so that it cannot stall other Canaries.
fn check_path(field: &str, path: &str, fields: &Fields) -> Result<(), Fault> {
    let is_heavy = path.len() > 1024
        || path.matches("..").count() > 1
        || path.matches('$').count() > 1
        || path.matches(['[', '(']).count() > MAX_PATH_BRACKETS;
    if is_heavy || has_union(path) {
        let cure = format!("keep to one $, one .., {MAX_PATH_BRACKETS} brackets and no lists of selectors");
        return Err(fields.fault(field, format!("it is too complex: {cure}")));
    }
    let is_malformed = jsonpath_rust::parser::parse_json_path(path).is_err();
    fields.refuse_first([(field, is_malformed, "it is not a JSONPath: write one such as $.data.errors")])
}

/// Whether a comma lists selectors, each of which multiplies the matches. A function's arguments do not.
fn has_union(path: &str) -> bool {
    let mut open = Vec::new();
    render::unquoted(path).any(|c| {
        match c {
            '[' | '(' => open.push(c),
            ']' | ')' => _ = open.pop(),
            _ => {}
        }
        c == ',' && open.last() != Some(&'(')
    })
}
