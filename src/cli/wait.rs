//! `haldane wait`

use super::screen::{self, Screen};
use super::{Connection, Error, Exit, values};
use crate::wait;
use haldane_base::Span;

/// The arguments of `haldane wait`.
#[derive(clap::Args)]
pub struct Args {
    /// The Canary
    #[arg(value_parser = values::name)]
    name: String,
    /// Give up after this long, such as 30m, with exit status 3. The release goes on
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Exit with 0 after a rollback that a person asked for, with `haldane rollback` or `haldane abort`
    #[arg(long)]
    allow_manual_rollback: bool,
    /// Exit with 0 as soon as this phase, counted from 1, has its pods
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    phase: Option<u32>,
}

/// Shows a Canary's status until its release has an outcome.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let outcome = async {
        let (client, mut screen) = (connection.client().await?, Screen::default());
        let options = wait::Options { allows_manual_rollback: args.allow_manual_rollback, phase: args.phase };
        Ok(wait::canary(client, &args.name, options, |it| screen.show(it), screen::warn).await?)
    };
    wait::within(args.timeout, &args.name, None, outcome).await?
}
