//! AWS's credentials and signatures. Nothing is loaded before the first request.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner, SharedConfig, StaticCredentialProvider};
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, Signer};

use super::http::{TIMEOUT, build_client, cause, read};
use super::{Credentials, Session};

/// What CloudWatch and Amazon Managed Service for Prometheus are called in a signature.
pub const CLOUDWATCH: &str = "monitoring";
pub const PROMETHEUS: &str = "aps";
const MAX_REGIONS: usize = 64;

#[derive(Default)]
pub struct Aws {
    /// Each keeps haldane's own credentials until they expire.
    signers: Mutex<BTreeMap<(&'static str, String), Signer<Credential>>>,
}

#[derive(Debug)]
struct Files;

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

/// Fetches credentials. That is rare, and their server's certificate is none of the provider's.
#[derive(Debug)]
struct Sender;

impl HttpSend for Sender {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let failed = |error: reqwest::Error| Error::unexpected(cause(&error));
        let request = reqwest::Request::try_from(request).map_err(failed)?;
        let client = build_client(request.url(), |builder| builder.timeout(TIMEOUT)).map_err(Error::unexpected)?;
        let response = client.execute(request).await.map_err(failed)?;
        Ok(read(response).await.map_err(Error::unexpected)?.into_response().map(Bytes::from))
    }
}

fn context() -> Context {
    Context::new().with_env(OsEnv).with_file_read(Files)
}

/// The region and the endpoint that the environment or the AWS profile names.
pub async fn settings() -> Result<(Option<String>, Option<String>), String> {
    let context = context();
    let profile =
        SharedConfig::new().load(&context).await.map_err(|_| "the AWS profile cannot be read: correct ~/.aws")?;
    let endpoint = context.env_var("AWS_ENDPOINT_URL_CLOUDWATCH").or(profile.endpoint_url().map(String::from));
    Ok((profile.region().map(String::from), endpoint.filter(|endpoint| !endpoint.is_empty())))
}

pub fn keys(secret: &Credentials) -> Result<StaticCredentialProvider, String> {
    let key = |name: &str| secret.text(name).ok_or(format!("secretRef: the Secret lacks {name}"));
    let keys = StaticCredentialProvider::new(&key("AWS_ACCESS_KEY_ID")?, &key("AWS_SECRET_ACCESS_KEY")?);
    Ok(secret.text("AWS_SESSION_TOKEN").into_iter().fold(keys, |keys, token| keys.with_session_token(&token)))
}

impl Aws {
    pub fn signer(
        &self,
        service: &'static str,
        region: &str,
        secret: Option<&Credentials>,
    ) -> Result<Signer<Credential>, String> {
        let (context, signer) = (context().with_http_send(Sender), RequestSigner::new(service, region));
        if let Some(secret) = secret {
            return Ok(Signer::new(context, keys(secret)?, signer));
        }
        let mut signers = self.signers.lock();
        if signers.len() >= MAX_REGIONS {
            signers.clear();
        }
        let own = || Signer::new(context, DefaultCredentialProvider::new(), signer);
        Ok(signers.entry((service, region.into())).or_insert_with(own).clone())
    }
}

/// Adds the signature to the request's headers.
pub async fn sign(
    signer: &Signer<Credential>,
    session: &Session<'_>,
    request: &mut reqwest::Request,
) -> Result<(), String> {
    // Without it, the body would go unsigned, which only S3 takes.
    let digest = reqsign_core::hash::hex_sha256(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
    let head = http::Request::builder().method(request.method()).uri(request.url().as_str());
    let head = head.header("x-amz-content-sha256", digest).body(()).map_err(|error| error.to_string())?;
    let (mut parts, ()) = head.into_parts();
    parts.headers.extend(std::mem::take(request.headers_mut()));
    // The cause may quote a credentials server's reply.
    if !matches!(tokio::time::timeout(TIMEOUT, signer.sign(&mut parts, None)).await, Ok(Ok(()))) {
        return Err("found no AWS credentials that work: give haldane a role, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give a secretRef".into());
    }
    // A refusal of the signature repeats the headers.
    session.hide(parts.headers.get("x-amz-security-token").and_then(|token| token.to_str().ok()).map(String::from));
    *request.headers_mut() = parts.headers;
    Ok(())
}
