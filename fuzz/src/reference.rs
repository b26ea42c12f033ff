//! TCP frames, read and made the slow and obvious way, with none of the code under test.

use libfuzzer_sys::arbitrary::{self, Arbitrary};

use crate::samples::{Flow, reference_sum};

pub(crate) fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(usize::from(*bytes.get(at)?) << 8 | usize::from(*bytes.get(at + 1)?))
}

fn set_word(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
}

/// Bytes that differ from their neighbours, so that a misplaced one shows.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

/// Where the parts of a TCP frame start, and where it ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Parts {
    pub(crate) ipv6: bool,
    pub(crate) ip: usize,
    pub(crate) tcp: usize,
    pub(crate) payload: usize,
    pub(crate) end: usize,
}

impl Parts {
    pub(crate) fn of(frame: &[u8]) -> Option<Self> {
        let ip = (14..).step_by(4).find(|ip| !matches!(word(frame, ip - 2), Some(0x8100 | 0x88a8)))?;
        let (ipv6, tcp, end) = match (word(frame, ip - 2)?, *frame.get(ip)?) {
            (0x0800, first @ 0x45..=0x4f)
                if *frame.get(ip + 9)? == 6 && word(frame, ip + 6)? & 0x3fff == 0 =>
            {
                (false, ip + usize::from(first - 0x40) * 4, ip + word(frame, ip + 2)?)
            }
            (0x86dd, 0x60..=0x6f) => {
                let mut names_next = ip + 6;
                let mut at = ip + 40;
                loop {
                    match frame.get(names_next)? {
                        6 => break (true, at, ip + 40 + word(frame, ip + 4)?),
                        0 | 60 => {
                            names_next = at;
                            at += (usize::from(*frame.get(at + 1)?) + 1) * 8;
                        }
                        _ => return None,
                    }
                }
            }
            _ => return None,
        };
        let payload = tcp + usize::from(frame.get(tcp + 12)? / 16) * 4;
        let fits = payload >= tcp + 20 && payload <= 512 && payload <= end && end <= frame.len();
        fits.then_some(Self { ipv6, ip, tcp, payload, end })
    }

    pub(crate) fn pseudo_header(self, frame: &[u8]) -> Vec<u8> {
        let addresses = if self.ipv6 { &frame[self.ip + 8..][..32] } else { &frame[self.ip + 12..][..8] };
        [addresses, &[0, 6], &((self.end - self.tcp) as u16).to_be_bytes()].concat()
    }

    fn tcp_sum(self, frame: &[u8]) -> u16 {
        reference_sum(&[&self.pseudo_header(frame), &frame[self.tcp..self.end]].concat())
    }

    pub(crate) fn is_intact(self, frame: &[u8]) -> bool {
        self.tcp_sum(frame) == 0xffff && (self.ipv6 || reference_sum(&frame[self.ip..self.tcp]) == 0xffff)
    }

    pub(crate) fn repair(self, frame: &mut [u8]) {
        if !self.ipv6 {
            set_word(frame, self.ip + 10, 0);
            set_word(frame, self.ip + 10, (!reference_sum(&frame[self.ip..self.tcp])).into());
        }
        set_word(frame, self.tcp + 16, 0);
        set_word(frame, self.tcp + 16, (!self.tcp_sum(frame)).into());
    }

    /// What a network card makes of the frame, with `size` bytes of payload to a segment.
    pub(crate) fn cut(self, frame: &[u8], size: usize) -> Vec<Vec<u8>> {
        let Self { ipv6, ip, tcp, payload, end } = self;
        let sequence = u32::from_be_bytes(frame[tcp + 4..tcp + 8].try_into().unwrap());
        let last = (end - payload).div_ceil(size).saturating_sub(1);
        let segment = |(index, piece): (usize, &[u8])| {
            let mut out = [&frame[..payload], piece].concat();
            let end = out.len();
            if ipv6 {
                set_word(&mut out, ip + 4, end - ip - 40);
            } else {
                set_word(&mut out, ip + 2, end - ip);
                set_word(&mut out, ip + 4, word(frame, ip + 4).unwrap() + index);
            }
            out[tcp + 4..tcp + 8]
                .copy_from_slice(&sequence.wrapping_add((index * size) as u32).to_be_bytes());
            // CWR belongs to the first, and FIN and PSH to the last.
            out[tcp + 13] &= !(if index > 0 { 0x80 } else { 0 } | if index < last { 0x09 } else { 0 });
            Self { end, ..self }.repair(&mut out);
            out
        };
        frame[payload..end].chunks(size).enumerate().map(segment).collect()
    }
}

/// One direction of a TCP connection. A fuzzer would hardly find a valid frame by itself.
#[derive(Arbitrary, Debug)]
pub(crate) struct Connection {
    ipv6: bool,
    vlan_tags: u8,
    ip_options: bool,
    options: Vec<[u8; 4]>,
    id: u16,
    sequence: u32,
}

impl Connection {
    pub(crate) fn flow(&self) -> Flow {
        let Self { ipv6, ip_options, id, sequence, .. } = *self;
        let options = self.options.iter().take(10).flatten().copied().collect();
        Flow { ipv6, vlan_tags: (self.vlan_tags % 3).into(), ip_options, options, port: 1, id, sequence }
    }
}

/// Changes to a valid frame, after which its checksums may be made right again.
#[derive(Arbitrary, Debug)]
pub(crate) struct Edits {
    overwrites: Vec<(u8, u8)>,
    length: Option<u16>,
    repair: bool,
}

impl Edits {
    pub(crate) fn apply(&self, mut frame: Vec<u8>) -> Vec<u8> {
        frame.resize(self.length.map_or(frame.len(), usize::from), 0);
        for &(at, value) in &self.overwrites {
            if let Some(byte) = frame.get_mut(usize::from(at)) {
                *byte = value;
            }
        }
        if let Some(parts) = Parts::of(&frame).filter(|_| self.repair) {
            parts.repair(&mut frame);
        }
        frame
    }
}
