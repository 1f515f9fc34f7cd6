//! `haldane fleet`

use std::time::Duration;

use console::{Color, style};
use futures::StreamExt;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::connection::{self, call};
use super::screen::{self, Screen, plain, print};
use super::{Connection, Error, Exit, Output, command, view};
use crate::api::{Command, Fleet, FleetState, MemberState, MemberStatus, Reason, Verb};
use crate::base::{Span, names};
use crate::rollout;

const ANSWER_TIME: Duration = Duration::from_secs(10);
/// An idle hub asks its members every five seconds, and they take a moment to start.
const START_TIME: Duration = Duration::from_secs(15);
const HISTORY_SHOWN: usize = 5;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show one Fleet's members and decisions, or list them all
    Status {
        /// The Fleet
        #[arg(value_parser = connection::name)]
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
        #[arg(value_parser = connection::name)]
        name: String,
        /// The release to wait for: its releaseId, or its image tags
        #[arg(long, value_name = "VERSION")]
        release: Option<String>,
        /// Give up after this long, with exit status 3. The release goes on
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Span>,
    },
    /// Give this phase's approval, for every member
    Approve(Order),
    /// Release a failed member again; it climbs back to the fleet's phase through its gates
    Retry {
        #[command(flatten)]
        order: Order,
        /// The member [default: all that have failed]
        #[arg(value_parser = connection::name)]
        member: Option<String>,
    },
    /// Go on without a member, in this release
    Ignore {
        #[command(flatten)]
        order: Order,
        /// The member
        #[arg(value_parser = connection::name)]
        member: String,
    },
    /// Roll every member back
    Cancel(Order),
}

#[derive(clap::Args)]
pub struct Order {
    /// The Fleet
    #[arg(value_parser = connection::name)]
    name: String,
    /// Why, for the release's record
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub async fn run(action: Action, connection: &Connection) -> Result<Exit, Error> {
    let fleets = Api::<Fleet>::default_namespaced(connection.client().await?);
    match action {
        Action::Status { name: None, output, .. } => list(&fleets, output).await,
        Action::Status { name: Some(name), watch, output } => status(fleets, &name, watch, output).await,
        Action::Wait { name, release, timeout } => {
            let of = release.as_ref().map(|version| format!(" for the version {version}")).unwrap_or_default();
            let wait = wait(fleets, &name, release);
            let Some(timeout) = timeout.filter(|&timeout| timeout > Span::ZERO) else { return wait.await };
            let timed_out = Error(Exit::Undecided, format!("{name} has no outcome{of} after {timeout}"));
            tokio::time::timeout(timeout.into(), wait).await.unwrap_or(Err(timed_out))
        }
        Action::Approve(order) => give(fleets, order, Verb::Approve, None).await,
        Action::Retry { order, member } => give(fleets, order, Verb::Retry, member).await,
        Action::Ignore { order, member } => give(fleets, order, Verb::Ignore, Some(member)).await,
        Action::Cancel(order) => give(fleets, order, Verb::Cancel, None).await,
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
    let history = recent.iter().map(|note| format!("{} {}", screen::clock(note.at), plain(&note.message))).collect();
    let head = vec![format!("{}  {}", style(fleet.name_any()).bold(), state_of(fleet))];
    [[head, view::wrap(&message_of(fleet), screen::width())].concat(), members, history].join(&String::new())
}

async fn list(fleets: &Api<Fleet>, output: Output) -> Result<Exit, Error> {
    let all = call(fleets.list(&ListParams::default())).await?.items;
    let rows = all.iter().map(|fleet| vec![fleet.name_any(), state_of(fleet), message_of(fleet)]).collect();
    print(&match output {
        Output::Json => format!("{:#}", json!(all)),
        Output::Text if all.is_empty() => "There is no Fleet in this namespace.".into(),
        Output::Text => view::table(&["NAME", "STATE", "MESSAGE"], rows).join("\n"),
    });
    Ok(Exit::Passed)
}

async fn status(fleets: Api<Fleet>, name: &str, watch: bool, output: Output) -> Result<Exit, Error> {
    let fleet = call(fleets.get(name)).await?;
    if !watch {
        print(&if output == Output::Json {
            format!("{:#}", json!(fleet))
        } else {
            page(&fleet).join("\n").trim_end().into()
        });
        return Ok(Exit::Passed);
    }
    let (mut states, mut screen) = (connection::follow(fleets, name), Screen::default());
    while let Some(Some(fleet)) = states.next().await {
        match output {
            Output::Json => print(&json!(fleet).to_string()),
            Output::Text => screen.draw(page(&fleet), line(&fleet)),
        }
    }
    Err(Error(Exit::Undecided, format!("the Fleet {name} was deleted")))
}

/// With no version to go by, a fleet at rest is given a moment to show the release that was just deployed.
async fn wait(fleets: Api<Fleet>, name: &str, version: Option<String>) -> Result<Exit, Error> {
    let mut fleet = call(fleets.get(name)).await?;
    let (mut states, mut screen) = (connection::follow(fleets, name), Screen::default());
    let (first, start) = (fleet.status.clone().unwrap_or_default(), tokio::time::sleep(START_TIME));
    let mut has_started = version.is_some() || first.is_active();
    tokio::pin!(start);
    loop {
        screen.draw(page(&fleet), line(&fleet));
        let status = fleet.status.clone().unwrap_or_default();
        has_started |= status.is_active() || status.release != first.release;
        let is_meant = has_started
            && Some(status.observed_generation) == fleet.metadata.generation
            && version.as_ref().is_none_or(|version| *version == status.version);
        let is_promoted = status.ending == Some(crate::api::FleetEnding::Promoted);
        let ending = match status.state {
            Some(FleetState::Invalid) => Some(Exit::WrongInput),
            _ if !is_meant => None,
            Some(FleetState::Healthy) if is_promoted || (version.is_none() && status.reason == Some(Reason::Ready)) => {
                return Ok(Exit::Passed);
            }
            Some(FleetState::Failed | FleetState::RolledBack) => Some(Exit::Failed),
            Some(FleetState::Halted) => Some(Exit::Undecided),
            _ => None,
        };
        if let Some(exit) = ending {
            return Err(Error(exit, status.message));
        }
        tokio::select! {
            state = states.next() => fleet = state.flatten().ok_or(Error(Exit::Undecided, format!("the Fleet {name} was deleted")))?,
            () = &mut start, if !has_started => has_started = true,
        }
    }
}

async fn give(
    fleets: Api<Fleet>,
    Order { name, note }: Order,
    verb: Verb,
    member: Option<String>,
) -> Result<Exit, Error> {
    command::check_note(note.as_deref())?;
    let (client, before) = (fleets.clone().into_client(), call(fleets.get(&name)).await?.status.unwrap_or_default());
    let command =
        Command { phase: Some(before.phase), note, member, ..Command::new(verb, command::who_am_i(&client).await?) };
    if let Some(why) = rollout::fleet::refusal(&before, &command) {
        return Err(Error::input(format!("cannot {verb} {name}: {why}")));
    }
    let place =
        command::append(&client, &names::run(&format!("{}{name}", names::FLEET_PREFIX), before.release), &command)
            .await?;
    let is_answered = |fleet: &Fleet| {
        fleet.status.as_ref().is_some_and(|now| now.release != before.release || now.commands_seen as usize >= place)
    };
    let mut answers =
        connection::follow(fleets, &name).filter_map(|state| std::future::ready(state.filter(is_answered)));
    let late = || {
        Error(
            Exit::Undecided,
            format!("the {verb} is recorded, but no hub has answered: it takes effect when one runs"),
        )
    };
    let fleet = tokio::time::timeout(ANSWER_TIME, answers.next()).await.ok().flatten().ok_or_else(late)?;
    print(&line(&fleet));
    let after = fleet.status.unwrap_or_default();
    let is_answer = |note: &&crate::api::Decision| {
        [Reason::CommandAccepted, Reason::CommandIgnored].contains(&note.reason) && !before.history.contains(note)
    };
    match after.history.iter().rfind(is_answer) {
        Some(answer) if answer.reason == Reason::CommandAccepted => Ok(Exit::Passed),
        answer => Err(Error(
            Exit::Undecided,
            answer.map_or("a newer release began first".into(), |answer| answer.message.clone()),
        )),
    }
}
