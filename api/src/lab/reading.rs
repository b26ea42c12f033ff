//! From a lab as people type it to a [`LabSpec`]. What a value may be, given the others, is in `validation.rs`.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;

use super::{
    bios,
    control_plane::ControlPlaneSettings,
    field::{Field, Read},
    layout::Layout,
    mistake::Mistake,
    spec::{BmcSpec, ControlPlaneSpec, DiskSpec, IdentitySpec, LabSpec, MachineSpec, NetworkSpec, NicSpec},
    tree::{Node, Value},
    values::{NicModel, Subnets},
};
use crate::{
    ByteSize, Invalid, Quirk,
    runner::RunnerSettings,
    text::{self, read_yaml},
};

/// The largest lab file.
pub const MAX_FILE_BYTES: usize = 256 << 10;

impl LabSpec {
    /// Reads and checks a lab file, in YAML or JSON. An error begins with its line, as in `line 3: machines[0].cpus: `.
    pub fn read(bytes: &[u8]) -> Result<Self, Invalid> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Invalid::new(format!("it is larger than {} KiB", MAX_FILE_BYTES >> 10)));
        }
        read_yaml(bytes, Self::parse)
    }

    fn parse(source: &str) -> Result<Self, Invalid> {
        let at_line = |line: u64, error: Invalid| error.at(&format!("line {line}"));
        let tree = Node::parse(source)
            .map_err(|(line, error)| line.into_iter().fold(error, |e, n| at_line(n, e)))?;
        let read = lab(Field { node: &tree, path: String::new() }).and_then(|lab| {
            // What depends on the server's own subnets is left for the server to say.
            Layout::plan(&lab, &RunnerSettings::default(), false)?;
            Ok(lab)
        });
        read.map_err(|mistake| at_line(tree.line_of(&mistake.path), mistake.into()))
    }
}

/// Reads the JSON of a request's field of this name.
pub(crate) fn read_networks(json: &str) -> Result<Vec<NetworkSpec>, Invalid> {
    read_list("networks", json, |field| {
        let path = format!("{}.bridge", field.path);
        let network = network(field)?;
        let remedy =
            "is only for the client, on whose host it is; send the bridge's subnet, and external: true";
        Mistake::unless(network.bridge.is_none(), path, remedy).map(|()| network)
    })
}

/// Reads the JSON of a request's field of this name.
pub(crate) fn read_machines(json: &str) -> Result<Vec<MachineSpec>, Invalid> {
    read_list("machines", json, |field| {
        let path = field.path.clone();
        let machine = machine(field)?;
        match machine.disks.iter().flatten().position(|disk| disk.image.is_some()) {
            Some(index) => Err(Mistake::new(
                format!("{path}.disks[{index}].image"),
                "is only for the client, on whose host it is; leave it out, and use `playpen disk import`",
            )),
            None => Ok(machine),
        }
    })
}

fn read_list<T>(name: &str, json: &str, item: fn(Field<'_>) -> Read<T>) -> Result<Vec<T>, Invalid> {
    let tree = Node::parse(json).map_err(|(_, error)| error.at(name))?;
    Ok(Field { node: &tree, path: name.into() }.list(item)?)
}

fn lab(field: Field<'_>) -> Read<LabSpec> {
    let keys = field.map(&["networks", "machines", "controlPlane"])?;
    Ok(LabSpec {
        networks: keys.get("networks", |field| field.list(network))?.unwrap_or_default(),
        machines: keys.get("machines", |field| field.list(machine))?.unwrap_or_default(),
        control_plane: keys.get("controlPlane", |field| match field.clone().flag() {
            Ok(is_wanted) => Ok(ControlPlaneSpec::Wanted(is_wanted)),
            Err(_) if matches!(field.node.value, Value::Map(_)) => {
                control_plane(field).map(Box::new).map(ControlPlaneSpec::Settings)
            }
            Err(_) => field.text().map(ControlPlaneSpec::Version),
        })?,
    })
}

fn control_plane(field: Field<'_>) -> Read<ControlPlaneSettings> {
    let keys = field.map(&[
        "version",
        "network",
        "address",
        "podSubnet",
        "serviceSubnet",
        "featureGates",
        "certificateNames",
        "addons",
        "imageRegistry",
    ])?;
    let subnet = |field: Field<'_>| {
        field.parse_with(|text| {
            text.parse()
                .map_err(|_| format!("{} is not an IPv4 subnet such as 10.244.0.0/16", Invalid::quote(text)))
        })
    };
    let gates = |field: Field<'_>| {
        field.entries()?.into_iter().map(|(name, gate)| Ok((name.to_owned(), gate.flag()?))).collect()
    };
    Ok(ControlPlaneSettings {
        version: keys.get("version", Field::text)?,
        network: keys.get("network", Field::text)?,
        address: keys.get("address", address)?,
        pod_subnet: keys.get("podSubnet", subnet)?,
        service_subnet: keys.get("serviceSubnet", subnet)?,
        feature_gates: keys.get("featureGates", gates)?.unwrap_or_default(),
        certificate_names: keys.get("certificateNames", |field| field.list(Field::text))?.unwrap_or_default(),
        addons: keys.get("addons", Field::flag)?.unwrap_or_default(),
        image_registry: keys.get("imageRegistry", Field::text)?,
    })
}

fn address(field: Field<'_>) -> Read<IpAddr> {
    field.parse_with(|text| {
        text.parse().map_err(|_| format!("{} is not an IP address without a prefix", Invalid::quote(text)))
    })
}

fn network(field: Field<'_>) -> Read<NetworkSpec> {
    let keys = field.map(&["name", "subnet", "mtu", "bridge", "external"])?;
    Ok(NetworkSpec {
        name: keys.get("name", Field::text)?,
        subnet: keys.get("subnet", subnets)?,
        mtu: keys.get("mtu", Field::count)?,
        bridge: keys.get("bridge", Field::text)?,
        external: keys.get("external", Field::flag)?.unwrap_or_default(),
    })
}

fn subnets(field: Field<'_>) -> Read<Subnets> {
    let subnet = |field: Field<'_>| {
        field.parse_with(|text| {
            text.parse::<IpNet>().map_err(|_| {
                format!(
                    "{} is not a subnet such as 172.22.0.0/24 or fd00:5::/64, or none",
                    Invalid::quote(text)
                )
            })
        })
    };
    Ok(Subnets(match &field.node.value {
        Value::List(_) => field.list(subnet)?,
        Value::Text(text) if text.trim().eq_ignore_ascii_case("none") => Vec::new(),
        _ => vec![subnet(field)?],
    }))
}

fn machine(field: Field<'_>) -> Read<MachineSpec> {
    let keys = field.map(&[
        "name",
        "count",
        "architecture",
        "pool",
        "cpus",
        "memory",
        "nics",
        "disks",
        "identity",
        "bios",
        "secureBoot",
        "bmc",
    ])?;
    Ok(MachineSpec {
        name: keys.get("name", Field::text)?,
        count: keys.get("count", Field::count)?.map(|count| count.try_into().unwrap_or(u8::MAX)),
        architecture: keys.get("architecture", Field::parse)?,
        pool: keys.get("pool", Field::text)?.map(|name| name.to_ascii_lowercase()),
        cpus: keys.get("cpus", Field::count)?,
        memory: keys.get("memory", Field::parse)?,
        nics: keys.get("nics", |field| field.list(nic))?,
        disks: keys.get("disks", |field| field.list(disk))?,
        identity: keys.get("identity", identity)?.unwrap_or_default(),
        bios: keys.get("bios", attributes)?.unwrap_or_default(),
        secure_boot: keys.get("secureBoot", Field::flag)?.unwrap_or_default(),
        bmc: keys.get("bmc", bmc)?.unwrap_or_default(),
    })
}

fn nic(field: Field<'_>) -> Read<NicSpec> {
    let keys = field.map(&["network", "model", "mac"])?;
    Ok(NicSpec {
        network: keys.get("network", Field::text)?,
        model: keys.get("model", |field| field.parse_with(|text| text::choose(text, &NicModel::NAMES)))?,
        mac: keys.get("mac", Field::parse)?,
    })
}

fn disk(field: Field<'_>) -> Read<DiskSpec> {
    let keys = field.map(&["size", "bus", "wwn", "serial", "sectorSize", "rotational", "image"])?;
    let sector_size = |text: &str| match text.parse() {
        Ok(ByteSize(512)) => Ok(512),
        Ok(ByteSize(4096)) => Ok(4096),
        // Nobody means 4000 by it.
        _ if text.eq_ignore_ascii_case("4k") => Ok(4096),
        _ => Err("must be 512 or 4096"),
    };
    Ok(DiskSpec {
        size: keys.get("size", Field::parse)?,
        bus: keys.get("bus", Field::parse)?,
        wwn: keys.get("wwn", Field::parse)?,
        serial: keys.get("serial", Field::text)?,
        sector_size: keys.get("sectorSize", |field| field.parse_with(sector_size))?,
        rotational: keys.get("rotational", Field::flag)?,
        image: keys.get("image", Field::text)?.map(Into::into),
    })
}

fn identity(field: Field<'_>) -> Read<IdentitySpec> {
    let keys = field.map(&["manufacturer", "model", "serial", "uuid", "sku", "assetTag"])?;
    let uuid = |text: &str| {
        text.parse().map_err(|_| {
            format!("{} is not a UUID such as 5f0c9c1e-7b0a-4d53-9d0e-3a1f6c2b8e47", Invalid::quote(text))
        })
    };
    Ok(IdentitySpec {
        manufacturer: keys.get("manufacturer", Field::text)?,
        model: keys.get("model", Field::text)?,
        serial: keys.get("serial", Field::text)?,
        uuid: keys.get("uuid", |field| field.parse_with(uuid))?,
        sku: keys.get("sku", Field::text)?,
        asset_tag: keys.get("assetTag", Field::text)?,
    })
}

fn attributes(field: Field<'_>) -> Read<BTreeMap<String, bios::Value>> {
    let attribute = |(name, field): (&str, Field<'_>)| {
        let text = field.clone().text()?;
        // `007` and `on` stay as they are typed.
        let value = match (&field.node.value, text.parse::<i64>(), text.parse()) {
            (Value::Literal(_), Ok(number), _) if number.to_string() == text => bios::Value::Integer(number),
            (Value::Literal(_), _, Ok(flag)) => bios::Value::Boolean(flag),
            _ => bios::Value::Text(text),
        };
        bios::normalize(name, &value).map_err(|error| field.mistake(error))
    };
    field.entries()?.into_iter().map(attribute).collect()
}

fn bmc(field: Field<'_>) -> Read<BmcSpec> {
    const KEYS: [&str; 5] = ["username", "password", "network", "address", "quirks"];
    // YAML takes the `b` of `{password: a, b}` for a key, which must not be repeated, and `password: #a` for nothing.
    for (key, entry) in field.all_entries()? {
        let problem = match KEYS.iter().any(|known| known.eq_ignore_ascii_case(key)) {
            false => format!("an unknown key; the nearest known one is {:?}", text::nearest(key, KEYS)),
            true if matches!(entry.node.value, Value::Blank) && !key.eq_ignore_ascii_case("quirks") => {
                "a key with no value".into()
            }
            true => continue,
        };
        return Err(
            field.mistake(format!("has {problem}. Put a space after each colon, and the password in quotes"))
        );
    }
    let keys = field.map(&KEYS)?;
    Ok(BmcSpec {
        username: keys.get("username", Field::text)?,
        password: keys.get("password", Field::text)?.map(Into::into),
        network: keys.get("network", Field::text)?,
        address: keys.get("address", address)?,
        quirks: keys.get("quirks", quirks)?.unwrap_or_default().into_iter().collect(),
    })
}

/// A list, or names with commas between them.
fn quirks(field: Field<'_>) -> Read<Vec<Quirk>> {
    match field.node.value {
        Value::List(_) => field.list(Field::parse),
        _ => field.parse_with(|names| names.split(',').map(str::parse).collect()),
    }
}
