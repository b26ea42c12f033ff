//! Reads the parts of an alloc answer that a connection, a BMC and a WireGuard configuration share.

use ipnet::Ipv4Net;
use playpen_api::{Access, Allocation, GuestNetwork};

use crate::{Error, Result};

/// The variable that names the file with the whole answer.
pub(crate) const ALLOC_VARIABLE: &str = "PLAYPEN_ALLOC";

pub(crate) fn pick<T>(machines: &[T], index: usize) -> Result<&T> {
    machines.get(index).ok_or_else(|| {
        Error::Option(match machines.len() {
            ..=1 => format!("there is no machine {index}: the claim has only machine 0"),
            count => format!("there is no machine {index}: the claim has machines 0 to {}", count - 1),
        })
    })
}

pub(crate) fn machine_of(allocation: &Allocation) -> Result<&Access> {
    let none = || Error::Answer("it does not describe a machine's tunnel and BMC".into());
    allocation.access.as_ref().ok_or_else(none)
}

/// Our address on the guest's link.
pub(crate) fn gateway(network: &GuestNetwork) -> Result<Ipv4Net> {
    Ipv4Net::with_netmask(network.gateway_ipv4, network.subnet_mask)
        .map_err(|_| Error::Answer(format!("{} is not a subnet mask", network.subnet_mask)))
}
