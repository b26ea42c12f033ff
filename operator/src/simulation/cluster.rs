//! What is really so: the stored objects, the nodes and the runners.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use playpen_api::{Access, PrivateKey, PublicKey, lab::HardwareInfo};
use playpen_protocol::{Bind, Bound};
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    backend::{BackendError, BackendResult},
    local::memory_store::MemoryStore,
    model::{Change, Claim, Declaration, Node, Pinned, Pod, PodState, PublicIdentity},
};

pub const NODES: [&str; 2] = ["node-a", "node-b"];

/// Valid public keys, made once because that is slow.
pub static PUBLIC_KEYS: LazyLock<[PublicKey; 3]> = LazyLock::new(|| {
    ["A", "B", "C"].map(|digit| format!("{}A", digit.repeat(42)).parse::<PrivateKey>().unwrap().public_key())
});

static ACCESS: LazyLock<Access> = LazyLock::new(|| {
    let ip = "10.88.0.1";
    let net = "10.88.0.1/24";
    let access = json!({
        "wireGuard": {
            "interface": "", "serverPublicKey": PUBLIC_KEYS[2], "serverAddress": net, "clientAddress": net,
            "listenPort": 1,
        },
        "vxlan": {"interface": "", "vni": 1, "udpPort": 1, "serverAddress": ip, "clientAddress": ip},
        "network": {"guestMAC": "02:00:00:00:00:01", "guestIPv4": ip, "subnetMask": ip, "gatewayIPv4": ip},
        "redfish": {
            "url": "", "username": "", "password": "", "certPEM": "", "deviceID": "", "systemURL": "",
            "serialConsoleStreamURI": "",
        },
    });
    serde_json::from_value(access).unwrap()
});

#[derive(Default)]
pub struct Cluster {
    pub objects: MemoryStore,
    pub nodes: BTreeMap<String, Node>,
    /// Nodes whose runners do not answer, whatever the nodes report.
    pub cut_off: BTreeSet<String>,
    /// Host ports that another program holds on every node.
    pub held_ports: BTreeSet<u16>,
    /// Whether every runner has drawn the same MAC address.
    pub shares_macs: bool,
    /// Whether they pass over the machine that they are asked for.
    pub runners_are_old: bool,
    /// Pods that a kubelet is stopping.
    pub stopping: BTreeSet<String>,
    pub pod_log: Log<Pod>,
    pub claim_log: Log<Claim>,
    pub node_log: Log<Node>,
    pub pool_log: Log<Declaration>,
    /// What each pod's runner has accepted.
    runners: BTreeMap<String, Bind>,
    uids: usize,
}

impl Cluster {
    pub fn new() -> Self {
        let node = |name: &str| Node { name: name.into(), address: Some(name.into()), ..Node::default() };
        Self { nodes: NODES.map(|name| (name.to_owned(), node(name))).into(), ..Self::default() }
    }

    pub fn new_uid(&mut self) -> String {
        self.uids += 1;
        format!("u{}", self.uids)
    }

    pub fn is_up(&self, node: &str) -> bool {
        self.nodes[node].down_since.is_none() && !self.cut_off.contains(node)
    }

    pub fn takes_pods(&self, node: &str) -> bool {
        self.is_up(node) && !self.nodes[node].is_cordoned
    }

    /// The claim that the pod names, if that still holds it.
    pub fn holder(&self, pod: &Pod) -> Option<&Claim> {
        let claim = self.objects.claims.get(&pod.owner.as_ref()?.name)?;
        (claim.owns(pod) && claim.holds(pod)).then_some(claim)
    }

    /// A runner goes on answering while its pod terminates.
    fn reach_runner(&self, name: &str) -> BackendResult<()> {
        let answers = self.objects.pods.get(name).is_some_and(|pod| {
            !matches!(pod.state, PodState::Failed(_))
                && pod.node.as_ref().is_some_and(|node| !self.cut_off.contains(node))
        });
        if answers { Ok(()) } else { Err(BackendError::Failed("no route to host".into())) }
    }

    pub fn identify(&self, pod: &str) -> BackendResult<Pinned> {
        self.reach_runner(pod).map(|()| Pinned {
            identity: PublicIdentity::Machine(PUBLIC_KEYS[2]),
            certificate: String::new(),
        })
    }

    /// The answer's user name is the pod's, so that a client can tell whose credentials it has.
    pub fn bind_runner(&mut self, pod: &str, bind: &Bind) -> BackendResult<Bound> {
        self.reach_runner(pod)?;
        if self.runners.entry(pod.to_owned()).or_insert_with(|| bind.clone()) != bind {
            return Err(BackendError::Failed("it belongs to another claim".into()));
        }
        let mut access = ACCESS.clone();
        access.redfish.username = pod.to_owned();
        let place = if self.shares_macs { 0 } else { bind.member_index };
        access.network.guest_mac = format!("02:00:00:00:00:{place:02x}").parse().unwrap();
        let hardware = bind.order.as_ref().filter(|_| !self.runners_are_old).map(|order| {
            let mut hardware = HardwareInfo::default();
            hardware.name.clone_from(&order.machine.name);
            hardware
        });
        Ok(Bound { access, hardware, networks: Vec::new() })
    }
}

/// Every change to objects of one kind, in order.
pub struct Log<T> {
    pub changes: Vec<Change<T>>,
    pub grown: Arc<Notify>,
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self { changes: Vec::new(), grown: Arc::default() }
    }
}

impl<T> Log<T> {
    pub fn push(&mut self, change: Change<T>) {
        self.changes.push(change);
        self.grown.notify_waiters();
    }
}

/// What becomes of a pod once it has a node.
#[derive(Debug, Clone)]
pub enum Start {
    Ready,
    Ends(&'static str),
    Hangs(&'static str),
}
