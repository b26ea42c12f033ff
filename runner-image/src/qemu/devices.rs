//! The hardware's lists of devices as QEMU's options: one function for each kind.
//!
//! Every PCI slot is fixed for good, since guests name their devices by them: `enp0s1`, `by-path/pci-0000:00:02.0`.
//! Slots 3 and 5 are the board's.

use playpen_api::runner::NicModel;

use super::storage;
use crate::machine::{BootDevice, BootMode, Disk, Hardware, Nic};

/// Boot entries name it.
pub(super) const BOOT_NIC_SLOT: u8 = 1;
const BOOT_DISK_SLOT: usize = 2;
const CD_CONTROLLER_SLOT: usize = 4;
/// The slots of the second disk and the second NIC. The others follow them.
const EXTRA_DISK_SLOT: usize = 8;
const EXTRA_NIC_SLOT: usize = 16;

// What QMP calls the parts that change while the machine runs.
pub(super) const BOOT_NIC: &str = "nic0";
pub(super) const BOOT_DISK: &str = "disk0";
pub(super) const CD_DRIVE: &str = "cd";
/// The boot disk lies on one of these two block nodes.
pub(super) const HEALTHY_NODE: &str = "healthy";
pub(super) const FAILING_NODE: &str = "failing";

/// Options, each with its value.
type Options = Vec<(&'static str, String)>;

/// The persistent TAP interface that QEMU opens for a NIC.
pub(crate) fn tap_name(nic_index: usize) -> String {
    format!("tap{nic_index}")
}

/// `order` is what the firmware is to try, of which a NIC or a disk is the first of its kind.
pub(super) fn options(hardware: &Hardware, mode: BootMode, order: &[BootDevice]) -> Options {
    let nics = hardware.nics.iter().enumerate().flat_map(|(index, it)| nic(index, it, mode, order));
    let disks = hardware.disks.iter().enumerate().flat_map(|(index, it)| disk(index, it, order));
    nics.chain(disks).chain(cd_drive(order)).collect()
}

/// UEFI ignores `-boot order`. It does drop the boot entries of a device that has no index.
fn boot_index(order: &[BootDevice], device: BootDevice) -> String {
    let index = order.iter().position(|listed| *listed == device);
    index.map(|index| format!(",bootindex={index}")).unwrap_or_default()
}

fn nic(index: usize, Nic { model, mac }: &Nic, mode: BootMode, order: &[BootDevice]) -> Options {
    let card = match (model, mode) {
        (NicModel::E1000, _) => "e1000",
        (NicModel::E1000e, _) => "e1000e",
        // Without an option ROM, UEFI's own PXE runs, as on a server, and not iPXE. It has no driver for the
        // other cards, and a legacy BIOS has none at all.
        (_, BootMode::Uefi) => "virtio-net-pci,romfile=",
        _ => "virtio-net-pci",
    };
    let (slot, boot) = match index {
        0 => (BOOT_NIC_SLOT.into(), boot_index(order, BootDevice::Pxe)),
        _ => (EXTRA_NIC_SLOT + index - 1, String::new()),
    };
    vec![
        ("-netdev", format!("tap,id=cable{index},ifname={},script=no,downscript=no", tap_name(index))),
        ("-device", format!("{card},id=nic{index},addr={slot:x},netdev=cable{index},mac={mac}{boot}")),
    ]
}

fn disk(index: usize, Disk { serial_number, .. }: &Disk, order: &[BootDevice]) -> Options {
    let file = |node: &str| format!("file,node-name={node},discard=unmap,filename={}", storage::disk(index));
    let device =
        |slot: usize| format!("virtio-blk-pci,addr={slot:x},drive=disk{index},serial={serial_number}");
    if index > 0 {
        return vec![
            ("-blockdev", file(&format!("disk{index}"))),
            ("-device", device(EXTRA_DISK_SLOT + index - 1)),
        ];
    }
    // This event comes once, at the start. Those of reads and writes would let a discard through before them.
    let failing = format!(
        "blkdebug,node-name={FAILING_NODE},discard=unmap,image={HEALTHY_NODE},inject-error.0.event=none"
    );
    vec![
        ("-blockdev", file(HEALTHY_NODE)),
        ("-blockdev", failing),
        ("-blockdev", format!("raw,node-name={BOOT_DISK},discard=unmap,file={HEALTHY_NODE}")),
        ("-device", device(BOOT_DISK_SLOT) + &boot_index(order, BootDevice::Hdd)),
    ]
}

fn cd_drive(order: &[BootDevice]) -> Options {
    vec![
        ("-device", format!("virtio-scsi-pci,addr={CD_CONTROLLER_SLOT:x}")),
        ("-device", format!("scsi-cd,id={CD_DRIVE}{}", boot_index(order, BootDevice::Cd))),
    ]
}

#[cfg(test)]
mod tests {
    use playpen_api::runner::RunnerSettings;
    use playpen_api::{Architecture, ByteSize, MacAddress};

    use super::*;

    #[test]
    fn each_device_has_its_own_slot_and_only_the_first_of_a_kind_boots() {
        let mut settings = RunnerSettings::default();
        settings.extra_disks = vec![ByteSize::mib(1); 2];
        let mut hardware = Hardware::generate(Architecture::Amd64, &settings, false);
        hardware.nics.push(Nic { model: NicModel::E1000, mac: MacAddress([2, 0, 0, 0, 0, 1]) });
        let options = options(&hardware, BootMode::Uefi, &BootDevice::ALL);
        let devices =
            options.iter().filter(|(option, _)| *option == "-device").map(|(_, value)| value.as_str());

        let mac = hardware.boot_nic().mac;
        let serial = &hardware.serial_number;
        assert_eq!(
            Vec::from_iter(devices),
            [
                &format!("virtio-net-pci,romfile=,id={BOOT_NIC},addr=1,netdev=cable0,mac={mac},bootindex=1"),
                "e1000,id=nic1,addr=10,netdev=cable1,mac=02:00:00:00:00:01",
                &format!("virtio-blk-pci,addr=2,drive={BOOT_DISK},serial={serial},bootindex=0"),
                &format!("virtio-blk-pci,addr=8,drive=disk1,serial={serial}-2"),
                &format!("virtio-blk-pci,addr=9,drive=disk2,serial={serial}-3"),
                "virtio-scsi-pci,addr=4",
                "scsi-cd,id=cd,bootindex=2",
            ]
        );
    }
}
