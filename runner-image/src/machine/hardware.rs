//! What a machine is made of. The hypervisor's devices, SMBIOS, the BMC's inventory and the claim's answer all derive
//! from one [`Hardware`], so they agree.

use ipnet::IpNet;
use playpen_api::lab::{
    BmcInfo, DiskBus, DiskInfo, DiskSpec, Firmware, HardwareInfo, MachinePlan, MachineSpec, NicInfo,
    NicModel, NicSpec, Size, Wwn,
};
use playpen_api::runner::RunnerSettings;
use playpen_api::{Architecture, ByteSize, MacAddress};
use uuid::Uuid;

use super::boot::bios::BootMode;
use super::supervisor::state::Reset;

/// What a host gives every machine, whatever its claim says.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Board {
    pub architecture: Architecture,
    /// Whether its firmware can enforce it.
    pub has_secure_boot: bool,
    /// The most that SMBIOS shows in one memory module.
    pub largest_module_mib: u64,
}

impl Board {
    /// One with no Secure Boot, and modules of 16 GiB.
    pub fn basic(architecture: Architecture) -> Self {
        Self { architecture, has_secure_boot: false, largest_module_mib: 16 << 10 }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Hardware {
    pub board: Board,
    /// What its lab calls it.
    pub name: String,
    /// The cores of its one processor.
    pub cores: u16,
    pub memory_mib: u64,
    pub nics: Vec<NicInfo>,
    pub disks: Vec<DiskInfo>,
    pub identity: Identity,
    /// As its lab has set it. The BMC's user may change that.
    pub first_firmware: Firmware,
    /// The network on which the holder puts the BMC, and its address there.
    pub bmc_place: Option<(String, IpNet)>,
}

#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub manufacturer: String,
    pub model: String,
    pub serial_number: String,
    pub uuid: Uuid,
    pub sku: Option<String>,
    pub asset_tag: Option<String>,
}

/// Why a runner cannot make what a lab asks for.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unfit {
    /// Its pool has grown since the runner started.
    #[error("the machine needs {needed}, and this runner has {lent}")]
    TooLarge { needed: Size, lent: Size },
    #[error(
        "secureBoot: its host has no firmware with Secure Boot and its default keys, or has a KVM that cannot run it \
         and a --runner-accelerator other than auto"
    )]
    NoSecureBoot,
}

impl Hardware {
    /// Of the BMC, the firmware and the parts, and of a machine whose lab names no other.
    pub const MANUFACTURER: &str = "Playpen";
    pub const PROCESSOR: &str = "Playpen Virtual Processor";
    /// Of a SCSI or SATA disk, and of one that spins.
    pub const DISK_MODEL: &str = "Virtual Disk";
    pub const DISK_RPM: u16 = 7200;

    /// The machine of these settings, with identifiers that no other has.
    pub fn plain(board: Board, settings: &RunnerSettings) -> Self {
        Self::complete(board, settings, &MachinePlan::plain(settings, 0))
    }

    /// The machine of a plan. It gets what the plan leaves out from the settings, and never more than they have.
    pub fn of_plan(board: Board, settings: &RunnerSettings, plan: &MachinePlan) -> Result<Self, Unfit> {
        let needed = plan.spec.needs();
        let lent = settings.size();
        if !lent.holds(needed) {
            return Err(Unfit::TooLarge { needed, lent });
        }
        if plan.spec.secure_boot && !board.has_secure_boot {
            return Err(Unfit::NoSecureBoot);
        }
        Ok(Self::complete(board, settings, plan))
    }

    fn complete(board: Board, settings: &RunnerSettings, plan: &MachinePlan) -> Self {
        let drawn_serial = format!("PP{:012X}", rand::random::<u64>() >> 16);
        let given = plan.spec.identity.clone();
        Self {
            board,
            name: plan.name.clone(),
            cores: plan.spec.cpus.unwrap_or(settings.cpus),
            memory_mib: plan.spec.memory.unwrap_or(settings.memory).to_mib(),
            nics: make_nics(settings, plan),
            disks: make_disks(settings, plan.spec.disks.as_deref(), &drawn_serial),
            first_firmware: plan.spec.firmware(),
            bmc_place: plan.bmc.clone(),
            identity: Identity {
                manufacturer: given.manufacturer.unwrap_or_else(|| Self::MANUFACTURER.into()),
                model: given.model.unwrap_or_else(|| "Playpen Virtual Server".into()),
                serial_number: given.serial.unwrap_or(drawn_serial),
                uuid: given.uuid.unwrap_or_else(Uuid::new_v4),
                sku: given.sku,
                asset_tag: given.asset_tag,
            },
        }
    }

    pub fn speed_mbps(model: NicModel) -> u32 {
        if model == NicModel::Virtio { 10_000 } else { 1000 }
    }

    /// As the claim's answer has it.
    pub fn info(&self) -> HardwareInfo {
        let mut info = HardwareInfo::default();
        info.name.clone_from(&self.name);
        info.cpus = self.cores;
        info.memory_bytes = ByteSize::mib(self.memory_mib).0;
        info.nics.clone_from(&self.nics);
        info.disks.clone_from(&self.disks);
        info.firmware = self.first_firmware;
        info.bmc =
            self.bmc_place.clone().map(|(network, address)| BmcInfo::new(network, address, self.bmc_mac()));
        info
    }

    /// The entry of a lab file that makes exactly these parts.
    pub fn parts(&self) -> MachineSpec {
        let nic = |info: &NicInfo| {
            let mut nic = NicSpec::default();
            nic.network = Some(info.network.clone());
            nic.model = Some(info.model);
            nic.mac = Some(info.mac);
            nic
        };
        let disk = |info: &DiskInfo| {
            let mut disk = DiskSpec::default();
            disk.size = Some(ByteSize(info.size_bytes));
            disk.bus = Some(info.bus);
            disk.wwn = info.wwn;
            disk.serial = Some(info.serial.clone());
            disk.sector_size = Some(info.sector_size);
            disk.rotational = Some(info.rotational);
            disk
        };
        let Identity { manufacturer, model, serial_number, uuid, sku, asset_tag } = self.identity.clone();
        let mut spec = MachineSpec::default();
        spec.architecture = Some(self.board.architecture);
        spec.cpus = Some(self.cores);
        spec.memory = Some(ByteSize::mib(self.memory_mib));
        spec.nics = Some(self.nics.iter().map(nic).collect());
        spec.disks = Some(self.disks.iter().map(disk).collect());
        spec.identity.manufacturer = Some(manufacturer);
        spec.identity.model = Some(model);
        spec.identity.serial = Some(serial_number);
        spec.identity.uuid = Some(uuid);
        spec.identity.sku = sku;
        spec.identity.asset_tag = asset_tag;
        spec
    }

    /// The same with its name and its settings. `asked` is the entry that it was made from.
    pub fn entry(&self, asked: &MachineSpec) -> MachineSpec {
        let mut spec = self.parts();
        spec.name = Some(self.name.clone());
        spec.pool.clone_from(&asked.pool);
        spec.bios.clone_from(&asked.bios);
        spec.secure_boot = asked.secure_boot;
        spec.bmc.clone_from(&asked.bmc);
        (spec.bmc.network, spec.bmc.address) =
            self.bmc_place.clone().map(|(name, net)| (name, net.addr())).unzip();
        spec
    }

    /// It is locally administered, and never the first NIC's.
    pub fn bmc_mac(&self) -> MacAddress {
        let [.., a, b, c, d, e, f] = self.identity.uuid.into_bytes();
        let [first, b, c, d, e, f] = self.nics.first().map_or([a & !1, b, c, d, e, f], |nic| nic.mac.0);
        MacAddress([(first | 0b10) ^ 0b100, b, c, d, e, f])
    }

    pub fn boot_modes(&self) -> &'static [BootMode] {
        match self.board.architecture {
            Architecture::Amd64 => &[BootMode::Uefi, BootMode::LegacyBios],
            Architecture::Arm64 => &[BootMode::Uefi],
        }
    }

    /// The arm64 board has no line for a non-maskable interrupt.
    pub fn resets(&self) -> Vec<Reset> {
        Reset::ALL
            .into_iter()
            .filter(|reset| *reset != Reset::Nmi || self.board.architecture == Architecture::Amd64)
            .collect()
    }

    /// The size in MiB of each memory module, as SMBIOS shows them to the guest.
    pub fn memory_modules(&self) -> impl Iterator<Item = u64> {
        let largest = self.board.largest_module_mib;
        (0..self.memory_mib)
            .step_by(largest as usize)
            .map(move |start| (self.memory_mib - start).min(largest))
    }
}

fn make_nics(settings: &RunnerSettings, plan: &MachinePlan) -> Vec<NicInfo> {
    let nics = plan.nics.iter().zip(settings.vxlan_vni..).map(|(nic, vni)| {
        // The operator sees to it that no two are the same.
        let mac = nic.mac.unwrap_or_else(|| settings.guest_mac.generate());
        NicInfo::new(
            nic.network.clone(),
            nic.model.unwrap_or(settings.nic_model),
            mac,
            vni,
            nic.addresses.clone(),
        )
    });
    nics.collect()
}

fn make_disks(settings: &RunnerSettings, asked: Option<&[DiskSpec]>, serial: &str) -> Vec<DiskInfo> {
    let of_pool = Vec::from_iter(settings.disks().map(|size| {
        let mut disk = DiskSpec::default();
        disk.size = Some(size);
        disk
    }));
    let asked = asked.unwrap_or(&of_pool);
    let taken: ByteSize = asked.iter().filter_map(|disk| disk.size).sum();
    let sharers = asked.iter().filter(|disk| disk.size.is_none()).count() as u64;
    let share = ByteSize::mib((settings.size().disk.0.saturating_sub(taken.0) / sharers.max(1)) >> 20);

    let disks = asked.iter().enumerate().map(|(index, spec)| {
        let drawn_serial = || if index == 0 { serial.to_owned() } else { format!("{serial}-{}", index + 1) };
        let sector_size = spec.sector_size.unwrap_or(512);
        let bytes = spec.size.unwrap_or(share).0.next_multiple_of(sector_size.into());
        let mut disk =
            DiskInfo::new(bytes, spec.effective_bus(), spec.serial.clone().unwrap_or_else(drawn_serial));
        disk.sector_size = sector_size;
        disk.rotational = spec.rotational.unwrap_or(disk.rotational);
        // In the form that disks have, with QEMU's prefix of MAC addresses for its maker.
        let drawn_wwn = Wwn(0x5525_4000_0000_0000 | rand::random::<u64>() >> 28);
        // Linux would not show one of an NVMe disk, as it trusts no identifier of QEMU's controller.
        disk.wwn = spec.wwn.or(matches!(disk.bus, DiskBus::Scsi | DiskBus::Sata).then_some(drawn_wwn));
        disk
    });
    disks.collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use playpen_api::lab::{LabSpec, Layout};

    use super::*;

    /// The first machine of a lab file, on a runner with the default settings.
    pub fn of_lab(lab: &str) -> Result<Hardware, Unfit> {
        let settings = RunnerSettings::default();
        let layout = Layout::of(&LabSpec::read(lab.as_bytes()).unwrap(), &settings).unwrap();
        Hardware::of_plan(Board::basic(Architecture::Amd64), &settings, &layout.machines[0])
    }

    #[test]
    fn a_machine_never_gets_more_than_its_runner_has() {
        assert!(of_lab("machines: [{cpus: 2, memory: 4Gi, disks: [{size: 19Gi}, {size: 1Gi}]}]").is_ok());
        assert!(
            of_lab("machines: [{disks: [{size: 20G}, {size: 1474836480}]}]").is_ok(),
            "that is 20Gi exactly"
        );
        for more in ["cpus: 3", "memory: 4097Mi", "disks: [{size: 20Gi}, {}]", "bios: {ActiveCores: 3}"] {
            assert!(
                matches!(of_lab(&format!("machines: [{{{more}}}]")), Err(Unfit::TooLarge { .. })),
                "{more}"
            );
        }
        assert_eq!(of_lab("machines: [{secureBoot: true}]").unwrap_err(), Unfit::NoSecureBoot);
    }

    #[test]
    fn disks_without_a_size_share_what_is_left() {
        let hardware = of_lab("machines: [{disks: [{}, {size: 4Gi}, {bus: nvme}]}]").unwrap();
        assert_eq!(Vec::from_iter(hardware.disks.iter().map(|disk| disk.size_bytes >> 30)), [8, 4, 8]);
    }
}
