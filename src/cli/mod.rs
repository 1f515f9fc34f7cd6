//! The command line: arguments and display.

mod analyze;
mod backtest;
mod command;
mod connection;
mod controller;
mod convert;
mod doctor;
mod files;
mod fleet;
mod freeze;
mod gate;
mod helm;
mod history;
mod init;
mod install;
mod lint;
mod providers;
mod screen;
mod sidecar;
mod simulate;
mod status;
mod test;
mod ui;
mod values;
mod view;
mod wait;

use std::net::SocketAddr;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::{Exit, HasExit};
use command::{CommandArgs, Flags};
use connection::Connection;
use haldane_api::{self as api, Verb};

const EXIT_HELP: &str = "Exit status: 0 passed, 1 breached, rolled back or found faults, 2 wrong input, 3 undecided or timed out, 4 could not run.";

/// Releases Kubernetes workloads as progressive canaries, gated on metrics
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
    /// Print a Canary that fits the metrics that a Deployment's pods really export
    Init(init::Args),
    /// Print the CRDs and admission policies, for `kubectl apply --server-side -f -`
    Crds,
    /// Bring the cluster's CRDs up to this release, as the chart does before each upgrade
    UpgradeCrds,
    /// Run the controller, in or outside the cluster
    Controller(controller::Args),
    /// Show the phases, pods and readings of one Canary, or list them all
    Status(status::Args),
    /// Wait until the version now in the cluster is promoted, rolled back or stalled
    Wait(wait::Args),
    /// Roll the running release back
    Abort {
        #[command(flatten)]
        args: CommandArgs,
        /// Remove the canary's pods at once, even below the floor
        #[arg(long)]
        now: bool,
    },
    /// Release the template that was rolled back again, as a new revision
    Retry(CommandArgs),
    /// Give the approval that this phase asks for; its metrics must still pass
    Approve(CommandArgs),
    /// Skip this phase's gate; the bounds on pods still hold
    Promote {
        #[command(flatten)]
        args: CommandArgs,
        /// Skip every gate and the release windows, for a hotfix. With the RBAC verb override, a Freeze too
        #[arg(long)]
        full: bool,
    },
    /// Stop the release where it is; its metrics still guard it
    Pause(CommandArgs),
    /// Let a paused release go on
    Resume(CommandArgs),
    /// Go back to a version that was stable before, and stay there until the template changes
    Rollback {
        #[command(flatten)]
        args: CommandArgs,
        /// Its revision, from `haldane history` [default: the one before stable]
        #[arg(long, value_name = "N", value_parser = values::revision)]
        to: Option<u32>,
    },
    /// Add a remark to the latest release's record
    Note {
        /// The Canary
        #[arg(value_parser = values::name)]
        name: String,
        /// The remark
        #[arg(required_unless_present = "note")]
        text: Option<String>,
        /// The same, as the other commands take it
        #[arg(long, value_name = "TEXT", conflicts_with = "text")]
        note: Option<String>,
    },
    /// Keep releases from starting or advancing, in every namespace or in some; rollbacks go on
    Freeze(freeze::Args),
    /// Delete a Freeze
    Unfreeze {
        /// The Freeze
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// List a Canary's releases, or print one's report as Markdown or HTML
    History(history::Args),
    /// Serve a web page of the Canaries and Fleets on loopback, with your own kubeconfig and rights
    Ui(ui::Args),
    /// Follow and steer a release to several clusters, on their hub
    #[command(subcommand)]
    Fleet(fleet::FleetCommand),
    /// Say what would be refused, or would surprise, if a Canary adopted this workload
    Doctor(doctor::Args),
    /// Run one phase's gate against your own metrics, with no cluster
    Analyze(analyze::Args),
    /// Serve the same over HTTP, beside a workload or a pipeline
    Sidecar(sidecar::Args),
    /// Canary a whole Helm release from a pipeline, with no controller
    #[command(subcommand)]
    Helm(Box<helm::HelmCommand>),
    /// Check Canaries and templates in files and folders, offline
    Lint(lint::Args),
    /// Run the table tests of templates, offline
    Test(test::Args),
    /// Replay a template over past Prometheus data, and suggest bounds
    Backtest(backtest::Args),
    /// Print haldane's templates and Canaries from those of Argo Rollouts or Flagger
    Convert(convert::Args),
    /// Print the JSON Schema of the files that haldane reads, for editors
    Schema,
    /// Play a Canary on a simulated cluster, traffic and clock
    Simulate(simulate::Args),
    /// Print the script that completes haldane's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
}

#[derive(clap::Args)]
struct Logs {
    /// How to write the log. RUST_LOG sets its level
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t)]
    log_format: Output,
}

impl Logs {
    fn start(&self) {
        crate::telemetry::start_logs(self.log_format == Output::Json);
    }
}

/// What ends a command early: its exit status, and the message that the user reads.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Error(Exit, String);

impl<E: HasExit> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.exit(), error.to_string())
    }
}

impl Error {
    fn input(message: impl ToString) -> Self {
        Self(Exit::WrongInput, message.to_string())
    }

    fn could_not_run(message: impl ToString) -> Self {
        Self(Exit::CouldNotRun, message.to_string())
    }
}

/// Parses the command line, runs the command, and prints its error if it has one.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::could_not_run);
    let exit = runtime.and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        runtime.shutdown_background();
        result
    });
    ExitCode::from(exit.unwrap_or_else(|Error(exit, message)| {
        screen::error(&message);
        exit
    }) as u8)
}

async fn run(Cli { action, connection }: Cli) -> Result<Exit, Error> {
    let give = |args, verb, flags| command::run(args, verb, flags, &connection);
    match action {
        Action::Crds => {
            screen::print(api::crds::manifest().map_err(Error::could_not_run)?.trim_end());
            Ok(Exit::Passed)
        }
        Action::Init(args) => init::run(args, &connection).await,
        Action::UpgradeCrds => install::upgrade_crds(&connection).await,
        Action::Controller(args) => controller::run(args, &connection).await,
        Action::Status(args) => status::run(args, &connection).await,
        Action::Wait(args) => wait::run(args, &connection).await,
        Action::Abort { args, now } => give(args, Verb::Abort, Flags { now, ..Flags::default() }).await,
        Action::Promote { args, full } => give(args, Verb::Promote, Flags { full, ..Flags::default() }).await,
        Action::Rollback { args, to } => give(args, Verb::Rollback, Flags { to, ..Flags::default() }).await,
        Action::Retry(args) => give(args, Verb::Retry, Flags::default()).await,
        Action::Approve(args) => give(args, Verb::Approve, Flags::default()).await,
        Action::Pause(args) => give(args, Verb::Pause, Flags::default()).await,
        Action::Resume(args) => give(args, Verb::Resume, Flags::default()).await,
        Action::Note { name, text, note } => {
            give(CommandArgs { name, note: text.or(note) }, Verb::Note, Flags::default()).await
        }
        Action::Freeze(args) => freeze::freeze(args, &connection).await,
        Action::Unfreeze { name } => freeze::unfreeze(&name, &connection).await,
        Action::History(args) => history::run(args, &connection).await,
        Action::Ui(args) => ui::run(args, &connection).await,
        Action::Fleet(action) => fleet::run(action, &connection).await,
        Action::Doctor(args) => doctor::run(args, &connection).await,
        Action::Analyze(args) => analyze::run(args, &connection).await,
        Action::Sidecar(args) => sidecar::run(args, &connection).await,
        Action::Helm(action) => helm::run(*action, &connection).await,
        Action::Lint(args) => lint::run(&args),
        Action::Test(args) => test::run(&args),
        Action::Backtest(args) => backtest::run(args, &connection).await,
        Action::Convert(args) => convert::run(&args),
        Action::Schema => {
            screen::print_json(&api::crds::editor_schema());
            Ok(Exit::Passed)
        }
        Action::Simulate(args) => simulate::run(&args),
        Action::Completions { shell } => install::completions(shell),
    }
}

/// Ends at SIGTERM or Ctrl-C, and catches both from now on.
fn stop_signal() -> Result<impl Future<Output = ()>, Error> {
    let catch = |kind| signal(kind).map_err(Error::could_not_run);
    let (mut terminate, mut interrupt) = (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    TcpListener::bind(address).await.map_err(|error| Error::could_not_run(format!("--listen {address}: {error}")))
}
