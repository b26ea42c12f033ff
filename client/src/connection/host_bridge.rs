//! Plugs a network into a bridge of the host.
//!
//! The plug is a veth pair with its far end in the namespace, so the kernel removes it with that, however we end.

use std::{
    fs,
    io::ErrorKind,
    net::IpAddr,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    time::Duration,
};

use etherparse::PacketBuilder;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use playpen_netlink::{Bridge, Device, End, Links, Namespace};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, Result};

/// Whether bridged IPv4 packets pass the host's firewall.
const IS_FILTERED: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

/// A bridge forwards a frame while it is being written, so this is ample.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

/// How soon a port is put back on a bridge that has been made again.
const WATCH_PERIOD: Duration = Duration::from_secs(1);

/// A bridge of this host that a network can be plugged into.
#[derive(Debug, Clone)]
pub struct HostBridge {
    name: String,
    pub(crate) settings: Bridge,
}

/// A port of ours on such a bridge.
#[derive(Debug)]
pub(super) struct Plug {
    /// The name of its end in the namespace.
    pub inner_end: String,
    outer_end: String,
    bridge: String,
    probes_gone: Shared<BoxFuture<'static, ()>>,
    reservations: Vec<UnixDatagram>,
    _watch: AbortOnDropHandle<()>,
}

/// A name and a MAC for a port. A bridge takes the lowest MAC of its ports, so ours is high.
fn draw_port() -> (String, [u8; 6]) {
    let [a, b, c, d] = rand::random();
    (format!("playpen{}", hex::encode([a, b, c, d])), [0xfe, 0xff, a, b, c, d])
}

fn are_filtered() -> bool {
    fs::read_to_string(IS_FILTERED).is_ok_and(|setting| setting.trim() == "1")
}

impl HostBridge {
    /// Fails unless it is there and up.
    pub async fn find(name: &str) -> Result<Self> {
        let problem = match Namespace::current().links()?.bridge(name).await? {
            Some(settings) if settings.is_up => return Ok(Self { name: name.into(), settings }),
            Some(_) => format!("the bridge {name} is down: run `ip link set {name} up`"),
            None => format!(
                "this host has no bridge {name}; `ip link show type bridge` lists them. Podman makes a network's \
                 bridge only when a container starts on it"
            ),
        };
        Err(Error::Option(problem))
    }

    /// The firewall rule by which the ports of a bridge reach each other.
    pub fn rule(name: &str) -> String {
        format!("iptables -I FORWARD -i {name} -o {name} -j ACCEPT")
    }

    /// Whether the host's firewall sees what its bridges forward, and drops what no rule lets pass. Only root can tell.
    pub async fn may_be_dropped() -> bool {
        let mut list = tokio::process::Command::new("iptables");
        list.args(["--wait", "2", "--list-rules", "FORWARD"]);
        are_filtered() && list.output().await.is_ok_and(|rules| rules.stdout.starts_with(b"-P FORWARD DROP"))
    }

    /// Fails if we may not add a port, or if the host's firewall would drop a machine's DHCP request.
    ///
    /// Rules come in too many forms to read, so it sends an empty request from one passing port to another.
    pub async fn check(&self) -> Result<()> {
        self.probe().await.map(drop)
    }

    /// What to tell the user if the firewall may be in the way, and [`check`](Self::check) cannot find out.
    pub async fn doubt(&self) -> Option<String> {
        (self.settings.has_spanning_tree && Self::may_be_dropped().await).then(|| {
            format!(
                "{} has a spanning tree and so cannot be tried, and br_netfilter sends its frames through the FORWARD chain, \
                 whose policy is DROP. Unless a rule lets them pass already, run `sudo {}`",
                self.name,
                Self::rule(&self.name)
            )
        })
    }

    /// Returns the ports that it has made.
    async fn probe(&self) -> Result<Vec<Device>> {
        let links = Namespace::current().links()?;
        // It is up already, so this asks for the right and changes nothing.
        links.set_up(&self.name).await.map_err(|error| self.explain(error))?;
        if !are_filtered() || self.settings.has_spanning_tree {
            return Ok(Vec::new());
        }
        let sender = self.add_tap(&links).await?;
        let receiver = self.add_tap(&links).await?;
        if passes_dhcp(&sender, &receiver).await.map_err(Error::system("try the bridge"))? {
            return Ok(vec![sender, receiver]);
        }
        Err(Error::Option(format!(
            "this host's firewall drops what the bridge {} forwards, as br_netfilter sends that through the FORWARD \
             chain: run `sudo {}`",
            self.name,
            Self::rule(&self.name)
        )))
    }

    async fn add_tap(&self, links: &Links) -> Result<Device> {
        let (name, mac) = draw_port();
        let tap = Namespace::current().open_plain_tap(&name)?;
        links.set_mac(&name, mac).await?;
        links.set_mtu(&name, self.settings.mtu).await?;
        links.join(&name, &self.name).await?;
        Ok(tap)
    }

    /// `inner_end` is left down.
    pub(super) async fn plug(&self, namespace: &Namespace, inner_end: String) -> Result<Plug> {
        let probes = self.probe().await?;
        self.doubt().await.inspect(|doubt| tracing::warn!("{doubt}"));
        let links = Namespace::current().links()?;
        let (outer_end, mac) = draw_port();
        let outer = End { name: &outer_end, mac: Some(mac) };
        links.add_veth(outer, End { name: &inner_end, mac: None }, namespace, self.settings.mtu).await?;
        links.join(&outer_end, &self.name).await?;
        // The kernel takes tens of milliseconds over each, which the claim need not wait for.
        let removals = probes.into_iter().map(|tap| spawn_blocking(|| drop(tap)));
        Ok(Plug {
            _watch: AbortOnDropHandle::new(tokio::spawn(self.clone().keep_joined(links, outer_end.clone()))),
            inner_end,
            outer_end,
            bridge: self.name.clone(),
            probes_gone: join_all(removals).map(drop).boxed().shared(),
            reservations: Vec::new(),
        })
    }

    /// Podman and Compose remove a bridge with its last container, and make it again for the next.
    async fn keep_joined(mut self, links: Links, port: String) {
        loop {
            sleep(WATCH_PERIOD).await;
            if let Ok(Some(now)) = links.bridge(&self.name).await
                && now.index != self.settings.index
                && links.join(&port, &self.name).await.is_ok()
            {
                self.settings = now;
            }
        }
    }

    fn explain(&self, error: playpen_netlink::Error) -> Error {
        if !error.is_any_of(&[rustix::io::Errno::PERM.raw_os_error()]) {
            return error.into();
        }
        Error::Option(format!(
            "adding a port to the bridge {} needs CAP_NET_ADMIN, also to reconnect: run every command for this lab \
             with sudo, or `playpen up` with that capability, as in a container with `--cap-add NET_ADMIN --network host`",
            self.name
        ))
    }
}

impl Plug {
    /// Fails if another lab on this bridge has a BMC at that address, whose machine its provisioner might then wipe.
    ///
    /// The name of an abstract socket is the host's network's own, and goes with the process that has it.
    pub fn reserve(&mut self, address: IpAddr) -> Result<()> {
        let name = SocketAddr::from_abstract_name(format!("playpen/{}/{address}", self.bridge));
        match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Err(Error::Option(format!(
                "another lab has a BMC or a control plane at {address} on the bridge {}; choose another with bmc.address or \
                 controlPlane.address",
                self.bridge
            ))),
            socket => {
                self.reservations.push(socket.map_err(Error::system("reserve a BMC's address"))?);
                Ok(())
            }
        }
    }

    /// Has the bridge forward through it now, and not within the next second. Both its ends must be up.
    pub async fn settle(&self) -> Result<()> {
        self.probes_gone.clone().await;
        Ok(Namespace::current().links()?.settle(&self.outer_end).await?)
    }

    /// The kernel would do it too, but only a moment after the namespace has gone.
    pub async fn pull(self) {
        if let Ok(links) = Namespace::current().links() {
            let _ = links.delete(&self.outer_end).await;
        }
    }
}

/// The request is addressed to the receiver, which the bridge has heard first, so no other port gets it.
async fn passes_dhcp(sender: &Device, receiver: &Device) -> std::io::Result<bool> {
    let [from, to] = [draw_port().1, draw_port().1];
    let mut request = Vec::new();
    let headers = PacketBuilder::ethernet2(from, to).ipv4([0; 4], [255; 4], 1).udp(68, 67);
    headers.write(&mut request, &[]).map_err(std::io::Error::other)?;
    let for_experiments = [0x88, 0xb5];
    receiver.write(&[&to[..], &to, &for_experiments].concat())?;
    sender.write(&request)?;

    let hear = async {
        let mut addresses = [0; 12];
        while addresses[6..] != from {
            match receiver.read(&mut addresses) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(PROBE_TIMEOUT / 50).await,
                outcome => drop(outcome?),
            }
        }
        Ok(true)
    };
    timeout(PROBE_TIMEOUT, hear).await.unwrap_or(Ok(false))
}
