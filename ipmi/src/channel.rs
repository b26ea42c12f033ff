//! The commands by which a client learns how to log in. They need no session.

use crate::keys::Suite;
use crate::message::{Answer, Code, Request, netfn};

/// The LAN's channel.
pub const LAN: u8 = 1;

/// Stands for the channel that a request came by.
pub const CURRENT: u8 = 0x0e;

/// The numbers of the cipher suites.
pub const CIPHER_SUITES: [u8; 2] = [Suite::Sha1 as u8, Suite::Sha256 as u8];

const GET_AUTHENTICATION_CAPABILITIES: u8 = 0x38;
const GET_CIPHER_SUITES: u8 = 0x54;

/// The answer, if the request is one of them.
pub fn answer(request: &Request) -> Option<Answer> {
    let is_ours = |channel: u8| matches!(channel & 0x0f, LAN | CURRENT);
    Some(match (request.netfn, request.command, &request.data[..]) {
        (netfn::APP, GET_AUTHENTICATION_CAPABILITIES, &[channel, _]) if is_ours(channel) => {
            // No authentication of IPMI 1.5, and only users with names.
            let asks_for_version_2 = channel >> 7;
            Ok(vec![LAN, asks_for_version_2 << 7, 0x04, asks_for_version_2 << 1, 0, 0, 0, 0])
        }
        (netfn::APP, GET_CIPHER_SUITES, &[channel, _, page]) if is_ours(channel) => Ok(cipher_suites(page)),
        (netfn::APP, GET_AUTHENTICATION_CAPABILITIES | GET_CIPHER_SUITES, _) => Err(Code::INVALID_DATA),
        _ => return None,
    })
}

/// The top bit of `page` asks for suites, and not for single algorithms (22.15).
fn cipher_suites(page: u8) -> Vec<u8> {
    let mut list = Vec::new();
    for suite in Suite::ALL.into_iter().rev() {
        let [authentication, integrity, confidentiality] = suite.algorithms();
        list.extend([0xc0, suite as u8].into_iter().filter(|_| page & 0x80 != 0));
        list.extend([authentication, 0x40 | integrity, 0x80 | confidentiality]);
    }
    [&[LAN], list.chunks(16).nth((page & 0x3f).into()).unwrap_or_default()].concat()
}
