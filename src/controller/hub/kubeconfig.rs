//! A member's kubeconfig. Writing a Fleet must not be a way to run programs, read the hub's files or reach other hosts.

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use haldane_base::names;
use haldane_core::plan::{Reach, documents};
use haldane_core::workload::list;

const CLUSTER_FIELDS: [&str; 6] = [
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "disable-compression",
    "extensions",
];
const USER_FIELDS: [&str; 6] =
    ["token", "client-certificate-data", "client-key-data", "username", "password", "extensions"];
/// Why a member's kubeconfig is not used. None has a parser's words, which may quote the file.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a kubeconfig whose current context has a server and a user: see docs/fleet.md")]
    Unreadable,
    #[error("its {part} has {field:.40}, which could run a program, read a file or lead elsewhere: use only {}", allowed[..5].join(", "))]
    UnsafeField { part: &'static str, field: String, allowed: &'static [&'static str] },
    #[error("its context's namespace is not a name: correct it")]
    BadNamespace,
    #[error(transparent)]
    OutOfReach(haldane_providers::AddressError),
    #[error("its certificates or its key cannot be used: give them in PEM, in base64")]
    BadCertificates,
}

fn read(bytes: &[u8]) -> Result<Kubeconfig, Error> {
    let written = documents::parse::<Value>(bytes).ok().and_then(|mut all| all.pop()).ok_or(Error::Unreadable)?;
    for (entries, inner, allowed) in [("/clusters", "cluster", &CLUSTER_FIELDS), ("/users", "user", &USER_FIELDS)] {
        let mut fields = list(&written, entries).iter().filter_map(|entry| entry[inner].as_object()).flatten();
        if let Some((field, _)) = fields.find(|(field, value)| !allowed.contains(&field.as_str()) && !value.is_null()) {
            return Err(Error::UnsafeField { part: inner, field: field.clone(), allowed });
        }
    }
    serde_json::from_value(written).map_err(|_| Error::Unreadable)
}

/// Its default namespace is the context's, or else the Fleet's.
pub async fn client(bytes: &[u8], reach: &Reach, namespace: &str) -> Result<kube::Client, Error> {
    let file = read(bytes)?;
    let current = file.contexts.iter().find(|context| Some(&context.name) == file.current_context.as_ref());
    let namespace = current.and_then(|context| context.context.as_ref()?.namespace.clone()).unwrap_or(namespace.into());
    if !names::is_name(&namespace) {
        return Err(Error::BadNamespace);
    }
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .map_err(|_| Error::Unreadable)?;
    reach.permit(&config.cluster_url.to_string()).map_err(Error::OutOfReach)?;
    (config.default_namespace, config.default_retry) = (namespace, false);
    config.try_into().map_err(|_| Error::BadCertificates)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use haldane_core::plan::parse_address;

    #[tokio::test]
    async fn only_a_listed_server_with_inline_credentials_is_taken() {
        let reach =
            Reach::Listed { default: None, allowed: vec![parse_address("http://127.0.0.1:9").unwrap()], lag: None };
        let cases = [
            (json!({}), json!({"token": "s3cret"}), "shop"),
            (json!({"server": "http://127.0.0.1:10"}), json!({}), "--allow-address http://127.0.0.1:10"),
            (json!({"certificate-authority": "/etc/ca.crt"}), json!({}), "its cluster has certificate-authority,"),
            (json!({"proxy-url": "http://127.0.0.1:10"}), json!({}), "has proxy-url"),
            (json!({}), json!({"exec": {"command": "true"}}), "its user has exec"),
            (json!({}), json!({"auth-provider": {"name": "gcp"}}), "has auth-provider"),
            (json!({}), json!({"tokenFile": "/token"}), "has tokenFile"),
            (json!({}), json!({"client-key": "/key"}), "has client-key,"),
            (json!({}), json!({"token": ["s3cret"]}), "not a kubeconfig"),
        ];
        for (change, user, want) in cases {
            let mut cluster = json!({"server": "http://127.0.0.1:9"});
            json_patch::merge(&mut cluster, &change);
            let file = json!({
                "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}],
            });
            let saved = format!("\u{feff}{file:#}").replace('\n', "\r\n");
            let found = client(saved.as_bytes(), &reach, "shop")
                .await
                .map_or_else(|why| why.to_string(), |client| client.default_namespace().into());
            assert!(found.contains(want) && !found.contains("s3cret"), "{found}");
        }
    }
}
