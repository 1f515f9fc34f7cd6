//! A metric from any endpoint that answers in JSON.

use super::{check_form, connection};
use crate::analysis::{Queries, render, secret_name};
use crate::api::{Gate, Method, Source, Web};
use crate::plan::{Fields, Problem, Reach};

const MAX_URL_BYTES: usize = 2048;
const MAX_PATH_BRACKETS: usize = 8;

pub fn build(written: &Web, fields: &Fields, reach: &Reach) -> Result<Web, Problem> {
    check_form(Source::Web(written), 0, fields)?;
    if written.body.is_some() && written.method == Some(Method::Get) {
        return Err(fields.problem("method", "a GET has no body: use POST or PUT"));
    }
    let query = |field, template| fields.query(render::query, field, template);
    Ok(Web {
        url: url(written.url.trim(), fields, reach)?,
        method: written.method,
        body: query("body", &written.body)?,
        headers: connection::headers(&written.headers, fields, reach)?,
        secret_ref: written.secret_ref.clone(),
        credentials: connection::credentials(&written.credentials, &written.secret_ref, fields, reach)?,
        insecure: written.insecure.filter(|&insecure| insecure),
        timeout: connection::timeout(&written.timeout, fields)?,
        query: query("query", &written.query)?,
        bad: query("bad", &written.bad)?,
        total: query("total", &written.total)?,
        lag: None,
    })
}

/// An argument may be the start of the URL. Past the host, it is one piece of the path or the query.
fn url(written: &str, fields: &Fields, reach: &Reach) -> Result<String, Problem> {
    if written.len() > MAX_URL_BYTES {
        return Err(fields.problem("url", format!("it is too long: keep to {MAX_URL_BYTES} bytes")));
    }
    fields.check_destination("url", written.split('?').next().unwrap_or_default())?;
    let (start, rest) = render::split_origin(written);
    let rest = fields.query(render::url, "url", &Some(rest.to_owned()).filter(|rest| !rest.is_empty()))?;
    let url = fields.value("url", start)? + &rest.unwrap_or_default();
    let origin = render::split_origin(&url).0;
    match &render::variables(origin)[..] {
        [] => drop(reach.permit(origin).map_err(|cure| fields.problem("url", cure))?),
        // Where it leads is checked as it is sent.
        secrets if secrets.iter().all(|name| secret_name(name).is_some()) => {}
        _ => return Err(fields.problem("url", "variables may stand only after the host and port: write those out")),
    }
    Ok(url)
}

pub fn check_rendered(gate: &Gate, queries: Queries, fields: &Fields) -> Result<(), Problem> {
    let body = queries.call.and_then(|call| call.body).filter(|_| gate.conditions.is_none());
    if let Some(Err(error)) = body.as_deref().map(serde_json::from_str::<serde_json::Value>) {
        return Err(fields
            .problem("body", format!("it is not JSON ({error}): put each text, and each variable, in double quotes")));
    }
    let paths = [(if gate.is_share() { "bad" } else { "query" }, Some(queries.value)), ("total", queries.total)];
    paths.into_iter().try_for_each(|(field, path)| {
        path.as_deref().map_or(Ok(()), check_path).map_err(|cure| fields.problem(field, cure))
    })
}

/// The limits keep a path's work in step with the reply's size, so that it cannot stall other Canaries.
fn check_path(path: &str) -> Result<(), String> {
    let is_heavy = path.len() > 1024
        || path.matches("..").count() > 1
        || path.matches('$').count() > 1
        || path.matches(['[', '(']).count() > MAX_PATH_BRACKETS;
    if is_heavy || has_union(path) {
        return Err(format!(
            "it is too complex: keep to one $, one .., {MAX_PATH_BRACKETS} brackets and no lists of selectors"
        ));
    }
    jsonpath_rust::parser::parse_json_path(path)
        .map(drop)
        .map_err(|_| "it is not a JSONPath: write one such as $.data.errors".into())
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
