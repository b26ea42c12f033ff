//! The repository of sensors' records (33 and 43). It never changes.

use playpen_ipmi::{Answer, BMC, Code};

use super::sensors::{Item, SPECIFIC, THRESHOLD, offset, scale, thresholds_of};
use super::service::Call;

const VERSION: u8 = 0x51;

/// When the records last changed, by which a client knows that its copy is still good. Raise it when they do.
const CHANGED_AT: u32 = 1_767_225_600;

/// The id of the record after the last.
const NO_RECORD: u16 = 0xffff;

fn record(item: Item) -> Vec<u8> {
    /// ipmitool shows thresholds only if this says that they are set at the start too.
    const SCANS_AND_LOGS: u8 = 0x73;
    /// It rearms itself, and its events cannot be turned off one by one.
    const CAPABILITIES: u8 = 0x42;
    const READABLE_THRESHOLDS: u8 = 0x04;
    let (kind, [entity, instance]) = item.kind();
    let mut body = vec![BMC, 0, item.number(), entity, instance, SCANS_AND_LOGS];
    let record_type = if let Item::Analog(sensor) = item {
        let (unit, step) = scale(sensor);
        let (which, mut thresholds) = thresholds_of(sensor);
        thresholds.reverse();
        // The top bits say which thresholds a reading is compared with: the lower ones, and then the upper.
        let [lower, upper] = [which & 7, which >> 3].map(|bits| item.events() | u16::from(bits) << 12);
        body.extend([CAPABILITIES | if which == 0 { 0 } else { READABLE_THRESHOLDS }, kind, THRESHOLD]);
        body.extend([lower.to_le_bytes(), upper.to_le_bytes(), [which, 0]].as_flattened());
        body.extend([0, unit, 0]);
        // It is linear, with no offset and no exponent.
        body.extend([0, step, 0, 0, 0, 0, 0]);
        // It has no nominal reading, and its range is the whole byte.
        body.extend([0, 0, 0, 0, u8::MAX, 0]);
        body.extend(thresholds.into_iter().chain([0; 5]));
        1
    } else {
        const NO_NUMBER: u8 = 0xc0;
        let presence = u16::from(matches!(item, Item::Supply(_) | Item::DriveBay(_))) << offset::PRESENT;
        body.extend([CAPABILITIES, kind, SPECIFIC]);
        body.extend(
            [item.events(), item.events(), item.events() | presence].map(u16::to_le_bytes).as_flattened(),
        );
        body.extend([NO_NUMBER, 0, 0].into_iter().chain([0; 8]));
        2
    };
    let name = item.name();
    body.extend([0xc0 | name.len() as u8].iter().chain(name.as_bytes()));
    [&[item.number(), 0, VERSION, record_type, body.len() as u8], &body[..]].concat()
}

pub(super) fn info(_: Call<'_>) -> Answer {
    const CAN_RESERVE: u8 = 0x02;
    let changed = CHANGED_AT.to_le_bytes();
    Ok([&[VERSION, Item::all().count() as u8, 0, 0, 0][..], &changed, &changed, &[CAN_RESERVE]].concat())
}

/// No change can cancel it, so all clients share one.
pub(super) fn reserve(_: Call<'_>) -> Answer {
    Ok(vec![1, 0])
}

pub(super) fn read(call: Call<'_>) -> Answer {
    read_record(call, Item::all().map(record).collect())
}

/// Answers a read of the SDR or of the SEL. Each of `records` begins with its id.
pub(super) fn read_record(call: Call<'_>, records: Vec<Vec<u8>>) -> Answer {
    let [_, _, low, high, start, count] = call.bytes()?;
    let index = match u16::from_le_bytes([low, high]) {
        0 => Some(0),
        NO_RECORD => records.len().checked_sub(1),
        _ => records.iter().position(|record| record.starts_with(&[low, high])),
    };
    let [record, rest @ ..] = &records[index.ok_or(Code::NOT_PRESENT)?..] else {
        return Err(Code::NOT_PRESENT);
    };
    let none = NO_RECORD.to_le_bytes();
    let next = rest.first().map_or(&none[..], |next| &next[..2]);
    let part = record.get(start.into()..).ok_or(Code::OUT_OF_RANGE)?;
    Ok([next, &part[..part.len().min(count.into())]].concat())
}
