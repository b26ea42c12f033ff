//! `Boot####` variables: how to write one for a device, and what one starts. The formats are the UEFI specification's.

use playpen_api::Architecture;
use playpen_api::lab::{DiskBus, NicModel};
use uuid::{Uuid, uuid};

use super::store::utf16;
use crate::machine::{BootOption, Hardware, IpVersion, Slot, Source};
use crate::qemu::slots;

const ACTIVE: u32 = 1;
/// Any other category than 0 is left out of the firmware's turns.
const CATEGORY: u32 = 0x1f00;

/// The data by which the firmware knows an entry for one that it has made, and so makes no second.
const MADE_BY_FIRMWARE: Uuid = uuid!("8108ac4e-9f11-4d59-850e-e21a522c59b2");

/// Bounds the name of an option, which the guest chooses.
const MAX_NAME_CHARS: usize = 128;

/// The type and the subtype of a node of a device path.
type Kind = [u8; 2];
const PCI: Kind = [1, 1];
const ACPI: Kind = [2, 1];
const SCSI: Kind = [3, 2];
const MAC: Kind = [3, 11];
const IPV4: Kind = [3, 12];
const IPV6: Kind = [3, 13];
const USB_CLASS: Kind = [3, 15];
const SATA: Kind = [3, 18];
const NVME: Kind = [3, 23];
const URI: Kind = [3, 24];
const PARTITION: Kind = [4, 1];
const FILE: Kind = [4, 4];
const FIRMWARE_FILE: Kind = [4, 6];
const FIRMWARE_VOLUME: Kind = [4, 7];
const END: Kind = [0x7f, 0xff];

fn node(kind: Kind, body: &[u8]) -> Vec<u8> {
    [&kind, &(body.len() as u16 + 4).to_le_bytes(), body].concat()
}

fn entry(name: &str, path: &[u8]) -> Vec<u8> {
    let path = [path, &node(END, &[])].concat();
    [&ACTIVE.to_le_bytes()[..], &(path.len() as u16).to_le_bytes(), &utf16(name), &path].concat()
}

fn pci(slot: u8) -> Vec<u8> {
    const PCI_ROOT: [u8; 8] = [0xd0, 0x41, 0x03, 0x0a, 0, 0, 0, 0];
    [node(ACPI, &PCI_ROOT), node(PCI, &[0, slot])].concat()
}

/// For PXE this must equal the firmware's own path, byte for byte. All zeroes mean an address from DHCP.
fn network(hardware: &Hardware, nic: usize, version: IpVersion) -> Option<Vec<u8>> {
    const ETHERNET: u8 = 1;
    let card = node(MAC, &[&hardware.nics.get(nic)?.mac.0[..], &[0; 26], &[ETHERNET]].concat());
    let protocol = match version {
        IpVersion::IPv4 => node(IPV4, &[0; 23]),
        IpVersion::IPv6 => node(IPV6, &[&[0; 39][..], &[64], &[0; 16]].concat()),
    };
    Some([pci(slots::NICS[nic]), card, protocol].concat())
}

/// `None` for what is no whole device of this machine.
pub(super) fn of_device(name: &str, source: Source, hardware: &Hardware) -> Option<Vec<u8>> {
    let path = match source {
        Source::Disk(index) => {
            let disk = hardware.disks.get(index)?;
            let unit = match disk.bus {
                DiskBus::Virtio => Vec::new(),
                DiskBus::Scsi => node(SCSI, &[0; 4]),
                DiskBus::Sata => node(SATA, &[0, 0, 0xff, 0xff, 0, 0]),
                DiskBus::Nvme => node(
                    NVME,
                    &[&1u32.to_le_bytes()[..], &disk.wwn.map_or(0, |wwn| wwn.0).to_be_bytes()].concat(),
                ),
            };
            [pci(slots::DISKS[index]), unit].concat()
        }
        Source::Pxe(nic, version) => network(hardware, nic, version)?,
        Source::Media(Slot::Cd) => [pci(slots::CD_CONTROLLER), node(SCSI, &[0; 4])].concat(),
        // Mass storage of any maker, at any port.
        Source::Media(Slot::Usb) => node(USB_CLASS, &[0xff, 0xff, 0xff, 0xff, 8, 0xff, 0xff]),
        Source::Http(..) | Source::Loader | Source::Other => return None,
    };
    Some(entry(name, &path))
}

/// The entry of an option that a new machine has. One for PXE on a virtio NIC is exactly what the firmware would make.
///
/// An option ROM takes that name for an entry of its own, and the firmware would drop ours as out of date.
pub(super) fn of_factory(option: &BootOption, hardware: &Hardware) -> Option<Vec<u8>> {
    let mut entry = of_device(&option.name, option.source, hardware)?;
    if matches!(option.source, Source::Pxe(nic, _) if hardware.nics[nic].model == NicModel::Virtio) {
        entry.extend(MADE_BY_FIRMWARE.to_bytes_le());
    }
    Some(entry)
}

/// With an empty `uri` the firmware asks DHCP for one.
pub(super) fn http(hardware: &Hardware, nic: usize, version: IpVersion, uri: &str) -> Option<Vec<u8>> {
    Some(entry("BMC HTTP boot", &[network(hardware, nic, version)?, node(URI, uri.as_bytes())].concat()))
}

/// The firmware's shell and then its menu, since some builds have no shell.
pub(super) fn dead_end(architecture: Architecture) -> [Vec<u8>; 2] {
    let volume = match architecture {
        Architecture::Amd64 => uuid!("7cb8bdc9-f8eb-4f34-aaea-3ee4af6516a1"),
        Architecture::Arm64 => uuid!("64074afe-340a-4be6-94ba-91b5b4d0f71e"),
    };
    let programs = [
        ("BMC: no disk booted, so the shell", uuid!("7c04a583-9e3e-4f1c-ad65-e05268d0b4d1")),
        ("BMC: no disk booted, so the menu", uuid!("462caa21-7614-4503-836e-8ab6f4662331")),
    ];
    programs.map(|(name, file)| {
        entry(
            name,
            &[node(FIRMWARE_VOLUME, &volume.to_bytes_le()), node(FIRMWARE_FILE, &file.to_bytes_le())]
                .concat(),
        )
    })
}

pub(super) fn is_made_by_firmware(entry: &[u8]) -> bool {
    entry.ends_with(&MADE_BY_FIRMWARE.to_bytes_le())
}

/// `None` if it is malformed. The guest may have written anything.
pub(super) fn parse(number: u16, entry: &[u8]) -> Option<BootOption> {
    let (attributes, rest) = entry.split_first_chunk()?;
    let (path_bytes, rest) = rest.split_first_chunk()?;
    let units = rest.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit));
    let name = Vec::from_iter(units.take_while(|unit| *unit != 0));
    let mut path = rest.get(2 * name.len() + 2..)?.get(..u16::from_le_bytes(*path_bytes).into())?;

    let mut nodes = Vec::new();
    while let Some((&[kind, subtype, low, high], _)) = path.split_first_chunk() {
        let (node, rest) = path.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        nodes.push(([kind, subtype], node.get(4..)?));
        path = rest;
    }
    let attributes = u32::from_le_bytes(*attributes);
    Some(BootOption {
        number,
        name: playpen_api::text::one_line(String::from_utf16_lossy(&name).trim(), MAX_NAME_CHARS),
        source: source_of(&nodes),
        is_enabled: attributes & (ACTIVE | CATEGORY) == ACTIVE,
    })
}

fn source_of(nodes: &[(Kind, &[u8])]) -> Source {
    let find = |wanted: Kind| nodes.iter().find(|(kind, _)| *kind == wanted).map(|(_, body)| *body);
    let slot = find(PCI).and_then(|body| body.get(1).copied());
    let index_in = |slots: &[u8]| slots.iter().position(|own| Some(*own) == slot);
    let version = find(IPV4).map(|_| IpVersion::IPv4).or(find(IPV6).map(|_| IpVersion::IPv6));
    match (slot, index_in(&slots::NICS).zip(version), index_in(&slots::DISKS)) {
        (_, Some((nic, version)), _) if find(URI).is_some() => Source::Http(nic, version),
        (_, Some((nic, version)), _) => Source::Pxe(nic, version),
        (Some(slots::CD_CONTROLLER), ..) => Source::Media(Slot::Cd),
        (Some(slots::USB_CONTROLLER), ..) => Source::Media(Slot::Usb),
        _ if find(PARTITION).or(find(FILE)).is_some() => Source::Loader,
        (_, _, Some(disk)) => Source::Disk(disk),
        _ => Source::Other,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::machine::BootOrder;
    use crate::machine::hardware::tests::of_lab;

    fn factory_entries() -> Vec<(BootOption, Vec<u8>)> {
        let hardware =
            of_lab("machines: [{nics: [{}, {}], disks: [{}, {bus: scsi}, {bus: sata}, {bus: nvme}]}]")
                .unwrap();
        let options = BootOrder::factory(4, &hardware.nics).0.into_iter();
        options.map(|option| (option.clone(), of_factory(&option, &hardware).unwrap())).collect()
    }

    #[test]
    fn each_entry_reads_back_as_its_option() {
        for (option, entry) in factory_entries() {
            assert_eq!(parse(option.number, &entry), Some(option));
        }
        let installed =
            entry("debian", &[node(PARTITION, &[0; 38]), node(FILE, &utf16("shimx64.efi"))].concat());
        assert_eq!(parse(9, &installed).unwrap().source, Source::Loader);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn whatever_a_guest_writes_is_passed_over_or_has_a_printable_name(
            which in 0..9usize, damage in prop::collection::vec((0..200usize, any::<u8>()), 0..4), length in 0..300usize,
        ) {
            let (_, mut entry) = factory_entries().swap_remove(which);
            let whole = entry.len();
            damage.into_iter().for_each(|(at, byte)| entry[at % whole] = byte);
            entry.truncate(length);
            prop_assert!(parse(1, &entry).is_none_or(|option| !option.name.contains(char::is_control)));
        }
    }
}
