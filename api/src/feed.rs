//! A WebSocket on which a BMC tells its claim's holder all that it sees. The artifacts and the live page are made of it.
//!
//! A text frame is JSON: [`News`] from the BMC, or a [`Request`] from the client. A binary frame is a [`Piece`].

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Secret,
    keyboard::Input,
    oem::{Diagnosis, Faults},
};

/// Its path, below that of the `ComputerSystem`.
pub const PATH: &str = "/Oem/Unbounded/Feed";

/// What stands in for a secret.
pub const MASK: u8 = b'*';

/// A shorter secret is not masked. That would hide much else, and show what the secret is.
pub const MIN_SECRET_BYTES: usize = 4;

/// The client's first frame, which says what it has already.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Start {
    /// The id of the last entry, or 0.
    pub last_entry: u64,
    /// How many bytes of the console. With `None`, it wants only the recent ones.
    pub console_position: Option<u64>,
    /// Whether it wants each [`News::Secret`].
    pub wants_secrets: bool,
}

/// What a client may ask for after that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// To look at the screen this often, in milliseconds, and send it if it has changed.
    ScreenEvery(u32),
    /// To send all that there is until now, and then [`News::CaughtUp`].
    CatchUp,
    /// To type this on the serial line.
    Serial(String),
    /// To use the keyboard or the pointer. Keys that are down when the socket closes are let go.
    Input(Input),
}

/// What a BMC says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum News {
    /// The time by the clock of the entries. It comes first.
    Clock(Timestamp),
    /// The next of the timeline.
    Entry(Entry),
    /// The machine as it is now. It comes whenever that changes.
    State(Box<State>),
    /// A password or a token that the BMC knows, to be kept out of artifacts. The console is sent as it is.
    Secret(Secret),
    /// The answer to [`Request::CatchUp`].
    CaughtUp,
}

/// One line of a machine's timeline. It holds no secret that the BMC knew by then.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// Counts up from 1. One that is left out was not kept.
    pub id: u64,
    /// When it began.
    pub time: Timestamp,
    /// Where it was seen.
    pub source: Source,
    /// What, in one line.
    pub message: String,
    /// Whether it is a request to the BMC, with its answer.
    pub is_request: bool,
    /// Whether something was refused, or has failed.
    pub is_trouble: bool,
}

/// Where an [`Entry`] was seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// A boot has begun or ended.
    Power,
    /// A step of the boot, as the console shows it.
    Firmware,
    /// DHCP or DHCPv6 on a cable.
    Dhcp,
    /// TFTP on a cable.
    Tftp,
    /// Plain HTTP on a cable.
    Http,
    /// A fault that was ordered, or a part's health.
    Fault,
    /// A request to the BMC, or what it did.
    #[serde(other)]
    Bmc,
}

impl Source {
    /// As in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Power => "power",
            Self::Firmware => "firmware",
            Self::Dhcp => "dhcp",
            Self::Tftp => "tftp",
            Self::Http => "http",
            Self::Fault => "fault",
            Self::Bmc => "bmc",
        }
    }
}

/// What is worth showing of a machine beside its screen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct State {
    /// Whether it is on.
    pub is_on: bool,
    /// Redfish's name for the boot override that is in force.
    pub boot_target: String,
    /// Whether that is for every boot.
    pub boots_always: bool,
    /// Whether the next boot has a legacy BIOS.
    pub is_legacy: bool,
    /// Whether it has Secure Boot.
    pub has_secure_boot: bool,
    /// The URL of the CD's image, without its secrets.
    pub cd: Option<String>,
    /// The same of the USB stick.
    pub usb: Option<String>,
    /// What is broken on purpose.
    pub faults: Faults,
    /// Its snapshots' names, oldest first.
    pub snapshots: Vec<String>,
    /// Where its last boot has stopped, if a fault shows.
    pub diagnosis: Option<Diagnosis>,
}

/// A binary frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Output of the serial console, after how many bytes came before it.
    Console(u64, &'a [u8]),
    /// The screen as a PNG. Of a machine that is off, it is the last that it showed.
    Screen(&'a [u8]),
}

impl<'a> Piece<'a> {
    /// The frame.
    pub fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Console(position, output) => [&b"c"[..], &position.to_be_bytes(), output].concat(),
            Self::Screen(png) => [b"s", png].concat(),
        }
    }

    /// `None` for a frame of another kind.
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        match frame.split_first()? {
            (b'c', rest) => rest
                .split_first_chunk()
                .map(|(position, output)| Self::Console(u64::from_be_bytes(*position), output)),
            (b's', png) => Some(Self::Screen(png)),
            _ => None,
        }
    }
}
