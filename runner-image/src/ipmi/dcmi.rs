//! The power reading of DCMI 1.5.

use playpen_ipmi::{Answer, Code, Request};

use super::service::{Call, timestamp};
use crate::machine::Sensor;

/// What each request and each answer begins with.
const DCMI: u8 = 0xdc;

pub(super) fn is_meant(request: &Request) -> bool {
    request.data.first() == Some(&DCMI)
}

pub(super) fn capabilities(call: Call<'_>) -> Answer {
    const NO_CHANNEL: u8 = 0xff;
    let value: &[u8] = match call.bytes()? {
        // Power management, and the guest's own interface.
        [_, 1] => &[0, 1, 1],
        // A SEL of 256 entries that wraps, and temperatures that are always fresh.
        [_, 2] => &[0, 0x81, 0, 0, 1],
        [_, 3] => &[0x20, 0],
        [_, 4] => &[playpen_ipmi::channel::LAN, NO_CHANNEL, NO_CHANNEL],
        [_, 5] => &[0],
        _ => return Err(Code::INVALID_DATA),
    };
    Ok([&[DCMI, 1, 5, 2], value].concat())
}

/// Its period is one second, so the least, the most and the mean are the present reading.
pub(super) fn power(call: Call<'_>) -> Answer {
    const IS_MEASURING: u8 = 0x40;
    let [_, 1, _, _] = call.bytes()? else { return Err(Code::INVALID_DATA) };
    let watts = (call.machine.readings().of(Sensor::Power) as u16).to_le_bytes();
    let now = timestamp(call.machine.clock.now());
    Ok([&[DCMI][..], &watts.repeat(4), &now, &1000u32.to_le_bytes(), &[IS_MEASURING]].concat())
}
