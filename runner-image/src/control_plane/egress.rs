//! Keeps the API server from dialling anything but etcd.
//!
//! The holder is the cluster's administrator. With a webhook, an APIService or the address of a Node or a pod, it
//! could have the API server send requests to the network that the runner is on. So all of those go to a proxy, and
//! this is that proxy.

use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::pki::write;
use crate::error::RunnerError;

/// The file for the API server's `--egress-selector-config-file`.
pub(super) const CONFIGURATION: &str = "egress.json";

const SOCKET: &str = "egress.sock";

/// The API server repeats the status line in the error that the holder gets.
const FORBIDDEN: &str =
    "HTTP/1.1 403 a Playpen control plane makes no outbound connections\r\nContent-Length: 0\r\n\r\n";

/// Bound one request, which the API server sends at once.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REQUEST_BYTES: u64 = 16 << 10;

/// Writes the configuration, and returns the proxy.
pub(super) fn refuse_all(stop: CancellationToken) -> Result<impl Future<Output = ()>, RunnerError> {
    let refused = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": SOCKET}}});
    let configuration = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            {"name": "cluster", "connection": refused},
            {"name": "controlplane", "connection": refused},
            {"name": "etcd", "connection": {"proxyProtocol": "Direct"}},
        ],
    });
    write(CONFIGURATION, &configuration.to_string())?;
    let listener =
        UnixListener::bind(SOCKET).map_err(RunnerError::io("open the socket of the egress guard"))?;
    Ok(async move {
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => _ = timeout(REQUEST_TIMEOUT, refuse(stream)).await,
                Err(_) => sleep(REQUEST_TIMEOUT).await,
            }
        }
    })
}

/// Reads the request first: a socket that closes with something unread is reset, and the answer may be lost.
async fn refuse(mut stream: UnixStream) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    stream.write_all(FORBIDDEN.as_bytes()).await
}
