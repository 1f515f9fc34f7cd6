//! AWS's credentials and signatures. Nothing is loaded before the first request.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner, SharedConfig, StaticCredentialProvider};
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, Signer};

use super::http::{TIMEOUT, cause, read};
use super::{Credentials, Session};

const SERVICE: &str = "monitoring";
const MAX_REGIONS: usize = 64;

#[derive(Default)]
pub struct Aws {
    /// Each keeps haldane's own credentials until they expire.
    signers: Mutex<BTreeMap<String, Signer<Credential>>>,
}

#[derive(Debug)]
struct Files;

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

#[derive(Debug)]
struct Sender(reqwest::Client);

impl HttpSend for Sender {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let failed = |error: reqwest::Error| Error::unexpected(cause(&error));
        let response = self.0.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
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
        session: &Session,
        region: &str,
        secret: Option<&Credentials>,
    ) -> Result<Signer<Credential>, String> {
        let (context, signer) =
            (context().with_http_send(Sender(session.client.clone())), RequestSigner::new(SERVICE, region));
        if let Some(secret) = secret {
            return Ok(Signer::new(context, keys(secret)?, signer));
        }
        let mut signers = self.signers.lock();
        if signers.len() >= MAX_REGIONS {
            signers.clear();
        }
        let own = || Signer::new(context, DefaultCredentialProvider::new(), signer);
        Ok(signers.entry(region.into()).or_insert_with(own).clone())
    }
}

pub async fn sign(
    signer: &Signer<Credential>,
    request: http::request::Builder,
    body: String,
) -> Result<reqwest::Request, String> {
    // Without it, the body would go unsigned, which only S3 takes.
    let request = request.header("x-amz-content-sha256", reqsign_core::hash::hex_sha256(body.as_bytes()));
    let (mut parts, body) = request.body(body).map_err(|error| error.to_string())?.into_parts();
    // The cause may quote a credentials server's reply.
    if !matches!(tokio::time::timeout(TIMEOUT, signer.sign(&mut parts, None)).await, Ok(Ok(()))) {
        return Err("found no AWS credentials that work: give haldane a role, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give a secretRef".into());
    }
    http::Request::from_parts(parts, body).try_into().map_err(|error| cause(&error))
}
