//! What is really so: the stored objects, the nodes and the runners.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use playpen_api::{Access, PrivateKey, PublicKey};
use playpen_protocol::Bind;
use serde_json::json;

use super::{
    watches::Log,
    world::{State, World, short},
};
use crate::{
    backend::{Change, Fault, Outcome},
    local::ledger::{Ledger, Record},
    model::{Claim, Declaration, Face, Node, Pinned, Pod, PodState},
};

pub const NODES: [&str; 2] = ["node-a", "node-b"];

/// Valid public keys, made once because that is slow.
pub static PUBLIC_KEYS: LazyLock<[PublicKey; 3]> = LazyLock::new(|| {
    ["A", "B", "C"].map(|digit| format!("{}A", digit.repeat(42)).parse::<PrivateKey>().unwrap().public_key())
});

static ACCESS: LazyLock<Access> = LazyLock::new(|| {
    let (ip, net) = ("10.88.0.1", "10.88.0.1/24");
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
    pub ledger: Ledger,
    pub nodes: BTreeMap<String, Node>,
    /// Nodes whose runners do not answer, whatever the nodes report.
    pub cut_off: BTreeSet<String>,
    /// Host ports that another program holds on every node.
    pub held_ports: BTreeSet<u16>,
    /// Whether every runner has drawn the same MAC address.
    pub shares_macs: bool,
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
        let claim = self.ledger.claims.get(&pod.owner.as_ref()?.name)?;
        (pod.belongs_to(claim) && claim.holds(pod)).then_some(claim)
    }

    /// A runner goes on answering while its pod terminates.
    fn reach_runner(&self, name: &str) -> Outcome<()> {
        let answers = self.ledger.pods.get(name).is_some_and(|pod| {
            !matches!(pod.state, PodState::Failed(_))
                && pod.node.as_ref().is_some_and(|node| !self.cut_off.contains(node))
        });
        if answers { Ok(()) } else { Err(Fault::Failed("no route to host".into())) }
    }

    pub fn identify(&self, pod: &str) -> Outcome<Pinned> {
        self.reach_runner(pod)
            .map(|()| Pinned { face: Face::Machine(PUBLIC_KEYS[2]), certificate: String::new() })
    }

    /// The answer's user name is the pod's, so that a client can tell whose credentials it has.
    pub fn bind_runner(&mut self, pod: &str, bind: &Bind) -> Outcome<Access> {
        self.reach_runner(pod)?;
        if self.runners.entry(pod.to_owned()).or_insert_with(|| bind.clone()) != bind {
            return Err(Fault::Failed("it belongs to another claim".into()));
        }
        let mut access = ACCESS.clone();
        access.redfish.username = pod.to_owned();
        let place = if self.shares_macs { 0 } else { bind.member_index };
        access.network.guest_mac = format!("02:00:00:00:00:{place:02x}").parse().unwrap();
        Ok(access)
    }
}

impl State {
    /// Passes the ledger's changes on to the kubelets and the watches.
    pub fn publish(&mut self, world: &World) {
        while !self.cluster.ledger.records.is_empty() {
            match self.cluster.ledger.records.remove(0) {
                Record::Pod(change) => {
                    self.note(format_args!("    {}", Shown(&change)));
                    self.tend(&change, world);
                    self.cluster.pod_log.push(change);
                }
                Record::Claim(change) => {
                    self.note(format_args!("    {}", Shown(&change)));
                    self.cluster.claim_log.push(change);
                }
                Record::Pool(change) => self.cluster.pool_log.push(*change),
                Record::Jobs(_) => {}
            }
        }
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let node = self.cluster.nodes.get_mut(name).unwrap();
        edit(node);
        let node = node.clone();
        self.note(format_args!("    {node:?}"));
        self.audit.node_changed(&node);
        self.cluster.node_log.push(Change::Applied(node));
        self.place_waiting_pods();
    }
}

/// A change as one line of a trace.
struct Shown<'a, T>(&'a Change<T>);

impl std::fmt::Display for Shown<'_, Pod> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Change::Applied(pod) | Change::Deleted(pod)) = self.0 else { return Ok(()) };
        write!(f, "pod {} v{} ", short(&pod.meta.name), pod.meta.version)?;
        if matches!(self.0, Change::Deleted(_)) {
            return write!(f, "is gone");
        }
        let (node, port) = (pod.node.as_deref().unwrap_or("no node"), pod.host_port.unwrap_or_default());
        let pinned = if pod.pinned.is_some() { ", pinned" } else { "" };
        write!(f, "is {:?} at {node}:{port}{pinned}", pod.state)?;
        pod.owner.iter().try_for_each(|owner| write!(f, ", names {}", owner.uid))
    }
}

impl std::fmt::Display for Shown<'_, Claim> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Change::Applied(claim) | Change::Deleted(claim)) = self.0 else { return Ok(()) };
        write!(f, "claim {} ({}) v{} ", short(&claim.meta.name), claim.meta.uid, claim.meta.version)?;
        if matches!(self.0, Change::Deleted(_)) {
            return write!(f, "is gone");
        }
        write!(f, "is {:?}", claim.status.phase)?;
        claim.status.members.iter().try_for_each(|member| write!(f, ", names {}", short(&member.pod_name)))
    }
}
