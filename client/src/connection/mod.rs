//! A network namespace with the cables and the BMCs of a claim's machines in it. Start at [`Connection::open`].

mod bmc_host;
mod control_plane;
mod datagrams;
mod dials;
mod egress;
pub(crate) mod endpoint;
pub(crate) mod environment;
mod host;
mod host_bridge;
mod mapping;
mod metadata;
mod options;
mod ports;
mod preparation;
mod recording;
mod tunnel;

use std::{ffi::OsStr, net::SocketAddr, process::Command, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::{OptionFuture, join_all, try_join_all},
    stream::FuturesUnordered,
};
use playpen_api::{Allocation, PrivateKey};
use playpen_netlink::Namespace;

pub(crate) use self::preparation::Preparation;
use self::{
    bmc_host::BmcHost,
    control_plane::{Joined, Placement},
    egress::Egress,
    environment::{Briefing, Environment},
    host_bridge::Plug,
    ports::Ports,
    recording::Recording,
    tunnel::MachineTunnel,
};
pub use self::{
    endpoint::EndpointOverride, host_bridge::HostBridge, mapping::PortMapping, options::ConnectOptions,
};
use crate::{
    Bmc, ControlPlaneApi, Error, LabHandle, Result, Snapshots,
    answer::{Wiring, machine_names},
    snapshots::{BRIDGES_VARIABLE, list_bridges},
};

/// How long processes in the namespace have between SIGTERM and SIGKILL.
const EXIT_GRACE: Duration = Duration::from_secs(3);

/// A live tunnel to each machine of a claim, ending in a network namespace of its own that has no other way out
/// unless asked. Each of the claim's networks is a link there.
///
/// It changes nothing of the host's network, but for a port on each bridge that is named. Dropping it kills whatever runs in the namespace, and so does the
/// death of this process.
#[derive(Debug)]
pub struct Connection {
    _processes: Processes,
    namespace: Arc<Namespace>,
    tunnels: Vec<MachineTunnel>,
    allocation: Allocation,
    recordings: Vec<Recording>,
    pub(crate) briefing: Briefing,
    _environment: Environment,
    _bmc_hosts: Vec<(usize, BmcHost)>,
    plugs: Vec<Plug>,
    control_plane: Option<Joined>,
    egress: Option<Egress>,
    forwarded: Vec<SocketAddr>,
    published: Vec<SocketAddr>,
    ports: Ports,
}

/// Ends them when it is dropped, though a [`LabHandle`] may keep their namespace for longer.
#[derive(Debug)]
struct Processes(Arc<Namespace>);

impl Drop for Processes {
    fn drop(&mut self) {
        self.0.kill_processes();
    }
}

impl Connection {
    /// Connects to the machines of an answer from [`Client::alloc`](crate::Client::alloc), with the private key whose
    /// public half was in the request. If no handshake comes, the error is [`Error::Handshake`].
    pub async fn open(allocation: &Allocation, key: &PrivateKey, options: &ConnectOptions) -> Result<Self> {
        let preparation = Preparation::new(options, &machine_names(allocation)).await?;
        Self::establish(preparation, allocation, options.control_plane.as_ref(), key).await
    }

    /// The second half of connecting, for which the machines must be claimed.
    pub(crate) async fn establish(
        mut preparation: Preparation<'_>,
        allocation: &Allocation,
        control_plane: Option<&Allocation>,
        key: &PrivateKey,
    ) -> Result<Self> {
        let wiring = Wiring::of(allocation)?;
        let tunnels = preparation.start_tunnels(allocation, &wiring, key).await?;
        // The rest is done while the handshakes are under way.
        let recordings = preparation.start_recordings(&tunnels).await?;
        let mut bmc_hosts = preparation.make_bmc_hosts(&wiring).await?;
        preparation.make_networks(&wiring, &tunnels).await?;
        let placement =
            control_plane.map(|plane| Placement::find(plane, &preparation.options.endpoint, &wiring));
        let mut placement = OptionFuture::from(placement).await.transpose()?;
        if let Some(placement) = &mut placement {
            preparation.make_room_for(placement, &wiring).await?;
        }
        let Preparation {
            options,
            namespace,
            mut environment,
            mut ports,
            forwarded,
            published,
            egress,
            plugs,
            ..
        } = preparation;
        environment.write_files(allocation, placement.as_ref())?;
        for port in placement.iter().flat_map(Placement::ports) {
            ports.forward(&namespace, &port)?;
        }
        let forwarded = forwarded
            .into_iter()
            .zip(&options.forward)
            .map(|(open, port)| open.map_or_else(|| ports.forward(&namespace, port), Ok))
            .collect::<Result<_>>()?;
        try_join_all(tunnels.iter().map(MachineTunnel::handshake)).await?;
        let namespace = Arc::new(namespace);
        let joined = OptionFuture::from(placement.map(|placement| placement.join(&namespace, &wiring))).await;
        let published = published
            .into_iter()
            .map(|port| ports.publish(port, &namespace, allocation))
            .collect::<Result<_>>()?;
        for (machine, host) in &mut bmc_hosts {
            host.open(&namespace, &tunnels[*machine].access, egress.is_some(), &mut ports).await?;
        }
        let mut briefing =
            environment.briefing(&Vec::from_iter(tunnels.iter().map(|tunnel| &tunnel.access)), &wiring);
        briefing.set(BRIDGES_VARIABLE, list_bridges(wiring.networks.len(), &options.bridges));
        egress.iter().for_each(|egress| egress.name_its_server(&mut briefing));
        Ok(Self {
            _processes: Processes(Arc::clone(&namespace)),
            namespace,
            tunnels,
            allocation: allocation.clone(),
            recordings,
            briefing,
            _environment: environment,
            _bmc_hosts: bmc_hosts,
            plugs: plugs.into_values().collect(),
            control_plane: joined.transpose()?.flatten(),
            egress,
            forwarded,
            published,
            ports,
        })
    }

    /// A command that will run in the namespace, with the `PLAYPEN_…` variables that describe the machines.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.briefing.command(&self.namespace, program)
    }

    /// The BMC of the machine, or of the first of several.
    pub fn bmc(&self) -> Result<Bmc<'_>> {
        self.bmc_of(0)
    }

    /// The BMC of a machine, by its name or counting from 0.
    pub fn bmc_of(&self, machine: impl ToString) -> Result<Bmc<'_>> {
        Bmc::named(&self.allocation, &machine.to_string(), Some(&self.namespace))
    }

    /// The snapshots of all the machines.
    pub fn snapshots(&self) -> Result<Snapshots<'_>> {
        Snapshots::new(&self.allocation, Some(&self.namespace), &self.briefing)
    }

    /// `None` if it has no control plane, or one whose runner has no such API.
    pub fn control_plane(&self) -> Option<&ControlPlaneApi<'static>> {
        self.control_plane.as_ref().map(|joined| &joined.api)
    }

    /// A way to its BMCs for tasks of their own.
    pub fn handle(&self) -> LabHandle {
        LabHandle::new(&self.allocation, &self.namespace, &self.briefing)
    }

    /// The namespace, for a harness that opens sockets of its own on the machine's link.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// Where each of [`ConnectOptions::forward`] listens in the namespace, in that order.
    pub fn forwarded(&self) -> &[SocketAddr] {
        &self.forwarded
    }

    /// Where each of [`ConnectOptions::publish`] listens on this host, in that order.
    pub fn published(&self) -> &[SocketAddr] {
        &self.published
    }

    /// Resolves if a tunnel or the way out stops for good. A silent machine is not that.
    pub async fn failed(&self) -> Error {
        let mut tunnels: FuturesUnordered<_> =
            self.tunnels.iter().map(|machine| machine.tunnel.failed()).collect();
        tokio::select! {
            error = tunnels.select_next_some() => error.into(),
            Some(error) = OptionFuture::from(self.egress.as_ref().map(Egress::failed)) => error,
        }
    }

    /// Ends every process in the namespace, daemons too: with SIGTERM, and after 3 s with SIGKILL.
    ///
    /// Connections through its ports then have 3 s to finish. If frames are missing from a recording, it logs a
    /// warning.
    pub async fn close(self) {
        self.namespace.end_processes(EXIT_GRACE).await;
        tokio::join!(self.ports.close(EXIT_GRACE), join_all(self.plugs.into_iter().map(Plug::pull)));
        join_all(self.recordings.into_iter().map(Recording::finish)).await;
    }
}
