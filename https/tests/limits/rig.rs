//! A server whose answers the test controls, and clients for it.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    routing::get,
};
use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use playpen_https::{ClientAuth, Connector, Credentials, serve_at_most, server_config};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinHandle,
    time::timeout,
};
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Bounds every wait. It is far below the idle timeout, so that cannot be what ends one.
const DEADLINE: Duration = Duration::from_secs(25);

/// More than the kernel's buffers take.
pub const LARGE_BYTES: usize = 32 << 20;

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> Outcome<T> {
    timeout(DEADLINE, future).await.map_err(|_| format!("gave up waiting for {what}").into())
}

/// Waits until the server closes the connection.
pub async fn closed(mut stream: impl AsyncRead + Unpin) -> Outcome {
    soon("the server to close", async { while let Ok(1..) = stream.read(&mut [0; 4096]).await {} }).await
}

/// Moves the clock on, for the server too.
pub async fn let_pass(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[derive(Default)]
struct Gate {
    held: watch::Sender<usize>,
    open: CancellationToken,
}

async fn hold(State(gate): State<Arc<Gate>>) -> &'static str {
    gate.held.send_modify(|held| *held += 1);
    gate.open.cancelled().await;
    "done"
}

async fn stream(gate: State<Arc<Gate>>) -> Body {
    Body::from_stream(futures::stream::once(async { io::Result::Ok(hold(gate).await) }))
}

async fn echo(request: Request) -> StatusCode {
    tokio::spawn(async move {
        let (mut input, mut output) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await?));
        Outcome::Ok(tokio::io::copy(&mut input, &mut output).await?)
    });
    StatusCode::SWITCHING_PROTOCOLS
}

pub struct TestServer {
    address: SocketAddr,
    connector: Connector,
    gate: Arc<Gate>,
    pub stop: CancellationToken,
}

impl TestServer {
    pub async fn start(connections: usize) -> Outcome<Self> {
        let credentials = Credentials::self_signed("server", &["127.0.0.1".into()])?;
        let connector = Connector::pinned(credentials.certificate_pem(), None)?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let gate = Arc::<Gate>::default();
        let stop = CancellationToken::new();
        let router = Router::new()
            .route("/", get("ok"))
            .route("/large", get(async || vec![0; LARGE_BYTES]))
            .route("/hold", get(hold))
            .route("/stream", get(stream))
            .route("/echo", get(echo))
            .with_state(gate.clone());
        let config = server_config(move || credentials.clone(), ClientAuth::None)?;
        tokio::spawn(serve_at_most(connections, listener, config, router, stop.clone()));
        Ok(Self { address, connector, gate, stop })
    }

    /// Waits until this many requests for `/hold` and `/stream` have arrived.
    pub async fn holds(&self, count: usize) -> Outcome {
        soon("held requests", self.gate.held.subscribe().wait_for(|held| *held >= count)).await??;
        Ok(())
    }

    /// Lets their answers finish.
    pub fn release(&self) {
        self.gate.open.cancel();
    }

    pub async fn tcp(&self) -> Outcome<TcpStream> {
        Ok(soon("a connection", TcpStream::connect(self.address)).await??)
    }

    pub async fn tls(&self) -> Outcome<TlsStream<TcpStream>> {
        Ok(soon("a handshake", self.connector.connect(self.tcp().await?)).await??)
    }

    /// Whether a newcomer is closed, as against served or left waiting.
    pub async fn is_refusing(&self) -> Outcome<bool> {
        Ok(soon("a verdict", self.connector.connect(self.tcp().await?)).await?.is_err())
    }

    pub async fn client(&self, protocol: Protocol) -> Outcome<Client> {
        let stream = TokioIo::new(self.tls().await?);
        Ok(match protocol {
            Protocol::Http1 => {
                let (sender, connection) = http1::handshake(stream).await?;
                Client { sender: Sender::Http1(sender), task: tokio::spawn(connection.with_upgrades()) }
            }
            Protocol::Http2 => {
                let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
                Client { sender: Sender::Http2(sender), task: tokio::spawn(connection) }
            }
        })
    }

    /// A client that has had one answer.
    pub async fn kept_alive(&self, protocol: Protocol) -> Outcome<Client> {
        let mut client = self.client(protocol).await?;
        assert_eq!(text(client.get("/").await?).await?, "ok");
        Ok(client)
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Protocol {
    Http1,
    Http2,
}

pub const PROTOCOLS: [Protocol; 2] = [Protocol::Http1, Protocol::Http2];

enum Sender {
    Http1(http1::SendRequest<Empty<Bytes>>),
    Http2(http2::SendRequest<Empty<Bytes>>),
}

/// An answer that is on its way.
pub type Pending = JoinHandle<hyper::Result<Response<Incoming>>>;

/// One connection.
pub struct Client {
    sender: Sender,
    task: JoinHandle<hyper::Result<()>>,
}

impl Client {
    pub async fn get(&mut self, path: &str) -> Outcome<Pending> {
        self.send(Request::get(format!("https://server{path}"))).await
    }

    pub async fn send(&mut self, request: http::request::Builder) -> Outcome<Pending> {
        let request = request.body(Empty::new())?;
        Ok(match &mut self.sender {
            Sender::Http1(sender) => {
                soon("the connection", sender.ready()).await??;
                tokio::spawn(sender.send_request(request))
            }
            Sender::Http2(sender) => tokio::spawn(sender.send_request(request)),
        })
    }

    /// Waits until the server closes the connection.
    pub async fn closed(self) -> Outcome {
        let Self { sender: _kept_open, task } = self;
        soon("the server to close", task).await.map(drop)
    }
}

pub async fn head(answer: Pending) -> Outcome<Response<Incoming>> {
    Ok(soon("an answer", answer).await???)
}

pub async fn body(answer: Response<Incoming>) -> Outcome<Bytes> {
    Ok(soon("a body", answer.into_body().collect()).await??.to_bytes())
}

pub async fn text(answer: Pending) -> Outcome<Bytes> {
    body(head(answer).await?).await
}
