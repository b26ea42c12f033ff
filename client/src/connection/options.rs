//! What can be asked of a connection.

use std::{collections::BTreeMap, ops::RangeInclusive, path::PathBuf};

use playpen_api::Allocation;
use serde::{Deserialize, Serialize};

use super::{endpoint::EndpointOverride, mapping::PortMapping};
use crate::{Error, Result};

/// How to connect. By default the answer decides, and the namespace has no way out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// Where the machine is from here, if a NAT makes that differ from the answer. Its host is taken for
    /// every machine's, and the control plane's.
    pub endpoint: EndpointOverride,
    /// The most that a packet in the tunnel may be, in place of what the two ends' routes allow. The tunnel
    /// sends less if the path takes less, and the guests' links carry full frames whatever this is.
    pub mtu: Option<u16>,
    /// Ports in the namespace that lead out of it.
    pub forward: Vec<PortMapping>,
    /// Ports of this host that lead into the namespace.
    pub publish: Vec<PortMapping>,
    /// Gives commands, the guest and the BMC this host's IPv4 access and DNS, but for its loopback, link-local
    /// addresses and clouds' metadata services. It needs slirp4netns.
    pub egress: bool,
    /// A file to record the first NIC's cable in, for Wireshark. Every other NIC gets a file beside it: with
    /// `lab.pcap`, machine 1 is in `lab.1.pcap`, and its NIC 2 in `lab.1-2.pcap`.
    pub pcap: Option<PathBuf>,
    /// The bridge of this host that a network is plugged into, by the network's index. It needs `CAP_NET_ADMIN`.
    pub bridges: BTreeMap<usize, String>,
    /// The answer for a control plane, to which its `guestAPIServerURL` is then carried.
    pub control_plane: Option<Allocation>,
}

impl ConnectOptions {
    /// What [`mtu`](Self::mtu) may be.
    pub const MTUS: RangeInclusive<u16> = 576..=1420;

    /// Fails if these cannot serve this many machines.
    pub(crate) fn check_for(&self, count: usize) -> Result<()> {
        if count > 1 && self.endpoint.has_port() {
            return Err(Error::Option(
                "each machine has a port of its own: give the endpoint only a host".into(),
            ));
        }
        Ok(())
    }

    pub(crate) fn checked_mtu(&self) -> Result<Option<u16>> {
        let (least, most) = Self::MTUS.into_inner();
        match self.mtu {
            Some(mtu) if !Self::MTUS.contains(&mtu) => {
                Err(Error::Option(format!("the tunnel's MTU cannot be {mtu}: use from {least} to {most}")))
            }
            mtu => Ok(mtu),
        }
    }
}
