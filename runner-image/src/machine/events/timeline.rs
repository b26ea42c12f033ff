//! An event as the timeline and the diagnosis take it.

use playpen_api::Architecture;
use playpen_api::feed::Source;
use playpen_diagnosis::{Device, Fact, Plan, Processor};

use super::event::{Boot, Event, SnapshotEvent};
use crate::machine::boot::bios::BootMode;
use crate::machine::boot::setup::{BootTarget, SecureBoot};

impl Event {
    pub(super) fn source(&self) -> Source {
        match self {
            Self::PoweredOn(_)
            | Self::Restarted(_)
            | Self::PowerCut
            | Self::WatchdogExpired(_)
            | Self::GuestRebooted
            | Self::GuestPoweredOff
            | Self::Crashed { .. }
            | Self::Snapshot(SnapshotEvent::Restored, _) => Source::Power,
            Self::FaultsSet(_) | Self::FaultsCleared | Self::HealthChanged { .. } => Source::Fault,
            _ => Source::Bmc,
        }
    }

    pub(super) fn fact(&self) -> Option<Fact> {
        Some(match self {
            Self::PoweredOn(boot) | Self::Restarted(boot) => Fact::Booted(plan(boot)),
            Self::PowerCut | Self::GuestPoweredOff => Fact::PoweredOff,
            Self::GuestRebooted => Fact::Rebooted,
            Self::Crashed { cause } => Fact::Crashed(cause.clone()),
            Self::ImageArrived { .. } | Self::ImageStreamed { .. } => Fact::ImageFetched(Ok(())),
            Self::ImageFailed { url, cause } => Fact::ImageFetched(Err(format!("{url} ({cause})"))),
            _ => return None,
        })
    }
}

fn plan(boot: &Boot) -> Plan {
    Plan {
        processor: if boot.architecture == Architecture::Amd64 { Processor::Amd64 } else { Processor::Arm64 },
        is_uefi: boot.mode == BootMode::Uefi,
        has_secure_boot: boot.secure_boot == SecureBoot::Enabled,
        device: match boot.target {
            BootTarget::Cd => Some(Device::Cd),
            BootTarget::Usb => Some(Device::Usb),
            _ => None,
        },
        has_uri: boot.has_uri,
    }
}
