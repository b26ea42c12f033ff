//! The channels, and the settings of the LAN and of serial over it (22.22 to 26).
//!
//! The lab decides all of them. So one can be written only with the value that it has.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use playpen_api::IpmiInfo;
use playpen_ipmi::channel::{CIPHER_SUITES, LAN};
use playpen_ipmi::{Answer, Code, Privilege};

use super::service::{Call, NO_SUCH_PARAMETER, PARAMETER_REVISION, SYSTEM_CHANNEL};

const READ_ONLY: Code = Code(0x82);

/// Always available, with every message authenticated, and without alerts.
const ACCESS: u8 = 0x22;

const ADMINISTRATOR: u8 = Privilege::Administrator as u8;

pub(super) fn channel_info(call: Call<'_>) -> Answer {
    const IPMI_FORUM: [u8; 3] = [0xf2, 0x1b, 0];
    const HAS_SESSIONS: u8 = 0x80;
    let [channel] = call.bytes()?;
    let kind = match call.channel_named(channel) {
        LAN => [LAN, 0x04, 0x01, HAS_SESSIONS | call.service.notes.lock().open_sessions],
        SYSTEM_CHANNEL => [SYSTEM_CHANNEL, 0x0c, 0x05, 0],
        _ => return Err(Code::INVALID_DATA),
    };
    Ok([&kind[..], &IPMI_FORUM, &[0, 0]].concat())
}

pub(super) fn channel_access(call: Call<'_>) -> Answer {
    let [channel, _] = call.bytes()?;
    call.must_be_lan(channel).map(|()| vec![ACCESS, ADMINISTRATOR])
}

/// The top two bits of each byte say whether it is to be set.
pub(super) fn set_channel_access(call: Call<'_>) -> Answer {
    const UNSUPPORTED_MODE: Code = Code(0x83);
    let [channel, access, limit] = call.bytes()?;
    call.must_be_lan(channel)?;
    let keeps = |byte: u8, value| byte >> 6 == 0 || byte & 0x3f == value;
    if keeps(access, ACCESS) && keeps(limit, ADMINISTRATOR) { Ok(Vec::new()) } else { Err(UNSUPPORTED_MODE) }
}

/// Messages and serial, and the steps of a login.
pub(super) fn payload_support(call: Call<'_>) -> Answer {
    let [channel] = call.bytes()?;
    call.must_be_lan(channel).map(|()| vec![0x03, 0, 0x3f, 0, 0, 0, 0, 0])
}

pub(super) fn payload_version(call: Call<'_>) -> Answer {
    let [channel, 0 | 1 | 0x10..=0x15] = call.bytes()? else { return Err(NO_SUCH_PARAMETER) };
    call.must_be_lan(channel).map(|()| vec![0x10])
}

/// A parameter, and which of its kind.
type Lookup = fn(Call<'_>, u8, u8) -> Option<Vec<u8>>;

fn lan_parameter(call: Call<'_>, parameter: u8, selector: u8) -> Option<Vec<u8>> {
    const STATIC: u8 = 1;
    let address = call.service.address;
    let ipv4 = |address: Option<IpAddr>| match address {
        Some(IpAddr::V4(address)) => address.octets().into(),
        _ => Ipv4Addr::UNSPECIFIED.octets().into(),
    };
    Some(match (parameter, address.own) {
        // No write is in progress, no authentication of IPMI 1.5 is on offer, and no alert is sent.
        (0 | 1 | 17 | 21, _) => vec![0],
        (2, _) => vec![0; 5],
        (3, own) => ipv4(Some(own.addr())),
        (4, _) => vec![STATIC],
        (5, _) => call.machine.hardware.bmc_mac().0.into(),
        (6, own) => ipv4(Some(own.netmask())),
        (7, _) => vec![64, 0x40, 0x10],
        (8, _) => IpmiInfo::PORT.to_le_bytes().into(),
        (12, _) => ipv4(address.gateway),
        // The gateway's MAC is found by ARP, and there is no second gateway.
        (13 | 15, _) => vec![0; 6],
        (14, _) => ipv4(None),
        (20, _) => vec![0, 0],
        (22, _) => vec![CIPHER_SUITES.len() as u8],
        (23, _) => [&[0][..], &CIPHER_SUITES, &[0; 16 - CIPHER_SUITES.len()]].concat(),
        (24, _) => [&[0, ADMINISTRATOR << 4 | ADMINISTRATOR][..], &[0; 7]].concat(),
        (50 | 51, IpNet::V6(_)) => vec![1],
        (55, IpNet::V6(_)) => vec![1, 0, 0],
        (56, IpNet::V6(own)) if selector == 0 => {
            [&[0, 0x80][..], &own.addr().octets(), &[own.prefix_len(), 0]].concat()
        }
        _ => return None,
    })
}

fn serial_parameter(_: Call<'_>, parameter: u8, _: u8) -> Option<Vec<u8>> {
    const ENCRYPTED_AND_SIGNED: u8 = 0xc0;
    const BAUD_115200: u8 = 0x0a;
    Some(match parameter {
        0 => vec![0],
        1 => vec![1],
        2 => vec![ENCRYPTED_AND_SIGNED | Privilege::Operator as u8],
        // Each character is sent at once, and again every 250 ms.
        3 => vec![1, 1],
        4 => vec![7, 25],
        5 | 6 => vec![BAUD_115200],
        7 => vec![LAN],
        8 => IpmiInfo::PORT.to_le_bytes().into(),
        _ => return None,
    })
}

fn get(call: Call<'_>, lookup: Lookup) -> Answer {
    let [channel, parameter, selector, _] = call.bytes()?;
    call.must_be_lan(channel)?;
    let wants_only_revision = channel & 0x80 != 0;
    let value = if wants_only_revision {
        Vec::new()
    } else {
        lookup(call, parameter, selector).ok_or(NO_SUCH_PARAMETER)?
    };
    Ok([&[PARAMETER_REVISION], &value[..]].concat())
}

fn set(call: Call<'_>, lookup: Lookup) -> Answer {
    const SET_IN_PROGRESS: u8 = 0;
    let [channel, parameter, ref value @ ..] = *call.data else { return Err(Code::INVALID_LENGTH) };
    call.must_be_lan(channel)?;
    let held = lookup(call, parameter, 0).ok_or(NO_SUCH_PARAMETER)?;
    if parameter == SET_IN_PROGRESS || held == value { Ok(Vec::new()) } else { Err(READ_ONLY) }
}

pub(super) fn lan(call: Call<'_>) -> Answer {
    get(call, lan_parameter)
}

pub(super) fn set_lan(call: Call<'_>) -> Answer {
    set(call, lan_parameter)
}

pub(super) fn serial(call: Call<'_>) -> Answer {
    get(call, serial_parameter)
}

pub(super) fn set_serial(call: Call<'_>) -> Answer {
    set(call, serial_parameter)
}
