//! What a machine is made of. QEMU's arguments and the BMC's inventory both come from here, so they agree.

use playpen_api::runner::RunnerSettings;
use playpen_api::{Architecture, MacAddress};
use uuid::Uuid;

#[derive(Debug, Clone)]
pub(crate) struct Hardware {
    pub architecture: Architecture,
    /// The cores of its one processor.
    pub cores: u16,
    pub memory_mib: u64,
    pub disk_bytes: u64,
    pub mac: MacAddress,
    pub uuid: Uuid,
    pub serial_number: String,
}

impl Hardware {
    pub const MANUFACTURER: &str = "Playpen";
    pub const MODEL: &str = "Playpen Virtual Server";

    /// A machine of this shape, with identifiers that no other has.
    pub fn generate(architecture: Architecture, settings: &RunnerSettings) -> Self {
        const SECTOR_BYTES: u64 = 512;
        Self {
            architecture,
            cores: settings.cpus,
            memory_mib: settings.memory.to_mib(),
            disk_bytes: settings.disk_size.0.next_multiple_of(SECTOR_BYTES),
            mac: settings.guest_mac.generate(),
            uuid: Uuid::new_v4(),
            serial_number: format!("PP{:012X}", rand::random::<u64>() >> 16),
        }
    }
}
