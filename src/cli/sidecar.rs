//! `haldane sidecar`

use std::net::SocketAddr;
use std::path::PathBuf;

use super::gate::PaceArgs;
use super::providers::LocalProviders;
use super::{Connection, Error, Exit, Logs, files, values};
use crate::sidecar::{Settings, Sidecar};
use haldane_api::Analysis;

const MIN_TOKEN_CHARS: usize = 16;

/// The arguments of `haldane sidecar`.
#[derive(clap::Args)]
pub struct Args {
    /// A file of templates; repeatable. They are read again for each run
    #[arg(short, long, required = true)]
    file: Vec<PathBuf>,
    /// Where to serve. Anything but loopback needs a token
    #[arg(long, value_name = "ADDR", value_parser = values::address, default_value = "127.0.0.1:8780")]
    listen: SocketAddr,
    /// A file with the bearer token that callers must send, in place of $HALDANE_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// How many runs may be running at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    max_runs: u16,
    #[command(flatten)]
    logs: Logs,
    #[command(flatten)]
    pace: PaceArgs,
    #[command(flatten)]
    providers: LocalProviders,
}

/// Serves the sidecar until SIGTERM or Ctrl-C.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    args.logs.start();
    if args.file.iter().any(|path| files::is_stream(path)) {
        return Err(Error::input("--file: the sidecar reads its files again for each run: give plain files"));
    }
    let mut analysis = Analysis::default();
    args.pace.apply_to(&mut analysis);
    let (token, namespace) = (token(&args)?, connection.namespace_or_default());
    let settings = Settings { token, analysis, namespace, max_runs: args.max_runs.into() };
    let runner = args.providers.runner()?;
    let load = move || {
        let mut templates = files::read(&args.file)?.templates;
        args.pace.override_foreign(&mut templates);
        Ok(templates)
    };
    let sidecar = Sidecar::new(settings, runner, Box::new(load)).map_err(Error::input)?;
    let stop = super::stop_signal()?;
    tokio::select! {
        ended = sidecar.serve(super::listen(args.listen).await?) => ended.map_err(Error::could_not_run)?,
        () = stop => {}
    }
    Ok(Exit::Passed)
}

fn token(args: &Args) -> Result<Option<String>, Error> {
    let read = args.token_file.as_deref().map(files::bytes).transpose();
    let bytes = read.map_err(|error| Error::input(format!("--token-file: {error}")))?;
    let written = bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()).or(std::env::var("HALDANE_TOKEN").ok());
    match written.map(|token| token.trim_start_matches('\u{feff}').trim().to_owned()) {
        Some(token) if token.len() < MIN_TOKEN_CHARS || !token.chars().all(|c| c.is_ascii_graphic()) => {
            Err(Error::input(format!(
                "the token must be one word of at least {MIN_TOKEN_CHARS} ASCII characters: make one with `openssl rand -hex 16`"
            )))
        }
        None if !args.listen.ip().is_loopback() => Err(Error::input(format!(
            "--listen {}: it is not loopback: give --token-file, or set HALDANE_TOKEN",
            args.listen
        ))),
        token => Ok(token),
    }
}
