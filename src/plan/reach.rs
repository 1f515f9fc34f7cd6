//! Which servers a template may name. Writing one must not be a way to reach other hosts.

use url::Url;

use crate::base::Span;

const DATADOG_SITES: [&str; 9] = [
    "datadoghq.com",
    "datadoghq.eu",
    "us3.datadoghq.com",
    "us5.datadoghq.com",
    "ap1.datadoghq.com",
    "ap2.datadoghq.com",
    "uk1.datadoghq.com",
    "ddog-gov.com",
    "us2.ddog-gov.com",
];

#[derive(Clone, Debug)]
pub enum Reach {
    /// The controller's rule: its default Prometheus, Datadog, and the origins that its operator listed.
    Listed { default: Option<Url>, allowed: Vec<Url>, lag: Option<Span> },
    /// The templates are the caller's own files. Every Prometheus query goes to the one that is given.
    Trusted { prometheus: Option<Url>, lag: Option<Span> },
}

pub fn parse_address(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.has_host());
    url.ok_or_else(|| "it is not an HTTP URL: write one such as http://prometheus:9090".into())
}

/// The API of one of Datadog's own sites.
pub fn datadog_site(site: &str) -> Option<Url> {
    let site = site.trim().trim_start_matches("https://").trim_end_matches('/');
    let site = site.strip_prefix("api.").or(site.strip_prefix("app.")).unwrap_or(site);
    DATADOG_SITES.contains(&site).then(|| Url::parse(&format!("https://api.{site}")).ok())?
}

impl Reach {
    /// For commands that send no query.
    pub fn offline() -> Self {
        Self::Trusted { prometheus: Url::parse("http://offline.invalid").ok(), lag: None }
    }

    /// `--prometheus-lag`, for the metrics that set no `lag` of their own.
    pub fn prometheus_lag(&self) -> Option<Span> {
        let (Self::Listed { lag, .. } | Self::Trusted { lag, .. }) = self;
        *lag
    }

    /// Where to send a query whose metric gives this `address`, and whether that is the default provider.
    pub fn prometheus(&self, address: Option<&str>) -> Result<(Url, bool), String> {
        let (Self::Listed { default, .. } | Self::Trusted { prometheus: default, .. }) = self;
        let named = address.map(plain_address).transpose()?;
        let Some(url) = named.filter(|_| matches!(self, Self::Listed { .. }) || default.is_none()) else {
            return Ok((default.clone().ok_or("there is no default Prometheus: give --prometheus-url")?, true));
        };
        // The provider's path is appended to the address, and these could steer it elsewhere.
        if url.query().is_some() || url.fragment().is_some() {
            return Err("it has a ? or a #: keep to scheme, host, port and path".into());
        }
        // Naming the default must not be a way around its headers, nor to other paths of its host.
        let place = |url: &Url| (url.origin(), url.path().trim_end_matches('/').to_owned());
        match default.as_ref().filter(|default| place(default) == place(&url)) {
            Some(default) => Ok((default.clone(), true)),
            None => Ok((self.permit(url.as_str())?, false)),
        }
    }

    pub fn datadog(&self, site: &str) -> Result<Url, String> {
        match datadog_site(site) {
            Some(url) => Ok(url),
            None if site.contains("://") => self.permit(site),
            None => Err(format!(
                "`{site}` is not a Datadog site: use one of {}, or a proxy's URL",
                DATADOG_SITES.join(", ")
            )),
        }
    }

    /// Any other URL. The default Prometheus is not among them, since it has more to offer than queries.
    pub fn permit(&self, address: &str) -> Result<Url, String> {
        let url = plain_address(address)?;
        match self {
            Self::Listed { allowed, .. } if allowed.iter().all(|listed| listed.origin() != url.origin()) => {
                let origin = url.origin().ascii_serialization();
                Err(format!(
                    "the controller may not call {origin}: remove it, or start the controller with --allow-address {origin}"
                ))
            }
            _ => Ok(url),
        }
    }
}

fn plain_address(text: &str) -> Result<Url, String> {
    let url = parse_address(text)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("it would show a password in the status: remove the user and password, and use secretRef".into());
    }
    Ok(url)
}
