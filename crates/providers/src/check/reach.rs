//! Which servers a template may name. Writing one must not be a way to reach other hosts.

use url::Url;

use haldane_base::Span;

/// Which servers a template may name.
#[derive(Clone, Debug)]
pub enum Reach {
    /// The controller's rule: its default Prometheus, Datadog, and the origins that its operator listed.
    Listed { default: Option<Url>, allowed: Vec<Url>, lag: Option<Span> },
    /// The templates are the caller's own files. Every Prometheus query goes to the one that is given.
    Trusted { prometheus: Option<Url>, lag: Option<Span> },
}

/// Why an address may not be called.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AddressError {
    #[error("it is not an HTTP URL: write one such as http://prometheus:9090")]
    NotHttp,
    #[error("it would show a password in the status: remove the user and password, and use secretRef")]
    HasPassword,
    #[error("the controller may not call {0}: remove it, or start the controller with --allow-address {0}")]
    NotListed(String),
}

/// Parses an HTTP or HTTPS URL that has a host.
pub fn parse_address(text: &str) -> Result<Url, AddressError> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.has_host());
    url.ok_or(AddressError::NotHttp)
}

impl Reach {
    /// The reach of a command that sends no query.
    pub fn offline() -> Self {
        Self::Trusted { prometheus: Url::parse("http://offline.invalid").ok(), lag: None }
    }

    /// Parses an address that may be called. The default Prometheus is not among them, since it has more to offer than queries.
    pub fn permit(&self, address: &str) -> Result<Url, AddressError> {
        let url = plain_address(address)?;
        match self {
            Self::Listed { allowed, .. } if allowed.iter().all(|listed| listed.origin() != url.origin()) => {
                Err(AddressError::NotListed(url.origin().ascii_serialization()))
            }
            _ => Ok(url),
        }
    }
}

/// Parses an HTTP URL that has no user or password.
pub fn plain_address(text: &str) -> Result<Url, AddressError> {
    let url = parse_address(text)?;
    if url.username().is_empty() && url.password().is_none() { Ok(url) } else { Err(AddressError::HasPassword) }
}
