//! The sensors as IPMI numbers and reads them (35, and the tables of 42).
//!
//! Every machine has the same, since FreeIPMI keeps their list by the BMC's address, which machines share.

use playpen_api::oem::SUPPLIES;
use playpen_api::runner::MAX_DISKS;
use playpen_ipmi::{Answer, Code};

use super::service::Call;
use crate::machine::sensors::LEAST_RPM;
use crate::machine::{Machine, Part, Power, Sensor, Severity, Spot};

/// The types of reading.
pub(super) const THRESHOLD: u8 = 0x01;
pub(super) const SPECIFIC: u8 = 0x6f;

/// The bits of thresholds, both as they are listed and as they are crossed.
const LOWER_CRITICAL: u8 = 1 << 1;
const UPPER_WARNING: u8 = 1 << 3;
const UPPER_CRITICAL: u8 = 1 << 4;

/// The offsets of states and events.
pub(super) mod offset {
    pub const LOWER_CRITICAL_GOING_LOW: u8 = 2;
    pub const UPPER_CRITICAL_GOING_HIGH: u8 = 9;
    pub const PRESENT: u8 = 0;
    pub const FAILED: u8 = 1;
    pub const WORKING: u8 = 0;
    pub const SOFT_OFF: u8 = 5;
    pub const BOOT_BY_HARD_RESET: u8 = 1;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Item {
    Analog(Sensor),
    Supply(usize),
    DriveBay(usize),
    PowerState,
    Boot,
    Watchdog,
}

impl Item {
    /// A sensor's number is its place here, counting from 1. So the analog ones have Redfish's.
    pub fn all() -> impl Iterator<Item = Self> {
        let parts = (0..SUPPLIES).map(Self::Supply).chain((0..MAX_DISKS).map(Self::DriveBay));
        Sensor::all().map(Self::Analog).chain(parts).chain([Self::PowerState, Self::Boot, Self::Watchdog])
    }

    pub fn number(self) -> u8 {
        Self::all().take_while(|other| *other != self).count() as u8 + 1
    }

    pub fn name(self) -> String {
        match self {
            Self::Analog(sensor) => sensor.name(),
            Self::Supply(index) => format!("{} Status", Part::Supply(index)),
            Self::DriveBay(index) => Part::Drive(index).to_string(),
            Self::PowerState => "Power State".into(),
            Self::Boot => "Boot".into(),
            Self::Watchdog => "Watchdog".into(),
        }
    }

    /// Its type, and the entity that it is on with that one's instance.
    pub fn kind(self) -> (u8, [u8; 2]) {
        const BOARD: u8 = 0x07;
        const SUPPLY: u8 = 0x0a;
        let (kind, entity, index) = match self {
            Self::Analog(Sensor::Temperature(Spot::Inlet)) => (0x01, 0x37, 0),
            Self::Analog(Sensor::Temperature(Spot::Processor)) => (0x01, 0x03, 0),
            Self::Analog(Sensor::Temperature(Spot::Exhaust)) => (0x01, BOARD, 0),
            Self::Analog(Sensor::FanSpeed(index)) => (0x04, 0x1d, index),
            Self::Analog(Sensor::SupplyVoltage(index)) => (0x02, SUPPLY, index),
            Self::Analog(Sensor::SupplyPower(index)) => (0x03, SUPPLY, index),
            Self::Analog(Sensor::Power) => (0x03, BOARD, 0),
            Self::Supply(index) => (0x08, SUPPLY, index),
            Self::DriveBay(index) => (0x0d, 0x1a, index),
            Self::PowerState => (0x22, BOARD, 0),
            Self::Boot => (0x1d, BOARD, 0),
            Self::Watchdog => (0x23, BOARD, 0),
        };
        (kind, [entity, index as u8 + 1])
    }

    /// The offsets of the events that it logs, as bits.
    pub fn events(self) -> u16 {
        match self {
            Self::Analog(Sensor::Temperature(_)) => 1 << offset::UPPER_CRITICAL_GOING_HIGH,
            Self::Analog(Sensor::FanSpeed(_)) => 1 << offset::LOWER_CRITICAL_GOING_LOW,
            Self::Analog(_) => 0,
            Self::Supply(_) | Self::DriveBay(_) => 1 << offset::FAILED,
            Self::PowerState => 1 << offset::WORKING | 1 << offset::SOFT_OFF,
            Self::Boot => 1 << offset::BOOT_BY_HARD_RESET,
            Self::Watchdog => 0x0f,
        }
    }

    /// Those of the states that it is in.
    fn states(self, machine: &Machine) -> u16 {
        let has_failed = |part| machine.health().of(part) != Severity::Ok;
        let present = |part| 1 << offset::PRESENT | u16::from(has_failed(part)) << offset::FAILED;
        match self {
            Self::Analog(sensor) if sensor.part().is_some_and(has_failed) => self.events(),
            Self::Supply(index) => present(Part::Supply(index)),
            Self::DriveBay(index) if index < machine.hardware.disks.len() => present(Part::Drive(index)),
            Self::PowerState if machine.power() == Power::On => 1 << offset::WORKING,
            Self::PowerState => 1 << offset::SOFT_OFF,
            _ => 0,
        }
    }
}

/// The number of its unit, and how many of those each step of its one byte is.
pub(super) fn scale(sensor: Sensor) -> (u8, u8) {
    match sensor {
        Sensor::Temperature(_) => (1, 1),
        Sensor::FanSpeed(_) => (18, 100),
        Sensor::SupplyVoltage(_) => (4, 1),
        Sensor::SupplyPower(_) | Sensor::Power => (6, 4),
    }
}

pub(super) fn raw(sensor: Sensor, value: u32) -> u8 {
    (value / u32::from(scale(sensor).1)).try_into().unwrap_or(u8::MAX)
}

/// Which it has, and all six in the order of their bits.
pub(super) fn thresholds_of(sensor: Sensor) -> (u8, [u8; 6]) {
    match (sensor, sensor.upper_limits()) {
        (_, Some([warning, critical])) => {
            (UPPER_WARNING | UPPER_CRITICAL, [0, 0, 0, raw(sensor, warning), raw(sensor, critical), 0])
        }
        (Sensor::FanSpeed(_), _) => (LOWER_CRITICAL, [0, raw(sensor, LEAST_RPM), 0, 0, 0, 0]),
        _ => (0, [0; 6]),
    }
}

fn named(call: Call<'_>) -> Result<Item, Code> {
    let number = call.data.first().ok_or(Code::INVALID_LENGTH)?;
    number.checked_sub(1).and_then(|index| Item::all().nth(index.into())).ok_or(Code::NOT_PRESENT)
}

/// It is being read, and logs its events.
const IS_ACTIVE: u8 = 0xc0;

pub(super) fn reading(call: Call<'_>) -> Answer {
    const UNAVAILABLE: u8 = 0x20;
    let item = named(call)?;
    let states = item.states(call.machine);
    let Item::Analog(sensor) = item else {
        let [low, high] = states.to_le_bytes();
        return Ok(vec![0, IS_ACTIVE, low, 0x80 | high]);
    };
    let value = raw(sensor, call.machine.readings().of(sensor));
    let crossed = if states == 0 { 0 } else { thresholds_of(sensor).0 };
    // A tool would take a fan that rests for one that has failed.
    let is_at_rest = matches!(sensor, Sensor::FanSpeed(_)) && value == 0 && states == 0;
    Ok(vec![value, IS_ACTIVE | if is_at_rest { UNAVAILABLE } else { 0 }, 0xc0 | crossed])
}

pub(super) fn thresholds(call: Call<'_>) -> Answer {
    let Item::Analog(sensor) = named(call)? else { return Err(Code::ILLEGAL_FOR_SENSOR) };
    let (which, values) = thresholds_of(sensor);
    Ok([&[which], &values[..]].concat())
}

pub(super) fn hysteresis(call: Call<'_>) -> Answer {
    named(call).map(|_| vec![0, 0])
}

pub(super) fn event_enables(call: Call<'_>) -> Answer {
    let events = named(call)?.events().to_le_bytes();
    Ok([&[IS_ACTIVE][..], &events, &events].concat())
}

pub(super) fn event_status(call: Call<'_>) -> Answer {
    let item = named(call)?;
    Ok([&[IS_ACTIVE][..], &(item.states(call.machine) & item.events()).to_le_bytes(), &[0, 0]].concat())
}
