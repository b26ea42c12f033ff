//! The hardware's lists of devices as QEMU's options: one function for each kind.

use std::os::fd::RawFd;

use playpen_api::Architecture;
use playpen_api::lab::{DiskBus, NicInfo, NicModel};

use super::medium::Medium;
use super::slots;
use crate::machine::{Bay, BootMode, Devices, Disc, Hardware, IpVersion, Slot, Source};

// What QMP calls the parts that change while the machine runs.
pub(super) const CD_DRIVE: &str = "cd";
pub(super) const USB_BUS: &str = "usb.0";
pub(super) const STICK: &str = "stick";
pub(super) const STICK_NODE: &str = "stick-image";

pub(super) fn nic_id(index: usize) -> String {
    format!("nic{index}")
}

pub(super) fn disk_node(index: usize) -> String {
    format!("disk{index}")
}

/// A disk lies on one of two block nodes.
pub(super) fn node_below(index: usize, has_failed: bool) -> String {
    format!("{}{index}", if has_failed { "failing" } else { "healthy" })
}

/// Options, each with its value.
type Options = Vec<(&'static str, String)>;

/// The persistent TAP interface that QEMU is given for a NIC.
pub(crate) fn tap_name(nic_index: usize) -> String {
    format!("tap+{nic_index}")
}

/// QEMU reads a doubled comma as part of a value.
pub(super) fn escape(text: &str) -> String {
    text.replace(',', ",,")
}

/// What QEMU is given for its NICs, its disks and its drives, in their order.
#[derive(Debug, Default)]
pub(super) struct Descriptors {
    pub taps: Vec<RawFd>,
    pub disks: Vec<RawFd>,
    /// For each drive whose image is streamed.
    pub streams: [Option<RawFd>; 2],
}

/// `order` is what a legacy BIOS is to try. UEFI is told none, since it would put that in place of its own.
pub(super) fn options(
    hardware: &Hardware,
    bays: &[Bay],
    descriptors: &Descriptors,
    mode: BootMode,
    order: &[Source],
    devices: Devices,
) -> Options {
    let medium = |slot: Slot| {
        let served = descriptors.streams[slot as usize].map(|socket| Medium::Served(socket.to_string()));
        (devices.disc(slot) == Disc::Present).then(|| served.unwrap_or(Medium::File(slot)))
    };
    let boot = |source: Source| {
        let index =
            order.iter().position(|listed| *listed == source).filter(|_| mode == BootMode::LegacyBios);
        index.map(|index| format!(",bootindex={index}")).unwrap_or_default()
    };
    let nics = hardware.nics.iter().zip(&descriptors.taps).enumerate();
    let nics = nics.flat_map(|(index, (it, tap))| {
        nic(index, it, *tap, mode, &boot(Source::Pxe(index, IpVersion::IPv4)))
    });
    let disks = bays.iter().zip(&descriptors.disks);
    let disks = disks.flat_map(|(bay, socket)| disk(bay, *socket, &boot(Source::Disk(bay.slot))));
    let [cd, usb] = Slot::ALL.map(|slot| boot(Source::Media(slot)));
    nics.chain(disks)
        .chain(cd_drive(medium(Slot::Cd), &cd))
        .chain(usb_port(medium(Slot::Usb), &usb))
        .chain(keyboard_and_pointer(hardware.board.architecture))
        .collect()
}

fn nic(
    index: usize,
    NicInfo { model, mac, .. }: &NicInfo,
    tap: RawFd,
    mode: BootMode,
    boot: &str,
) -> Options {
    // Linux sends no LACP from a card whose speed it does not know.
    let virtio = format!("virtio-net-pci,speed={},duplex=full", Hardware::speed_mbps(NicModel::Virtio));
    let card = match (model, mode) {
        (NicModel::E1000, _) => "e1000".into(),
        (NicModel::E1000e, _) => "e1000e".into(),
        // Without an option ROM, UEFI's own PXE runs, as on a server, and not iPXE. It has no driver for the
        // other cards, and a legacy BIOS has none at all.
        (_, BootMode::Uefi) => virtio + ",romfile=",
        _ => virtio,
    };
    let id = nic_id(index);
    let slot = slots::NICS[index];
    vec![
        ("-netdev", format!("tap,id=cable{index},fd={tap}")),
        ("-device", format!("{card},id={id},addr={slot:x},netdev=cable{index},mac={mac}{boot}")),
    ]
}

fn disk(&Bay { slot: index, info: ref disk, .. }: &Bay, socket: RawFd, boot: &str) -> Options {
    let node = disk_node(index);
    let healthy = node_below(index, false);
    let mut options = vec![
        ("-blockdev", format!("nbd,node-name={healthy},discard=unmap,server.type=fd,server.str={socket}")),
        ("-blockdev", format!("raw,node-name={node},discard=unmap,file={healthy}")),
    ];

    let slot = format!("id=controller{index},addr={:x}", slots::DISKS[index]);
    let serial = format!("serial={}", escape(&disk.serial));
    let sector = disk.sector_size;
    let medium = format!("drive={node},logical_block_size={sector},physical_block_size={sector}{boot}");
    let wwn = disk.wwn.map_or(0, |wwn| wwn.0);
    // To both standards, a rate of 1 means solid state.
    let rate = if disk.rotational { Hardware::DISK_RPM } else { 1 };
    let unit = format!("bus=controller{index}.0,{serial},wwn={wwn:#x},rotation_rate={rate},{medium}");
    let maker = Hardware::MANUFACTURER;
    let model = Hardware::DISK_MODEL;
    let devices = match disk.bus {
        DiskBus::Virtio => vec![format!("virtio-blk-pci,{slot},{serial},{medium}")],
        DiskBus::Scsi => {
            vec![format!("virtio-scsi-pci,{slot}"), format!("scsi-hd,vendor={maker},product={model},{unit}")]
        }
        DiskBus::Sata => vec![format!("ich9-ahci,{slot}"), format!("ide-hd,model={model},{unit}")],
        DiskBus::Nvme => {
            vec![
                format!("nvme,{slot},{serial}"),
                format!("nvme-ns,bus=controller{index},nsid=1,eui64={wwn:#x},{medium}"),
            ]
        }
    };
    options.extend(devices.into_iter().map(|device| ("-device", device)));
    options
}

/// QEMU learns a disc's size only as it starts or when the guest asks, and a guest that is resumed has asked before.
fn cd_drive(disc: Option<Medium>, boot: &str) -> Options {
    let mut options =
        vec![("-device", format!("virtio-scsi-pci,id=cd-controller,addr={:x}", slots::CD_CONTROLLER))];
    if let Some(disc) = &disc {
        // Unlike a block node, this lets go of its file when it is ejected.
        options.push((
            "-drive",
            format!("if=none,id=disc,media=cdrom,format=raw,file={}", escape(&disc.file_name())),
        ));
    }
    let disc = if disc.is_some() { ",drive=disc" } else { "" };
    options.push(("-device", format!("scsi-cd,bus=cd-controller.0,id={CD_DRIVE}{disc}{boot}")));
    options
}

/// An empty stick would take the name `/dev/sda`, so one is plugged in only while there is an image for it.
///
/// Unless its port is named, QEMU adds a hub that outlasts the stick, and that a restored machine would lack.
fn usb_port(stick: Option<Medium>, boot: &str) -> Options {
    let mut options =
        vec![("-device", format!("qemu-xhci,id=usb,addr={:x},p2=3,p3=1", slots::USB_CONTROLLER))];
    if let Some(stick) = stick {
        options.push(("-blockdev", stick.node(STICK_NODE).to_string()));
        options.push((
            "-device",
            format!("usb-storage,bus={USB_BUS},port=1,id={STICK},drive={STICK_NODE},removable=on{boot}"),
        ));
    }
    options
}

/// The pointer says where it is, and not how it has moved, so that it follows a browser's. The amd64 board has a PS/2
/// keyboard, which needs no driver.
fn keyboard_and_pointer(architecture: Architecture) -> Options {
    let keyboard = (architecture == Architecture::Arm64).then(|| format!("usb-kbd,bus={USB_BUS},port=3"));
    let devices = [format!("usb-tablet,bus={USB_BUS},port=2")].into_iter().chain(keyboard);
    devices.map(|device| ("-device", device)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::hardware::tests::of_lab;
    use crate::store::Store;

    fn devices(lab: &str, mode: BootMode, order: &[Source]) -> Vec<String> {
        let hardware = of_lab(lab).unwrap();
        let bays = Bay::blank(&Store::create(tempfile::tempdir().unwrap().path()).unwrap(), &hardware.disks);
        let descriptors = Descriptors { taps: vec![3; 8], disks: vec![4; 8], streams: [None; 2] };
        let options = options(&hardware, &bays, &descriptors, mode, order, Devices::default()).into_iter();
        options.filter(|(option, _)| *option == "-device").map(|(_, value)| value).collect()
    }

    #[test]
    fn each_device_of_the_largest_machine_has_its_own_slot() {
        let lab = "machines: [{nics: [{},{},{},{},{},{},{},{}], disks: [{},{bus: scsi},{bus: sata},{bus: nvme},{},{},{},{}]}]";
        let devices = devices(lab, BootMode::Uefi, &[]);
        let slots =
            devices.iter().filter_map(|device| device.split(',').find_map(|part| part.strip_prefix("addr=")));
        assert_eq!(Vec::from_iter(slots).join(" "), "1 10 11 12 13 14 15 16 2 8 9 a b c d e 4 6");
    }

    #[test]
    fn only_a_legacy_bios_is_told_the_order() {
        let order = [Source::Disk(1), Source::Pxe(0, IpVersion::IPv4)];
        let indexes = |mode| {
            let devices = devices("machines: [{disks: [{}, {bus: nvme}]}]", mode, &order);
            let index = |device: &String| {
                Some(format!("{} {}", device.split(',').next()?, device.split_once("bootindex=")?.1))
            };
            Vec::from_iter(devices.iter().filter_map(index))
        };
        assert_eq!(indexes(BootMode::LegacyBios), ["virtio-net-pci 1", "nvme-ns 0"]);
        assert_eq!(indexes(BootMode::Uefi), [""; 0]);
    }

    #[test]
    fn a_serial_number_cannot_add_an_option() {
        let devices = devices("machines: [{disks: [{serial: 'a,drive=x'}]}]", BootMode::Uefi, &[]);
        assert!(devices[1].contains(",serial=a,,drive=x,drive=disk0"), "{devices:?}");
    }
}
