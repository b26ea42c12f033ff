//! Requests and their answers, and the form in which a LAN carries them (13.8).

/// The groups of commands.
pub mod netfn {
    /// Power and boots.
    pub const CHASSIS: u8 = 0x00;
    /// Sensors and events.
    pub const SENSOR: u8 = 0x04;
    /// The BMC itself, its sessions and its users.
    pub const APP: u8 = 0x06;
    /// The FRU, the SDR and the SEL.
    pub const STORAGE: u8 = 0x0a;
    /// Settings of the LAN and of serial over it.
    pub const TRANSPORT: u8 = 0x0c;
    /// Other standards, such as DCMI.
    pub const GROUP: u8 = 0x2c;
}

/// A command.
#[derive(Clone, PartialEq, Eq)]
pub struct Request {
    /// Its group.
    pub netfn: u8,
    /// Its number there.
    pub command: u8,
    /// Its parameters, which may be a password.
    pub data: Vec<u8>,
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Request({:#04x}, {:#04x}, …)", self.netfn, self.command)
    }
}

/// A completion code other than success (5.2). Those from 0x80 to 0xbe mean what their command says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code(pub u8);

#[allow(missing_docs, reason = "each is the specification's own name")]
impl Code {
    pub const BUSY: Self = Self(0xc0);
    pub const INVALID_COMMAND: Self = Self(0xc1);
    pub const RESERVATION_CANCELLED: Self = Self(0xc5);
    pub const INVALID_LENGTH: Self = Self(0xc7);
    pub const OUT_OF_RANGE: Self = Self(0xc9);
    pub const NOT_PRESENT: Self = Self(0xcb);
    pub const INVALID_DATA: Self = Self(0xcc);
    pub const ILLEGAL_FOR_SENSOR: Self = Self(0xcd);
    pub const IN_FIRMWARE_UPDATE: Self = Self(0xd1);
    pub const INSUFFICIENT_PRIVILEGE: Self = Self(0xd4);
    pub const NOT_IN_PRESENT_STATE: Self = Self(0xd5);
    pub const UNSPECIFIED: Self = Self(0xff);
}

/// What a command returns.
pub type Answer = Result<Vec<u8>, Code>;

/// The byte that makes the sum of `bytes` zero.
pub fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum.wrapping_sub(*byte))
}

/// The BMC's address, which is that of its FRU, SDR and SEL too. Nothing lies behind it.
pub const BMC: u8 = 0x20;

/// What an answer must repeat of its request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Envelope {
    requester: u8,
    /// The requester's sequence number, and its logical unit.
    pub sequence: u8,
    unit: u8,
}

impl Envelope {
    pub fn open(payload: &[u8]) -> Option<(Self, Request)> {
        let [BMC, function, _, requester, sequence, command, ref data @ .., _] = *payload else {
            return None;
        };
        let is_whole = checksum(&payload[..3]) == 0 && checksum(&payload[3..]) == 0;
        let netfn = function >> 2;
        let request = Request { netfn, command, data: data.into() };
        (is_whole && netfn & 1 == 0).then_some((Self { requester, sequence, unit: function & 3 }, request))
    }

    pub fn reply(self, request: &Request, answer: &Answer) -> Vec<u8> {
        let head = [self.requester, (request.netfn | 1) << 2 | self.sequence & 3];
        let mut body = vec![BMC, self.sequence & !3 | self.unit, request.command];
        match answer {
            Ok(data) => body.extend([0].iter().chain(data)),
            Err(Code(code)) => body.push(*code),
        }
        [&head[..], &[checksum(&head)], &body, &[checksum(&body)]].concat()
    }
}
