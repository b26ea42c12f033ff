//! What the answer to an alloc says of IPMI.

use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a BMC answers IPMI 2.0. The user and the password are those of Redfish.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct IpmiInfo {
    /// Its address in the tunnel. A BMC on a network answers there too.
    pub address: Ipv4Addr,
    /// Its UDP port.
    pub port: u16,
    /// The numbers of the cipher suites that it takes.
    pub cipher_suites: Vec<u8>,
}

impl IpmiInfo {
    /// The standard's.
    pub const PORT: u16 = 623;
    /// The longest name that a user can log in with.
    pub const MAX_NAME_BYTES: usize = 16;
    /// The longest password.
    pub const MAX_PASSWORD_BYTES: usize = 20;

    /// At the standard's port.
    pub fn new(address: Ipv4Addr, cipher_suites: Vec<u8>) -> Self {
        Self { address, port: Self::PORT, cipher_suites }
    }
}
