//! Cables between two namespaces.

use std::os::fd::AsRawFd;

use rtnetlink::packet_route::link::{InfoData, InfoKind, InfoVeth};
use rtnetlink::{LinkMessageBuilder, LinkUnspec, LinkVeth};

use crate::device::check_name;
use crate::links::request;
use crate::{Links, Namespace, Result};

/// One end of a veth pair.
#[derive(Debug, Clone, Copy)]
pub struct End<'a> {
    /// Its interface's.
    pub name: &'a str,
    /// Without one the kernel draws it.
    pub mac: Option<[u8; 6]>,
}

impl Links {
    /// Makes a veth pair, with `near` here and `far` in `namespace`. Both are left down, and both go with either
    /// namespace.
    pub async fn add_veth(&self, near: End<'_>, far: End<'_>, namespace: &Namespace, mtu: u32) -> Result<()> {
        check_name(near.name)?;
        check_name(far.name)?;
        let mut peer = LinkUnspec::new_with_name(far.name).mtu(mtu);
        if let Some((network, _)) = namespace.descriptors() {
            peer = peer.setns_by_fd(network.as_raw_fd());
        }
        let peer = far.mac.into_iter().fold(peer, |link, mac| link.address(mac.into())).build();
        let own = LinkMessageBuilder::<LinkVeth>::new_with_info_kind(InfoKind::Veth)
            .name(near.name.to_owned())
            .mtu(mtu)
            .set_info_data(InfoData::Veth(InfoVeth::Peer(peer)));
        let own = near.mac.into_iter().fold(own, |link, mac| link.address(mac.into())).build();
        request(format!("create the link {}", near.name), self.handle.link().add(own).execute()).await
    }
}
