//! Each kind of event, and its words.

use std::fmt;

use jiff::Timestamp;
use playpen_api::Architecture;
use playpen_api::lab::bios;
use playpen_api::oem::Faults;
use serde::Serialize;

use crate::machine::boot::bios::{Addressing, BootMode};
use crate::machine::boot::setup::{BootEnabled, BootTarget, Indicator, KeyReset, SecureBoot};
use crate::machine::management::role::Role;
use crate::machine::management::version::{Component, Version};
use crate::machine::management::watchdog::WatchdogSettings;
use crate::machine::part::Part;
use crate::machine::storage::raid::{Operation, Volume};
use crate::machine::supervisor::state::Reset;

/// Of an event and of a part's health alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Severity {
    #[serde(rename = "OK")]
    Ok,
    Warning,
    Critical,
}

/// No event holds a secret. A URL is without its login, and without its query, which may be a signature.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Event {
    ResetRequested(Reset),
    BootWaitsForImage,
    PoweredOn(Boot),
    /// A boot for which the power stayed on.
    Restarted(Boot),
    PowerCut,
    WatchdogExpired(WatchdogSettings),
    GuestRebooted,
    GuestPoweredOff,
    Crashed {
        cause: String,
    },
    RequestFailed {
        cause: String,
    },

    BootOverrideSet {
        target: BootTarget,
        enabled: BootEnabled,
    },
    HttpBootUriSet(Option<String>),
    BootModeSet(BootMode),
    /// Each is the reference of a boot option.
    BootNextSet(Option<String>),
    BootOrderSet(Vec<String>),
    /// An attribute other than the boot mode.
    BiosSet {
        name: String,
        value: bios::Value,
    },
    /// Of a NIC other than the first, which has attributes for it.
    AddressingSet {
        nic: usize,
        addressing: Addressing,
    },
    SecureBootSet(SecureBoot),
    KeyResetRequested(KeyReset),
    UefiVariablesReset {
        cause: String,
    },
    IndicatorSet(Indicator),

    ImageRequested {
        url: String,
    },
    ImageArrived {
        url: String,
    },
    ImageStreamed {
        url: String,
    },
    /// The guest has read a part of a streamed image, and got an error.
    ImageUnreadable {
        url: String,
        cause: String,
    },
    ImageFailed {
        url: String,
        cause: String,
    },
    /// An image that the drive holds, but kept from the guest, is shown to it.
    ImageInserted {
        url: String,
    },
    ImageEjected {
        url: String,
    },
    MediaVerificationSet(bool),
    CertificateAdded {
        id: u64,
        purpose: &'static str,
    },
    CertificateRemoved {
        id: u64,
        purpose: &'static str,
    },

    UserCreated {
        name: String,
        role: Role,
    },
    UserChanged {
        name: String,
        role: Role,
        is_enabled: bool,
        has_new_password: bool,
    },
    UserDeleted {
        name: String,
    },
    FaultsSet(Faults),
    FaultsCleared,
    HealthChanged {
        part: Part,
        health: Severity,
    },
    BmcReset,
    ClockSet(Timestamp),

    VolumeChangeRequested(Operation),
    VolumeChanged(Operation),
    DriveErased(usize),
    FirmwareFlashed {
        component: Component,
        version: Version,
    },
    FirmwareUpdated {
        component: Component,
        version: Version,
    },
    UpdateFailed {
        cause: String,
    },
    Reported(Report),

    /// With the snapshot's name.
    Snapshot(SnapshotEvent, String),
    DiskImported(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SnapshotEvent {
    Saved,
    Restored,
    Imported,
    Deleted,
}

/// An event that somebody has handed to the BMC.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Report {
    /// A record for IPMI's log, such as Linux writes when it panics.
    Record([u8; 16]),
    /// One with which to try subscribers. `details` are its protocol's.
    Test { message: String, severity: Severity, details: serde_json::Map<String, serde_json::Value> },
}

/// What a boot began with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Boot {
    pub mode: BootMode,
    pub secure_boot: SecureBoot,
    /// The override that was in force.
    pub target: BootTarget,
    pub architecture: Architecture,
    /// Whether HTTP boot was given its URI.
    pub has_uri: bool,
}

impl Event {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Crashed { .. }
            | Self::RequestFailed { .. }
            | Self::UpdateFailed { .. }
            | Self::WatchdogExpired(_) => Severity::Critical,
            Self::HealthChanged { health: severity, .. } | Self::Reported(Report::Test { severity, .. }) => {
                *severity
            }
            Self::UefiVariablesReset { .. }
            | Self::ImageFailed { .. }
            | Self::ImageUnreadable { .. }
            | Self::FaultsSet(_) => Severity::Warning,
            _ => Severity::Ok,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ResetRequested(reset) => write!(f, "The BMC was asked for {reset:?}."),
            Self::BootWaitsForImage => write!(f, "The boot waits for the image that is being fetched."),
            Self::PoweredOn(boot) => write!(f, "The machine powered on: {boot}."),
            Self::Restarted(boot) => write!(f, "The machine restarted: {boot}."),
            Self::PowerCut => write!(f, "The power was cut."),
            Self::WatchdogExpired(settings) => {
                write!(f, "The watchdog ran out. Its action is {:?}.", settings.action)
            }
            Self::GuestRebooted => write!(f, "The guest rebooted."),
            Self::GuestPoweredOff => write!(f, "The guest powered off."),
            Self::Crashed { cause } => write!(f, "The machine failed and is off: {cause}"),
            Self::RequestFailed { cause } => write!(f, "The machine did not do as it was asked: {cause}"),

            Self::BootOverrideSet { target, enabled } => {
                write!(f, "The boot override was set to {target:?}, {enabled:?}.")
            }
            Self::HttpBootUriSet(Some(uri)) => write!(f, "The HTTP boot URI was set to {uri}."),
            Self::HttpBootUriSet(None) => {
                write!(f, "The HTTP boot URI was cleared, and will come from DHCP.")
            }
            Self::BootModeSet(mode) => write!(f, "The boot mode was set to {}.", mode_name(*mode)),
            Self::BootNextSet(option) => {
                write!(f, "BootNext was set to {}.", option.as_deref().unwrap_or("nothing"))
            }
            Self::BootOrderSet(order) => write!(f, "The boot order was set to {}.", order.join(", ")),
            Self::BiosSet { name, value } => write!(f, "The BIOS setting {name} was set to {value}."),
            Self::AddressingSet { nic, addressing } if addressing.is_static() => {
                write!(f, "NIC {nic} was set to boot over HTTP as {}.", addressing.address)
            }
            Self::AddressingSet { nic, .. } => write!(f, "NIC {nic} was set to boot over HTTP with DHCP."),
            Self::SecureBootSet(state) => {
                write!(f, "Secure Boot will be {} from the next boot.", secure_boot_name(*state))
            }
            Self::KeyResetRequested(reset) => {
                write!(f, "The BMC was asked for {reset:?} of the Secure Boot keys.")
            }
            Self::UefiVariablesReset { cause } => {
                write!(f, "The UEFI variables were reset to the factory's: {cause}")
            }
            Self::IndicatorSet(indicator) => write!(f, "The indicator LED was set to {indicator:?}."),

            Self::ImageRequested { url } => write!(f, "The BMC was asked to fetch the image {url}."),
            Self::ImageArrived { url } => write!(f, "The image {url} has arrived."),
            Self::ImageStreamed { url } => write!(f, "The image {url} is fetched as the machine reads it."),
            Self::ImageUnreadable { url, cause } => write!(f, "Cannot read from {url}: {cause}."),
            Self::ImageFailed { url, cause } => write!(f, "Cannot insert {url}: {cause}."),
            Self::ImageInserted { url } => write!(f, "The image {url} was inserted."),
            Self::ImageEjected { url } => write!(f, "The image {url} was ejected."),
            Self::MediaVerificationSet(is_on) => {
                let state = if *is_on { "on" } else { "off" };
                write!(f, "The check of media servers' certificates was turned {state}.")
            }
            Self::CertificateAdded { id, purpose } => write!(f, "Certificate {id} for {purpose} was added."),
            Self::CertificateRemoved { id, purpose } => {
                write!(f, "Certificate {id} for {purpose} was removed.")
            }

            Self::UserCreated { name, role } => write!(f, "The user {name} was created: {role:?}."),
            Self::UserChanged { name, role, is_enabled, has_new_password } => {
                let state = if *is_enabled { "enabled" } else { "disabled" };
                let password = if *has_new_password { ", with a new password" } else { "" };
                write!(f, "The user {name} was changed: {role:?}, {state}{password}.")
            }
            Self::UserDeleted { name } => write!(f, "The user {name} was deleted."),
            Self::FaultsSet(faults) => match faults.describe().join("; ") {
                list if list.is_empty() => write!(f, "Faults were set: none is left."),
                list => write!(f, "Faults were set: {list}."),
            },
            Self::FaultsCleared => write!(f, "Faults were cleared."),
            Self::HealthChanged { part, health: Severity::Ok } => {
                write!(f, "The health of {part} is OK again.")
            }
            Self::HealthChanged { part, health } => write!(f, "The health of {part} is {health:?}."),
            Self::BmcReset => write!(f, "The BMC was reset."),
            Self::ClockSet(time) => write!(f, "The BMC's clock was set to {time:.0}."),

            Self::VolumeChangeRequested(operation) => {
                let (volume, verb) = describe(operation);
                write!(f, "{volume} will be {verb} at the next reset.")
            }
            Self::VolumeChanged(operation) => {
                let (volume, verb) = describe(operation);
                write!(f, "{volume} was {verb}.")
            }
            Self::DriveErased(index) => write!(f, "{} was erased.", Part::Drive(*index)),
            Self::FirmwareFlashed { component, version } => {
                write!(f, "The {component} will be {version} when it next starts.")
            }
            Self::FirmwareUpdated { component, version } => {
                write!(f, "The {component} was updated to {version}.")
            }
            Self::UpdateFailed { cause } => write!(f, "A firmware update failed: {cause}."),
            Self::Reported(Report::Record(record)) => {
                write!(f, "A record was added to the SEL: {}.", hex::encode(&record[2..]))
            }
            Self::Reported(Report::Test { message, .. }) => write!(f, "A test event was sent: {message}"),

            Self::Snapshot(what, name) => {
                write!(f, "The snapshot {name} was {}.", format!("{what:?}").to_lowercase())
            }
            Self::DiskImported(index) => write!(f, "An image was written to {}.", Part::Drive(*index)),
        }
    }
}

fn describe(operation: &Operation) -> (String, &'static str) {
    let (Volume { id, level, members, .. }, verb) = match operation {
        Operation::Create(volume) => (volume, "created"),
        Operation::Delete(volume) => (volume, "deleted"),
    };
    let level = format!("{level:?}").to_uppercase();
    (format!("{}, a {level} of {} drives,", Part::Volume(*id), members.len()), verb)
}

impl fmt::Display for Boot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "boot mode {}, Secure Boot {}, ",
            mode_name(self.mode),
            secure_boot_name(self.secure_boot)
        )?;
        match self.target {
            BootTarget::None => write!(f, "no boot override"),
            target => write!(f, "boot override {target:?}"),
        }
    }
}

fn mode_name(mode: BootMode) -> &'static str {
    match mode {
        BootMode::Uefi => "UEFI",
        BootMode::LegacyBios => "Legacy",
    }
}

fn secure_boot_name(state: SecureBoot) -> &'static str {
    match state {
        SecureBoot::Enabled => "on",
        SecureBoot::Disabled => "off",
        SecureBoot::SetupMode => "in setup mode",
    }
}
