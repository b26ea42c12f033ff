//! DHCPv6 (RFC 8415). `dhcproto` has no form that leaves its options as bytes, and panics on some that are too short.

use std::net::{IpAddr, Ipv6Addr};

use super::dhcp::asker;
use super::recent::Recent;
use crate::fact::{Asker, Fact};
use crate::observation::{Observation, Topic, location};

pub(super) const CLIENT_PORT: u16 = 546;

const SOLICIT: u8 = 1;
const ADVERTISE: u8 = 2;
const REQUEST: u8 = 3;
const REPLY: u8 = 7;
const INFORMATION_REQUEST: u8 = 11;

const ADDRESSES: u16 = 3;
const ADDRESS: u16 = 5;
const USER_CLASS: u16 = 15;
const BOOT_FILE_URL: u16 = 59;
const ARCHITECTURE: u16 = 61;

/// An id and two times come before the options inside [`ADDRESSES`].
const ADDRESSES_HEAD_BYTES: usize = 12;

/// The ids of the guest's requests, and who has sent each.
#[derive(Debug, Default)]
pub(super) struct Watcher(Recent<[u8; 3], Asker>);

fn option(mut options: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let (&[a, b, c, d], rest) = options.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u16::from_be_bytes([c, d]).into())?;
        if u16::from_be_bytes([a, b]) == wanted {
            return Some(value);
        }
        options = rest;
    }
}

fn address(options: &[u8]) -> Option<Ipv6Addr> {
    let inner = option(options, ADDRESSES)?.get(ADDRESSES_HEAD_BYTES..)?;
    Some(Ipv6Addr::from_octets(*option(inner, ADDRESS)?.first_chunk()?))
}

impl Watcher {
    pub fn sent(&mut self, network: &str, payload: &[u8]) -> Option<Observation> {
        let (&[kind, ref id @ ..], options) = payload.split_first_chunk::<4>()?;
        let (asker, who) = asker(option(options, ARCHITECTURE), option(options, USER_CLASS));
        let (what, fact) = match kind {
            SOLICIT => {
                let fact = Fact::AddressAsked { network: network.into(), is_ipv6: true, asker };
                ("asked for an IPv6 address (SOLICIT)", Some(fact).filter(|_| asker != Asker::System))
            }
            REQUEST => ("asked for an IPv6 lease (REQUEST)", None),
            INFORMATION_REQUEST => ("asked for IPv6 settings (INFORMATION-REQUEST)", None),
            _ => return None,
        };
        self.0.insert(*id, asker);
        Some(Observation::new(Topic::Dhcp, format!("{who} on {network} {what}."), fact))
    }

    pub fn received(&self, network: &str, server: IpAddr, payload: &[u8]) -> Option<Observation> {
        let (&[kind, ref id @ ..], options) = payload.split_first_chunk::<4>()?;
        let asker = *self.0.get(id)?;
        let verb = match kind {
            ADVERTISE => "offered",
            REPLY => "granted",
            _ => return None,
        };
        let address = address(options);
        let file = option(options, BOOT_FILE_URL).map(location);
        // A server with no address to give answers too.
        let fact = match asker {
            Asker::System => address.map(|_| Fact::Ipv6Leased),
            _ => (address.is_some() || file.is_some())
                .then(|| Fact::AddressOffered { network: network.into(), leads_to_file: file.is_some() }),
        };
        let address = address.map_or("no address".into(), |address| address.to_string());
        let boot = file.map_or("no boot file".into(), |file| format!("the boot file {file}"));
        Some(Observation::new(
            Topic::Dhcp,
            format!("{server} on {network} {verb} {address}, with {boot}."),
            fact,
        ))
    }
}
