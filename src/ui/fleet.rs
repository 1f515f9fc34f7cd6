//! The page of one Fleet: its members and its decisions.

use axum::extract::{Path, Query};
use axum::response::Response;
use kube::{Client, ResourceExt};
use maud::{Markup, html};

use super::actions::{self, Accepted, Action, OF_A_FLEET};
use super::forms::Commanded;
use super::layout::Page;
use super::{Error, Shared, Ui};
use crate::commands;
use crate::report::html::{self, badge, prose};
use crate::report::{Section, decisions, table};
use haldane_api::{Command, Fleet, FleetStatus, MemberStatus, Verb};
use haldane_core::rollout::fleet::refusal;

/// Shows a Fleet.
pub async fn show(
    ui: Shared,
    Path((namespace, name)): Path<(String, String)>,
    Query(accepted): Query<Accepted>,
) -> Response {
    ui.respond(ui.read(&namespace, &name).await.map(|fleet| page(&ui, &fleet, &accepted)))
}

fn state(status: &FleetStatus) -> String {
    status.state.map_or("New".into(), |state| state.to_string())
}

fn message(status: &FleetStatus) -> &str {
    if status.state.is_some() { &status.message } else { "No hub has seen it yet: is `haldane controller` running?" }
}

fn facts(status: &FleetStatus) -> Markup {
    let phase = status.current_phase().filter(|_| status.ending.is_none());
    let facts = [
        ("Version", Some(status.version.clone()).filter(|version| !version.is_empty())),
        ("Phase", phase.map(|phase| format!("{} of {}: {phase}", status.phase, status.phases.len()))),
    ];
    html::facts(&Vec::from_iter(facts.into_iter().filter_map(|(fact, value)| Some((fact, value?)))))
}

/// The members for which the hub would accept the action. None stands for the whole Fleet.
fn takers<'a>(status: &'a FleetStatus, action: &'a Action) -> impl Iterator<Item = Option<String>> {
    let members = status.members.iter().filter(|_| matches!(action.verb, Verb::Retry | Verb::Ignore));
    let accepts = |member: &Option<String>| {
        refusal(status, &Command { phase: Some(status.phase), member: member.clone(), ..action.command() }).is_none()
    };
    [None].into_iter().chain(members.map(|member| Some(member.name.clone()))).filter(accepts)
}

fn page(ui: &Ui, fleet: &Fleet, accepted: &Accepted) -> Page {
    let status = fleet.status.clone().unwrap_or_default();
    let member = |member: &MemberStatus| {
        let name = member.name.clone() + if member.ignored { " (ignored)" } else { "" };
        let phase = member.phase.map_or("-".into(), |phase| format!("{phase}/{}", status.phases.len()));
        vec![name, member.state.to_string(), phase, member.version.clone(), member.message.clone()]
    };
    let members = table(&["Member", "State", "Phase", "Version", "Why"], status.members.iter().map(member));
    let sections = [("Members", members), ("Decisions", decisions(&status.history))];
    let name = format!("{}/{}", fleet.namespace().unwrap_or_default(), fleet.name_any());
    let main = html! {
        (accepted.notice(OF_A_FLEET))
        header #summary {
            h1 { (name) " " span.tag { "Fleet" } " " (badge(&state(&status))) }
            p.why aria-live="polite" { (prose(message(&status))) }
            (facts(&status))
        }
        (actions::buttons(ui, &fleet.path(), OF_A_FLEET.iter().filter(|action| takers(&status, action).next().is_some())))
        @for (title, blocks) in sections {
            @if !blocks.is_empty() { (html::section(&Section { title, blocks })) }
        }
    };
    Page { title: format!("{name}: {}", state(&status)), is_live: true, main }
}

impl Commanded for Fleet {
    const ACTIONS: &'static [Action] = OF_A_FLEET;

    fn standing(&self) -> Markup {
        let status = self.status.clone().unwrap_or_default();
        html! { p { (badge(&state(&status))) " " (prose(message(&status))) } (facts(&status)) }
    }

    fn release(&self) -> (String, Option<u32>) {
        let status = self.status.clone().unwrap_or_default();
        (status.release.to_string(), Some(status.phase))
    }

    async fn choices(&self, _: &Client, action: &Action) -> Result<Vec<(String, String)>, Error> {
        let Some(status) = self.status.as_ref().filter(|_| matches!(action.verb, Verb::Retry | Verb::Ignore)) else {
            return Ok(Vec::new());
        };
        let choice = |member: Option<String>| {
            (member.clone().unwrap_or_default(), member.unwrap_or("All that have failed".into()))
        };
        Ok(takers(status, action).map(choice).collect())
    }

    async fn give(&self, client: &Client, command: Command, choice: &str) -> Result<(), commands::Error> {
        let member = (!choice.is_empty()).then(|| choice.into());
        commands::fleet::give(client, self, Command { member, ..command }, |_| {}).await.map(drop)
    }
}
