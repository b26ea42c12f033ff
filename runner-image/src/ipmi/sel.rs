//! The system event log: a view of those of the machine's events that a sensor can tell (31 and 32).

use jiff::Timestamp;
use playpen_ipmi::{Answer, BMC, Code};

use super::sdr::read_record;
use super::sensors::{Item, SPECIFIC, THRESHOLD, offset, raw, thresholds_of};
use super::service::{Call, SYSTEM_CHANNEL, timestamp};
use super::watchdog;
use crate::machine::{Entry, Event, MAX_ENTRIES, Part, Report, Sensor, Severity};

const RECORD_BYTES: usize = 16;
const SYSTEM_EVENT: u8 = 0x02;

/// Records of this type and above have data where others have their time.
const FIRST_WITHOUT_TIME: u8 = 0xe0;

const UNSPECIFIED: u8 = 0xff;

/// Neither 0 nor 0xffff is an id.
fn record_id(entry_id: u64) -> [u8; 2] {
    (((entry_id - 1) % 0xfffe) as u16 + 1).to_le_bytes()
}

/// The sensor that tells an event, the offset, and whether that is asserted.
fn sensor_event(event: &Event) -> Option<(Item, u8, bool)> {
    Some(match *event {
        Event::HealthChanged { part, health } => {
            let (item, offset) = match part {
                Part::Fan(index) => (Item::Analog(Sensor::FanSpeed(index)), offset::LOWER_CRITICAL_GOING_LOW),
                Part::Thermometer(spot) => {
                    (Item::Analog(Sensor::Temperature(spot)), offset::UPPER_CRITICAL_GOING_HIGH)
                }
                Part::Supply(index) => (Item::Supply(index), offset::FAILED),
                Part::Drive(index) => (Item::DriveBay(index), offset::FAILED),
                Part::Nic(_) | Part::Volume(_) => return None,
            };
            (item, offset, health != Severity::Ok)
        }
        Event::PoweredOn(_) => (Item::PowerState, offset::WORKING, true),
        Event::PowerCut | Event::GuestPoweredOff | Event::Crashed { .. } => {
            (Item::PowerState, offset::SOFT_OFF, true)
        }
        Event::Restarted(_) => (Item::Boot, offset::BOOT_BY_HARD_RESET, true),
        Event::WatchdogExpired(settings) if settings.is_logged => {
            (Item::Watchdog, watchdog::number_of(settings.action), true)
        }
        _ => return None,
    })
}

fn record(entry: &Entry) -> Option<Vec<u8>> {
    const MESSAGE_REVISION: u8 = 0x04;
    let mut record = if let Event::Reported(Report::Record(record)) = entry.event {
        record.into()
    } else {
        let (item, offset, is_asserted) = sensor_event(&entry.event)?;
        let reading = if matches!(item, Item::Analog(_)) { THRESHOLD } else { SPECIFIC };
        let direction = u8::from(!is_asserted) << 7;
        let [first, second, third] = match item {
            Item::Analog(sensor) if is_asserted => {
                const WITH_READING_AND_THRESHOLD: u8 = 0x50;
                let critical = thresholds_of(sensor).1.into_iter().max().unwrap_or_default();
                [WITH_READING_AND_THRESHOLD | offset, raw(sensor, sensor.when_failed()), critical]
            }
            _ => [offset, UNSPECIFIED, UNSPECIFIED],
        };
        let message =
            [MESSAGE_REVISION, item.kind().0, item.number(), direction | reading, first, second, third];
        system_event([BMC, 0], message)
    };
    record[..2].copy_from_slice(&record_id(entry.id));
    if record[2] < FIRST_WITHOUT_TIME {
        record[3..7].copy_from_slice(&timestamp(entry.created));
    }
    Some(record)
}

/// Still without its id and its time.
fn system_event(generator: [u8; 2], message: [u8; 7]) -> Vec<u8> {
    [&[0, 0, SYSTEM_EVENT, 0, 0, 0, 0], &generator[..], &message].concat()
}

fn entries(call: Call<'_>) -> impl Iterator<Item = (Timestamp, Vec<u8>)> {
    let (cleared_up_to, _) = call.service.notes.lock().sel_cleared;
    call.machine
        .events
        .after(cleared_up_to)
        .into_iter()
        .filter_map(|entry| Some((entry.created, record(&entry)?)))
}

pub(super) fn info(call: Call<'_>) -> Answer {
    const CAN_RESERVE: u8 = 0x02;
    let times = Vec::from_iter(entries(call).map(|(time, _)| time));
    let [count, free] =
        [times.len(), (MAX_ENTRIES - times.len()) * RECORD_BYTES].map(|number| (number as u16).to_le_bytes());
    let (_, cleared) = call.service.notes.lock().sel_cleared;
    let [added, cleared] =
        [times.last().copied(), cleared].map(|time| time.map_or([UNSPECIFIED; 4], timestamp));
    Ok([&[0x51][..], &count, &free, &added, &cleared, &[CAN_RESERVE]].concat())
}

pub(super) fn reserve(call: Call<'_>) -> Answer {
    let reservation = &mut call.service.notes.lock().sel_reservation;
    *reservation = reservation.wrapping_add(1).max(1);
    Ok(reservation.to_le_bytes().into())
}

pub(super) fn read(call: Call<'_>) -> Answer {
    read_record(call, entries(call).map(|(_, record)| record).collect())
}

pub(super) fn add(call: Call<'_>) -> Answer {
    const UNSUPPORTED_TYPE: Code = Code(0x80);
    let record @ [_, _, SYSTEM_EVENT | 0xc0.., ..] = call.bytes::<RECORD_BYTES>()? else {
        return Err(UNSUPPORTED_TYPE);
    };
    Ok(record_id(call.machine.report(Report::Record(record))).into())
}

/// Only the guest says who it is.
pub(super) fn add_event(call: Call<'_>) -> Answer {
    const REMOTE_SOFTWARE: u8 = 0x81;
    let (generator, message) = if call.channel == SYSTEM_CHANNEL {
        call.bytes().map(|[generator, message @ ..]: [u8; 8]| (generator, message))?
    } else {
        (REMOTE_SOFTWARE, call.bytes()?)
    };
    add(Call { data: &system_event([generator, call.channel << 4], message), ..call }).map(|_| Vec::new())
}

/// Redfish's log stays as it is.
pub(super) fn clear(call: Call<'_>) -> Answer {
    const ERASE: u8 = 0xaa;
    const DONE: u8 = 1;
    let [low, high, b'C', b'L', b'R', operation @ (0 | ERASE)] = call.bytes()? else {
        return Err(Code::INVALID_DATA);
    };
    let mut notes = call.service.notes.lock();
    if operation == ERASE {
        if u16::from_le_bytes([low, high]) != notes.sel_reservation {
            return Err(Code::RESERVATION_CANCELLED);
        }
        notes.sel_cleared = (call.machine.events.last_id(), Some(call.machine.clock.now()));
    }
    Ok(vec![DONE])
}

pub(super) fn time(call: Call<'_>) -> Answer {
    Ok(timestamp(call.machine.clock.now()).into())
}

pub(super) fn set_time(call: Call<'_>) -> Answer {
    let time =
        Timestamp::from_second(u32::from_le_bytes(call.bytes()?).into()).map_err(|_| Code::OUT_OF_RANGE)?;
    call.machine.set_clock(Some(time), None);
    Ok(Vec::new())
}
