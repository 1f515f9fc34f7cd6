//! AWS's credentials and signatures. Nothing is loaded before the first request.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner, StaticCredentialProvider};
use reqsign_core::{Context, FileRead, HttpSend, OsEnv};

use super::http::{TIMEOUT, build_client, exchange};
use super::{Credentials, Session};

const MAX_REGIONS: usize = 64;

/// Signs requests for one service in one region.
pub type Signer = reqsign_core::Signer<Credential>;

/// The signers that use haldane's own AWS identity.
#[derive(Default)]
pub struct Aws {
    /// Each keeps haldane's own credentials until they expire.
    signers: Mutex<BTreeMap<(&'static str, String), Signer>>,
}

/// Why a request cannot be signed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("secretRef: the Secret lacks {0}")]
    MissingKey(&'static str),
    #[error(transparent)]
    BadRequest(#[from] http::Error),
    #[error(
        "found no AWS credentials that work: give haldane a role, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give a secretRef"
    )]
    NoCredentials,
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
        let failed = |error: super::http::Error| reqsign_core::Error::unexpected(error.to_string());

        let client = build_client(request.uri().scheme_str().unwrap_or_default(), |builder| builder.timeout(TIMEOUT))
            .map_err(failed)?;
        Ok(exchange(client, request).await.map_err(failed)?.map(Bytes::from))
    }
}

/// The environment and the files that AWS's settings are read from.
pub fn context() -> Context {
    Context::new().with_env(OsEnv).with_file_read(Files)
}

fn keys(secret: &Credentials) -> Result<StaticCredentialProvider, Error> {
    let key = |name| secret.text(name).ok_or(Error::MissingKey(name));
    let keys = StaticCredentialProvider::new(&key("AWS_ACCESS_KEY_ID")?, &key("AWS_SECRET_ACCESS_KEY")?);
    Ok(if let Some(token) = secret.text("AWS_SESSION_TOKEN") { keys.with_session_token(&token) } else { keys })
}

impl Aws {
    /// A signer for one service and region, with the keys in `secret` or else haldane's own identity.
    pub fn signer(&self, service: &'static str, region: &str, secret: Option<&Credentials>) -> Result<Signer, Error> {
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
pub async fn sign(signer: &Signer, session: &Session<'_>, request: &mut reqwest::Request) -> Result<(), Error> {
    // Without it, the body would go unsigned, which only S3 takes.
    let digest = reqsign_core::hash::hex_sha256(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
    let head = http::Request::builder().method(request.method()).uri(request.url().as_str());
    let head = head.header("x-amz-content-sha256", digest).body(())?;
    let (mut parts, ()) = head.into_parts();
    parts.headers.extend(std::mem::take(request.headers_mut()));
    // The cause may quote a credentials server's reply.
    if !matches!(tokio::time::timeout(TIMEOUT, signer.sign(&mut parts, None)).await, Ok(Ok(()))) {
        return Err(Error::NoCredentials);
    }
    // A refusal of the signature repeats the headers.
    session.hide(parts.headers.get("x-amz-security-token").and_then(|token| token.to_str().ok()).map(String::from));
    *request.headers_mut() = parts.headers;
    Ok(())
}
