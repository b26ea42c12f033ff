//! The `Boot####` entries that start a network boot. The formats are the UEFI specification's.

use playpen_api::MacAddress;

use super::store::utf16;
use crate::machine::IpVersion;
use crate::qemu::devices::BOOT_NIC_SLOT;

const ACTIVE: u32 = 1;

fn node(kind: u8, subtype: u8, body: &[u8]) -> Vec<u8> {
    [&[kind, subtype], &(body.len() as u16 + 4).to_le_bytes(), body].concat()
}

pub(super) fn pxe(mac: MacAddress, version: IpVersion) -> Vec<u8> {
    entry("BMC PXE boot", mac, version, &[])
}

/// With an empty `uri` the firmware asks DHCP for one.
pub(super) fn http(mac: MacAddress, version: IpVersion, uri: &str) -> Vec<u8> {
    entry("BMC HTTP boot", mac, version, &node(3, 24, uri.as_bytes()))
}

fn entry(description: &str, mac: MacAddress, version: IpVersion, method: &[u8]) -> Vec<u8> {
    const ETHERNET: u8 = 1;
    let pci_root = node(2, 1, &[0xd0, 0x41, 0x03, 0x0a, 0, 0, 0, 0]);
    let slot = node(1, 1, &[0, BOOT_NIC_SLOT]);
    let card = node(3, 11, &[&mac.0[..], &[0; 26], &[ETHERNET]].concat());
    // All zeroes: an address from DHCP. For PXE this must equal the firmware's own path, byte for byte.
    let protocol = match version {
        IpVersion::IPv4 => node(3, 12, &[0; 23]),
        IpVersion::IPv6 => node(3, 13, &[&[0; 39][..], &[64], &[0; 16]].concat()),
    };
    let path = [&pci_root, &slot, &card, &protocol, method, &node(0x7f, 0xff, &[])].concat();
    [&ACTIVE.to_le_bytes()[..], &(path.len() as u16).to_le_bytes(), &utf16(description), &path].concat()
}
