//! Routes, over rtnetlink.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures::TryStreamExt;
use ipnet::{IpNet, Ipv4Net};
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteMetric, RouteScope, RouteType,
};
use rtnetlink::packet_route::rule::RuleAction;

use crate::Links;
use crate::Result;
use crate::links::{mtu_of, request};

/// The routing table of [`Links::route_all_from`]. Any number that a pod's network plugin leaves free would do.
const SOURCE_TABLE: u32 = 28784;

/// The metric of a route that gives way to any other for its network.
const LAST_RESORT: u32 = 1 << 30;

impl Links {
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

    /// Routes all that has no other route, in the family of `gateway`, through that.
    pub async fn add_default_route(&self, gateway: IpAddr) -> Result<()> {
        let route = match gateway {
            IpAddr::V4(gateway) => RouteMessageBuilder::<Ipv4Addr>::new().gateway(gateway).build(),
            IpAddr::V6(gateway) => RouteMessageBuilder::<Ipv6Addr>::new().gateway(gateway).build(),
        };
        request(format!("route through {gateway}"), self.handle.route().add(route).execute()).await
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

    async fn routes(&self, family: RouteMessage) -> Result<Vec<Route>> {
        let dump = self.handle.route().get(family).execute();
        let routes = dump.try_filter_map(|message| std::future::ready(Ok(Route::parse(&message))));
        request("list routes".into(), routes.try_collect()).await
    }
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
