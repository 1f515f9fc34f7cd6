//! `haldane freeze` and `haldane unfreeze`

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use kube::api::{DeleteParams, ListParams, PostParams};

use super::{Connection, Error, Exit, screen, values};
use crate::clock;
use crate::cluster::{self, call};
use haldane_api::{Freeze, FreezeSpec, MAX_FREEZE_NOTE, Selector};
use haldane_base::Span;

/// The label that Kubernetes gives every namespace.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The arguments of `haldane freeze`.
#[derive(clap::Args)]
pub struct Args {
    /// A name for the Freeze
    #[arg(value_parser = values::name)]
    name: String,
    /// How long it lasts, such as 2h [default: until `haldane unfreeze`]
    #[arg(long = "for", value_name = "DURATION", value_parser = values::duration_from(Span::secs(1)))]
    duration: Option<Span>,
    /// Why, for the people whose releases wait
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Freeze only the namespaces with this label. `-n` freezes one namespace
    #[arg(short = 'l', long, value_name = "KEY=VALUE", value_parser = values::label)]
    selector: Vec<(String, String)>,
}

/// Makes a Freeze, or puts it in the place of one of that name that it covers.
pub async fn freeze(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let Args { name, duration, note, selector } = args;
    if note.as_ref().is_some_and(|note| note.chars().count() > MAX_FREEZE_NOTE) {
        return Err(Error::input(format!("the note is too long: keep to {MAX_FREEZE_NOTE} characters")));
    }
    let of_one = connection.namespace.clone().map(|namespace| (NAME_LABEL.to_owned(), namespace));
    let selector = Selector { match_labels: selector.into_iter().chain(of_one).collect(), ..Selector::default() };
    let client = connection.client().await?;
    let scope = scope(&selector);
    check_that_it_selects(&client, &selector).await?;
    let until = duration.map(|duration| (clock::now() + duration).ceil(Span::secs(1)));
    let namespace_selector = Some(selector).filter(|selector| *selector != Selector::default());
    let (freezes, spec) = (Api::<Freeze>::all(client), FreezeSpec { namespace_selector, from: None, until, note });
    match call(freezes.get_opt(&name)).await? {
        None => call(freezes.create(&PostParams::default(), &Freeze::new(&name, spec))).await?,
        Some(old) if covers(&spec, &old.spec) => {
            let note = spec.note.clone().or(old.spec.note.clone().filter(|_| !is_over(&old.spec)));
            let new = Freeze { spec: FreezeSpec { note, ..spec }, ..old };
            call(freezes.replace(&name, &PostParams::default(), &new)).await?
        }
        Some(_) => {
            return Err(Error::input(format!(
                "the Freeze {name} exists, and lasts longer or has other namespaces: use another name, or `haldane unfreeze {name}` first"
            )));
        }
    };
    let end = until.map_or(format!("`haldane unfreeze {name}`"), |time| time.to_string());
    screen::print(&screen::plain(&format!("No release starts or advances in {scope} until {end}. Rollbacks go on.")));
    Ok(Exit::Passed)
}

/// Deletes a Freeze.
pub async fn unfreeze(name: &str, connection: &Connection) -> Result<Exit, Error> {
    let freezes = Api::<Freeze>::all(connection.client().await?);
    match call(freezes.delete(name, &DeleteParams::default())).await {
        Err(cluster::Error::NotFound(_)) => {
            Err(Error::input(format!("there is no Freeze {name}: `kubectl get freezes` lists them")))
        }
        deleted => {
            deleted?;
            screen::print(&format!("The Freeze {name} is deleted."));
            Ok(Exit::Passed)
        }
    }
}

/// A misspelt namespace would freeze nothing. Whoever may not list them is taken at their word.
async fn check_that_it_selects(client: &kube::Client, selector: &Selector) -> Result<(), Error> {
    let wanted = ListParams::default().labels(&labels(selector)).limit(1);
    match call(Api::<Namespace>::all(client.clone()).list_metadata(&wanted)).await {
        Ok(found) if found.items.is_empty() => Err(Error::input(format!(
            "nothing is frozen, since {} does not exist: check -n and --selector",
            scope(selector)
        ))),
        _ => Ok(()),
    }
}

fn labels(selector: &Selector) -> String {
    Vec::from_iter(selector.match_labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
}

fn scope(selector: &Selector) -> String {
    match (selector.match_labels.len(), selector.match_labels.get(NAME_LABEL)) {
        (0, _) => "any namespace".into(),
        (1, Some(name)) => format!("the namespace {name}"),
        _ => format!("a namespace with {}", labels(selector)),
    }
}

fn is_over(freeze: &FreezeSpec) -> bool {
    freeze.until.is_some_and(|until| until <= clock::now())
}

/// Whether `new` holds all that `old` still would. Someone in a hurry must not cut another's Freeze short.
fn covers(new: &FreezeSpec, old: &FreezeSpec) -> bool {
    let lasts = new.until.is_none_or(|end| old.until.is_some_and(|old_end| old_end <= end));
    is_over(old) || (lasts && (new.namespace_selector.is_none() || new.namespace_selector == old.namespace_selector))
}
