//! The proxy through which the API server dials anything but etcd.
//!
//! The holder is the cluster's administrator. With a webhook, an APIService or the address of a Node or a pod, it
//! could have the API server send requests to the network that the runner is on. So this opens no connection itself. It
//! asks the holder for one, and without a holder it refuses.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use playpen_api::control_plane::{Dial, MAX_DIALS};
use playpen_api::text::one_line;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::api::Api;
use super::destination::Destination;
use super::pki::write;
use crate::error::RunnerError;

/// The file for the API server's `--egress-selector-config-file`.
pub(super) const CONFIGURATION: &str = "egress.json";

const SOCKET: &str = "egress.sock";

/// The API server repeats the status line in the error that its client gets.
const NO_HOLDER: &str =
    "403 a Playpen control plane makes no outbound connections but through a job that is connected to it";

/// Bound one request, which the API server sends at once.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: u64 = 16 << 10;

/// Longer than the holder's own.
const DIAL_TIMEOUT: Duration = Duration::from_secs(15);

/// A connection, or why there is none.
type Outcome = Result<Upgraded, String>;

/// The dials that wait for the holder.
#[derive(Default)]
pub(super) struct Dials(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    /// The newest is last.
    holders: Vec<mpsc::Sender<Dial>>,
    last_id: u64,
    replies: HashMap<u64, oneshot::Sender<Outcome>>,
}

impl Dials {
    /// All from now on are this holder's, until it drops the result, and except while a later one is there.
    pub fn take_over(&self) -> mpsc::Receiver<Dial> {
        let (holder, dials) = mpsc::channel(MAX_DIALS);
        let holders = &mut self.0.lock().holders;
        holders.retain(|earlier| !earlier.is_closed());
        holders.push(holder);
        dials
    }

    pub fn settle(&self, id: u64, outcome: Outcome) {
        // The API server may have given up.
        let _ = self.0.lock().replies.remove(&id).map(|reply| reply.send(outcome));
    }

    /// An error is a status line.
    async fn ask(&self, Destination { host, port, node }: Destination) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        {
            let Waiting { holders, last_id, replies } = &mut *self.0.lock();
            *last_id += 1;
            let dial = Dial { id: *last_id, host, port, node };
            let holder = holders.iter().rfind(|holder| !holder.is_closed());
            holder.and_then(|holder| holder.try_send(dial).ok()).ok_or(NO_HOLDER)?;
            replies.retain(|_, reply| !reply.is_closed());
            replies.insert(*last_id, reply);
        }
        match timeout(DIAL_TIMEOUT, outcome).await {
            Ok(Ok(outcome)) => {
                outcome.map_err(|reason| format!("502 from the job's namespace: {}", one_line(&reason, 300)))
            }
            _ => Err("504 the job that holds this control plane did not answer".into()),
        }
    }
}

/// Writes the configuration, and returns the proxy.
pub(super) fn serve(
    dials: Arc<Dials>,
    api: &Api,
    stop: CancellationToken,
) -> Result<impl Future<Output = ()> + use<>, RunnerError> {
    let proxy = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": SOCKET}}});
    let configuration = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            {"name": "cluster", "connection": proxy},
            {"name": "controlplane", "connection": proxy},
            {"name": "etcd", "connection": {"proxyProtocol": "Direct"}},
        ],
    });
    write(CONFIGURATION, &configuration.to_string())?;
    let listener =
        UnixListener::bind(SOCKET).map_err(RunnerError::io("open the socket of the egress proxy"))?;
    let api = api.with_patience(Duration::ZERO);
    Ok(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = stop.cancelled() => return,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_DIALS => match accepted {
                    Ok((stream, _)) => _ = connections.spawn(carry(stream, Arc::clone(&dials), api.clone())),
                    Err(_) => sleep(REQUEST_TIMEOUT).await,
                },
            }
        }
    })
}

async fn carry(stream: UnixStream, dials: Arc<Dials>, api: Api) -> Option<()> {
    let mut near = BufReader::new(stream);
    let target = timeout(REQUEST_TIMEOUT, read_request(&mut near)).await.ok()??;
    let host = target.host().trim_matches(['[', ']']);
    let port = target.port_u16()?;
    match async { dials.ask(Destination::find(&api, host, port).await?).await }.await {
        Ok(far) => {
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok()?;
            copy_bidirectional(&mut near, &mut TokioIo::new(far)).await.ok().map(drop)
        }
        Err(status) => {
            near.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").as_bytes()).await.ok()
        }
    }
}

/// Reads all of it: a socket that closes with something unread is reset, and the answer may be lost.
async fn read_request(stream: &mut BufReader<UnixStream>) -> Option<Authority> {
    let mut lines = stream.take(MAX_REQUEST_BYTES).lines();
    let first = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    first.strip_prefix("CONNECT ")?.split(' ').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_newest_holder_that_is_still_there_gets_each_dial() {
        let dials = Dials::default();
        let ask =
            async || dials.ask(Destination { host: "a".into(), port: 1, node: None }).await.unwrap_err();
        let mut holders = vec![dials.take_over(), dials.take_over()];
        while let Some(mut holder) = holders.pop() {
            let refuse = async { dials.settle(holder.recv().await.unwrap().id, Err("mine".into())) };
            assert!(tokio::join!(ask(), refuse).0.ends_with("mine"));
        }
        assert_eq!(ask().await, NO_HOLDER);
    }
}
