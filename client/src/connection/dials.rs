//! Makes the connections that a control plane's API server asks for, from the job's namespace.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{SinkExt, StreamExt};
use ipnet::IpNet;
use playpen_api::control_plane::{DIALS, Dial, MAX_DIALS, Refusal};
use playpen_netlink::Namespace;
use serde_json::json;
use tokio::{
    io::copy_bidirectional,
    net::TcpStream,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_tungstenite::tungstenite::Message;

use super::ports::{dial, dial_loopback};
use crate::{ControlPlaneApi, bmc::Socket};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The runner sends something every 5 s.
const SILENCE: Duration = Duration::from_secs(15);

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What stands for a control plane on a host's bridge, where the job has no address.
pub(super) struct BridgeHost {
    pub namespace: Arc<Namespace>,
    pub subnet: IpNet,
}

pub(super) struct Dialler {
    pub api: ControlPlaneApi<'static>,
    /// Weak, since dropping it is what ends its processes.
    pub namespace: Weak<Namespace>,
    pub host: Option<BridgeHost>,
    /// The namespace has no DNS, so these and `localhost` are all the names there are.
    pub machines: BTreeMap<String, IpAddr>,
}

impl Dialler {
    /// Runs for ever, beginning with a socket that is open. The connections outlast a break of that.
    pub async fn run(self, first: Socket) {
        let dialler = Arc::new(self);
        let mut connections = JoinSet::new();
        let mut socket = Ok(first);
        loop {
            if let Ok(socket) = socket {
                dialler.serve(socket, &mut connections).await;
            }
            sleep(RETRY_PAUSE).await;
            socket = dialler.api.open_socket(DIALS).await;
        }
    }

    async fn serve(
        self: &Arc<Self>,
        mut socket: Socket,
        connections: &mut JoinSet<Option<Refusal>>,
    ) -> Option<()> {
        let mut deadline = Instant::now() + SILENCE;
        loop {
            tokio::select! {
                () = sleep_until(deadline) => return None,
                Some(Ok(refusal)) = connections.join_next() => if let Some(refusal) = refusal {
                    socket.send(Message::text(json!(refusal).to_string())).await.ok()?;
                },
                message = socket.next() => {
                    deadline = Instant::now() + SILENCE;
                    // Some of those that the runner has closed may not have ended here yet.
                    if let Message::Text(text) = message?.ok()? && connections.len() < 2 * MAX_DIALS {
                        connections.spawn(Arc::clone(self).carry(serde_json::from_str(&text).ok()?));
                    }
                }
            }
        }
    }

    async fn carry(self: Arc<Self>, wanted: Dial) -> Option<Refusal> {
        let connect = async {
            let far = self.reach(&wanted).await?;
            let near = self.api.connection_for(wanted.id).await.map_err(|error| error.to_string())?;
            Ok((near, far))
        };
        match timeout(DIAL_TIMEOUT, connect)
            .await
            .unwrap_or_else(|_| Err(format!("no answer in {DIAL_TIMEOUT:?}")))
        {
            Ok((mut near, mut far)) => {
                let _ = far.set_nodelay(true);
                // A guest that is rewound or loses its power closes nothing.
                let _ = rustix::net::sockopt::set_socket_keepalive(&far, true);
                let _ = rustix::net::sockopt::set_tcp_keepidle(&far, SILENCE);
                copy_bidirectional(&mut near, &mut far).await.ok().and(None)
            }
            Err(reason) => Some(Refusal { id: wanted.id, reason }),
        }
    }

    async fn reach(&self, Dial { host, port, node, .. }: &Dial) -> Result<TcpStream, String> {
        let outcome = match host.parse().ok().or(self.machines.get(host).copied()) {
            Some(address) => {
                let bridge = self.host.as_ref().filter(|host| host.subnet.contains(&node.unwrap_or(address)));
                let from =
                    bridge.map_or_else(|| self.namespace.clone(), |host| Arc::downgrade(&host.namespace));
                if let (Some(node), Some(namespace)) = (node, from.upgrade()) {
                    let route = async { namespace.links()?.route_through(address, *node).await };
                    route.await.map_err(|error| error.to_string())?;
                }
                dial(&from, (address, *port).into()).await
            }
            None if host == "localhost" => dial_loopback(&self.namespace, *port).await,
            None => {
                return Err(
                    "it has no DNS; use an IP address, localhost, a machine's name or a Service".into()
                );
            }
        };
        outcome.map_err(|error| error.to_string())
    }
}
