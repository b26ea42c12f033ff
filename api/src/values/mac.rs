//! Ethernet addresses.

use std::{fmt, str::FromStr};

use crate::Invalid;

/// The address of a machine's NIC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct MacAddress(pub [u8; 6]);

/// The first three bytes of every machine's address. Of a whole address, it reads those three.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MacPrefix([u8; 3]);

impl MacPrefix {
    /// An address for one new machine.
    pub fn generate(self) -> MacAddress {
        let [a, b, c] = self.0;
        let [d, e, f] = rand::random::<[u8; 3]>();
        MacAddress([a, b, c, d, e, f])
    }
}

impl Default for MacPrefix {
    /// QEMU's own prefix.
    fn default() -> Self {
        Self([0x52, 0x54, 0x00])
    }
}

fn octets(text: &str) -> Option<Vec<u8>> {
    let octet = |digits| <[u8; 1] as hex::FromHex>::from_hex(digits).ok().map(|[byte]| byte);
    text.trim().split([':', '-']).map(octet).collect()
}

fn write_octets(f: &mut fmt::Formatter<'_>, octets: &[u8]) -> fmt::Result {
    f.write_str(&octets.iter().map(|octet| format!("{octet:02x}")).collect::<Vec<_>>().join(":"))
}

impl FromStr for MacAddress {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = octets(text).and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| Invalid::new(format!("{} is not a MAC address", Invalid::quote(text))))
    }
}

impl FromStr for MacPrefix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let quoted = Invalid::quote(text);
        match octets(text).as_deref() {
            Some(&([a, b, c] | [a, b, c, _, _, _])) if a & 1 == 0 => Ok(Self([a, b, c])),
            Some([_, _, _] | [_, _, _, _, _, _]) => {
                Err(Invalid::new(format!("{quoted} is a multicast address; the first byte must be even")))
            }
            _ => Err(Invalid::new(format!("{quoted} is not three bytes such as 52:54:00"))),
        }
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_octets(f, &self.0)
    }
}

impl fmt::Display for MacPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_octets(f, &self.0)
    }
}

crate::serde_as_text!(MacAddress);
crate::serde_as_text!(MacPrefix);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_three_unicast_bytes_however_it_is_written() {
        for text in ["02:AB:00", "02-ab-00", " 02:ab:00:11:22:33 "] {
            let address = text.parse::<MacPrefix>().unwrap().generate();
            assert!(address.to_string().starts_with("02:ab:00:"));
            assert_eq!(address.to_string().parse(), Ok(address));
        }
        for text in ["", "02:ab", "2:a:0", "02:ab:+0", "02:ab:00:11", "01:00:5e"] {
            assert!(text.parse::<MacPrefix>().is_err(), "{text}");
        }
    }
}
