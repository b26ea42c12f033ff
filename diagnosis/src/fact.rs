//! All that a diagnosis may rest on.

use std::fmt;
use std::net::SocketAddr;

/// Something that has happened to a machine.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Fact {
    /// A boot has begun.
    Booted(Plan),
    /// The guest has ended its boot, for another.
    Rebooted,
    /// The power is off.
    PoweredOff,
    /// The machine is a snapshot's, whose past nobody has seen.
    Restored { is_on: bool },
    /// The machine itself has failed, for this reason.
    Crashed(String),
    /// The BMC has fetched an image or, with a reason, could not.
    ImageFetched(Result<(), String>),
    /// Somebody has tried to log in to the BMC.
    Login(Login),

    /// The machine has looked for a DHCP server.
    AddressAsked { network: String, is_ipv6: bool, asker: Asker },
    /// One has answered. It may name a file to boot, or a server that will.
    AddressOffered { network: String, leads_to_file: bool },
    /// The firmware or a loader has asked for a file.
    FileAsked(File),
    /// The server has it. What it holds is known once its first bytes have come.
    FileServed(File, Option<Content>),
    /// The server will not give it, for this reason.
    FileRefused { file: File, is_missing: bool, reason: String },
    /// The machine has begun a connection to there.
    Dialled(SocketAddr),
    /// It has been accepted.
    Connected,
    /// Nothing listens there.
    ConnectionRefused(SocketAddr),
    /// DHCPv6 has given an address to one that does not say that it wants to boot. Firmware asks in that way too.
    Ipv6Leased,
    /// The machine has begun to talk where nobody can read along.
    TlsBegan,
    /// It has sent what only an operating system does.
    SystemSpoke,

    /// UEFI has started a loader, or its own menu.
    Started,
    /// A legacy BIOS has turned to a drive. It says no more if that boots.
    DriveTried,
    /// The firmware has given up on a boot option.
    Failed { option: String, is_network: bool, status: String },
    /// The firmware has no option left, or has started its shell.
    Halted,
    /// A loader has found no valid signature on the next file.
    NotVerified,
    /// A loader has found the next file to be of a kind that it cannot start.
    BadFormat,
    /// Linux has begun.
    KernelStarted,
    /// It has given up, for this reason.
    Panicked(String),
    /// The system asks who is there.
    LoginPrompted,
}

/// What a boot began with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    /// The machine's.
    pub processor: Processor,
    /// Otherwise it is a legacy BIOS.
    pub is_uefi: bool,
    /// Whether only signed loaders may start.
    pub has_secure_boot: bool,
    /// The drive that the BMC was told to boot from.
    pub device: Option<Device>,
    /// Whether HTTP boot was given its URI, and needs none from DHCP.
    pub has_uri: bool,
}

/// A drive for virtual media.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Device {
    /// The CD.
    Cd,
    /// The USB stick.
    Usb,
}

/// What a program is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Processor {
    /// 64-bit x86.
    Amd64,
    /// 64-bit Arm.
    Arm64,
    /// 32-bit x86.
    X86,
    /// One that no machine here has.
    Other,
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
            Self::X86 => "32-bit x86",
            Self::Other => "another processor",
        })
    }
}

/// Who looks for a DHCP server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// The firmware's PXE, or iPXE.
    Pxe,
    /// The firmware's HTTP boot.
    HttpBoot,
    /// Whatever does not say that it wants to boot.
    System,
}

/// A file on a server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    /// As TFTP was asked for it, or its URL.
    pub name: String,
    /// Otherwise it is HTTP.
    pub is_tftp: bool,
    /// Where it was asked for.
    pub server: SocketAddr,
}

impl File {
    /// Whether loaders look for it as a matter of course, and go on without it.
    pub(crate) fn is_optional(&self) -> bool {
        let name = self.name.rsplit('/').next().unwrap_or_default();
        ["revocations", "shim_certificate", "autoexec.ipxe", "grubenv"].iter().any(|it| name.starts_with(it))
            || [".lst", ".pf2", ".mo", ".gmo", ".mo.gz", ".sig"].iter().any(|it| name.ends_with(it))
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_tftp {
            true => write!(f, "{} by TFTP from {}", self.name, self.server.ip()),
            false => f.write_str(&self.name),
        }
    }
}

/// What a file holds, by its first bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// A program for UEFI.
    Uefi(Processor),
    /// A script that only iPXE runs.
    IpxeScript,
    /// No program for UEFI.
    Other,
}

impl Content {
    /// `None` if these bytes are too few to tell.
    pub(crate) fn of(start: &[u8]) -> Option<Self> {
        if start.starts_with(b"#!ipxe") {
            return Some(Self::IpxeScript);
        }
        if start.first_chunk()? != b"MZ" {
            return Some(Self::Other);
        }
        // A PE file says at this offset where its header is.
        let header = u32::from_le_bytes(*start.get(0x3c..)?.first_chunk()?);
        let [b'P', b'E', 0, 0, low, high] = *start.get(header as usize..)?.first_chunk()? else {
            return Some(Self::Other);
        };
        Some(Self::Uefi(match u16::from_le_bytes([low, high]) {
            0x8664 => Processor::Amd64,
            0xaa64 => Processor::Arm64,
            0x014c => Processor::X86,
            _ => Processor::Other,
        }))
    }
}

/// One try to log in to the BMC.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    /// `Redfish` or `IPMI`.
    pub protocol: &'static str,
    /// What the client calls itself, if anything. One client's success says nothing of another's failures.
    pub client: String,
    /// As the client gave it.
    pub user: String,
    /// What became of it.
    pub outcome: LoginOutcome,
}

/// What became of a [`Login`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginOutcome {
    /// The BMC has proved to an IPMI client that it knows the password. One that has another just goes away.
    Challenged,
    /// The name or the password was wrong.
    Refused,
    /// Both were right.
    Accepted,
}
