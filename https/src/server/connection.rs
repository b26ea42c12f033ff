//! Speaks HTTP/1.1 or HTTP/2 on one connection.

use std::{
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use axum::Router;
use hyper::{
    Request, StatusCode, Version,
    body::Incoming,
    header::{CONNECTION, HeaderValue},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{
    activity::Activity,
    leftover,
    limits::{CONNECTION_BUFFER_BYTES, IDLE_TIMEOUT, MAX_HEAD_BYTES, MAX_STREAMS, STREAM_BUFFER_BYTES},
    observed::{Answer, Socket},
    tls::PeerCertificates,
};

/// Which connection a request came on. It is among every request's extensions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ConnectionId(u64);

impl ConnectionId {
    /// One that no other connection of this process has.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

fn protocols() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // hyper's timeout for a head also runs between requests, so `Activity` keeps the two apart instead.
    builder.http1().header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES as usize);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_TIMEOUT)
        .max_header_list_size(MAX_HEAD_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_BUFFER_BYTES)
        .initial_connection_window_size(CONNECTION_BUFFER_BYTES)
        .max_send_buf_size(STREAM_BUFFER_BYTES as usize);
    builder
}

pub(super) async fn serve_requests<S>(
    stream: S,
    activity: Arc<Activity>,
    peer: PeerCertificates,
    router: Router,
    stop: CancellationToken,
) where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let id = ConnectionId::unique();
    let service = service_fn(|mut request: Request<Incoming>| {
        let begun = activity.begin(request.version());
        let router = router.clone();
        request.extensions_mut().insert(peer.clone());
        request.extensions_mut().insert(id);
        async move {
            let in_progress = begun.ok_or(io::ErrorKind::ConnectionAborted)?;
            let (head, body) = request.into_parts();
            let is_http1 = head.version < Version::HTTP_2;
            let (body, leftover) = leftover::lend(body);
            let Ok(mut response) = router.oneshot(Request::from_parts(head, body)).await;
            if is_http1 && !leftover.discard().await {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                in_progress.upgrade();
            }
            io::Result::Ok(response.map(|body| Answer::new(body, in_progress)))
        }
    });
    let builder = protocols();
    let socket = TokioIo::new(Socket::new(stream, activity.clone()));
    let mut connection = pin!(builder.serve_connection_with_upgrades(socket, service));
    let mut draining = false;
    loop {
        tokio::select! {
            biased;
            () = activity.closed() => {
                // The client is told if that takes no waiting: a newcomer may need the slot.
                connection.as_mut().graceful_shutdown();
                return tokio::select! {
                    biased;
                    _ = connection => {}
                    () = std::future::ready(()) => {}
                };
            }
            () = stop.cancelled(), if !draining => {
                draining = true;
                connection.as_mut().graceful_shutdown();
            }
            outcome = &mut connection => {
                return outcome.unwrap_or_else(|error| tracing::debug!(%error, "connection ended"));
            }
        }
    }
}
