//! What every page has around it.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{Markup, html};

use super::{Error, Ui};
use crate::report::html::{document, prose};

/// One page, before it has its frame.
pub struct Page {
    pub title: String,
    /// The script fetches it again every few seconds, and replaces each child of `<main>` that has changed, by its id.
    pub is_live: bool,
    pub main: Markup,
}

impl Ui {
    /// The page in its frame, or a page that says why there is none.
    pub(super) fn respond(&self, page: Result<Page, Error>) -> Response {
        let failed = |error: &Error| {
            let title =
                if error.status() == StatusCode::NOT_FOUND { "Not found" } else { "The cluster cannot be read" };
            let main = html! {
                section #error .empty { h1 { (title) } p #why { (prose(&error.to_string())) } p { a href=(self.link("/")) { "Go to the overview" } } }
            };
            Page { title: title.into(), is_live: true, main }
        };
        let (status, page) = page.map_or_else(|error| (error.status(), failed(&error)), |page| (StatusCode::OK, page));
        (status, Html(self.frame(page).into_string())).into_response()
    }

    fn frame(&self, Page { title, is_live, main }: Page) -> Markup {
        let head = html! {
            link rel="stylesheet" href=(self.link("/style.css"));
            script type="module" src=(self.link("/page.js")) {}
        };
        let body = html! {
            nav.bar aria-label="Site" {
                a.brand href=(self.link("/")) { "haldane" }
                @if let Some(context) = &self.context { span.muted { "context " strong { (context) } } }
                @if is_live { span #pulse .muted {} }
            }
            div #connection .notice.bad role="alert" hidden {}
            main data-live[is_live] { (main) }
        };
        document(&format!("{title} · haldane"), head, body)
    }
}

/// A box for a warning, an error or a confirmation. `tone` is one of the style sheet's.
pub fn notice(tone: &str, text: &str) -> Markup {
    html! { p.notice.(tone) role=(if tone == "bad" { "alert" } else { "status" }) { (prose(text)) } }
}
