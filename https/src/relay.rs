//! Carries TCP connections from a listener to somewhere else.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpStream},
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// Bounds the connections through one port. Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
/// For each direction of each connection.
const BUFFER_BYTES: usize = 128 * 1024;
/// Bounds what is read of a client's greeting.
const HELLO_BYTES: usize = 4096;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection is silent before its ends are probed.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// How long to leave a listener that cannot accept, as when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Joins each connection to `listener` with one that `connect` makes. `target` names their far end in a warning.
///
/// After `closing` it returns as soon as no connection is left. Dropping it resets them.
pub async fn relay<F>(
    listener: TcpListener,
    target: String,
    connect: impl Fn() -> F,
    closing: CancellationToken,
) where
    F: Future<Output = io::Result<TcpStream>> + Send + 'static,
{
    let join = move |near| {
        let far = connect();
        async move { (near, far.await) }
    };
    serve(listener, target, join, closing).await;
}

/// The same for TLS, which it does not end. `choose` gives the far end by the name that the client asks for.
pub async fn relay_by_name<C>(listener: TcpListener, target: String, choose: C, closing: CancellationToken)
where
    C: Fn(Option<&str>) -> SocketAddr + Clone + Send + Sync + 'static,
{
    let join = |near: TcpStream, choose: C| async move {
        let connect = async {
            let mut hello = [0; HELLO_BYTES];
            let length = near.peek(&mut hello).await?;
            let mut acceptor = rustls::server::Acceptor::default();
            acceptor.read_tls(&mut &hello[..length])?;
            // A greeting that has not come in one piece counts as one without a name.
            let greeting = acceptor.accept().ok().flatten();
            let far = choose(
                greeting
                    .as_ref()
                    .and_then(|it| it.client_hello().server_name().map(str::to_owned))
                    .as_deref(),
            );
            TcpStream::connect(far).await
        };
        let far = connect.await;
        (near, far)
    };
    serve(listener, target, move |near| join(near, choose.clone()), closing).await;
}

/// `join` gives an accepted connection back, with its far end.
async fn serve<F>(
    listener: TcpListener,
    target: String,
    join: impl Fn(TcpStream) -> F,
    closing: CancellationToken,
) where
    F: Future<Output = (TcpStream, io::Result<TcpStream>)> + Send + 'static,
{
    let target = Arc::new(Target { name: target, has_failed: false.into() });
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((near, _)) => {
                    reset_on_close(&near, true);
                    connections.spawn(carry(join(near), Arc::clone(&target)));
                }
                Err(_) => sleep(ACCEPT_PAUSE).await,
            },
            () = closing.cancelled(), if connections.is_empty() => return,
        }
    }
}

struct Target {
    name: String,
    has_failed: AtomicBool,
}

impl Target {
    /// Only the first time, since a script that waits for a port fails to connect again and again.
    fn warn(&self, error: &io::Error) {
        if !self.has_failed.swap(true, Relaxed) {
            let warning = format!("cannot carry a connection to {}: {error}", self.name);
            // A log that nobody reads must not stop the runtime, which may also keep a lease.
            spawn_blocking(move || tracing::warn!("{warning}"));
        }
    }
}

fn reset_on_close(stream: &TcpStream, reset: bool) {
    let _ = socket2::SockRef::from(stream).set_linger(reset.then_some(Duration::ZERO));
}

/// Only a connection that both ends finished is closed in order. Any other is reset, so that a cut transfer
/// cannot pass for a whole one.
async fn carry(joining: impl Future<Output = (TcpStream, io::Result<TcpStream>)>, target: Arc<Target>) {
    let (mut near, mut far) = match timeout(CONNECT_TIMEOUT, joining).await {
        Ok((near, Ok(far))) => (near, far),
        Ok((_, Err(error))) => return target.warn(&error),
        Err(late) => return target.warn(&late.into()),
    };
    reset_on_close(&far, true);
    for stream in [&near, &far] {
        // The two ends have made their own choice about small packets.
        let _ = stream.set_nodelay(true);
        // A peer that has vanished, as a guest does when its power is cut, must not keep its place for ever.
        let _ = socket2::SockRef::from(stream)
            .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(IDLE_TIME));
    }
    if copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER_BYTES, BUFFER_BYTES).await.is_ok() {
        reset_on_close(&near, false);
        reset_on_close(&far, false);
    }
}
