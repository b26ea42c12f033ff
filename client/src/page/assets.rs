//! The page's files, which are inside the binary.

use std::sync::Arc;

use axum::{Router, extract::State, response::Html, routing::get};
use http::header::CONTENT_TYPE;
use maud::{DOCTYPE, PreEscaped, html};

use super::{Site, Subject};

/// The report has the same.
pub(crate) const STYLE: &str = include_str!("assets/style.css");

/// Without one, a browser would ask for its own.
pub(crate) const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
    %3Cpath fill='%232563eb' d='M1 2h14v5H1zM1 9h14v5H1z'/%3E%3Cpath fill='white' d='M3 4h2v1H3zM3 11h2v1H3z'/%3E%3C/svg%3E";

macro_rules! scripts {
    ($($name:literal),*) => { [$((concat!("/", $name), include_str!(concat!("assets/", $name)))),*] };
}

const SCRIPTS: [(&str, &str); 9] = scripts![
    "connection.js",
    "controls.js",
    "dom.js",
    "lab.js",
    "networks.js",
    "screen.js",
    "server.js",
    "terminal.js",
    "timeline.js"
];

/// They go below the token, so that one script can name another.
pub(super) fn routes() -> Router<Arc<Site>> {
    let file = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let style = Router::new().route("/style.css", file("text/css; charset=utf-8", STYLE));
    SCRIPTS
        .into_iter()
        .fold(style, |routes, (path, text)| routes.route(path, file("text/javascript; charset=utf-8", text)))
}

pub(super) async fn page(State(site): State<Arc<Site>>) -> Html<String> {
    let (script, content) = match site.subject {
        Subject::Lab(_) => ("lab.js", include_str!("assets/lab.html")),
        Subject::Server(_) => ("server.js", include_str!("assets/server.html")),
    };
    let below_token = |name| format!("/{}/{name}", site.token.expose());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Playpen" }
                link rel="icon" href=(ICON);
                link rel="stylesheet" href=(below_token("style.css"));
                script type="module" src=(below_token(script)) {}
            }
            body {
                header .top {
                    h1 { "Playpen " span #subject .muted {} }
                    span #link .pill role="status" { "Connecting" }
                }
                p #banner .banner role="alert" hidden {}
                (PreEscaped(content))
            }
        }
    };
    Html(page.into_string())
}
