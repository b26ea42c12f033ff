//! Interfaces, addresses and routes, over rtnetlink.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::time::Duration;

use futures::TryStreamExt;
use ipnet::{IpNet, Ipv4Net};
use rtnetlink::packet_core::{DefaultNla, Emitable, NLA_F_NESTED};
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags};
use rtnetlink::packet_route::link::{
    AfSpecInet, AfSpecInet6, AfSpecUnspec, In6AddrGenMode, LinkAttribute, LinkMessage,
};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteMetric, RouteScope, RouteType,
};
use rtnetlink::packet_route::rule::RuleAction;
use rtnetlink::sys::TokioSocket;
use rtnetlink::{Handle, LinkMessageBuilder, LinkUnspec, RouteMessageBuilder};
use tokio::task::JoinHandle;

use crate::device::check_name;
use crate::{Error, Result};

/// Bounds each request. The kernel answers at once, unless the whole host is waiting for its routing lock.
const DEADLINE: Duration = Duration::from_secs(30);

/// The routing table of [`Links::route_all_from`]. Any number that a pod's network plugin leaves free would do.
const SOURCE_TABLE: u32 = 28784;

/// The metric of a route that gives way to any other for its network.
const LAST_RESORT: u32 = 1 << 30;

// From <linux/if_link.h> and <linux/ip.h>.
const IFLA_INET_CONF: u16 = 1;
const IPV4_DEVCONF_FORWARDING: u16 = 1;
const IPV4_DEVCONF_PROXY_ARP: u16 = 3;
const IPV4_DEVCONF_RP_FILTER: u16 = 8;
const IPV4_DEVCONF_ARP_IGNORE: u16 = 19;

/// Configures the interfaces of one [`Namespace`](crate::Namespace), by name.
///
/// Nothing here writes to `/proc/sys`, which is read-only in a pod.
#[derive(Debug)]
pub struct Links {
    pub(crate) handle: Handle,
    connection: JoinHandle<()>,
}

impl Links {
    pub(crate) fn new(socket: OwnedFd) -> Result<Self> {
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|cause| Error::failed("connect to netlink", io::Error::other(cause)))?;
        // SAFETY: the descriptor is an open netlink socket, and its ownership passes on.
        let socket = unsafe { TokioSocket::from_raw_fd(socket.into_raw_fd()) };
        let (connection, handle, _notifications) = rtnetlink::from_socket(socket);
        Ok(Self { handle, connection: runtime.spawn(connection) })
    }

    /// Brings an interface up.
    pub async fn set_up(&self, name: &str) -> Result<()> {
        self.change(name, format!("bring {name} up"), |link| link.up()).await
    }

    /// Has an interface that has just got carrier count as running. Linux would take up to a second over that, and from
    /// 6.8 does it when it is asked about the interface.
    pub async fn settle(&self, name: &str) -> Result<()> {
        self.index(name).await.map(drop)
    }

    /// Sets an interface's MTU.
    pub async fn set_mtu(&self, name: &str, mtu: u32) -> Result<()> {
        self.change(name, format!("set the MTU of {name} to {mtu}"), |link| link.mtu(mtu)).await
    }

    /// Gives an interface an address, and with it a route to the address's subnet. One of IPv6 is usable at once.
    pub async fn add_address(&self, name: &str, address: IpNet) -> Result<()> {
        let index = self.index(name).await?;
        let mut add = self.handle.address().add(index, address.addr(), address.prefix_len()).replace();
        if address.addr().is_ipv6() {
            add.message_mut().attributes.push(AddressAttribute::Flags(AddressFlags::Nodad));
        }
        request(format!("add the address {address} to {name}"), add.execute()).await
    }

    /// Routes `destination` straight out of an interface, which must be up.
    ///
    /// It is fine if that route exists, and an error if one to the same destination uses another interface.
    pub async fn add_route(&self, name: &str, destination: Ipv4Net) -> Result<()> {
        let index = self.index(name).await?;
        let route = RouteMessageBuilder::<Ipv4Addr>::new()
            .destination_prefix(destination.network(), destination.prefix_len())
            .output_interface(index)
            .scope(RouteScope::Link)
            .build();
        match request(format!("route {destination} to {name}"), self.handle.route().add(route).execute())
            .await
        {
            Err(error) if error.is_any_of(&[libc::EEXIST]) => {
                let routes = self.routes(RouteMessageBuilder::<Ipv4Addr>::new().build()).await?;
                let equal =
                    |route: &Route| route.destination == Some(destination.trunc()) && route.link == index;
                if routes.iter().any(equal) { Ok(()) } else { Err(error) }
            }
            outcome => outcome,
        }
    }

    /// Sends what is for one address to a neighbour, in place of any route that it has by itself.
    pub async fn route_through(&self, destination: IpAddr, neighbour: IpAddr) -> Result<()> {
        let what = format!("route {destination} through {neighbour}");
        let route = RouteMessageBuilder::<IpAddr>::new()
            .destination_prefix(destination, IpNet::from(destination).prefix_len())
            .and_then(|route| route.gateway(neighbour));
        let add = async {
            let route = route.map_err(|_| rtnetlink::Error::RequestFailed)?;
            self.handle.route().add(route.build()).replace().execute().await
        };
        request(what, add).await
    }

    /// Refuses every packet for `destination`, with an error to its sender. A route that is added for that very
    /// network, or for a part of it, wins. It is fine if the kernel has no IPv6.
    pub async fn prohibit(&self, destination: IpNet) -> Result<()> {
        let mut route = match destination {
            IpNet::V4(net) => RouteMessageBuilder::<Ipv4Addr>::new()
                .destination_prefix(net.network(), net.prefix_len())
                .build(),
            IpNet::V6(net) => RouteMessageBuilder::<Ipv6Addr>::new()
                .destination_prefix(net.network(), net.prefix_len())
                .build(),
        };
        route.header.kind = RouteType::Prohibit;
        route.attributes.push(RouteAttribute::Priority(LAST_RESORT));
        match request(format!("refuse packets for {destination}"), self.handle.route().add(route).execute())
            .await
        {
            Err(error)
                if destination.addr().is_ipv6()
                    && error.is_any_of(&[libc::EAFNOSUPPORT, libc::EOPNOTSUPP]) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Sends everything that comes from the address `source` out of an interface, which must be up, whatever
    /// the other routes say. A namespace has room for one such interface.
    pub async fn route_all_from(&self, name: &str, source: Ipv4Addr) -> Result<()> {
        let operation = || format!("route all that comes from {source} to {name}");
        let route = RouteMessageBuilder::<Ipv4Addr>::new()
            .output_interface(self.index(name).await?)
            .scope(RouteScope::Link)
            .table_id(SOURCE_TABLE)
            .build();
        request(operation(), self.handle.route().add(route).execute()).await?;
        let rule = self.handle.rule().add().v4().source_prefix(source, 32);
        let rule = rule.priority(1).action(RuleAction::ToTable).table_id(SOURCE_TABLE);
        request(operation(), rule.execute()).await
    }

    /// Stops an interface from giving itself an IPv6 link-local address, and so from announcing one and from
    /// soliciting routers. Call this before bringing it up. It is fine if the kernel has no IPv6.
    pub async fn disable_ipv6_autoconfiguration(&self, name: &str) -> Result<()> {
        let setting = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        match self.configure(name, format!("turn off IPv6 autoconfiguration on {name}"), setting).await {
            Err(error) if error.is_any_of(&[libc::EAFNOSUPPORT]) => Ok(()),
            outcome => outcome,
        }
    }

    /// Has an interface answer ARP only for the addresses that are on it (`arp_ignore=1`).
    pub async fn answer_only_for_own_addresses(&self, name: &str) -> Result<()> {
        self.configure(name, format!("limit ARP on {name}"), ipv4_setting(IPV4_DEVCONF_ARP_IGNORE, 1)).await
    }

    /// Drops IPv4 packets that arrive on an interface which the answer would not leave by (`rp_filter=1`).
    ///
    /// The kernel prefers a namespace-wide `net.ipv4.conf.all.rp_filter=2` to this, and then asks only for
    /// some route back. Netlink cannot change that setting, so also bind sockets to their interface.
    pub async fn drop_spoofed(&self, name: &str) -> Result<()> {
        let setting = ipv4_setting(IPV4_DEVCONF_RP_FILTER, 1);
        self.configure(name, format!("turn on reverse-path filtering on {name}"), setting).await
    }

    /// Stops IPv4 packets that arrive on an interface from being routed onwards. A new namespace inherits
    /// forwarding from the host, and every Kubernetes node has it on.
    pub async fn disable_forwarding(&self, name: &str) -> Result<()> {
        let setting = ipv4_setting(IPV4_DEVCONF_FORWARDING, 0);
        self.configure(name, format!("turn off forwarding on {name}"), setting).await
    }

    /// Lets IPv4 packets that arrive on an interface be routed onwards.
    pub async fn enable_forwarding(&self, name: &str) -> Result<()> {
        let setting = ipv4_setting(IPV4_DEVCONF_FORWARDING, 1);
        self.configure(name, format!("turn on forwarding on {name}"), setting).await
    }

    /// Makes a forwarding interface answer ARP for the addresses that are routed out of the others.
    pub async fn enable_proxy_arp(&self, name: &str) -> Result<()> {
        let setting = ipv4_setting(IPV4_DEVCONF_PROXY_ARP, 1);
        self.configure(name, format!("turn on proxy ARP on {name}"), setting).await
    }

    /// The MTU of the interface with the default route (IPv4's, or else IPv6's), or that of the route itself
    /// if it is lower. `None` if there is no default route.
    pub async fn default_route_mtu(&self) -> Result<Option<u32>> {
        let families =
            [RouteMessageBuilder::<Ipv4Addr>::new().build(), RouteMessageBuilder::<Ipv6Addr>::new().build()];
        for family in families {
            let defaults = self.routes(family).await?.into_iter().filter(|route| route.is_default);
            let Some(route) = defaults.min_by_key(|route| route.metric) else { continue };
            let mut links = self.handle.link().get().match_index(route.link).execute();
            let link = request("read the interface of the default route".into(), links.try_next()).await?;
            return Ok(link.as_ref().and_then(mtu_of).into_iter().chain(route.mtu).min());
        }
        Ok(None)
    }

    pub(crate) async fn index(&self, name: &str) -> Result<u32> {
        check_name(name)?;
        let operation = format!("find the interface {name}");
        let mut links = self.handle.link().get().match_name(name).execute();
        let link = request(operation.clone(), links.try_next()).await?;
        link.map(|link| link.header.index).ok_or_else(|| Error::failed(operation, rustix::io::Errno::NODEV))
    }

    pub(crate) async fn change(
        &self,
        name: &str,
        operation: String,
        edit: impl FnOnce(LinkMessageBuilder<LinkUnspec>) -> LinkMessageBuilder<LinkUnspec>,
    ) -> Result<()> {
        check_name(name)?;
        let message = edit(LinkUnspec::new_with_name(name)).build();
        request(operation, self.handle.link().set(message).execute()).await
    }

    async fn configure(&self, name: &str, operation: String, setting: AfSpecUnspec) -> Result<()> {
        let attribute = LinkAttribute::AfSpecUnspec(vec![setting]);
        self.change(name, operation, |link| link.append_extra_attribute(attribute)).await
    }

    async fn routes(&self, family: RouteMessage) -> Result<Vec<Route>> {
        let dump = self.handle.route().get(family).execute();
        let routes = dump.try_filter_map(|message| std::future::ready(Ok(Route::parse(&message))));
        request("list routes".into(), routes.try_collect()).await
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

/// Waits for the kernel's answer, and names the operation if it fails.
pub(crate) async fn request<T>(
    operation: String,
    answer: impl Future<Output = Result<T, rtnetlink::Error>>,
) -> Result<T> {
    let cause = match tokio::time::timeout(DEADLINE, answer).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(rtnetlink::Error::NetlinkError(refusal))) => refusal.to_io(),
        Ok(Err(other)) => io::Error::other(other),
        Err(elapsed) => elapsed.into(),
    };
    Err(Error::failed(operation, cause))
}

/// One of `net.ipv4.conf.INTERFACE.*`. The typed form in `rtnetlink` leaves out zeroes, so it cannot turn
/// anything off.
fn ipv4_setting(setting: u16, value: u32) -> AfSpecUnspec {
    let entry = DefaultNla::new(setting, value.to_ne_bytes().to_vec());
    let mut nested = vec![0; entry.buffer_len()];
    entry.emit(&mut nested);
    AfSpecUnspec::Inet(vec![AfSpecInet::Other(DefaultNla::new(IFLA_INET_CONF | NLA_F_NESTED, nested))])
}

pub(crate) fn mtu_of(link: &LinkMessage) -> Option<u32> {
    link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::Mtu(mtu) => Some(*mtu),
        _ => None,
    })
}

/// What we need of a unicast route in the main table.
struct Route {
    is_default: bool,
    /// Meaningful only for IPv4.
    destination: Option<Ipv4Net>,
    link: u32,
    metric: u32,
    mtu: Option<u32>,
}

impl Route {
    fn parse(message: &RouteMessage) -> Option<Self> {
        let header = &message.header;
        if header.table != RouteHeader::RT_TABLE_MAIN || header.kind != RouteType::Unicast {
            return None;
        }
        let is_default = header.destination_prefix_length == 0;
        // The kernel leaves out the destination of a default route.
        let mut network = is_default.then_some(Ipv4Addr::UNSPECIFIED);
        let mut link = None;
        let mut metric = 0;
        let mut mtu = None;
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Destination(RouteAddress::Inet(address)) => network = Some(*address),
                RouteAttribute::Oif(index) => link = Some(*index),
                RouteAttribute::MultiPath(hops) => link = hops.first().map(|hop| hop.interface_index),
                RouteAttribute::Priority(priority) => metric = *priority,
                RouteAttribute::Metrics(metrics) => {
                    mtu = metrics.iter().find_map(|metric| match metric {
                        RouteMetric::Mtu(mtu) => Some(*mtu),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        let destination =
            network.and_then(|network| Ipv4Net::new(network, header.destination_prefix_length).ok());
        Some(Self { is_default, destination, link: link?, metric, mtu })
    }
}
