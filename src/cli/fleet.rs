//! `haldane fleet`

use console::{Color, style};
use futures::StreamExt;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::command::CommandArgs;
use super::screen::{self, Screen, plain, print};
use super::{Connection, Error, Exit, Output, values, view};
use crate::cluster;
use crate::{commands, wait};
use haldane_api::{Command, Fleet, MemberState, MemberStatus, Verb};
use haldane_base::Span;

const HISTORY_SHOWN: usize = 5;

/// The subcommands of `haldane fleet`.
#[derive(clap::Subcommand)]
pub enum FleetCommand {
    /// Show one Fleet's members and decisions, or list them all
    Status {
        /// The Fleet
        #[arg(value_parser = values::name)]
        name: Option<String>,
        /// Follow it until Ctrl-C
        #[arg(short, long, requires = "name")]
        watch: bool,
        /// With json, the objects as they are
        #[arg(short, long, value_enum, default_value_t)]
        output: Output,
    },
    /// Wait until the fleet's release is promoted, given up or halted
    Wait {
        /// The Fleet
        #[arg(value_parser = values::name)]
        name: String,
        /// The release to wait for: its releaseId, or its image tags
        #[arg(long, value_name = "VERSION")]
        release: Option<String>,
        /// Give up after this long, with exit status 3. The release goes on
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Span>,
    },
    /// Give this phase's approval, for every member
    Approve(CommandArgs<true>),
    /// Release a failed member again; it climbs back to the fleet's phase through its gates
    Retry {
        #[command(flatten)]
        args: CommandArgs<true>,
        /// The member [default: all that have failed]
        #[arg(value_parser = values::name)]
        member: Option<String>,
    },
    /// Go on without a member, in this release
    Ignore {
        #[command(flatten)]
        args: CommandArgs<true>,
        /// The member
        #[arg(value_parser = values::name)]
        member: String,
    },
    /// Roll every member back
    Cancel(CommandArgs<true>),
}

/// Runs one subcommand of `haldane fleet` against the hub.
pub async fn run(action: FleetCommand, connection: &Connection) -> Result<Exit, Error> {
    let fleets = Api::<Fleet>::default_namespaced(connection.client().await?);
    match action {
        FleetCommand::Status { name: None, output, .. } => list(&fleets, output).await,
        FleetCommand::Status { name: Some(name), watch, output } => status(fleets, &name, watch, output).await,
        FleetCommand::Wait { name, release, timeout } => {
            let mut screen = Screen::default();
            let show = |fleet: &Fleet| screen.draw(page(fleet), line(fleet));
            let outcome = wait::fleet(fleets, &name, release.as_deref(), show, screen::warn);
            Ok(wait::within(timeout, &name, release.as_deref(), outcome).await??)
        }
        FleetCommand::Approve(args) => give(fleets, args, Verb::Approve, None).await,
        FleetCommand::Retry { args, member } => give(fleets, args, Verb::Retry, member).await,
        FleetCommand::Ignore { args, member } => give(fleets, args, Verb::Ignore, Some(member)).await,
        FleetCommand::Cancel(args) => give(fleets, args, Verb::Cancel, None).await,
    }
}

fn state_of(fleet: &Fleet) -> String {
    fleet.status.as_ref().and_then(|status| status.state).map_or("Unseen".into(), |state| state.to_string())
}

fn message_of(fleet: &Fleet) -> String {
    let message = fleet.status.as_ref().map(|status| plain(&status.message)).filter(|message| !message.is_empty());
    message.unwrap_or("no hub has looked at it yet: is `haldane controller` running?".into())
}

fn line(fleet: &Fleet) -> String {
    format!("{} {}: {}", fleet.name_any(), state_of(fleet), message_of(fleet))
}

fn page(fleet: &Fleet) -> Vec<String> {
    let status = fleet.status.clone().unwrap_or_default();
    let row = |member: &MemberStatus| {
        let colour = match member.state {
            MemberState::Passed | MemberState::Promoted | MemberState::Idle => Color::Green,
            MemberState::Working | MemberState::Missing => Color::Yellow,
            _ => Color::Red,
        };
        let phase = member.phase.map_or("-".into(), |phase| format!("{phase}/{}", status.phases.len()));
        let name = member.name.clone() + if member.ignored { " (ignored)" } else { "" };
        vec![name, style(member.state).fg(colour).to_string(), phase, plain(&member.version), plain(&member.message)]
    };
    let members =
        view::table(&["MEMBER", "STATE", "PHASE", "VERSION", "WHY"], status.members.iter().map(row).collect());
    let recent = &status.history[status.history.len().saturating_sub(HISTORY_SHOWN)..];
    let history = recent.iter().map(|note| format!("{} {}", note.at.to_the_second(), plain(&note.message))).collect();
    let head = vec![format!("{}  {}", style(fleet.name_any()).bold(), state_of(fleet))];
    [[head, view::wrap(&message_of(fleet), screen::width())].concat(), members, history].join(&String::new())
}

async fn list(fleets: &Api<Fleet>, output: Output) -> Result<Exit, Error> {
    let all = cluster::list(fleets, &ListParams::default()).await?;
    let rows = all.iter().map(|fleet| vec![fleet.name_any(), state_of(fleet), message_of(fleet)]).collect();
    match output {
        Output::Json => screen::print_json(&all),
        Output::Text if all.is_empty() => print("There is no Fleet in this namespace."),
        Output::Text => print(&view::table(&["NAME", "STATE", "MESSAGE"], rows).join("\n")),
    }
    Ok(Exit::Passed)
}

async fn status(fleets: Api<Fleet>, name: &str, watch: bool, output: Output) -> Result<Exit, Error> {
    let fleet = cluster::get(&fleets, name).await?;
    if !watch {
        match output {
            Output::Json => screen::print_json(&fleet),
            Output::Text => print(page(&fleet).join("\n").trim_end()),
        }
        return Ok(Exit::Passed);
    }
    let (mut states, mut screen) = (cluster::follow(fleets, name, screen::warn), Screen::default());
    while let Some(Some(fleet)) = states.next().await {
        match output {
            Output::Json => print(&json!(fleet).to_string()),
            Output::Text => screen.draw(page(&fleet), line(&fleet)),
        }
    }
    Err(wait::Error::Deleted { kind: "Fleet", name: name.into() }.into())
}

async fn give(fleets: Api<Fleet>, args: CommandArgs<true>, verb: Verb, member: Option<String>) -> Result<Exit, Error> {
    let CommandArgs { name, note } = args;
    let command = Command { note, member, ..Command::new(verb, String::new()) };
    commands::check_note(&command)?;
    let fleet = cluster::get(&fleets, &name).await?;
    let after = commands::fleet::give(&fleets.into_client(), &fleet, command, screen::warn).await?;
    print(&format!("fleet {verb} was accepted for {name}."));
    print(&line(&after));
    Ok(Exit::Passed)
}
