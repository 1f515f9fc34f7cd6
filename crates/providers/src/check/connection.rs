//! The headers, credentials and time limit of a call to a server that a template names.

use std::collections::BTreeMap;

use super::{Fields, Reach};
use crate::{MAX_HEADERS, SecretRef, render, secret_name};
use haldane_base::{Fault, Scalar, Span, at_most};

const RESERVED_HEADERS: [&str; 5] =
    ["proxy-authorization", "host", "content-length", "transfer-encoding", "connection"];
const SECRET_HEADERS: [&str; 2] = ["authorization", "cookie"];
const PUBLIC_KEYS: [&str; 4] = ["username", "token-url", "client-id", "scopes"];
const SECRET_KEYS: [&str; 3] = ["token", "password", "client-secret"];
const LONGEST_TIMEOUT: Span = Span::secs(300);

type Texts = BTreeMap<String, Scalar>;

/// With the arguments filled in, and no variable left but secrets.
fn filled(field: &str, template: &str, is_secret: bool, fields: &Fields, reach: &Reach) -> Result<String, Fault> {
    fields.check_destination(field, template)?;
    let value = fields.value(field, template)?;
    let variables = render::variables(&value);
    if let Some(name) = variables.iter().find(|name| secret_name(name).is_none()) {
        return Err(fields.fault(field, render::Error::OutsideQuery(name.clone())));
    }
    // A controller stores its plan in the status. Other commands show it to no one.
    let stays_private = matches!(reach, Reach::Trusted { .. }) && (fields.is_foreign || template.contains("{{"));
    if is_secret && variables.is_empty() && !stays_private {
        let cure = "it cannot be set here: put it in a Secret, and name that in secretRef or as {{ secrets.NAME/KEY }}";
        return Err(fields.fault(field, cure));
    }
    Ok(value)
}

/// Whether it decides where a request goes or how it is read, so that no template or Secret may set it.
pub fn is_reserved_header(name: &str) -> bool {
    RESERVED_HEADERS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
}

/// How to call a server that a template names.
#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub headers: &'a Texts,
    pub credentials: &'a Texts,
    pub secret_ref: &'a Option<SecretRef>,
    pub insecure: &'a Option<bool>,
    pub timeout: &'a Option<Scalar>,
}

impl Connection<'_> {
    /// The headers, checked and with their arguments filled in.
    pub fn headers(self, fields: &Fields, reach: &Reach) -> Result<Texts, Fault> {
        at_most(MAX_HEADERS, self.headers.len(), &format!("{}.headers", fields.path))?;
        let header = |(name, Scalar(template)): (&String, &Scalar)| {
            let (field, lower) = (format!("headers.{name}"), name.to_ascii_lowercase());
            let value = filled(&field, template, SECRET_HEADERS.contains(&lower.as_str()), fields, reach)?;
            let is_invalid = http::HeaderName::try_from(name).is_err() || http::HeaderValue::try_from(&value).is_err();
            fields.refuse_first([
                (&field, is_reserved_header(name), "it cannot be set here: remove it"),
                (&field, is_invalid, "it is not a valid header: keep the name to one word and the value to one line"),
            ])?;
            Ok((name.clone(), Scalar(value)))
        };
        self.headers.iter().map(header).collect()
    }

    /// The credentials, checked and with their arguments filled in.
    pub fn credentials(self, fields: &Fields, reach: &Reach) -> Result<Texts, Fault> {
        if self.secret_ref.is_some() && !self.credentials.is_empty() {
            return Err(fields.fault("credentials", "secretRef gives them too: keep one of the two"));
        }
        let key = |(name, Scalar(template)): (&String, &Scalar)| {
            let (field, is_secret) = (format!("credentials.{name}"), SECRET_KEYS.contains(&name.as_str()));
            if !is_secret && !PUBLIC_KEYS.contains(&name.as_str()) {
                return Err(
                    fields.fault(&field, format!("use {}", [&PUBLIC_KEYS[..], &SECRET_KEYS].concat().join(", ")))
                );
            }
            let value = filled(&field, template, is_secret, fields, reach)?;
            if name == "token-url" && !value.contains("{{") {
                fields.at(&field, reach.permit(&value))?;
            }
            Ok((name.clone(), Scalar(value)))
        };
        self.credentials.iter().map(key).collect()
    }

    /// The time limit, checked and with its argument filled in.
    pub fn timeout(self, fields: &Fields) -> Result<Option<Scalar>, Fault> {
        match fields.duration("timeout", self.timeout, Span::secs(1))? {
            Some(timeout) if timeout > LONGEST_TIMEOUT => Err(fields.fault("timeout", "it is too long: use 1s to 5m")),
            timeout => Ok(timeout.map(|timeout| Scalar(timeout.to_string()))),
        }
    }
}
