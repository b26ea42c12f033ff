//! Gives HTTP boot a static address.
//!
//! Stock UEFI asks DHCP whatever it has been told. So its requests, and no others, are answered at the NIC and never
//! reach the network.

use std::net::Ipv4Addr;

use dhcproto::Encodable;
use dhcproto::v4::{
    CLIENT_PORT, DhcpOption, Message, MessageType, Opcode, OptionCode, SERVER_PORT, borrowed,
};
use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};

use crate::machine::boot::bios::Addressing;

/// How the vendor class of the firmware's HTTP boot begins.
const HTTP_CLIENT: &[u8] = b"HTTPClient";

/// The source of an answer. No card has it.
const OWN_MAC: [u8; 6] = [0x02, 0, 0, 0, 0, 0];

/// The answer to a frame from the guest, if it is such a request.
pub(in crate::machine) fn answer(addressing: &Addressing, frame: &[u8]) -> Option<Vec<u8>> {
    let Some(TransportSlice::Udp(datagram)) = SlicedPacket::from_ethernet(frame).ok()?.transport else {
        return None;
    };
    let is_dhcp = datagram.destination_port() == SERVER_PORT;
    // This form leaves options as bytes. The other decodes them all, and asserts on some that are malformed.
    let request = is_dhcp.then(|| borrowed::Message::new(datagram.payload()).ok())??;
    let option = |code| request.opts().find(|option| option.code() == code);
    option(OptionCode::ClassIdentifier).filter(|class| class.data().starts_with(HTTP_CLIENT))?;
    let kind = match MessageType::from(*option(OptionCode::MessageType)?.data().first()?) {
        MessageType::Discover => MessageType::Offer,
        MessageType::Request => MessageType::Ack,
        _ => return None,
    };

    let Addressing { address, mask, gateway, name_servers, .. } = *addressing;
    let server = if gateway.is_unspecified() { address } else { gateway };
    let none = Ipv4Addr::UNSPECIFIED;
    // The request's own length of that field may be any.
    let client = frame.get(6..12)?;
    let mut reply = Message::new_with_id(request.xid(), none, address, none, none, client);
    reply.set_opcode(Opcode::BootReply).set_flags(request.flags());
    let name_servers = Vec::from_iter(name_servers.into_iter().filter(|server| !server.is_unspecified()));
    let options = [
        Some(DhcpOption::MessageType(kind)),
        Some(DhcpOption::ServerIdentifier(server)),
        Some(DhcpOption::AddressLeaseTime(u32::MAX)),
        Some(DhcpOption::SubnetMask(mask)),
        (!gateway.is_unspecified()).then(|| DhcpOption::Router(vec![gateway])),
        (!name_servers.is_empty()).then_some(DhcpOption::DomainNameServer(name_servers)),
    ];
    options.into_iter().flatten().for_each(|option| drop(reply.opts_mut().insert(option)));

    let mut answer = Vec::new();
    let headers = PacketBuilder::ethernet2(OWN_MAC, [0xff; 6])
        .ipv4(server.octets(), Ipv4Addr::BROADCAST.octets(), 64)
        .udp(SERVER_PORT, CLIENT_PORT);
    headers.write(&mut answer, &reply.to_vec().ok()?).ok().map(|()| answer)
}

#[cfg(test)]
mod tests {
    use dhcproto::Decodable;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ADDRESSING: Addressing = Addressing { address: Ipv4Addr::new(10, 0, 0, 7), ..Addressing::FACTORY };

    fn discover(class: &str) -> Vec<u8> {
        let mut request = Message::default();
        request.opts_mut().insert(DhcpOption::MessageType(MessageType::Discover));
        request.opts_mut().insert(DhcpOption::ClassIdentifier(class.into()));
        let mut frame = Vec::new();
        let headers = PacketBuilder::ethernet2([2; 6], [0xff; 6])
            .ipv4([0; 4], [255; 4], 64)
            .udp(CLIENT_PORT, SERVER_PORT);
        headers.write(&mut frame, &request.to_vec().unwrap()).unwrap();
        frame
    }

    #[test]
    fn only_http_boot_is_answered() {
        let offer = answer(&ADDRESSING, &discover("HTTPClient:Arch:00016")).unwrap();
        assert_eq!(Message::from_bytes(&offer[42..]).unwrap().yiaddr(), ADDRESSING.address);
        for class in ["PXEClient:Arch:00007", "udhcp 1.36"] {
            assert_eq!(answer(&ADDRESSING, &discover(class)), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn whatever_options_a_guest_sends_get_a_small_answer_or_none(
            code: u8, option in prop::collection::vec(any::<u8>(), 0..9), hardware_length: u8,
        ) {
            let mut frame = discover("HTTPClient:and room for an option");
            frame[44] = hardware_length;
            let at = frame.windows(HTTP_CLIENT.len()).position(|text| text == HTTP_CLIENT).unwrap();
            frame[at - 1] = HTTP_CLIENT.len() as u8;
            let forged = [&[code, option.len() as u8][..], &option, &[255]].concat();
            frame[at + HTTP_CLIENT.len()..][..forged.len()].copy_from_slice(&forged);
            prop_assert!(answer(&ADDRESSING, &frame).is_none_or(|answer| answer.len() < 600));
        }
    }
}
