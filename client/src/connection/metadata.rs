//! Where clouds hand out a host's credentials. The way out of a namespace leads to none of these.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

pub(super) const NETWORKS: [IpNet; 13] = [
    // Link-local, which most clouds use.
    v4([169, 254, 0, 0], 16),
    v6([0xfe80, 0, 0, 0, 0, 0, 0, 0], 10),
    // Akamai.
    v6([0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1], 128),
    // Alibaba.
    v4([100, 100, 100, 200], 32),
    v6([0xfd00, 0x100, 0, 0, 0, 0, 0x100, 0x200], 128),
    // AWS, for instances and for pods.
    v6([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0], 32),
    // Azure's host agent.
    v4([168, 63, 129, 16], 32),
    // Google.
    v6([0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254], 128),
    // Oracle.
    v4([192, 0, 0, 192], 32),
    v6([0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe], 128),
    // Scaleway.
    v6([0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42], 128),
    // Volcano Engine.
    v4([100, 96, 0, 96], 32),
    // IPv4's link-local addresses, through NAT64.
    v6([0x64, 0xff9b, 0, 0, 0, 0, 0xa9fe, 0], 112),
];

const fn v4(octets: [u8; 4], prefix: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix))
}

const fn v6(segments: [u16; 8], prefix: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::from_segments(segments), prefix))
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    fn is_refused(address: &str) -> bool {
        NETWORKS.iter().any(|network| network.contains(&address.parse::<IpAddr>().unwrap()))
    }

    #[test]
    fn every_cloud_s_metadata_service_is_refused() {
        let addresses = "169.254.169.254 169.254.170.2 169.254.0.23 169.254.255.255 100.100.100.200 100.96.0.96
            168.63.129.16 192.0.0.192 fe80::a9fe:a9fe febf::1 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fd00:42::42
            fd00:c1::a9fe:a9fe fd00:a9fe:a9fe::1 fd00:100::100:200 64:ff9b::169.254.169.254";
        addresses.split_whitespace().for_each(|address| assert!(is_refused(address), "{address}"));
    }

    #[test]
    fn private_addresses_and_the_neighbours_of_those_services_are_not() {
        let addresses =
            "10.0.0.2 172.16.0.1 192.168.0.1 100.64.0.1 100.100.100.100 169.253.255.255 169.255.0.0
            168.63.129.17 203.0.113.1 fd00::1 fd00:5::254 2001:db8::1 64:ff9b::203.0.113.1";
        addresses.split_whitespace().for_each(|address| assert!(!is_refused(address), "{address}"));
        assert!(!is_refused(&playpen_api::EGRESS_DNS.to_string()));
    }
}
