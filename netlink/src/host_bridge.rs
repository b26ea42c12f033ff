//! The bridges that somebody else has made.

use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage, AddressScope};
use rtnetlink::packet_route::link::{BridgeStpState, InfoBridge, InfoData, LinkAttribute, LinkInfo};

use crate::device::check_name;
use crate::links::{mtu_of, request};
use crate::{Links, Result};

/// What is known of a bridge that is there already.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bridge {
    /// One that has been removed and made again has another.
    pub index: u32,
    /// Its own, which a new port must have so as not to change it.
    pub mtu: u32,
    /// Those of global scope, each with its prefix.
    pub addresses: Vec<IpNet>,
    /// With a spanning tree, a new port forwards only after a while.
    pub has_spanning_tree: bool,
    /// Whether it has been brought up.
    pub is_up: bool,
}

impl Links {
    /// The bridge of this name. `None` if there is no such interface, or it is something else.
    pub async fn bridge(&self, name: &str) -> Result<Option<Bridge>> {
        check_name(name)?;
        let mut links = self.handle.link().get().match_name(name).execute();
        let link = match request(format!("find the bridge {name}"), links.try_next()).await {
            Ok(Some(link)) => link,
            Err(error) if !error.is_any_of(&[libc::ENODEV]) => return Err(error),
            _ => return Ok(None),
        };
        let infos = link.attributes.iter().flat_map(|attribute| match attribute {
            LinkAttribute::LinkInfo(infos) => &infos[..],
            _ => &[],
        });
        let Some(settings) = infos.into_iter().find_map(|info| match info {
            LinkInfo::Data(InfoData::Bridge(settings)) => Some(settings),
            _ => None,
        }) else {
            return Ok(None);
        };
        let dump = self.handle.address().get().set_link_index_filter(link.header.index).execute();
        let addresses: Vec<_> = request(format!("list the addresses of {name}"), dump.try_collect()).await?;
        Ok(Some(Bridge {
            index: link.header.index,
            mtu: mtu_of(&link).unwrap_or_default(),
            addresses: addresses.iter().filter_map(global_address).collect(),
            has_spanning_tree: !settings.contains(&InfoBridge::StpState(BridgeStpState::Disabled)),
            is_up: link.header.flags.contains(rtnetlink::packet_route::link::LinkFlags::Up),
        }))
    }

    /// Makes an interface that is down a port of a bridge, with the bridge's usual settings, and brings it up.
    pub async fn join(&self, port: &str, bridge: &str) -> Result<()> {
        let index = self.index(bridge).await?;
        self.disable_ipv6_autoconfiguration(port).await?;
        self.change(port, format!("add {port} to the bridge {bridge}"), |link| link.controller(index))
            .await?;
        self.set_up(port).await
    }
}

fn global_address(message: &AddressMessage) -> Option<IpNet> {
    let address = message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Address(address) => Some(*address),
        _ => None,
    });
    let address = address.filter(|_| message.header.scope == AddressScope::Universe)?;
    IpNet::new(address, message.header.prefix_len).ok()
}
