//! BIOS attributes: those that take effect, and the values that any may have.

use std::{fmt, net::Ipv4Addr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, text};

/// The most attributes that a lab may give one machine.
pub const MAX_ATTRIBUTES: usize = 64;

/// The longest text of an attribute, in bytes.
pub const MAX_TEXT_BYTES: usize = 128;

pub(super) const BOOT_MODE: &str = "BootMode";
pub(super) const NETWORK_BOOT_PROTOCOL: &str = "NetworkBootProtocol";
pub(super) const ACTIVE_CORES: &str = "ActiveCores";
pub(super) const DHCP: &str = "Dhcpv4";
pub(super) const ADDRESS: &str = "Ipv4Address";

/// The value of an attribute. It keeps its type for life.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "BiosValue")]
pub enum Value {
    /// `true` or `false`.
    Boolean(bool),
    /// A whole number.
    Integer(i64),
    /// Anything else.
    Text(String),
}

impl Value {
    /// The number, if it is one.
    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

/// What one of Playpen's own attributes may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// One of these words.
    Choice(&'static [&'static str]),
    /// From 1 to the machine's cores.
    Cores,
    /// An IPv4 address, where 0.0.0.0 is none.
    Address,
    /// An IPv4 subnet mask.
    Mask,
}

/// The attributes that take effect, each with its kind and what it does.
pub const OWN: [(&str, Kind, &str); 11] = [
    (BOOT_MODE, Kind::Choice(&["Uefi", "LegacyBios"]), "The kind of firmware."),
    ("FirstBootDevice", Kind::Choice(&["Hdd", "Pxe", "Cd"]), "The kind of device that leads the boot order."),
    (
        NETWORK_BOOT_PROTOCOL,
        Kind::Choice(&["IPv4", "IPv6"]),
        "What PXE and HTTP boot use. IPv4 falls back on IPv6.",
    ),
    ("TpmState", SWITCH, "Whether the guest sees the TPM, which keeps its state either way."),
    (ACTIVE_CORES, Kind::Cores, "How many cores the guest sees."),
    (DHCP, SWITCH, "Whether HTTP boot takes the first NIC's address from DHCP."),
    (ADDRESS, Kind::Address, "The first NIC's address for HTTP boot without DHCP."),
    ("Ipv4SubnetMask", Kind::Mask, "The mask of that address."),
    ("Ipv4Gateway", Kind::Address, "The gateway for HTTP boot without DHCP."),
    ("Ipv4PrimaryDNS", Kind::Address, "The first name server for HTTP boot without DHCP."),
    ("Ipv4SecondaryDNS", Kind::Address, "The second name server for HTTP boot without DHCP."),
];

const SWITCH: Kind = Kind::Choice(&["Enabled", "Disabled"]);

/// Whether an attribute may have this text.
pub fn is_text(text: &str) -> bool {
    text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control)
}

/// Reads a subnet mask.
pub fn parse_mask(text: &str) -> Option<Ipv4Addr> {
    text.parse()
        .ok()
        .filter(|mask| ipnet::ipv4_mask_to_prefix(*mask).is_ok_and(|bits| (1..=30).contains(&bits)))
}

/// Checks an attribute, and spells it as the BMC does if it is one of Playpen's own.
pub(super) fn normalize(name: &str, value: &Value) -> Result<(String, Value), Invalid> {
    let text = value.to_string();
    let refuse = |what: &str| Invalid::new(format!("{} is not {what}", Invalid::quote(&text)));
    let Some((name, kind, _)) = OWN.iter().find(|(own, ..)| own.eq_ignore_ascii_case(name)) else {
        let is_name = (2..=64).contains(&name.len())
            && name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name {
            return Err(Invalid::new(
                "is not a name of 2 to 64 letters, digits and '_' that begins with a letter",
            ));
        }
        return is_text(&text)
            .then(|| (name.to_owned(), value.clone()))
            .ok_or_else(|| refuse(&format!("one line of at most {MAX_TEXT_BYTES} bytes")));
    };
    let value = match kind {
        Kind::Choice(words) => {
            Value::Text(text::choose(&text, &Vec::from_iter(words.iter().map(|word| (*word, *word))))?.into())
        }
        Kind::Cores => Value::Integer(
            text.parse()
                .ok()
                .filter(|cores| (1..=255).contains(cores))
                .ok_or_else(|| refuse("from 1 to 255"))?,
        ),
        Kind::Address => {
            Value::Text(text.parse::<Ipv4Addr>().map_err(|_| refuse("an IPv4 address"))?.to_string())
        }
        Kind::Mask => {
            Value::Text(parse_mask(&text).ok_or_else(|| refuse("a mask such as 255.255.255.0"))?.to_string())
        }
    };
    Ok(((*name).to_owned(), value))
}
