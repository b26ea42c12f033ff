//! What must hold of each network and each machine by itself. What must hold between them is in `layout.rs`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{
    answer::Firmware,
    bios,
    control_plane::check_version,
    mistake::Mistake,
    spec::{
        ControlPlaneSpec, DiskSpec, IdentitySpec, LabSpec, MAX_MTU, MAX_NETWORKS, MAX_NICS, MachineSpec,
        NetworkSpec,
    },
    values::{DiskBus, NicModel},
};
use crate::{
    Architecture, IpmiInfo, names,
    runner::{DISK_SIZES, MAX_DISKS, MAX_MEMBERS, MEMORY_SIZES},
};

type Check = Result<(), Mistake>;

/// The most that virtio, SATA and NVMe have room for.
const MAX_DISK_SERIAL: usize = 20;

const MAX_TEXT: usize = 64;

/// The least that IPv6 works with.
const IPV6_MTU: u16 = 1280;

pub(super) fn check(lab: &LabSpec) -> Check {
    let most = format!("may have at most {MAX_NETWORKS} entries");
    Mistake::unless(lab.networks.len() <= MAX_NETWORKS, "networks", most)?;
    for (index, network) in lab.networks.iter().enumerate() {
        check_network(network, &format!("networks[{index}]"))?;
    }
    for (index, machine) in lab.machines.iter().enumerate() {
        check_machine(machine, &format!("machines[{index}]"))?;
    }
    let count = lab.members().len();
    let most = format!("come to {count}, and a lab may have at most {MAX_MEMBERS}");
    Mistake::unless(count <= MAX_MEMBERS.into(), "machines", most)?;
    match &lab.control_plane {
        Some(ControlPlaneSpec::Version(version)) => check_version(version, "controlPlane"),
        Some(ControlPlaneSpec::Settings(settings)) => {
            // The server names a network that has no name here.
            let names: Option<Vec<_>> =
                lab.networks.iter().map(|network| Some((network.name.as_deref()?, ()))).collect();
            if let (Some(name), Some(names @ [_, ..])) = (&settings.network, names.as_deref()) {
                crate::text::choose(name, names)
                    .map_err(|error| Mistake::new("controlPlane.network", error))?;
            }
            settings.mistakes()
        }
        Some(ControlPlaneSpec::Wanted(_)) | None => Ok(()),
    }
}

fn check_network(network: &NetworkSpec, path: &str) -> Check {
    if let Some(name) = &network.name {
        let path = format!("{path}.name");
        let is_name =
            name.len() <= 15 && name.starts_with(|c: char| c.is_ascii_alphabetic()) && names::is_plain(name);
        let remedy = "must be 1 to 15 letters, digits, '-', '_' or '.', and begin with a letter";
        Mistake::unless(is_name, &path, remedy)?;
        let is_port = |prefix| {
            name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let is_taken =
            ["lo", "all", "default", "egress0"].contains(&&**name) || is_port("machine") || is_port("bmc");
        Mistake::unless(
            !is_taken,
            path,
            format!("{name:?} has another use in the job's namespace; choose another"),
        )?;
    }
    let is_link = |name: &String| name.len() <= 15 && names::is_plain(name);
    let remedy = "must be an interface's name: 1 to 15 letters, digits, '-', '_' or '.'";
    Mistake::unless(network.bridge.as_ref().is_none_or(is_link), format!("{path}.bridge"), remedy)?;
    let subnets = network.subnet.as_ref().map_or(&[][..], |subnets| &subnets.0);
    let (ipv4, ipv6): (Vec<&IpNet>, Vec<_>) = subnets.iter().partition(|subnet| subnet.addr().is_ipv4());
    let remedy = "may have one of IPv4 and one of IPv6";
    Mistake::unless(ipv4.len() <= 1 && ipv6.len() <= 1, format!("{path}.subnet"), remedy)?;
    subnets
        .iter()
        .try_for_each(|subnet| check_subnet(*subnet, network.is_external(), &format!("{path}.subnet")))?;
    let (least, why) = if ipv6.is_empty() { (576, "") } else { (IPV6_MTU, " for IPv6") };
    let fits = network.mtu.is_none_or(|mtu| (least..=MAX_MTU).contains(&mtu));
    Mistake::unless(fits, format!("{path}.mtu"), format!("must be from {least} to {MAX_MTU}{why}"))
}

fn check_subnet(subnet: IpNet, may_name_gateway: bool, path: &str) -> Check {
    let (prefixes, is_special) = match subnet.network() {
        IpAddr::V4(start) => (8..=30, matches!(start.octets()[0], 0 | 127 | 224..)),
        IpAddr::V6(start) => {
            (8..=126, start.segments()[0] < 0x100 || start.is_multicast() || start.is_unicast_link_local())
        }
    };
    let remedy = format!("{subnet} must have a prefix from /{} to /{}", prefixes.start(), prefixes.end());
    Mistake::unless(prefixes.contains(&subnet.prefix_len()), path, remedy)?;
    Mistake::unless(
        !is_special,
        path,
        format!("{subnet} is not for hosts; use one such as 172.22.0.0/24 or fd00:5::/64"),
    )?;
    let is_clear = [0, 1].into_iter().any(|offset| host(subnet, offset) == Some(subnet.addr()));
    let remedy =
        format!("{subnet} names a host, but the job always has the first address; write {}", subnet.trunc());
    Mistake::unless(is_clear || may_name_gateway, path, remedy)
}

/// The address that lies `offset` into a subnet, unless that is its last one or beyond.
pub(super) fn host(subnet: IpNet, offset: u32) -> Option<IpAddr> {
    let address: IpAddr = match subnet.network() {
        IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits().checked_add(offset)?).into(),
        IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits().checked_add(offset.into())?).into(),
    };
    (address < subnet.broadcast()).then_some(address)
}

fn check_machine(machine: &MachineSpec, path: &str) -> Check {
    let at = |field: &str| format!("{path}.{field}");
    if let Some(name) = &machine.name {
        let is_name = names::check_short(name).is_ok() && name.starts_with(|c: char| c.is_ascii_lowercase());
        let remedy = "must be 1 to 40 lower-case letters, digits and '-', and begin with a letter";
        Mistake::unless(is_name, at("name"), remedy)?;
        let is_taken = machine.count.is_none() && ["guest", "bmc", "localhost"].contains(&&**name);
        Mistake::unless(
            !is_taken,
            at("name"),
            format!("{name:?} has another meaning in --publish; choose another"),
        )?;
    }
    let fits = machine.count.is_none_or(|count| (1..=MAX_MEMBERS).contains(&count));
    Mistake::unless(fits, at("count"), format!("must be from 1 to {MAX_MEMBERS}"))?;
    if let Some(pool) = &machine.pool {
        names::check_short(pool).map_err(|error| Mistake::new(at("pool"), error))?;
    }
    Mistake::unless(
        machine.cpus.is_none_or(|cpus| crate::runner::CPUS.contains(&cpus)),
        at("cpus"),
        "must be from 1 to 255",
    )?;
    let fits = machine.memory.is_none_or(|memory| MEMORY_SIZES.contains(&memory));
    Mistake::unless(fits, at("memory"), "must be from 128Mi to 1Ti")?;

    let nics = machine.nics.as_deref().unwrap_or_default();
    Mistake::unless(nics.len() <= MAX_NICS, at("nics"), format!("may have at most {MAX_NICS} entries"))?;
    for (index, mac) in nics.iter().enumerate().filter_map(|(index, nic)| Some((index, nic.mac?))) {
        let remedy =
            format!("{mac} is not one card's address: its first byte must be even, and some byte not zero");
        Mistake::unless(mac.0[0] & 1 == 0 && mac.0 != [0; 6], at(&format!("nics[{index}].mac")), remedy)?;
    }

    let disks = machine.disks.as_deref().unwrap_or_default();
    Mistake::unless(disks.len() <= MAX_DISKS, at("disks"), format!("may have at most {MAX_DISKS} entries"))?;
    for (index, disk) in disks.iter().enumerate() {
        check_disk(disk, &disks[..index], &at(&format!("disks[{index}]")))?;
    }

    check_identity(&machine.identity, &at("identity"))?;
    check_firmware(machine, path)?;
    let longest = IpmiInfo::MAX_NAME_BYTES;
    let is_user = |name: &String| (1..=longest).contains(&name.len()) && names::is_plain(name);
    let remedy = format!("must be 1 to {longest} letters, digits, '-', '_' or '.', which is IPMI's most");
    Mistake::unless(machine.bmc.username.as_ref().is_none_or(is_user), at("bmc.username"), remedy)?;
    let longest = IpmiInfo::MAX_PASSWORD_BYTES;
    let is_password = |text: &str| is_printable(text, longest) && !text.contains(' ');
    let fits = machine.bmc.password.as_ref().is_none_or(|password| is_password(password.expose()));
    Mistake::unless(
        fits,
        at("bmc.password"),
        format!("must be printable ASCII with no space: 1 to {longest} characters, which is IPMI's most"),
    )?;
    machine.architecture.map_or(Ok(()), |architecture| check_architecture(machine, architecture, path))
}

fn is_printable(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.trim() == text
        && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

fn check_disk(disk: &DiskSpec, earlier: &[DiskSpec], path: &str) -> Check {
    let at = |field: &str| format!("{path}.{field}");
    Mistake::unless(
        disk.size.is_none_or(|size| DISK_SIZES.contains(&size)),
        at("size"),
        "must be from 1Mi to 8Ti",
    )?;
    let fits = disk.serial.as_ref().is_none_or(|serial| is_printable(serial, MAX_DISK_SERIAL));
    Mistake::unless(
        fits,
        at("serial"),
        format!("must be 1 to {MAX_DISK_SERIAL} characters of printable ASCII"),
    )?;
    Mistake::unless(
        matches!(disk.sector_size, None | Some(512 | 4096)),
        at("sectorSize"),
        "must be 512 or 4096",
    )?;
    let is_own = disk.wwn.is_none() || earlier.iter().all(|other| other.wwn != disk.wwn);
    Mistake::unless(is_own, at("wwn"), "is that of another disk of this machine")?;
    let (field, lack) = match disk.effective_bus() {
        DiskBus::Virtio if disk.wwn.is_some() => {
            ("wwn", "a virtio disk has none; use bus scsi, sata or nvme")
        }
        DiskBus::Virtio if disk.rotational == Some(false) => {
            ("rotational", "a guest takes every virtio disk for one that spins; use bus scsi, sata or nvme")
        }
        DiskBus::Nvme if disk.rotational == Some(true) => {
            ("rotational", "no NVMe disk spins; use bus scsi or sata")
        }
        DiskBus::Sata if disk.sector_size == Some(4096) => {
            ("sectorSize", "QEMU's SATA disks have only 512; use bus scsi, nvme or virtio")
        }
        _ => return Ok(()),
    };
    Err(Mistake::new(at(field), lack))
}

fn check_identity(identity: &IdentitySpec, path: &str) -> Check {
    let IdentitySpec { manufacturer, model, serial, uuid, sku, asset_tag } = identity;
    for (field, text) in [
        ("manufacturer", manufacturer),
        ("model", model),
        ("serial", serial),
        ("sku", sku),
        ("assetTag", asset_tag),
    ] {
        let fits = text.as_ref().is_none_or(|text| is_printable(text, MAX_TEXT));
        Mistake::unless(
            fits,
            format!("{path}.{field}"),
            format!("must be 1 to {MAX_TEXT} characters of printable ASCII"),
        )?;
    }
    let is_set = uuid.is_none_or(|uuid| !uuid.is_nil() && !uuid.is_max());
    Mistake::unless(
        is_set,
        format!("{path}.uuid"),
        "cannot be all zeroes or all ones, which SMBIOS takes for none",
    )
}

fn has(machine: &MachineSpec, attribute: &str, value: &str) -> bool {
    machine.bios.get(attribute).is_some_and(|given| given.to_string() == value)
}

fn check_firmware(machine: &MachineSpec, path: &str) -> Check {
    let at = |name: &str| format!("{path}.bios.{}", crate::text::one_line(name, MAX_TEXT));
    let most = format!("may have at most {} attributes", bios::MAX_ATTRIBUTES);
    Mistake::unless(machine.bios.len() <= bios::MAX_ATTRIBUTES, format!("{path}.bios"), most)?;
    for (name, value) in &machine.bios {
        let (proper, normal) = bios::normalize(name, value).map_err(|error| Mistake::new(at(name), error))?;
        Mistake::unless(
            proper == *name && normal == *value,
            at(name),
            format!("must be written {proper}: {normal}"),
        )?;
    }
    let active = machine.bios.get(bios::ACTIVE_CORES).and_then(bios::Value::as_integer);
    let fits = active.zip(machine.cpus).is_none_or(|(active, cpus)| active <= cpus.into());
    Mistake::unless(fits, at(bios::ACTIVE_CORES), "cannot be more than cpus")?;
    if has(machine, bios::DHCP, "Disabled") {
        let has_address = machine.bios.contains_key(bios::ADDRESS) && !has(machine, bios::ADDRESS, "0.0.0.0");
        Mistake::unless(has_address, at(bios::DHCP), format!("needs an {} to be Disabled", bios::ADDRESS))?;
        Mistake::unless(
            machine.nics != Some(Vec::new()),
            at(bios::DHCP),
            "is for the first NIC, and there is none",
        )?;
    }
    if machine.firmware() == Firmware::Legacy {
        Mistake::unless(!machine.secure_boot, format!("{path}.secureBoot"), "needs BootMode Uefi")?;
        let is_ipv6 = has(machine, bios::NETWORK_BOOT_PROTOCOL, "IPv6");
        Mistake::unless(
            !is_ipv6,
            at(bios::NETWORK_BOOT_PROTOCOL),
            "a legacy BIOS has no IPv6 boot; use BootMode Uefi",
        )?;
    }
    Ok(())
}

pub(super) fn check_architecture(machine: &MachineSpec, architecture: Architecture, path: &str) -> Check {
    if architecture == Architecture::Amd64 {
        return Ok(());
    }
    for (index, nic) in machine.nics.iter().flatten().enumerate() {
        let boots = nic.model.is_none_or(|model| model == NicModel::Virtio);
        let remedy = "must be virtio on arm64, whose firmware boots from no other";
        Mistake::unless(boots, format!("{path}.nics[{index}].model"), remedy)?;
    }
    for (index, disk) in machine.disks.iter().flatten().enumerate() {
        let remedy =
            "cannot be sata on arm64, whose firmware does not boot from it; use scsi, nvme or virtio";
        Mistake::unless(disk.bus != Some(DiskBus::Sata), format!("{path}.disks[{index}].bus"), remedy)?;
    }
    let is_legacy = machine.firmware() == Firmware::Legacy;
    Mistake::unless(!is_legacy, format!("{path}.bios.{}", bios::BOOT_MODE), "must be Uefi on arm64")
}
