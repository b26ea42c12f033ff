//! An Ethernet frame in VXLAN (RFC 7348), in UDP.

use super::{array, get_u16, ipv4, put_u16};

pub(crate) const MAX_VNI: u32 = (1 << 24) - 1;
const UDP_HEADER_LEN: usize = 8;
const HEADER_LEN: usize = UDP_HEADER_LEN + 8;
/// What carrying a frame adds to it: IPv4, UDP and VXLAN.
pub(crate) const OVERHEAD: usize = ipv4::HEADER_LEN + HEADER_LEN;
/// The one flag defined: the VNI is valid.
const HAS_VNI: u8 = 0x08;
const ETHERNET_HEADER_LEN: usize = 14;

// Where the fields are, from the start of the UDP header.
const SOURCE_PORT: usize = 0;
const DESTINATION_PORT: usize = 2;
const LENGTH: usize = 4;
const FLAGS: usize = UDP_HEADER_LEN;
const VNI: usize = UDP_HEADER_LEN + 4;

/// A run of VXLAN networks, one for each cable.
///
/// The UDP checksum is neither set nor checked: WireGuard has authenticated every byte already.
#[derive(Clone, Copy)]
pub(crate) struct Vxlan {
    pub(crate) port: u16,
    /// That of the first cable.
    pub(crate) vni: u32,
}

impl Vxlan {
    /// Writes the UDP and VXLAN headers over the start of `datagram`. The frame is the rest.
    pub(crate) fn write(self, cable: usize, datagram: &mut [u8]) {
        let length = datagram.len() as u16;
        let header = &mut datagram[..HEADER_LEN];
        header.fill(0);
        put_u16(header, SOURCE_PORT, self.port);
        put_u16(header, DESTINATION_PORT, self.port);
        put_u16(header, LENGTH, length);
        header[FLAGS] = HAS_VNI;
        header[VNI..].copy_from_slice(&((self.vni + cable as u32) << 8).to_be_bytes());
    }

    /// Whether a UDP datagram is addressed to the VXLAN port.
    pub(crate) fn claims(self, datagram: &[u8]) -> bool {
        get_u16(datagram, DESTINATION_PORT) == Some(self.port)
    }

    /// The cable that a well-formed UDP datagram is for, which there may not be, and its frame.
    pub(crate) fn parse(self, datagram: &[u8]) -> Option<(usize, &[u8])> {
        let frame = datagram.get(HEADER_LEN..usize::from(get_u16(datagram, LENGTH)?))?;
        let vni = u32::from_be_bytes(array(datagram, VNI)?) >> 8;
        let cable = vni.checked_sub(self.vni)? as usize;
        (datagram[FLAGS] & HAS_VNI != 0 && frame.len() >= ETHERNET_HEADER_LEN).then_some((cable, frame))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{bytes, damage, seeded};

    fn wrap(vxlan: Vxlan, frame: &[u8]) -> Vec<u8> {
        let mut datagram = [&[0xaa; HEADER_LEN], frame].concat();
        vxlan.write(0, &mut datagram);
        datagram
    }

    #[test]
    fn the_header_is_laid_out_as_the_rfc_says() {
        let datagram = wrap(Vxlan { port: 4789, vni: 0x123456 }, &[0; 14]);
        assert_eq!(datagram[..16], [0x12, 0xb5, 0x12, 0xb5, 0, 30, 0, 0, 8, 0, 0, 0, 0x12, 0x34, 0x56, 0]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_frame_is_found_only_by_its_own_network(port: u16, vni in 0..=MAX_VNI, frame in bytes(14..200)) {
            let ours = Vxlan { port, vni };
            let other = Vxlan { port: !port, vni: vni ^ 1 };
            let datagram = wrap(ours, &frame);
            prop_assert!(ours.claims(&datagram) && !other.claims(&datagram));
            prop_assert_eq!(ours.parse(&datagram), Some((0, &frame[..])));
            prop_assert_ne!(other.parse(&datagram), ours.parse(&datagram));
        }

        #[test]
        fn a_damaged_datagram_can_be_parsed(frame in bytes(0..40), damage in damage()) {
            let vxlan = Vxlan { port: 4789, vni: 1 };
            vxlan.parse(&damage.apply(wrap(vxlan, &frame)));
        }
    }
}
