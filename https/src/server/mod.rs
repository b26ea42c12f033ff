//! The accept loop. axum's own has no TLS, and so no client certificates, and it has no limits.
//!
//! The loop never stops accepting. Each connection reports its [`activity`], and when the [`slots`] are
//! all taken an idle one is closed. If none is idle, the newcomer is.

mod activity;
mod connection;
mod frames;
mod leftover;
mod limits;
mod observed;
mod slots;
pub(crate) mod tls;

use std::{io::ErrorKind, sync::Arc, time::Duration};

use axum::Router;
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::{
    activity::Activity,
    connection::serve_requests,
    limits::{BACKLOG, DRAIN_TIMEOUT, MAX_PLAIN_CONNECTIONS},
    slots::Slots,
    tls::PeerCertificates,
};
pub use self::{connection::ConnectionId, limits::MAX_CONNECTIONS};

/// The pause when nothing can be accepted and nothing closed. Trying again at once would spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Serves `router` over TLS until `stop`, then lets requests in progress finish.
pub async fn serve(listener: TcpListener, config: ServerConfig, router: Router, stop: CancellationToken) {
    serve_at_most(MAX_CONNECTIONS, listener, config, router, stop).await;
}

/// Like [`serve`], with another limit on open connections.
pub async fn serve_at_most(
    connections: usize,
    listener: TcpListener,
    config: ServerConfig,
    router: Router,
    stop: CancellationToken,
) {
    let acceptor = TlsAcceptor::from(Arc::new(config));
    accept(listener, Slots::new(connections), &stop, |stream, activity| {
        let handshake = acceptor.accept(stream);
        let router = router.clone();
        let stop = stop.clone();
        async move {
            let stream = tokio::select! {
                () = stop.cancelled() => return,
                () = activity.closed() => return,
                outcome = handshake => match outcome {
                    Ok(stream) => stream,
                    Err(error) => return tracing::debug!(%error, "TLS handshake failed"),
                },
            };
            let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
            // Boxed, so that a connection that never gets this far does not pay for it.
            Box::pin(serve_requests(stream, activity, PeerCertificates(chain), router, stop)).await;
        }
    })
    .await;
}

/// Like [`serve`] without TLS and for fewer connections, for probes.
pub async fn serve_plain(listener: TcpListener, router: Router, stop: CancellationToken) {
    accept(listener, Slots::new(MAX_PLAIN_CONNECTIONS), &stop, |stream, activity| {
        serve_requests(stream, activity, PeerCertificates::default(), router.clone(), stop.clone())
    })
    .await;
}

async fn accept<F>(
    listener: TcpListener,
    mut slots: Slots,
    stop: &CancellationToken,
    handle: impl Fn(TcpStream, Arc<Activity>) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    // Listening again only lengthens the queue, and the server works without that.
    let _ = socket2::SockRef::from(&listener).listen(BACKLOG);
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                if let Some(activity) = slots.take().await {
                    // This fails only on a connection that is already dead.
                    let _ = stream.set_nodelay(true);
                    connections.spawn(handle(stream, activity));
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            // Out of descriptors, most likely, which is the same as being full.
            Err(error) => {
                slots.warn(&format!("it cannot accept a connection: {error}"));
                if !slots.make_room().await {
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
    drop(listener);
    if timeout(DRAIN_TIMEOUT, connections.join_all()).await.is_err() {
        tracing::warn!("stopped with requests still in progress");
    }
}
