//! The command line: arguments and display.

mod analyze;
mod command;
mod connection;
mod controller;
mod files;
mod screen;
mod simulate;
mod status;
mod view;
mod wait;

use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};

use crate::api::{self, Verb};
use command::Order;
use connection::Connection;

const EXIT_HELP: &str =
    "Exit status: 0 passed, 1 breached or rolled back, 2 wrong input, 3 undecided or timed out, 4 could not run.";

/// Releases Kubernetes Deployments as progressive canaries, gated on metrics
#[derive(Parser)]
#[command(version, after_help = EXIT_HELP, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Print the CRDs and admission policies, for `kubectl apply --server-side -f -`
    Crds,
    /// Run the controller, in or outside the cluster
    Controller(controller::Args),
    /// Show the phases, pods and readings of one Canary, or list them all
    Status(status::Args),
    /// Wait until the template now in the cluster is promoted, rolled back or stalled
    Wait(wait::Args),
    /// Roll the running release back
    Abort {
        #[command(flatten)]
        order: Order,
        /// Remove the canary's pods at once, even below the floor
        #[arg(long)]
        now: bool,
    },
    /// Release the template that was rolled back again, as a new revision
    Retry(Order),
    /// Give the approval that this phase asks for; its metrics must still pass
    Approve(Order),
    /// Skip this phase's gate; the bounds on pods still hold
    Promote {
        #[command(flatten)]
        order: Order,
        /// Skip every gate, for a hotfix
        #[arg(long)]
        full: bool,
    },
    /// Stop the release where it is; its metrics still guard it
    Pause(Order),
    /// Let a paused release go on
    Resume(Order),
    /// Run one phase's gate against your Prometheus, with no cluster
    Analyze(analyze::Args),
    /// Play a Canary on a simulated cluster, traffic and clock
    Simulate(simulate::Args),
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Passed = 0,
    Failed = 1,
    WrongInput = 2,
    Undecided = 3,
    CouldNotRun = 4,
}

#[derive(Debug)]
struct Error(Exit, String);

impl Error {
    fn input(message: impl ToString) -> Self {
        Self(Exit::WrongInput, message.to_string())
    }

    fn could_not_run(message: impl ToString) -> Self {
        Self(Exit::CouldNotRun, message.to_string())
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::could_not_run);
    let exit = runtime.and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        runtime.shutdown_background();
        result
    });
    ExitCode::from(exit.unwrap_or_else(|Error(exit, message)| {
        screen::complain("error", &message);
        exit
    }) as u8)
}

async fn run(Cli { action, connection }: Cli) -> Result<Exit, Error> {
    match action {
        Action::Crds => {
            screen::print(api::crds::manifest().map_err(Error::could_not_run)?.trim_end());
            Ok(Exit::Passed)
        }
        Action::Controller(args) => controller::run(args, &connection).await,
        Action::Status(args) => status::run(args, &connection).await,
        Action::Wait(args) => wait::run(args, &connection).await,
        Action::Abort { order, now } => command::run(order, Verb::Abort, now, &connection).await,
        Action::Promote { order, full } => command::run(order, Verb::Promote, full, &connection).await,
        Action::Retry(order) => command::run(order, Verb::Retry, false, &connection).await,
        Action::Approve(order) => command::run(order, Verb::Approve, false, &connection).await,
        Action::Pause(order) => command::run(order, Verb::Pause, false, &connection).await,
        Action::Resume(order) => command::run(order, Verb::Resume, false, &connection).await,
        Action::Analyze(args) => analyze::run(args, &connection).await,
        Action::Simulate(args) => simulate::run(&args),
    }
}
