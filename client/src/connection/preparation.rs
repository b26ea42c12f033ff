//! Makes a [`Connection`] in two steps, so that what is wrong with this host shows before a machine is claimed.

use std::{net::SocketAddr, sync::Arc};

use futures::future::try_join_all;
use ipnet::Ipv4Net;
use playpen_api::{Access, Allocation, GuestNetwork, PrivateKey};
use playpen_netlink::{Links, Namespace};

use super::{
    ConnectOptions, Connection,
    cable::{Cable, Names, Recording},
    control_plane,
    egress::Egress,
    environment::Environment,
    ports::{Ports, Published},
};
use crate::{Error, Result};

/// All of a connection that does not depend on the machine.
pub(crate) struct Preparation<'a> {
    options: &'a ConnectOptions,
    namespace: Namespace,
    links: Links,
    environment: Environment,
    ports: Ports,
    /// `None` for those that name an address, which may not be there yet.
    forwarded: Vec<Option<SocketAddr>>,
    published: Vec<Published>,
    egress: Option<Egress>,
    /// The first machine's.
    recording: Option<Recording>,
}

impl<'a> Preparation<'a> {
    pub async fn new(options: &'a ConnectOptions) -> Result<Self> {
        options.checked_mtu()?;
        options.endpoint.check().await?;
        playpen_netlink::check_tun()?;
        let published = options.publish.iter().map(Published::open).collect::<Result<_>>()?;
        let namespace = Namespace::create()?.swept()?;
        let links = namespace.links()?;
        links.set_up("lo").await?;
        let mut ports = Ports::default();
        let early = options
            .forward
            .iter()
            .map(|port| port.address.is_none().then(|| ports.forward(&namespace, port)));
        let forwarded = early.map(Option::transpose).collect::<Result<_>>()?;

        let environment = Environment::new()?;
        let egress = if options.egress {
            Some(Egress::start(&namespace, &links, environment.folder()).await?)
        } else {
            None
        };
        let recording = match &options.pcap {
            Some(path) => Some(Recording::open(path, 0).await?),
            None => None,
        };
        Ok(Self { options, namespace, links, environment, ports, forwarded, published, egress, recording })
    }

    pub async fn connect(
        mut self,
        allocation: &Allocation,
        control_plane: Option<&Allocation>,
        key: &PrivateKey,
    ) -> Result<Connection> {
        let first = machine_of(allocation)?;
        let cables = self.plug_cables(allocation, key).await?;
        // The rest is done while the handshakes are under way.
        self.make_segment(first, &cables).await?;
        let Self { options, namespace, mut environment, mut ports, forwarded, published, egress, .. } = self;
        environment.write_files(allocation, control_plane)?;
        if let Some(plane) = control_plane {
            ports.forward(&namespace, &control_plane::port(plane, &options.endpoint)?)?;
        }
        let forwarded = forwarded.into_iter().zip(&options.forward);
        let forwarded =
            forwarded.map(|(open, port)| open.map_or_else(|| ports.forward(&namespace, port), Ok));
        let forwarded = forwarded.collect::<Result<_>>()?;
        try_join_all(cables.iter().map(Cable::handshake)).await?;
        let namespace = Arc::new(namespace);
        let published = published.into_iter().map(|port| ports.publish(port, &namespace, first)).collect();
        Ok(Connection { namespace, cables, environment, egress, forwarded, published, ports })
    }

    async fn plug_cables(&mut self, allocation: &Allocation, key: &PrivateKey) -> Result<Vec<Cable>> {
        let (machines, mut cables) = (allocation.all_machines(), Vec::new());
        let count = machines.len();
        self.options.check_for(count.try_into().unwrap_or(u32::MAX))?;
        for (index, machine) in machines.into_iter().enumerate() {
            let names = Names::of(&machine.access, index, count);
            let mut cable =
                Cable::plug((&self.namespace, &self.links), machine, names, key, self.options).await?;
            match (self.recording.take(), &self.options.pcap) {
                (Some(recording), _) => cable.record(recording)?,
                (None, Some(path)) => cable.record(Recording::open(path, index).await?)?,
                (None, None) => {}
            }
            cables.push(cable);
        }
        Ok(cables)
    }

    /// Puts the gateway's address on the guests' link, which for several machines is a switch.
    async fn make_segment(&self, first: &Access, cables: &[Cable]) -> Result<()> {
        let (links, segment, gateway) = (&self.links, &first.vxlan.interface, gateway(&first.network)?);
        if cables.len() > 1 {
            let ports: Vec<_> = cables.iter().map(|cable| cable.names.ethernet.as_str()).collect();
            links.add_switch(segment, &ports).await?;
        }
        links.add_address(segment, gateway).await?;
        links.set_up(segment).await?;
        if let Some(egress) = &self.egress {
            egress.share(links, segment, gateway).await?;
            for Cable { names, access, .. } in cables {
                egress.share(links, &names.ip, access.wire_guard.server_address).await?;
            }
        }
        Ok(())
    }
}

pub(crate) fn machine_of(allocation: &Allocation) -> Result<&Access> {
    let none = || Error::Answer("it does not describe a machine's tunnel and BMC".into());
    allocation.access.as_ref().ok_or_else(none)
}

/// Our address on the guest's link.
pub(crate) fn gateway(network: &GuestNetwork) -> Result<Ipv4Net> {
    Ipv4Net::with_netmask(network.gateway_ipv4, network.subnet_mask)
        .map_err(|_| Error::Answer(format!("{} is not a subnet mask", network.subnet_mask)))
}
