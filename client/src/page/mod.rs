//! The live page. Start at [`Page::serve`].
//!
//! ```text
//!  browser ──▶ guard ──┬─▶ assets
//!                      └─▶ one WebSocket ──┬─▶ lab ──┬─▶ each machine's feed, with its terminal
//!                                          │         └─▶ actions, on its BMC
//!                                          └─▶ server: pools and claims
//! ```
//!
//! The script, in `assets/`, only draws what it is sent. `assets/messages.js` has the types of both directions.

mod actions;
mod address;
mod assets;
mod guard;
mod lab;
mod server;
mod terminal;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{
        State,
        ws::{Message, WebSocket, WebSocketUpgrade},
    },
    middleware::from_fn_with_state,
    response::Response,
    routing::{get, put},
};
use futures::{SinkExt, StreamExt};
use playpen_api::Secret;
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc, watch},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use self::address::ListenAddress;
pub(crate) use self::assets::{ICON, STYLE};
use crate::{Client, Error, LabHandle, Result};

/// Bounds the pages that are open at once. Each takes one of every machine's feeds.
const MAX_PAGES: usize = 8;

/// Bounds one message from a page.
const MAX_MESSAGE_BYTES: usize = 32 << 10;

/// Bounds the messages that wait for a page.
const QUEUE: usize = 64;

/// How long a page may refuse a message, or take to hear that the lab has ended.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);

/// What a page shows.
#[derive(Clone)]
#[non_exhaustive]
pub enum Subject {
    /// A lab's machines.
    Lab(LabHandle),
    /// A server's pools, queue and claims.
    Server(Client),
}

/// A web server on loopback, for whoever has its [URL](Self::url). Dropping it ends it.
pub struct Page {
    url: String,
    ending: watch::Sender<Option<String>>,
    _server: AbortOnDropHandle<()>,
}

struct Site {
    subject: Subject,
    token: Secret,
    pages: Arc<Semaphore>,
    /// Why the subject is no more. Each open page holds a receiver.
    ending: watch::Sender<Option<String>>,
}

/// The way to one open page.
#[derive(Clone)]
struct Outbox(mpsc::Sender<Message>);

impl Outbox {
    /// If the page has gone, its task is about to end.
    async fn send(&self, message: Message) {
        let _ = self.0.send(message).await;
    }

    async fn tell(&self, message: serde_json::Value) {
        self.send(Message::text(message.to_string())).await;
    }
}

impl Page {
    /// Serves it from a task of its own.
    pub fn serve(listener: TcpListener, subject: Subject) -> Result<Self> {
        let address = listener.local_addr().map_err(Error::system("read the page's address"))?;
        ListenAddress::new(address).map_err(Error::Option)?;
        let token = Secret::generate();
        let url = format!("http://{address}/?token={}", token.expose());
        let ending = watch::Sender::default();
        let below_token = assets::routes().route("/socket", get(open)).route("/media", put(actions::upload));
        let router =
            Router::new().route("/", get(assets::page)).nest(&format!("/{}", token.expose()), below_token);
        let site = Arc::new(Site {
            subject,
            token,
            pages: Semaphore::new(MAX_PAGES).into(),
            ending: ending.clone(),
        });
        let router = router.layer(from_fn_with_state(Arc::clone(&site), guard::check)).with_state(site);
        let server = tokio::spawn(playpen_https::serve_plain(listener, router, CancellationToken::new()));
        Ok(Self { url, ending, _server: AbortOnDropHandle::new(server) })
    }

    /// It holds the token. Whoever has it on this host controls the lab.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Tells the pages that are open why the lab has ended.
    pub async fn close(self, reason: &str) {
        self.ending.send_replace(Some(reason.into()));
        let _ = timeout(FAREWELL_TIMEOUT, self.ending.closed()).await;
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.ending.send_modify(|reason| _ = reason.get_or_insert("The page's server has stopped.".into()));
    }
}

async fn open(State(site): State<Arc<Site>>, upgrade: WebSocketUpgrade) -> Response {
    let place = Arc::clone(&site.pages).try_acquire_owned();
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    upgrade.on_upgrade(async move |mut socket| {
        let mut ending = site.ending.subscribe();
        let reason = tokio::select! {
            biased;
            () = std::future::ready(()), if place.is_err() => format!("It is open in {MAX_PAGES} other tabs. Close one, and reload."),
            Some(reason) = async { ending.wait_for(Option::is_some).await.ok()?.clone() } => reason,
            () = serve(&site.subject, &mut socket) => return,
        };
        let farewell = Message::text(json!({"type": "ended", "reason": reason}).to_string());
        let _ = timeout(FAREWELL_TIMEOUT, socket.send(farewell)).await;
    })
}

/// Until the page has gone.
async fn serve(subject: &Subject, socket: &mut WebSocket) {
    let (mut sink, stream) = socket.split();
    let (outbox, mut unsent) = mpsc::channel(QUEUE);
    let send = async {
        while let Some(message) = unsent.recv().await
            && let Ok(Ok(())) = timeout(SEND_TIMEOUT, sink.send(message)).await
        {}
    };
    let heard = stream.take_while(|message| std::future::ready(message.is_ok()));
    let heard = heard
        .filter_map(|message| std::future::ready(message.ok().and_then(|message| message.into_text().ok())));
    let show = async {
        match subject {
            Subject::Lab(lab) => lab::show(lab, heard, Outbox(outbox)).await,
            Subject::Server(client) => server::show(client, heard, Outbox(outbox)).await,
        }
    };
    tokio::select! {
        () = send => {}
        () = show => {}
    }
}
