//! Which TCP port leads where.

use std::{net::IpAddr, str::FromStr};

use playpen_api::IpmiInfo;

use super::endpoint::host_name;

/// A TCP port on one side of the namespace, and where its connections go on the other.
///
/// It is read from `[ADDRESS:]PORT[:HOST]:PORT`, as ssh and Docker write it, or from one `PORT` for both. One that
/// leads to port 623 of a BMC is for IPMI, and so for UDP.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PortMapping {
    /// The address to listen on. The default is every one inside the namespace, and 127.0.0.1 outside.
    pub address: Option<IpAddr>,
    /// The port to listen on. 0 takes a free one.
    pub port: u16,
    /// Where connections go. The default is `localhost`. Inside, the other names are `guest` and `bmc` for the
    /// first machine, and `NAME`, `NAME.NIC` and `bmc.NAME` for any. `NIC` is a network's name or a number from 0.
    pub to_host: String,
    /// The port there.
    pub to_port: u16,
}

impl PortMapping {
    pub(super) fn is_ipmi(&self) -> bool {
        self.to_port == IpmiInfo::PORT && self.to_host.split('.').next() == Some("bmc")
    }
}

impl FromStr for PortMapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(rest) = text.trim().strip_suffix("/udp").filter(|rest| !rest.contains('/')) {
            return rest
                .parse()
                .ok()
                .filter(Self::is_ipmi)
                .ok_or("UDP is carried only for IPMI, as in 6230:bmc:623");
        }
        let mut in_brackets = false;
        let separates = |letter| {
            in_brackets = letter == '[' || in_brackets && letter != ']';
            letter == ':' && !in_brackets
        };
        let parts: Vec<_> = text.trim().trim_end_matches("/tcp").split(separates).collect();
        let (address, port, to_host, to_port) = match parts[..] {
            [port] => (None, port, "localhost", port),
            [port, to_port] => (None, port, "localhost", to_port),
            [port, to_host, to_port] if port.parse::<u32>().is_ok() => (None, port, to_host, to_port),
            [address, port, to_port] => (Some(address), port, "localhost", to_port),
            [address, port, to_host, to_port] => (Some(address), port, to_host, to_port),
            _ => return Err(USAGE),
        };
        let listen_on = |text| host_name(text)?.replace("localhost", "127.0.0.1").parse().ok();
        Ok(Self {
            address: address.map(|text| listen_on(text).ok_or("listen on an IP address")).transpose()?,
            port: port.parse().map_err(|_| USAGE)?,
            to_host: host_name(to_host).ok_or(USAGE)?.to_lowercase(),
            to_port: to_port.parse().ok().filter(|port| *port > 0).ok_or(USAGE)?,
        })
    }
}

const USAGE: &str =
    "use PORT or [ADDRESS:]PORT[:HOST]:PORT, with TCP ports up to 65535, such as 8080:localhost:80";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_are_read_as_ssh_and_docker_write_them() {
        for (text, address, port, to_host, to_port) in [
            ("80", None, 80, "localhost", 80),
            (" 0:80/tcp ", None, 0, "localhost", 80),
            ("6230:bmc:623/udp", None, 6230, "bmc", 623),
            ("2222:Guest:22", None, 2222, "guest", 22),
            ("0.0.0.0:8080:80", Some("0.0.0.0"), 8080, "localhost", 80),
            ("localhost:1:a.example:2", Some("127.0.0.1"), 1, "a.example", 2),
            ("[::1]:1:[fd00::2]:2", Some("::1"), 1, "fd00::2", 2),
        ] {
            let address = address.map(|address| address.parse().unwrap());
            assert_eq!(text.parse(), Ok(PortMapping { address, port, to_host: to_host.into(), to_port }));
        }
        for text in
            ["", "0", "80:", "65536", "53/udp", "a:80", "1:2:3", "a:1:b:2", "1::2", "1:::1:2", "1:a b:2"]
        {
            assert!(text.parse::<PortMapping>().is_err(), "{text}");
        }
    }
}
