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
}

/// Shows a Canary's status until its release has an outcome.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let outcome = async {
        let (client, mut screen) = (connection.client().await?, Screen::default());
        Ok(wait::canary(client, &args.name, args.allow_manual_rollback, |it| screen.show(it), screen::warn).await?)
    };
    wait::within(args.timeout, &args.name, None, outcome).await?
}
