//! The headers, credentials and time limit of a call to a server that a template names.

use std::collections::BTreeMap;

use crate::analysis::{render, secret_name};
use crate::api::{MAX_HEADERS, Scalar, SecretRef};
use crate::base::Span;
use crate::plan::{Fields, Problem, Reach, at_most};

const RESERVED_HEADERS: [&str; 5] =
    ["proxy-authorization", "host", "content-length", "transfer-encoding", "connection"];
const SECRET_HEADERS: [&str; 2] = ["authorization", "cookie"];
const PUBLIC_KEYS: [&str; 4] = ["username", "token-url", "client-id", "scopes"];
const SECRET_KEYS: [&str; 3] = ["token", "password", "client-secret"];
const LONGEST_TIMEOUT: Span = Span::secs(300);

type Texts = BTreeMap<String, Scalar>;

/// With the arguments filled in, and no variable left but secrets.
fn filled(field: &str, template: &str, is_secret: bool, fields: &Fields, reach: &Reach) -> Result<String, Problem> {
    fields.check_destination(field, template)?;
    let value = fields.value(field, template)?;
    let variables = render::variables(&value);
    if let Some(name) = variables.iter().find(|name| secret_name(name).is_none()) {
        return Err(fields.problem(field, format!("`{name}` cannot be used outside a query: use args.NAME")));
    }
    // A controller stores its plan in the status. Other commands show it to no one.
    let stays_private = matches!(reach, Reach::Trusted { .. }) && (fields.is_foreign || template.contains("{{"));
    if is_secret && variables.is_empty() && !stays_private {
        let cure = "it cannot be set here: put it in a Secret, and name that in secretRef or as {{ secrets.NAME/KEY }}";
        return Err(fields.problem(field, cure));
    }
    Ok(value)
}

/// Whether it decides where a request goes or how it is read, so that no template or Secret may set it.
pub fn is_reserved_header(name: &str) -> bool {
    RESERVED_HEADERS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
}

pub fn headers(written: &Texts, fields: &Fields, reach: &Reach) -> Result<Texts, Problem> {
    at_most(MAX_HEADERS, written.len(), &format!("{}.headers", fields.path))?;
    let header = |(name, Scalar(template)): (&String, &Scalar)| {
        let (field, lower) = (format!("headers.{name}"), name.to_ascii_lowercase());
        let value = filled(&field, template, SECRET_HEADERS.contains(&lower.as_str()), fields, reach)?;
        if is_reserved_header(name) {
            Err(fields.problem(&field, "it cannot be set here: remove it"))
        } else if http::HeaderName::try_from(name).is_err() || http::HeaderValue::try_from(&value).is_err() {
            Err(fields.problem(&field, "it is not a valid header: keep the name to one word and the value to one line"))
        } else {
            Ok((name.clone(), Scalar(value)))
        }
    };
    written.iter().map(header).collect()
}

pub fn credentials(
    written: &Texts,
    secret: &Option<SecretRef>,
    fields: &Fields,
    reach: &Reach,
) -> Result<Texts, Problem> {
    if secret.is_some() && !written.is_empty() {
        return Err(fields.problem("credentials", "secretRef gives them too: keep one of the two"));
    }
    let key = |(name, Scalar(template)): (&String, &Scalar)| {
        let (field, is_secret) = (format!("credentials.{name}"), SECRET_KEYS.contains(&name.as_str()));
        if !is_secret && !PUBLIC_KEYS.contains(&name.as_str()) {
            return Err(fields.problem(&field, format!("use {}", [&PUBLIC_KEYS[..], &SECRET_KEYS].concat().join(", "))));
        }
        let value = filled(&field, template, is_secret, fields, reach)?;
        if name == "token-url" && !value.contains("{{") {
            reach.permit(&value).map_err(|cure| fields.problem(&field, cure))?;
        }
        Ok((name.clone(), Scalar(value)))
    };
    written.iter().map(key).collect()
}

pub fn timeout(written: &Option<Scalar>, fields: &Fields) -> Result<Option<Scalar>, Problem> {
    match fields.duration("timeout", written, Span::secs(1))? {
        Some(timeout) if timeout > LONGEST_TIMEOUT => Err(fields.problem("timeout", "it is too long: use 1s to 5m")),
        timeout => Ok(timeout.map(|timeout| Scalar(timeout.to_string()))),
    }
}
