//! The evidence: the diagnosis alone, or all of it as a [`playpen_api::feed`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json};
use futures::future::OptionFuture;
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use jiff::Timestamp;
use playpen_api::feed::{self, News, Piece, Request, Start};
use playpen_api::keyboard::{Input, Key};
use playpen_api::oem;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::{sleep, timeout};

use crate::machine::{Machine, Principal, Screen, Viewer};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::service::{MAX_FEEDS, Routes, Shared};

/// Bounds one request.
const MAX_REQUEST_BYTES: usize = 64 << 10;

/// How long a client may refuse what it is sent, or take to say where to start.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

/// A diagnosis may come of nothing but time passing. Each of these also sends a ping, by which either end notices that
/// the other has vanished.
const STATE_PERIOD: Duration = Duration::from_secs(1);

/// Bounds how often the screen is looked at, and how often a busy timeline is.
const MIN_PERIOD: Duration = Duration::from_millis(50);

/// How long a screen may hold up catching up, as while a snapshot is saved.
const SCREEN_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn routes(system: &str) -> Routes {
    let diagnose = async |State(service): Shared| Json(service.machine.diagnosis());
    Routes::new()
        .route(&format!("{system}{}", oem::DIAGNOSIS), get(diagnose))
        .route(&format!("{system}{}", feed::PATH), get(open))
}

async fn open(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, RedfishError> {
    // It has the other users' passwords, as a snapshot does.
    principal.must_be_holder()?;
    let upgrade = upgrade?;
    let full =
        |_| RedfishError::Unavailable(format!("the machine already has {MAX_FEEDS} pages and recorders"));
    let viewer =
        service.machine.console.view_in(Arc::clone(&service.feeds).try_acquire_owned().map_err(full)?);
    let upgrade = upgrade.max_frame_size(MAX_REQUEST_BYTES).max_message_size(MAX_REQUEST_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        let mut keys_down = BTreeSet::new();
        service.stop.run_until_cancelled(serve(&service.machine, viewer, socket, &mut keys_down)).await;
        for key in keys_down {
            let _ = service.machine.send_input(Input::KeyUp(key)).await;
        }
    }))
}

async fn receive<T: DeserializeOwned>(stream: &mut SplitStream<WebSocket>) -> Option<T> {
    loop {
        if let Message::Text(text) = stream.next().await?.ok()? {
            return serde_json::from_str(&text).ok();
        }
    }
}

async fn serve(
    machine: &Machine,
    mut viewer: Viewer,
    socket: WebSocket,
    keys_down: &mut BTreeSet<Key>,
) -> Option<()> {
    let (sink, mut stream) = socket.split();
    let start: Start = timeout(CLIENT_TIMEOUT, receive(&mut stream)).await.ok()??;
    match start.console_position {
        Some(position) => viewer.skip_to(position),
        None => viewer.skip_to_recent(),
    }
    let feed =
        Feed { machine, sink: Mutex::new(sink), last_screen: Mutex::default(), catch_up: Notify::new() };
    feed.tell(News::Clock(Timestamp::now())).await?;
    let (set_period, periods) = mpsc::channel(4);
    let listen = async {
        loop {
            match receive(&mut stream).await? {
                Request::ScreenEvery(milliseconds) => {
                    _ = set_period.try_send(Duration::from_millis(milliseconds.into()))
                }
                Request::CatchUp => feed.catch_up.notify_one(),
                Request::Serial(keys) => machine.console.send_input(keys.into()).await,
                Request::Input(input) => {
                    match input {
                        Input::KeyDown(key) => keys_down.insert(key),
                        Input::KeyUp(key) => keys_down.remove(&key),
                        _ => false,
                    };
                    // Nothing hears it while the machine is off.
                    let _ = machine.send_input(input).await;
                }
            }
        }
    };
    tokio::select! {
        end = listen => end,
        end = feed.send_screens(periods) => end,
        end = feed.send_the_rest(viewer, start) => end,
    }
}

/// Each of its calls gives `None` once the client has gone.
struct Feed<'a> {
    machine: &'a Machine,
    sink: Mutex<SplitSink<WebSocket, Message>>,
    last_screen: Mutex<Option<Arc<Screen>>>,
    catch_up: Notify,
}

/// What a client has been told.
#[derive(Default)]
struct Told {
    last_entry: u64,
    /// How many, if it wants any.
    secrets: Option<u64>,
    state: Option<feed::State>,
}

impl Feed<'_> {
    async fn send(&self, message: Message) -> Option<()> {
        timeout(CLIENT_TIMEOUT, self.sink.lock().await.send(message)).await.ok()?.ok()
    }

    async fn tell(&self, news: News) -> Option<()> {
        self.send(Message::text(serde_json::to_string(&news).ok()?)).await
    }

    async fn send_screens(&self, mut periods: mpsc::Receiver<Duration>) -> Option<()> {
        let mut period = None;
        loop {
            tokio::select! {
                new = periods.recv() => period = Some(new?.max(MIN_PERIOD)),
                Some(()) = OptionFuture::from(period.map(sleep)) => {}
            }
            self.send_screen(self.machine.latest_screen().await).await?;
        }
    }

    async fn send_screen(&self, screen: Option<Arc<Screen>>) -> Option<()> {
        let mut last = self.last_screen.lock().await;
        if let Some(screen) = screen.filter(|screen| last.as_ref() != Some(screen))
            && let Ok(png) = Arc::clone(last.insert(screen)).into_png().await
        {
            self.send(Message::binary(Piece::Screen(&png).to_bytes())).await?;
        }
        Some(())
    }

    async fn send_the_rest(&self, mut viewer: Viewer, start: Start) -> Option<()> {
        let mut told =
            Told { last_entry: start.last_entry, secrets: start.wants_secrets.then_some(0), state: None };
        let has_news = || {
            let grown = self.machine.timeline.grown();
            async {
                let has_grown = timeout(STATE_PERIOD, grown).await.is_ok();
                // The status follows an event by a moment.
                sleep(MIN_PERIOD).await;
                has_grown
            }
        };
        let mut wait = Box::pin(has_news());
        self.send_news(&mut told).await?;
        loop {
            tokio::select! {
                has_grown = &mut wait => {
                    wait = Box::pin(has_news());
                    self.send_news(&mut told).await?;
                    if !has_grown {
                        self.send(Message::Ping(Default::default())).await?;
                    }
                }
                output = viewer.next() => self.send_output(&mut told, output?).await?,
                () = self.catch_up.notified() => {
                    self.send_screen(timeout(SCREEN_TIMEOUT, self.machine.latest_screen()).await.ok().flatten()).await?;
                    self.send_news(&mut told).await?;
                    let end = self.machine.console.marks().end;
                    while viewer.position() < end {
                        self.send_output(&mut told, viewer.next().await?).await?;
                    }
                    self.tell(News::CaughtUp).await?;
                }
            }
        }
    }

    /// A secret goes before any output that may have it.
    async fn send_output(&self, told: &mut Told, (position, output): (u64, bytes::Bytes)) -> Option<()> {
        self.send_secrets(told).await?;
        self.send(Message::binary(Piece::Console(position, &output).to_bytes())).await
    }

    async fn send_secrets(&self, told: &mut Told) -> Option<()> {
        for secret in told.secrets.iter_mut().flat_map(|count| self.machine.timeline.secrets_after(count)) {
            self.tell(News::Secret(secret)).await?;
        }
        Some(())
    }

    async fn send_news(&self, told: &mut Told) -> Option<()> {
        // A snapshot brings users, long after the request that began to restore it.
        self.machine.learn_secrets();
        self.send_secrets(told).await?;
        let timeline = &self.machine.timeline;
        let end = timeline.last_id();
        while told.last_entry < end {
            let entries = timeline.after(told.last_entry);
            told.last_entry = entries.last().map_or(end, |last| last.id);
            for entry in entries {
                self.tell(News::Entry(entry)).await?;
            }
        }
        let state = self.machine.state();
        if told.state.as_ref() != Some(&state) {
            self.tell(News::State(told.state.insert(state).clone().into())).await?;
        }
        Some(())
    }
}
