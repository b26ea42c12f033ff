//! What a machine is made of. QEMU's arguments and the BMC's inventory both come from here, so they agree.

use playpen_api::runner::{NicModel, RunnerSettings};
use playpen_api::{Architecture, MacAddress};
use uuid::Uuid;

use super::{BootMode, Reset};
use crate::host::Firmware;

#[derive(Debug, Clone)]
pub(crate) struct Hardware {
    pub architecture: Architecture,
    /// The cores of its one processor.
    pub cores: u16,
    pub memory_mib: u64,
    /// The size of each disk. It boots from the first.
    pub disk_bytes: Vec<u64>,
    pub nic_model: NicModel,
    pub mac: MacAddress,
    pub uuid: Uuid,
    pub serial_number: String,
    /// Whether the host has firmware that can enforce it.
    pub has_secure_boot: bool,
}

impl Hardware {
    pub const MANUFACTURER: &str = "Playpen";
    pub const MODEL: &str = "Playpen Virtual Server";
    pub const PROCESSOR: &str = "Playpen Virtual Processor";
    pub const FIRMWARE_VERSION: &str = env!("CARGO_PKG_VERSION");

    /// A machine of this shape, with identifiers that no other has.
    pub fn generate(architecture: Architecture, settings: &RunnerSettings, firmware: &Firmware) -> Self {
        const SECTOR_BYTES: u64 = 512;
        Self {
            architecture,
            cores: settings.cpus,
            memory_mib: settings.memory.to_mib(),
            disk_bytes: settings.disks().map(|size| size.0.next_multiple_of(SECTOR_BYTES)).collect(),
            nic_model: settings.nic_model,
            mac: settings.guest_mac.generate(),
            uuid: Uuid::new_v4(),
            serial_number: format!("PP{:012X}", rand::random::<u64>() >> 16),
            has_secure_boot: firmware.secure.is_some(),
        }
    }

    /// Inventories want one for the BMC, though its link is the tunnel and has none. It is locally administered,
    /// and never the machine's own.
    pub fn bmc_mac(&self) -> MacAddress {
        let [first, b, c, d, e, f] = self.mac.0;
        MacAddress([(first | 0b10) ^ 0b100, b, c, d, e, f])
    }

    /// The first disk has the machine's own.
    pub fn disk_serial_number(&self, index: usize) -> String {
        match index {
            0 => self.serial_number.clone(),
            _ => format!("{}-{}", self.serial_number, index + 1),
        }
    }

    pub fn boot_modes(&self) -> &'static [BootMode] {
        match self.architecture {
            Architecture::Amd64 => &[BootMode::Uefi, BootMode::LegacyBios],
            Architecture::Arm64 => &[BootMode::Uefi],
        }
    }

    /// QEMU's arm64 board has no line for a non-maskable interrupt.
    pub fn resets(&self) -> Vec<Reset> {
        Reset::ALL
            .into_iter()
            .filter(|reset| *reset != Reset::Nmi || self.architecture == Architecture::Amd64)
            .collect()
    }

    /// The size in MiB of each memory module, as QEMU divides the memory in SMBIOS.
    pub fn memory_modules(&self) -> impl Iterator<Item = u64> {
        const LARGEST_MIB: u64 = 16 << 10;
        (0..self.memory_mib)
            .step_by(LARGEST_MIB as usize)
            .map(|start| (self.memory_mib - start).min(LARGEST_MIB))
    }
}
