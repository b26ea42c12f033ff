//! Bridges: a switch, and one that is only a cable.
//!
//! A Linux bridge has one more port than it shows: the namespace's own IP stack, which answers there for any
//! of its addresses. For a cable, several measures close that port:
//!
//! | Measure | Stops |
//! |---|---|
//! | An ingress filter on the bridge itself | everything that is passed up to the stack |
//! | `NOARP` | answers to ARP |
//! | An MTU too small for IPv6 | IPv6, which the kernel removes from the interface |
//! | No address, and `rp_filter` | IPv4, but for broadcast and multicast from `0.0.0.0` |
//! | No link-local addresses, STP or snooping | the frames that the kernel would send unasked |
//!
//! Only the filter stops everything, so a kernel without `sch_ingress` and `cls_bpf` gets no sealed bridge.

use futures::StreamExt;
use rtnetlink::packet_core::{
    DefaultNla, NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::link::BridgeStpState;
use rtnetlink::packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcMessage, TcOption,
};
use rtnetlink::{LinkBridge, LinkBridgePort};

use crate::device::check_name;
use crate::links::request;
use crate::{Error, Links, Result};

/// One less than IPv6's minimum. It limits only the bridge's own traffic: forwarding goes by the ports' MTU.
const MTU_WITHOUT_IPV6: u32 = 1279;
/// Every `01:80:c2:00:00:0X` group (STP, LACP, 802.1X, LLDP) but pause frames, which Linux never forwards.
const FORWARDED_GROUPS: u16 = 0xfffd;

// From <linux/pkt_cls.h>.
const TCA_BPF_OPS_LEN: u16 = 4;
const TCA_BPF_OPS: u16 = 5;
const TC_ACT_SHOT: u32 = 2;
/// The handle that the ingress queue always has.
const INGRESS_QUEUE: TcHandle = TcHandle { major: 0xffff, minor: 0 };

impl Links {
    /// Joins `ports` with a new bridge that passes every frame between them, while this namespace's own IP
    /// stack neither hears nor says anything on it. The bridge and the ports are left up.
    ///
    /// Where `br_netfilter` is loaded, as on most Kubernetes nodes, bridged IP packets still pass this
    /// namespace's iptables rules (a pod has none, unless a service mesh adds them), and those with a corrupt
    /// IP header are dropped.
    pub async fn add_sealed_bridge(&self, name: &str, ports: &[&str]) -> Result<()> {
        self.seal_with(TcFilterBpf::KIND, name, ports).await
    }

    async fn seal_with(&self, classifier: &str, name: &str, ports: &[&str]) -> Result<()> {
        // Everything stays down until it is sealed.
        let index = self.add_bridge(name, false).await?;

        self.disable_ipv6_autoconfiguration(name).await?;
        self.set_mtu(name, MTU_WITHOUT_IPV6).await?;
        self.drop_spoofed(name).await?;
        self.disable_forwarding(name).await?;
        match self.drop_ingress(classifier, name, index).await {
            Err(error) if error.is_any_of(&[libc::ENOENT, libc::EOPNOTSUPP]) => {
                return Err(Error::CannotSeal);
            }
            outcome => outcome?,
        }

        // A cable learns no addresses, and a table that learns none cannot be filled by a guest.
        self.plug_in(name, index, ports, false).await?;
        self.set_up(name).await
    }

    /// Joins `ports` with a new bridge that acts as a plain switch, on which this namespace is a host too. It
    /// forwards at once, with no spanning tree. The ports get `port_mtu` and are left up, and the bridge is left down.
    pub async fn add_switch(&self, name: &str, ports: &[&str], port_mtu: u32) -> Result<()> {
        let index = self.add_bridge(name, true).await?;
        for port in ports {
            self.set_mtu(port, port_mtu).await?;
        }
        self.plug_in(name, index, ports, true).await
    }

    /// Returns its index. It is left down.
    async fn add_bridge(&self, name: &str, arp: bool) -> Result<u32> {
        check_name(name)?;
        let bridge =
            LinkBridge::new(name).down().arp(arp).stp_state(BridgeStpState::Disabled).mcast_snooping(false);
        request(format!("create the bridge {name}"), self.handle.link().add(bridge.build()).execute())
            .await?;
        self.index(name).await
    }

    async fn plug_in(&self, bridge: &str, index: u32, ports: &[&str], learning: bool) -> Result<()> {
        for port in ports {
            self.add_port(port, bridge, index, learning).await?;
        }
        for port in ports {
            self.set_up(port).await?;
        }
        Ok(())
    }

    async fn add_port(&self, port: &str, bridge: &str, bridge_index: u32, learning: bool) -> Result<()> {
        // Going down also removes a link-local address that the port may have by now.
        self.change(port, format!("take {port} down"), |link| link.down()).await?;
        self.disable_ipv6_autoconfiguration(port).await?;
        self.change(port, format!("add {port} to the bridge {bridge}"), |link| link.controller(bridge_index))
            .await?;
        let options = LinkBridgePort::new(self.index(port).await?)
            .learning(learning)
            .group_fwd_mask(FORWARDED_GROUPS)
            .build();
        request(format!("configure the bridge port {port}"), self.handle.link().set_port(options).execute())
            .await
    }

    /// Drops all that an interface receives. For a bridge that is what it passes up, not what it forwards.
    async fn drop_ingress(&self, classifier: &str, name: &str, index: u32) -> Result<()> {
        let operation = format!("add an ingress filter to {name}");
        request(operation.clone(), self.handle.qdisc().add(index as i32).ingress().execute()).await?;

        let mut message =
            NetlinkMessage::from(RouteNetlinkMessage::NewTrafficFilter(drop_all_filter(classifier, index)));
        message.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL;
        request(operation, async {
            let mut answers = self.handle.clone().request(message)?;
            while let Some(answer) = answers.next().await {
                if let NetlinkPayload::Error(refusal) = answer.payload {
                    return Err(rtnetlink::Error::NetlinkError(refusal));
                }
            }
            Ok(())
        })
        .await
    }
}

/// A filter of one classic BPF instruction, `return TC_ACT_SHOT`. Unlike eBPF, that needs only `NET_ADMIN`.
fn drop_all_filter(classifier: &str, index: u32) -> TcMessage {
    let opcode = (libc::BPF_RET | libc::BPF_K) as u16;
    let instruction = [&opcode.to_ne_bytes()[..], &[0, 0], &TC_ACT_SHOT.to_ne_bytes()].concat();
    let options = [
        TcFilterBpfOption::Other(DefaultNla::new(TCA_BPF_OPS_LEN, 1u16.to_ne_bytes().to_vec())),
        TcFilterBpfOption::Other(DefaultNla::new(TCA_BPF_OPS, instruction)),
        TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
    ];

    let mut filter = TcMessage::with_index(index as i32);
    filter.header.parent = INGRESS_QUEUE;
    // The low half is the protocol to match. A high half of zero lets the kernel pick the priority.
    filter.header.info = u32::from((libc::ETH_P_ALL as u16).to_be());
    filter.attributes = vec![
        TcAttribute::Kind(classifier.to_owned()),
        TcAttribute::Options(options.into_iter().map(TcOption::Bpf).collect()),
    ];
    filter
}

#[cfg(test)]
mod tests {
    use crate::Namespace;

    /// The kernel answers for a classifier that does not exist as for one whose module it lacks.
    #[tokio::test]
    async fn a_kernel_without_the_filter_gets_no_bridge_that_carries_frames() {
        let namespace = Namespace::create().unwrap();
        let port = namespace.open_plain_tap("port").unwrap();
        let refusal = namespace.links().unwrap().seal_with("absent", "br0", &["port"]).await.unwrap_err();
        assert!(refusal.to_string().contains("modprobe -a sch_ingress cls_bpf"), "{refusal}");
        assert!(port.write(&[0xff; 60]).is_err(), "the port is up");
    }
}
