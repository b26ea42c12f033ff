//! Interfaces and their addresses, over rtnetlink.

use std::io;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::time::Duration;

use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_core::{DefaultNla, Emitable, NLA_F_NESTED};
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags};
use rtnetlink::packet_route::link::{
    AfSpecInet, AfSpecInet6, AfSpecUnspec, In6AddrGenMode, LinkAttribute, LinkMessage,
};
use rtnetlink::sys::TokioSocket;
use rtnetlink::{Handle, LinkMessageBuilder, LinkUnspec};
use tokio::task::JoinHandle;

use crate::device::check_name;
use crate::{Error, Result};

/// Bounds each request. The kernel answers at once, unless the whole host is waiting for its routing lock.
const DEADLINE: Duration = Duration::from_secs(30);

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

    /// Gives an interface another MAC address.
    pub async fn set_mac(&self, name: &str, mac: [u8; 6]) -> Result<()> {
        self.change(name, format!("set the MAC address of {name}"), |link| link.address(mac.into())).await
    }

    /// Removes an interface, and the other end if it is a veth.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let index = self.index(name).await?;
        request(format!("delete the link {name}"), self.handle.link().del(index).execute()).await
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
