//! Readings that are modelled, and not measured: each is a function of the hardware, the power and the faults.

use playpen_api::oem::{FANS, Faults, SUPPLIES};

use crate::machine::hardware::Hardware;
use crate::machine::part::{Part, Spot};
use crate::machine::status::Power;

/// What one supply can give, which is enough for the largest machine.
pub(crate) const SUPPLY_WATTS: u32 = 800;

pub(crate) const FULL_RPM: u32 = 12_000;

/// A fan that is slower has failed.
pub(crate) const LEAST_RPM: u32 = 1000;

/// What the BMC itself draws.
const STANDBY_WATTS: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sensor {
    /// In degrees Celsius.
    Temperature(Spot),
    /// In revolutions a minute.
    FanSpeed(usize),
    /// In volts.
    SupplyVoltage(usize),
    /// In watts.
    SupplyPower(usize),
    /// In watts, of the whole machine.
    Power,
}

impl Sensor {
    /// Every machine has the same. A sensor's number is its place here, counting from 1.
    pub fn all() -> impl Iterator<Item = Self> {
        let supplies = (0..SUPPLIES).flat_map(|index| [Self::SupplyVoltage(index), Self::SupplyPower(index)]);
        let fans = (0..FANS).map(Self::FanSpeed);
        Spot::ALL.into_iter().map(Self::Temperature).chain(fans).chain(supplies).chain([Self::Power])
    }

    pub fn number(self) -> u8 {
        Self::all().take_while(|other| *other != self).count() as u8 + 1
    }

    /// What it is on, unless that is the whole machine.
    pub fn part(self) -> Option<Part> {
        match self {
            Self::Temperature(spot) => Some(Part::Thermometer(spot)),
            Self::FanSpeed(index) => Some(Part::Fan(index)),
            Self::SupplyVoltage(index) | Self::SupplyPower(index) => Some(Part::Supply(index)),
            Self::Power => None,
        }
    }

    pub fn name(self) -> String {
        match (self, self.part()) {
            (Self::SupplyVoltage(_), Some(part)) => format!("{part} Voltage"),
            (Self::SupplyPower(_), Some(part)) => format!("{part} Power"),
            (_, Some(part)) => part.to_string(),
            (_, None) => "System Power".into(),
        }
    }

    /// What it reads while its part has a fault.
    pub fn when_failed(self) -> u32 {
        self.upper_limits().map_or(0, |[_, critical]| critical + 4)
    }

    /// The temperatures above which it warns, and above which it is critical.
    pub fn upper_limits(self) -> Option<[u32; 2]> {
        match self {
            Self::Temperature(Spot::Inlet) => Some([38, 42]),
            Self::Temperature(Spot::Processor) => Some([85, 95]),
            Self::Temperature(Spot::Exhaust) => Some([70, 75]),
            _ => None,
        }
    }
}

/// All that the readings follow from, at one moment.
#[derive(Debug, Clone)]
pub(crate) struct Readings {
    is_on: bool,
    /// What the processor, the memory and the disks draw while it is on.
    load_watts: u32,
    fans_failed: [bool; FANS],
    supplies_failed: [bool; SUPPLIES],
    is_overheated: bool,
}

impl Readings {
    pub(in crate::machine) fn new(hardware: &Hardware, cores: u16, power: Power, faults: &Faults) -> Self {
        let parts = 8 * u64::from(cores) + (hardware.memory_mib >> 10) + 6 * hardware.disks.len() as u64;
        Self {
            is_on: power == Power::On,
            load_watts: 48 + parts.min(600) as u32,
            fans_failed: faults.fans_failed,
            supplies_failed: faults.supplies_failed,
            is_overheated: faults.overheated,
        }
    }

    pub fn of(&self, sensor: Sensor) -> u32 {
        const ROOM: u32 = 22;
        let stopped_fans = self.fans_failed.iter().filter(|has_failed| **has_failed).count() as u32;
        let live_supplies = self.supplies_failed.iter().filter(|has_failed| !**has_failed).count() as u32;
        match sensor {
            Sensor::Temperature(_) if self.is_overheated => sensor.when_failed(),
            Sensor::Temperature(spot) if spot == Spot::Inlet || !self.is_on => ROOM,
            Sensor::Temperature(Spot::Processor) => ROOM + 20 + self.load_watts / 40 + 5 * stopped_fans,
            Sensor::Temperature(_) => ROOM + 8 + self.load_watts / 40 + 3 * stopped_fans,
            Sensor::FanSpeed(index) if self.fans_failed[index] || !self.is_on => 0,
            Sensor::FanSpeed(_) if self.is_overheated || stopped_fans > 0 => FULL_RPM,
            Sensor::FanSpeed(_) => FULL_RPM / 2,
            Sensor::SupplyVoltage(index) | Sensor::SupplyPower(index) if self.supplies_failed[index] => 0,
            Sensor::SupplyVoltage(_) => 230,
            Sensor::SupplyPower(_) => self.of(Sensor::Power) / live_supplies,
            Sensor::Power if live_supplies == 0 => 0,
            Sensor::Power if !self.is_on => STANDBY_WATTS,
            Sensor::Power => {
                let fans: u32 = (0..FANS).map(|index| self.of(Sensor::FanSpeed(index)) / 1500).sum();
                // IPMI reads each supply's share in steps of 4.
                (STANDBY_WATTS + self.load_watts + fans).next_multiple_of(8)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use playpen_api::runner::RunnerSettings;
    use playpen_api::{Architecture, ByteSize};

    use super::*;
    use crate::machine::hardware::Board;

    #[test]
    fn only_overheating_crosses_a_limit_and_one_supply_is_enough_for_any_machine() {
        let mut settings = RunnerSettings::default();
        settings.memory = ByteSize::mib(1 << 20);
        let hardware = Hardware::plain(Board::basic(Architecture::Amd64), &settings);
        let mut faults = Faults::default();
        faults.fans_failed = [true; FANS];
        for is_overheated in [false, true] {
            faults.overheated = is_overheated;
            let readings = Readings::new(&hardware, 255, Power::On, &faults);
            for sensor in Spot::ALL.map(Sensor::Temperature) {
                let crossed = sensor.upper_limits().unwrap().map(|limit| readings.of(sensor) >= limit);
                assert_eq!(crossed, [is_overheated; 2], "{sensor:?}");
            }
            assert!(readings.of(Sensor::Power) < SUPPLY_WATTS);
        }
    }
}
