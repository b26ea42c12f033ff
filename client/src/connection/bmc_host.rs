//! Makes a BMC a host on one of its lab's networks.
//!
//! The BMC itself stays behind its tunnel. What stands for it here is a namespace of its own, with its MAC and its address.
//! Connections are carried between the two, and no packet is routed. So the network may use any addresses, the tunnel's
//! own too, as Podman's does.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use ipnet::IpNet;
use playpen_api::{
    Access, IpmiInfo,
    lab::{BmcInfo, NetworkInfo},
    runner::REDFISH_PORT,
};
use playpen_netlink::{Links, Namespace};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional_with_sizes},
    net::{TcpListener, TcpStream, lookup_host},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    host::{self, INTERFACE},
    ports::{Ports, dial, listen, listen_for_ipmi},
};
use crate::{Error, Result};

/// More than a BMC has at once for its drives, an update and its subscribers, so dead ones hold nothing up.
const MAX_DIALS: usize = 64;

/// A host's name and a port.
const MAX_REQUEST_BYTES: u64 = 300;

/// It stays within what provisioners wait for a call.
const DIAL_TIMEOUT: Duration = Duration::from_secs(4);

const BUFFER_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct BmcHost {
    namespace: Arc<Namespace>,
    links: Links,
    address: IpNet,
    is_external: bool,
    dialler: Option<AbortOnDropHandle<()>>,
}

impl BmcHost {
    /// Its cable ends in `port`, an interface of the namespace of `job`, which is left down.
    pub async fn new(job: &Links, port: &str, place: &BmcInfo, network: &NetworkInfo) -> Result<Self> {
        let address = place.subnet().ok_or_else(|| Error::Answer("a BMC's prefix is too long".into()))?;
        let (namespace, links) = host::create(job, port, place.mac.0, address, network).await?;
        Ok(Self {
            namespace: Arc::new(namespace),
            links,
            address,
            is_external: network.external,
            dialler: None,
        })
    }

    /// Begins to carry connections each way. With `has_egress`, the job's namespace has a way out.
    pub async fn open(
        &mut self,
        job: &Arc<Namespace>,
        access: &Access,
        has_egress: bool,
        ports: &mut Ports,
    ) -> Result<()> {
        self.links.settle(INTERFACE).await?;
        let bmc = access.wire_guard.server_address.addr();
        let holder = access.wire_guard.client_address.addr();
        for port in [443, REDFISH_PORT] {
            let (_, listener) = listen(&self.namespace, (self.address.addr(), port).into(), "for a BMC")?;
            let job = Arc::downgrade(job);
            ports.relay(listener, format!("the BMC at {}", self.address.addr()), move || {
                let job = job.clone();
                async move { dial(&job, (bmc, port).into()).await }
            });
        }
        let (_, socket) =
            listen_for_ipmi(&self.namespace, (self.address.addr(), IpmiInfo::PORT).into(), "for a BMC")?;
        ports.relay_ipmi(socket, Arc::downgrade(job), bmc.into());
        let (_, listener) = listen(job, (holder, BmcInfo::DIAL_PORT).into(), "for a BMC")?;
        let dialler = Dialler {
            own: Arc::downgrade(&self.namespace),
            job: Arc::downgrade(job),
            subnet: self.address,
            holder,
            is_external: self.is_external,
            may_look_up: self.is_external || has_egress,
        };
        self.dialler = Some(AbortOnDropHandle::new(tokio::spawn(dialler.serve(listener, bmc.into()))));
        Ok(())
    }
}

/// Makes the connections that a BMC asks for.
#[derive(Clone)]
struct Dialler {
    own: Weak<Namespace>,
    job: Weak<Namespace>,
    subnet: IpNet,
    /// The job's address in the BMC's tunnel.
    holder: Ipv4Addr,
    is_external: bool,
    /// The host's resolver is a way out, so only a lab that has one may use it.
    may_look_up: bool,
}

impl Dialler {
    async fn serve(self, listener: TcpListener, bmc: IpAddr) {
        let mut dials = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = dials.join_next() => {}
                accepted = listener.accept(), if dials.len() < MAX_DIALS => match accepted {
                    Ok((stream, from)) if from.ip() == bmc => drop(dials.spawn(self.clone().carry(stream))),
                    // A guest can reach this port too.
                    Ok(_) => {}
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    async fn carry(self, mut bmc: TcpStream) -> io::Result<()> {
        let dialled = timeout(DIAL_TIMEOUT, async {
            let mut request = String::new();
            BufReader::new(&mut bmc).take(MAX_REQUEST_BYTES).read_line(&mut request).await?;
            self.dial(self.find(&request).await?).await
        });
        let silent =
            |_| Err(io::Error::other(format!("no answer in {DIAL_TIMEOUT:?} to the BMC at {}", self.subnet)));
        match dialled.await.unwrap_or_else(silent) {
            Ok(mut server) => {
                bmc.write_all(b"\n").await?;
                let carried =
                    copy_bidirectional_with_sizes(&mut bmc, &mut server, BUFFER_BYTES, BUFFER_BYTES).await;
                // An image that has no length must not look whole.
                carried.map(drop).or_else(|_| bmc.set_zero_linger())
            }
            Err(error) => bmc.write_all(format!("{error}\n").as_bytes()).await,
        }
    }

    async fn find(&self, request: &str) -> io::Result<SocketAddr> {
        let (host, port) = request.trim_end().split_once(' ').ok_or(io::ErrorKind::InvalidInput)?;
        let port = port.parse().map_err(io::Error::other)?;
        let address = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => SocketAddr::new(address, port),
            Err(_) if self.may_look_up => {
                let is_other_family = |found: &SocketAddr| found.is_ipv4() != self.subnet.addr().is_ipv4();
                lookup_host((host, port)).await?.min_by_key(is_other_family).ok_or(io::ErrorKind::NotFound)?
            }
            Err(_) => {
                return Err(io::Error::other("a BMC on this network has no name server; give an address"));
            }
        };
        let ip = address.ip().to_canonical();
        match ip.is_loopback() || ip.is_unspecified() || ip == self.subnet.addr() {
            true => Err(io::Error::other(format!("{ip} is the BMC itself"))),
            false => Ok((ip, port).into()),
        }
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let is_on_network = self.is_external || self.subnet.contains(&address.ip());
        // `playpen media insert` serves a file there. On Podman's network, the first container has that address too.
        if address.ip() == self.holder || !is_on_network {
            let dialled = dial(&self.job, address).await;
            if dialled.is_ok() || !is_on_network {
                return dialled;
            }
        }
        dial(&self.own, address).await
    }
}
