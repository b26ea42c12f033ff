//! Serial over LAN (15.9). Each side has one packet under way at a time, and sends it until it is acknowledged.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::bmc::Bmc;

/// Bounds a payload, in either direction. A count of characters must fit in a byte.
pub(crate) const MAX_PAYLOAD_BYTES: u8 = 255;
const HEADER_BYTES: usize = 4;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

const NACK: u8 = 0x40;
/// From a client.
const BREAK: u8 = 0x10;
/// To one.
const DEACTIVATING: u8 = 0x10;

/// What tells a client that its console has been taken from it.
pub(crate) const FAREWELL: [u8; HEADER_BYTES] = [0, 0, 0, DEACTIVATING];

#[derive(Debug)]
pub(crate) struct Serial {
    pub session: u32,
    /// Output that has not been acknowledged.
    unsent: VecDeque<u8>,
    /// That of our latest packet, from 1 to 15.
    sequence: u8,
    /// How much of `unsent` that packet holds, and when to send it again.
    under_way: Option<(usize, Instant)>,
    /// The number of the client's latest packet, and how much of it has been typed.
    typed: (u8, usize),
}

impl Serial {
    pub fn new(session: u32) -> Self {
        Self { session, unsent: VecDeque::new(), sequence: 0, under_way: None, typed: (0, 0) }
    }

    pub fn is_drained(&self) -> bool {
        self.unsent.is_empty()
    }

    pub fn queue(&mut self, output: &[u8]) {
        self.unsent.extend(output);
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.under_way.map(|(_, at)| at)
    }

    /// Takes a payload of the client's, and returns its acknowledgement if it needs one.
    pub fn receive(&mut self, payload: &[u8], bmc: &mut impl Bmc) -> Option<[u8; HEADER_BYTES]> {
        let [sequence, acknowledged, accepted, operation, ref keys @ ..] = *payload else { return None };
        if let Some((length, _)) = self.under_way.filter(|_| acknowledged & 0x0f == self.sequence) {
            let accepted = if operation & NACK == 0 { length } else { length.min(accepted.into()) };
            // A client that takes nothing is tried again when it is time, and not at once.
            if accepted > 0 {
                self.unsent.drain(..accepted);
                self.under_way = None;
            }
        }

        let sequence = Some(sequence & 0x0f).filter(|sequence| *sequence != 0)?;
        let keys = &keys[..keys.len().min(MAX_PAYLOAD_BYTES.into())];
        // A repeat may have grown by what was typed meanwhile.
        let is_repeat = self.typed.0 == sequence;
        let done = if is_repeat { self.typed.1 } else { 0 };
        let breaks = operation & BREAK != 0 && !is_repeat;
        let rest = keys.get(done..).unwrap_or_default();
        // Without an acknowledgement, the client tries again.
        (rest.is_empty() && !breaks || bmc.type_keys(breaks, rest)).then(|| {
            self.typed = (sequence, keys.len().max(done));
            [0, sequence, keys.len() as u8, 0]
        })
    }

    /// The payload that is to be sent now, if one is.
    pub fn next(&mut self, now: Instant) -> Option<Vec<u8>> {
        let length = match self.under_way {
            Some((length, at)) => (at <= now).then_some(length)?,
            None if self.unsent.is_empty() => return None,
            None => {
                self.sequence = self.sequence % 15 + 1;
                self.unsent.len().min(usize::from(MAX_PAYLOAD_BYTES) - HEADER_BYTES)
            }
        };
        self.under_way = Some((length, now + RETRY_INTERVAL));
        Some([self.sequence, 0, 0, 0].iter().chain(self.unsent.range(..length)).copied().collect())
    }
}
