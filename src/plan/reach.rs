//! Which servers a template may name. Writing one must not be a way to reach other hosts.

use url::Url;

#[derive(Clone, Debug)]
pub enum Reach {
    /// The controller's rule: its default provider, and the origins that its operator listed.
    Listed { default: Option<Url>, allowed: Vec<Url> },
    /// Every query goes here, whatever its template says.
    Only(Url),
}

pub fn parse_address(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.has_host());
    url.ok_or_else(|| "it is not an HTTP URL: write one such as http://prometheus:9090".into())
}

impl Reach {
    /// Where to send a query whose metric gives this `address`.
    pub fn resolve(&self, address: Option<&str>) -> Result<Url, String> {
        let (default, allowed) = match self {
            Self::Only(url) => return Ok(url.clone()),
            Self::Listed { default, allowed } => (default, allowed),
        };
        let Some(address) = address else {
            return default
                .clone()
                .ok_or_else(|| "there is no default: start the controller with --prometheus-url".into());
        };
        let url = parse_address(address)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("it would show a password in the status: remove the user and password".into());
        }
        // The provider's path is appended to the address, and these could steer it elsewhere.
        if url.query().is_some() || url.fragment().is_some() {
            return Err("it has a ? or a #: keep to scheme, host, port and path".into());
        }
        if default.iter().chain(allowed).any(|listed| listed.origin() == url.origin()) {
            return Ok(url);
        }
        let origin = url.origin().ascii_serialization();
        Err(format!(
            "the controller may not call {origin}: remove it, or start the controller with --allow-address {origin}"
        ))
    }
}
