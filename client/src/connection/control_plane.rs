//! Brings a control plane to one of the lab's networks, and lets its API server dial from there.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use http::Uri;
use ipnet::{IpAdd, IpNet};
use kube::config::Kubeconfig;
use playpen_api::{
    Allocation, ControlPlane,
    control_plane::DIALS,
    lab::{ControlPlaneSettings, NetworkInfo},
};
use playpen_netlink::{Links, Namespace};
use tokio_util::task::AbortOnDropHandle;

use super::{
    dials::{BridgeHost, Dialler},
    endpoint::EndpointOverride,
    host,
    mapping::PortMapping,
    ports::Ports,
};
use crate::{
    ControlPlaneApi, Error, Result,
    answer::{Wiring, control_plane_of},
};

/// Its place in the subnet of a host's bridge, where the first address is the host's. BMCs come after it.
const PLACE_ON_A_BRIDGE: u8 = 100;

/// Its port on that network's switch.
const PORT: &str = "control.plane";

/// Where a control plane is to be, in a lab.
pub(super) struct Placement {
    /// `None` for a runner that has none.
    pub api: Option<ControlPlaneApi<'static>>,
    /// What leads `guestAPIServerURL` there.
    usual: PortMapping,
    /// The address that nodes are told.
    pub endpoint: SocketAddr,
    /// The index of a network, and an address there that is not the job's yet.
    pub extra_address: Option<(usize, IpNet)>,
    pub kubeconfig: String,
    host: Option<BridgeHost>,
}

/// A control plane that dials from the namespace, until this is dropped.
#[derive(Debug)]
pub(super) struct Joined {
    pub api: ControlPlaneApi<'static>,
    _dialler: AbortOnDropHandle<()>,
}

impl Placement {
    pub async fn find(answer: &Allocation, endpoint: &EndpointOverride, wiring: &Wiring) -> Result<Self> {
        let plane = control_plane_of(answer)?;
        let text = &plane.guest_api_server_url;
        let url = text.parse::<Uri>().ok();
        let usual = url
            .and_then(|url| Some(SocketAddr::new(url.host()?.parse().ok()?, url.port_u16().unwrap_or(443))));
        let usual =
            usual.ok_or_else(|| Error::Answer(format!("{text:?} is not a URL on the guests' link")))?;

        let asked = async {
            let api = ControlPlaneApi::of(answer, endpoint)?;
            let place = choose(&api.settings().await?, wiring)?;
            Ok((Some(api), place))
        };
        let (api, place) = match asked.await {
            // Other servers of this protocol lend such ones too.
            Err(error @ Error::NoControlPlaneApi) if !wiring.networks[0].external => {
                tracing::warn!("{error}");
                (None, None)
            }
            outcome => outcome?,
        };
        let is_the_jobs = |(index, address): &(usize, IpNet)| {
            !wiring.networks[*index].external && wiring.networks[*index].gateways.contains(address)
        };
        let guests_endpoint =
            SocketAddr::new(place.map_or(usual.ip(), |(_, address)| address.addr()), usual.port());
        Ok(Self {
            api,
            usual: PortMapping {
                address: Some(usual.ip()),
                port: usual.port(),
                to_host: endpoint.apply(&answer.endpoint).0.to_owned(),
                to_port: answer.endpoint.api_server_tcp_port,
            },
            endpoint: guests_endpoint,
            extra_address: place.filter(|place| !is_the_jobs(place)),
            kubeconfig: kubeconfig(plane, guests_endpoint)?,
            host: None,
        })
    }

    /// Those that lead to it, each with an address.
    pub fn ports(&self) -> Vec<PortMapping> {
        let mut ports =
            vec![self.usual.clone(), PortMapping { address: Some(self.endpoint.ip()), ..self.usual.clone() }];
        ports.dedup();
        ports
    }

    /// Makes it a host on a network that others are on too. With the address in the job's namespace, they would reach
    /// every port of the job's.
    pub async fn plug_in(
        &mut self,
        job: &Links,
        address: IpNet,
        network: &NetworkInfo,
        ports: &mut Ports,
    ) -> Result<()> {
        // The same after a reconnection, as neighbours remember it.
        let [.., a, b, c, d] = match address.addr() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let (namespace, links) = host::create(job, PORT, [0x52, 0x55, a, b, c, d], address, network).await?;
        job.join(PORT, &network.name).await?;
        job.settle(PORT).await?;
        links.settle(host::INTERFACE).await?;
        ports.forward(&namespace, &PortMapping { address: Some(address.addr()), ..self.usual.clone() })?;
        self.host = Some(BridgeHost { namespace: Arc::new(namespace), subnet: address });
        Ok(())
    }

    /// Returns once the API server's next connection would be made.
    pub async fn join(self, namespace: &Arc<Namespace>, wiring: &Wiring) -> Result<Option<Joined>> {
        let Some(api) = self.api else { return Ok(None) };
        let machines = wiring.machines.iter().filter_map(|machine| {
            Some((machine.name.clone(), machine.nics.iter().find_map(|nic| nic.address)?))
        });
        let dialler = Dialler {
            api: api.clone(),
            namespace: Arc::downgrade(namespace),
            host: self.host,
            machines: machines.collect(),
        };
        let task = AbortOnDropHandle::new(tokio::spawn(dialler.run(api.open_socket(DIALS).await?)));
        api.serve_at(self.endpoint.ip()).await?;
        Ok(Some(Joined { api, _dialler: task }))
    }
}

/// The index of a network, and its address there. `None` if nothing was asked for, and the first network has no subnet.
fn choose(settings: &ControlPlaneSettings, wiring: &Wiring) -> Result<Option<(usize, IpNet)>> {
    let wrong = |key: &str, problem: String| Error::Option(format!("controlPlane.{key}: {problem}"));
    let index = NetworkInfo::find(&wiring.networks, settings.network.as_deref())
        .map_err(|error| wrong("network", error.to_string()))?;
    let NetworkInfo { name, gateways, external, .. } = &wiring.networks[index];
    let subnet = match settings.address {
        Some(address) => gateways.iter().find(|subnet| subnet.contains(&address)),
        None => gateways.iter().min_by_key(|subnet| subnet.addr().is_ipv6()),
    };
    let Some(subnet) = subnet else {
        return match settings.address {
            Some(address) => {
                Err(wrong("address", format!("{address} is in no subnet of the network {name}")))
            }
            None if settings.network.is_some() || *external => {
                Err(wrong("network", format!("{name} has no subnet")))
            }
            None => Ok(None),
        };
    };
    let address = settings.address.unwrap_or(match subnet {
        _ if !external => subnet.addr(),
        IpNet::V4(subnet) => subnet.network().saturating_add(u32::from(PLACE_ON_A_BRIDGE)).into(),
        IpNet::V6(subnet) => subnet.network().saturating_add(u128::from(PLACE_ON_A_BRIDGE)).into(),
    });
    let mut taken = wiring
        .addresses()
        .chain([subnet.network(), subnet.broadcast()])
        .chain(external.then(|| subnet.addr()));
    if !subnet.contains(&address) || taken.any(|other: IpAddr| other == address) {
        return Err(wrong("address", format!("{address} is not free on the network {name}; give another")));
    }
    Ok(IpNet::new(address, subnet.prefix_len()).ok().map(|address| (index, address)))
}

/// The administrator's, for use inside the namespace.
fn kubeconfig(plane: &ControlPlane, endpoint: SocketAddr) -> Result<String> {
    // The parser's message could repeat a part of the text, which holds a private key.
    let mut config = Kubeconfig::from_yaml(plane.kubeconfig.expose())
        .map_err(|_| Error::Answer("the control plane's kubeconfig is not one".into()))?;
    for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.server = Some(format!("https://{endpoint}"));
    }
    Ok(format!("{:#}\n", serde_json::json!(config)))
}
