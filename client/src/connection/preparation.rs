//! The first half of connecting, so that what is wrong with this host shows before a machine is claimed.

use std::{
    collections::BTreeMap,
    net::{Ipv6Addr, SocketAddr},
};

use futures::future::OptionFuture;
use ipnet::{IpNet, Ipv6Net};
use playpen_api::{Allocation, PrivateKey, lab::NetworkInfo};
use playpen_netlink::{Links, Namespace};
use playpen_tunnel::TAP_MTU;

use super::{
    bmc_host::BmcHost,
    control_plane::Placement,
    egress::Egress,
    environment::Environment,
    host_bridge::{HostBridge, Plug},
    options::ConnectOptions,
    ports::{Ports, Published},
    recording::{Recording, RecordingFile},
    tunnel::MachineTunnel,
};
use crate::{Error, Result, answer::Wiring};

/// The job's on a network with IPv6. One of the kernel's own making would come seconds after a DHCP server has looked for it.
const LINK_LOCAL: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1), 64);

/// No network may have a `+` in its name.
fn bmc_port(machine: usize) -> String {
    format!("bmc+{machine}")
}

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
    /// That of the first machine's first NIC.
    recording: Option<RecordingFile>,
    /// By the index of a network.
    pub(super) plugs: BTreeMap<usize, Plug>,
}

impl<'a> Preparation<'a> {
    /// `machines` are the names that the claim's machines have, or will have.
    pub async fn new(options: &'a ConnectOptions, machines: &[String]) -> Result<Self> {
        options.check_for(machines.len())?;
        options.checked_mtu()?;
        options.endpoint.check().await?;
        playpen_netlink::check_tun()?;
        let published =
            options.publish.iter().map(|port| Published::open(port, machines)).collect::<Result<_>>()?;
        let namespace = Namespace::create()?.swept()?;
        let links = namespace.links()?;
        links.set_up("lo").await?;
        let mut plugs = BTreeMap::new();
        for (network, bridge) in &options.bridges {
            plugs.insert(
                *network,
                HostBridge::find(bridge).await?.plug(&namespace, format!("host+{network}")).await?,
            );
        }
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
            Some(path) => Some(RecordingFile::open(path, 0, 0).await?),
            None => None,
        };
        Ok(Self {
            options,
            namespace,
            links,
            environment,
            ports,
            forwarded,
            published,
            egress,
            recording,
            plugs,
        })
    }

    pub(super) async fn start_tunnels(
        &self,
        allocation: &Allocation,
        wiring: &Wiring,
        key: &PrivateKey,
    ) -> Result<Vec<MachineTunnel>> {
        let mut tunnels = Vec::new();
        for (index, machine) in allocation.all_machines().into_iter().enumerate() {
            let cables =
                Vec::from_iter((0..wiring.machines[index].nics.len()).map(|nic| wiring.link(index, nic)));
            let tunnel = MachineTunnel::start(
                &self.namespace,
                &self.links,
                machine,
                index,
                &cables,
                key,
                self.options,
            );
            tunnels.push(tunnel.await?);
        }
        Ok(tunnels)
    }

    pub(super) async fn start_recordings(&mut self, tunnels: &[MachineTunnel]) -> Result<Vec<Recording>> {
        let mut recordings = Vec::new();
        let Some(path) = &self.options.pcap else { return Ok(recordings) };
        if let Some(pipe) = self.recording.take_if(|file| file.is_a_pipe()) {
            let first = tunnels.iter().find_map(|tunnel| tunnel.tunnel.cables().first());
            return Ok(Vec::from_iter(first.map(|cable| pipe.record(cable)).transpose()?));
        }
        for (machine, tunnel) in tunnels.iter().enumerate() {
            for (nic, cable) in tunnel.tunnel.cables().iter().enumerate() {
                let file = match self.recording.take_if(|_| machine == 0) {
                    Some(file) => file,
                    None => RecordingFile::open(path, machine, nic).await?,
                };
                recordings.push(file.record(cable)?);
            }
        }
        Ok(recordings)
    }

    /// The machines' BMCs that are on a network, each with the index of its machine.
    pub(super) async fn make_bmc_hosts(&mut self, wiring: &Wiring) -> Result<Vec<(usize, BmcHost)>> {
        let mut hosts = Vec::new();
        for (index, network) in wiring.networks.iter().enumerate() {
            for (machine, place) in wiring.bmcs(network) {
                self.plugs.get_mut(&index).map(|plug| plug.reserve(place.address)).transpose()?;
                hosts.push((machine, BmcHost::new(&self.links, &bmc_port(machine), place, network).await?));
            }
        }
        Ok(hosts)
    }

    /// Gives each network its link, with the job's addresses on it.
    pub(super) async fn make_networks(&self, wiring: &Wiring, tunnels: &[MachineTunnel]) -> Result<()> {
        let is_external = |index: &usize| wiring.networks.get(*index).is_some_and(|network| network.external);
        if let Some(index) = self.plugs.keys().find(|index| !is_external(index)) {
            return Err(Error::Option(format!(
                "network {index} has a bridge, but was not claimed as external"
            )));
        }
        for (index, network) in wiring.networks.iter().enumerate() {
            if !wiring.is_direct {
                self.make_switch(wiring, network, self.plugs.get(&index)).await?;
            }
            self.join(network, wiring.networks.len() > 1).await?;
        }
        let Some(egress) = &self.egress else { return Ok(()) };
        for MachineTunnel { bmc_link, access, .. } in tunnels {
            egress.share(&self.links, bmc_link, access.wire_guard.server_address).await?;
        }
        Ok(())
    }

    async fn make_switch(&self, wiring: &Wiring, network: &NetworkInfo, plug: Option<&Plug>) -> Result<()> {
        let cables = wiring.ports(network);
        let bmcs = wiring.bmcs(network).map(|(machine, _)| bmc_port(machine));
        let veths = Vec::from_iter(bmcs.chain(plug.map(|plug| plug.inner_end.clone())));
        let ports = Vec::from_iter(cables.iter().chain(&veths).map(String::as_str));
        self.links.add_switch(&network.name, &ports, TAP_MTU).await?;
        for veth in &veths {
            self.links.settle(veth).await?;
        }
        OptionFuture::from(plug.map(Plug::settle)).await.unwrap_or(Ok(()))
    }

    /// Brings up the job's link on a network.
    async fn join(&self, network: &NetworkInfo, is_one_of_several: bool) -> Result<()> {
        let NetworkInfo { name, mtu, external, .. } = network;
        let gateways = if *external { &[][..] } else { &network.gateways };
        let links = &self.links;
        // After the ports, whose MTU a switch takes until it is given one.
        links.set_mtu(name, (*mtu).into()).await?;
        let has_ipv6 = gateways.iter().any(|gateway| gateway.addr().is_ipv6());
        if gateways.is_empty() || has_ipv6 {
            links.disable_ipv6_autoconfiguration(name).await?;
        }
        if has_ipv6 {
            links.add_address(name, LINK_LOCAL.into()).await?;
        }
        if is_one_of_several || *external {
            // A new namespace has the host's setting, by which it might route between the networks.
            links.disable_forwarding(name).await?;
        }
        if *external {
            // Linux would answer there for the tunnel's addresses, which others on that network may have.
            links.answer_only_for_own_addresses(name).await?;
        }
        for gateway in gateways {
            links.add_address(name, *gateway).await?;
            if let (Some(egress), IpNet::V4(subnet)) = (&self.egress, gateway) {
                egress.share(links, name, *subnet).await?;
            }
        }
        links.set_up(name).await?;
        Ok(links.settle(name).await?)
    }

    /// Makes each address of a control plane the job's. Guests reach one that is on no network by their gateway.
    pub(super) async fn make_room_for(&mut self, placement: &mut Placement, wiring: &Wiring) -> Result<()> {
        let own =
            wiring.networks.iter().filter(|network| !network.external).flat_map(|network| &network.gateways);
        let mut own = Vec::from_iter(own.map(IpNet::addr));
        if let Some((index, address)) = placement.extra_address {
            self.plugs.get_mut(&index).map(|plug| plug.reserve(address.addr())).transpose()?;
            let network = &wiring.networks[index];
            if network.external {
                placement.plug_in(&self.links, address, network, &mut self.ports).await?;
            } else {
                self.links.add_address(&network.name, address).await?;
                own.push(address.addr());
            }
        }
        for address in placement.ports().into_iter().filter_map(|port| port.address) {
            self.environment.api_server.push(address);
            if !own.contains(&address) {
                self.links.add_address("lo", address.into()).await?;
            }
        }
        Ok(())
    }
}
