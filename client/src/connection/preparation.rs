//! The first half of connecting, so that what is wrong with this host shows before a machine is claimed.

use std::net::SocketAddr;

use playpen_api::{Access, Allocation, PrivateKey};
use playpen_netlink::{Links, Namespace};

use super::{
    cable::{Cable, Names, Recording},
    egress::Egress,
    environment::Environment,
    options::ConnectOptions,
    ports::{Ports, Published},
};
use crate::{Result, answer::gateway};

/// All of a connection that does not depend on the machine.
pub(crate) struct Preparation<'a> {
    pub(super) options: &'a ConnectOptions,
    pub(super) namespace: Namespace,
    links: Links,
    pub(super) environment: Environment,
    pub(super) ports: Ports,
    /// `None` for those that name an address, which may not be there yet.
    pub(super) forwarded: Vec<Option<SocketAddr>>,
    pub(super) published: Vec<Published>,
    pub(super) egress: Option<Egress>,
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

    pub(super) async fn plug_cables(
        &mut self,
        allocation: &Allocation,
        key: &PrivateKey,
    ) -> Result<Vec<Cable>> {
        let machines = allocation.all_machines();
        let mut cables = Vec::new();
        let count = machines.len();
        self.options.check_for(count.try_into().unwrap_or(u32::MAX))?;
        for (index, machine) in machines.into_iter().enumerate() {
            let names = Names::of(&machine.access, index, count);
            let mut cable =
                Cable::plug(&self.namespace, &self.links, machine, names, key, self.options).await?;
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
    pub(super) async fn make_segment(&self, first: &Access, cables: &[Cable]) -> Result<()> {
        let links = &self.links;
        let segment = &first.vxlan.interface;
        let gateway = gateway(&first.network)?;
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
