//! The form for a command: it says what will happen, takes a note, and gives the command to the release that was shown.

use axum::Form;
use axum::extract::Path;
use axum::extract::rejection::FormRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use kube::{Client, ResourceExt};
use maud::{Markup, html};
use serde::Deserialize;

use super::actions::Action;
use super::layout::{Page, notice};
use super::{Error, Shared, Ui};
use crate::commands::{self, MAX_NOTE_CHARS};
use haldane_api::{Command, Verb};

/// A Canary or a Fleet, as its forms need it.
pub trait Commanded:
    kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>
    + Clone
    + serde::de::DeserializeOwned
    + std::fmt::Debug
{
    const ACTIONS: &'static [Action];

    /// Its page's path.
    fn path(&self) -> String {
        format!("/{}/{}/{}", Self::plural(&()), self.namespace().unwrap_or_default(), self.name_any())
    }

    /// Its state and its message.
    fn standing(&self) -> Markup;

    /// What tells its release from any other, and its phase.
    fn release(&self) -> (String, Option<u32>);

    /// The values and labels of the revisions or the members that an action asks to choose among.
    fn choices(
        &self,
        client: &Client,
        action: &Action,
    ) -> impl Future<Output = Result<Vec<(String, String)>, Error>> + Send;

    /// Gives the command, with what was chosen.
    fn give(
        &self,
        client: &Client,
        command: Command,
        choice: &str,
    ) -> impl Future<Output = Result<(), commands::Error>> + Send;
}

/// What a form sends.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filled {
    /// The release that the form showed.
    seen: String,
    choice: String,
    note: String,
    confirmed: Option<String>,
}

type Address = Path<(String, String, String)>;

/// An approval or a promotion is for one phase. Every other command is for the whole release.
fn seen(object: &impl Commanded, action: &Action) -> String {
    let (release, phase) = object.release();
    let is_for_a_phase = matches!(action.verb, Verb::Approve | Verb::Promote) && !action.is_forced;
    format!("{} {release} {}", object.uid().unwrap_or_default(), phase.filter(|_| is_for_a_phase).unwrap_or(0))
}

async fn find<K: Commanded>(ui: &Ui, Path((namespace, name, id)): Address) -> Result<(K, &'static Action), Error> {
    let action =
        K::ACTIONS.iter().find(|action| action.id == id).ok_or(Error::NotFound("There is no such command.".into()))?;
    Ok((ui.read(&namespace, &name).await?, action))
}

/// Shows the form.
pub async fn ask<K: Commanded>(ui: Shared, address: Address) -> Response {
    let page = async {
        let (object, action) = find::<K>(&ui, address).await?;
        form(&ui, &object, action, &Filled::default(), None).await
    };
    ui.respond(page.await)
}

/// Gives the command and leads back to the release, or shows the form again with its note and why not.
pub async fn give<K: Commanded>(ui: Shared, address: Address, filled: Result<Form<Filled>, FormRejection>) -> Response {
    let (object, action) = match find::<K>(&ui, address).await {
        Ok(found) => found,
        Err(error) => return ui.respond(Err(error)),
    };
    let (filled, unreadable) = filled.map_or_else(|why| (Filled::default(), Some(why)), |Form(filled)| (filled, None));
    let note = Some(filled.note.trim().replace("\r\n", "\n")).filter(|note| !note.is_empty());
    let command = Command { note, ..action.command() };
    let why_not = if let Some(why) = unreadable {
        format!("Nothing was done, since the form could not be read: {}", why.body_text())
    } else if let Err(error) = commands::check_note(&command) {
        format!("Nothing was done, since {error}.")
    } else if filled.seen != seen(&object, action) {
        "Nothing was done, since the release has moved on. Read its state below, and send this again if you still mean it.".into()
    } else if action.is_destructive && filled.confirmed.is_none() {
        "Nothing was done: tick the box to confirm.".into()
    } else {
        match object.give(&ui.client, command, &filled.choice).await {
            Ok(()) => {
                return Redirect::to(&format!("{}&accepted={}", ui.link(&object.path()), action.id)).into_response();
            }
            Err(error) => error.to_string(),
        }
    };
    (StatusCode::CONFLICT, ui.respond(form(&ui, &object, action, &filled, Some(&why_not)).await)).into_response()
}

async fn form<K: Commanded>(
    ui: &Ui,
    object: &K,
    action: &Action,
    filled: &Filled,
    why_not: Option<&str>,
) -> Result<Page, Error> {
    let title = format!("{}: {}/{}", action.label, object.namespace().unwrap_or_default(), object.name_any());
    let choices = object.choices(&ui.client, action).await?;
    let main = html! {
        section #form {
            h1 { (title) }
            @if let Some(why) = why_not { (notice("bad", why)) }
            p.why { (action.effect) }
            div.standing { (object.standing()) }
            form method="post" action=(ui.link(&format!("{}/commands/{}", object.path(), action.id))) {
                input type="hidden" name="seen" value=(seen(object, action));
                @if !choices.is_empty() {
                    label for="choice" { @if action.verb == Verb::Rollback { "Version" } @else { "Member" } }
                    select #choice name="choice" {
                        @for (value, label) in &choices { option value=(value) selected[*value == filled.choice] { (label) } }
                    }
                }
                label for="note" { "Note, for the release's record" }
                textarea #note name="note" rows="3" maxlength=(MAX_NOTE_CHARS) required[action.verb == Verb::Note] autofocus { (filled.note) }
                @if action.is_destructive {
                    label.confirm { input #confirmed type="checkbox" name="confirmed" required; "I have read what this does" }
                }
                div.buttons {
                    button #send class=(if action.is_destructive { "danger solid" } else { "primary" }) { (action.label) }
                    a.button href=(ui.link(&object.path())) { "Back to the release" }
                }
            }
        }
    };
    Ok(Page { title, is_live: false, main })
}
