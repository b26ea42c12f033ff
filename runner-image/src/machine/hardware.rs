//! What a machine is made of. The hypervisor's devices, SMBIOS, the BMC's inventory and the claim's answer all derive
//! from one [`Hardware`], so they agree.

use playpen_api::runner::{NicModel, RunnerSettings};
use playpen_api::{Architecture, MacAddress};
use uuid::Uuid;

use super::setup::BootMode;
use super::state::Reset;

#[derive(Debug, Clone)]
pub(crate) struct Hardware {
    pub architecture: Architecture,
    /// The cores of its one processor.
    pub cores: u16,
    pub memory_mib: u64,
    /// Never empty. The machine boots from the first, whose cable is the one that can be pulled.
    pub nics: Vec<Nic>,
    /// The machine boots from the first, which is the one that can be made to fail.
    pub disks: Vec<Disk>,
    pub uuid: Uuid,
    pub serial_number: String,
    /// Whether its firmware can enforce it.
    pub has_secure_boot: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Nic {
    pub model: NicModel,
    pub mac: MacAddress,
}

#[derive(Debug, Clone)]
pub(crate) struct Disk {
    /// A whole number of sectors.
    pub bytes: u64,
    pub serial_number: String,
}

impl Disk {
    pub const SECTOR_BYTES: u64 = 512;
}

impl Hardware {
    pub const MANUFACTURER: &str = "Playpen";
    pub const MODEL: &str = "Playpen Virtual Server";
    pub const PROCESSOR: &str = "Playpen Virtual Processor";
    pub const FIRMWARE_VERSION: &str = env!("CARGO_PKG_VERSION");

    /// A machine of this shape, with identifiers that no other has.
    pub fn generate(architecture: Architecture, settings: &RunnerSettings, has_secure_boot: bool) -> Self {
        let serial_number = format!("PP{:012X}", rand::random::<u64>() >> 16);
        let disks = settings.disks().enumerate().map(|(index, size)| Disk {
            bytes: size.0.next_multiple_of(Disk::SECTOR_BYTES),
            serial_number: match index {
                0 => serial_number.clone(),
                _ => format!("{serial_number}-{}", index + 1),
            },
        });
        Self {
            architecture,
            cores: settings.cpus,
            memory_mib: settings.memory.to_mib(),
            nics: vec![Nic { model: settings.nic_model, mac: settings.guest_mac.generate() }],
            disks: disks.collect(),
            uuid: Uuid::new_v4(),
            serial_number,
            has_secure_boot,
        }
    }

    pub fn boot_nic(&self) -> &Nic {
        &self.nics[0]
    }

    /// Inventories want one for the BMC, though its link is the tunnel and has none. It is locally administered,
    /// and never the machine's own.
    pub fn bmc_mac(&self) -> MacAddress {
        let [first, b, c, d, e, f] = self.boot_nic().mac.0;
        MacAddress([(first | 0b10) ^ 0b100, b, c, d, e, f])
    }

    pub fn boot_modes(&self) -> &'static [BootMode] {
        match self.architecture {
            Architecture::Amd64 => &[BootMode::Uefi, BootMode::LegacyBios],
            Architecture::Arm64 => &[BootMode::Uefi],
        }
    }

    /// The arm64 board has no line for a non-maskable interrupt.
    pub fn resets(&self) -> Vec<Reset> {
        Reset::ALL
            .into_iter()
            .filter(|reset| *reset != Reset::Nmi || self.architecture == Architecture::Amd64)
            .collect()
    }

    /// The size in MiB of each memory module, as SMBIOS shows them to the guest.
    pub fn memory_modules(&self) -> impl Iterator<Item = u64> {
        const LARGEST_MIB: u64 = 16 << 10;
        (0..self.memory_mib)
            .step_by(LARGEST_MIB as usize)
            .map(|start| (self.memory_mib - start).min(LARGEST_MIB))
    }
}
