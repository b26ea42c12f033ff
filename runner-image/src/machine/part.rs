//! The parts whose health is reported by itself.

use std::fmt;

/// Each by its index, but a volume by its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Nic(usize),
    Drive(usize),
    Volume(u64),
    Fan(usize),
    Supply(usize),
    Thermometer(Spot),
}

/// Where a temperature is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spot {
    Inlet,
    Processor,
    Exhaust,
}

impl Spot {
    pub const ALL: [Self; 3] = [Self::Inlet, Self::Processor, Self::Exhaust];
}

/// As a BMC labels it, counting from 1. A "NIC" and a "disk" count from 0, so it has other words for those.
impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nic(index) => write!(f, "Ethernet interface {}", index + 1),
            Self::Drive(index) => write!(f, "Drive {}", index + 1),
            Self::Volume(id) => write!(f, "Volume {id}"),
            Self::Fan(index) => write!(f, "Fan {}", index + 1),
            Self::Supply(index) => write!(f, "PSU {}", index + 1),
            Self::Thermometer(Spot::Processor) => write!(f, "CPU Temp"),
            Self::Thermometer(spot) => write!(f, "{spot:?} Temp"),
        }
    }
}
