//! What goes around a payload: RMCP's header, and a session's (13.1 to 13.6).

use crate::keys::{Keys, is_same};

/// The kinds of payload.
pub(crate) mod kind {
    pub const MESSAGE: u8 = 0x00;
    pub const SERIAL: u8 = 0x01;
    /// The answer to each of these three is the next number.
    pub const OPEN_SESSION: u8 = 0x10;
    pub const RAKP_1: u8 = 0x12;
    pub const RAKP_3: u8 = 0x14;
}

const RMCP: [u8; 4] = [6, 0, 0xff, 7];
const VERSION_2: u8 = 6;
const ENCRYPTED: u8 = 0x80;
const SIGNED: u8 = 0x40;
const ASF: [u8; 4] = 4542u32.to_be_bytes();

pub(crate) enum Packet<'a> {
    /// ASF's question whether anybody is there.
    Ping {
        tag: u8,
    },
    /// A message in the form of IPMI 1.5, by which a client learns that there is only 2.0.
    Old(&'a [u8]),
    Sessionless {
        kind: u8,
        payload: &'a [u8],
    },
    Sealed(Sealed<'a>),
}

/// One that claims to be of a session.
pub(crate) struct Sealed<'a> {
    pub kind: u8,
    pub session: u32,
    pub sequence: u32,
    payload: &'a [u8],
    /// From the session's header on.
    whole: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn parse(datagram: &'a [u8]) -> Option<Self> {
        match *datagram {
            [6, _, _, 6, a, b, c, d, 0x80, tag, ..] if [a, b, c, d] == ASF => Some(Self::Ping { tag }),
            [6, _, _, 7, 0, _, _, _, _, 0, 0, 0, 0, length, ref rest @ ..] => {
                rest.get(..length.into()).map(Self::Old)
            }
            [6, _, _, 7, VERSION_2, kind, a, b, c, d, e, f, g, h, low, high, ref rest @ ..] => {
                let payload = rest.get(..u16::from_le_bytes([low, high]).into())?;
                match (u32::from_le_bytes([a, b, c, d]), kind & (ENCRYPTED | SIGNED)) {
                    (0, 0) => Some(Self::Sessionless { kind, payload }),
                    (session, flags) if flags == ENCRYPTED | SIGNED => Some(Self::Sealed(Sealed {
                        kind: kind & !flags,
                        session,
                        sequence: u32::from_le_bytes([e, f, g, h]),
                        payload,
                        whole: &datagram[RMCP.len()..],
                    })),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

impl Sealed<'_> {
    /// Its payload, if the holder of these keys has made it.
    pub fn open(&self, keys: &Keys) -> Option<Vec<u8>> {
        let (signed, code) = self.whole.split_at(self.whole.len().checked_sub(keys.suite.code_bytes())?);
        is_same(&keys.code(signed), code).then(|| keys.decrypt(self.payload))?
    }
}

pub(crate) fn pong(tag: u8) -> Vec<u8> {
    const HAS_IPMI: u8 = 0x81;
    [&[6, 0, 0xff, 6][..], &ASF, &[0x40, tag, 0, 16], &ASF, &[0; 4], &[HAS_IPMI], &[0; 7]].concat()
}

pub(crate) fn old(message: &[u8]) -> Vec<u8> {
    [&RMCP[..], &[0; 9], &[message.len() as u8], message].concat()
}

pub(crate) fn sessionless(kind: u8, payload: &[u8]) -> Vec<u8> {
    plain(kind, 0, 0, payload)
}

/// `encrypted` is from [`Keys::encrypt`].
pub(crate) fn sealed(keys: &Keys, kind: u8, session: u32, sequence: u32, encrypted: &[u8]) -> Vec<u8> {
    const NEXT_HEADER: u8 = 7;
    let mut packet = plain(kind | ENCRYPTED | SIGNED, session, sequence, encrypted);
    let padding = (packet.len() + 2).wrapping_neg() % 4;
    packet.extend(std::iter::repeat_n(0xff, padding).chain([padding as u8, NEXT_HEADER]));
    packet.extend(keys.code(&packet[RMCP.len()..]));
    packet
}

fn plain(kind: u8, session: u32, sequence: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u16).to_le_bytes();
    [&RMCP[..], &[VERSION_2, kind], &session.to_le_bytes(), &sequence.to_le_bytes(), &length, payload]
        .concat()
}
