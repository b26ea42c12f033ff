//! Each way for a boot to stop, and its words.

use std::net::SocketAddr;

use crate::fact::{Content, Device, File, Login, LoginOutcome, Plan};

/// Where a boot has stopped.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "`describe` says what each means")]
pub enum Finding {
    NeverPoweredOn,
    OffSinceRestore,
    LoginsFailed { last: Login, count: u32, was_ever_on: bool },
    ImageFailed(String),
    Crashed(String),
    NoBootDevice { tried: Vec<String>, plan: Plan },
    EmptyDrive(Device, Plan),
    NoOffer { network: String, is_ipv6: bool, requests: u32 },
    NoBootFile { network: String },
    NoAnswer(File),
    NoServer { address: SocketAddr, has_refused: bool },
    FileRefused { file: File, is_missing: bool, reason: String },
    WrongLoader { file: File, content: Content, plan: Plan },
    NotLoaded { what: String, status: String },
    NotSigned(String),
    Panicked { reason: String, missing: Option<File>, has_rebooted: bool },
}

impl Finding {
    /// A name for programs to go by.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::NeverPoweredOn | Self::OffSinceRestore => "never-powered-on",
            Self::LoginsFailed { .. } => "login-failed",
            Self::ImageFailed(_) => "image-failed",
            Self::Crashed(_) => "machine-failed",
            Self::NoBootDevice { .. } | Self::EmptyDrive(..) => "no-boot-device",
            Self::NoOffer { .. } => "no-dhcp-offer",
            Self::NoBootFile { .. } => "no-boot-file",
            Self::NoAnswer(_) | Self::NoServer { .. } => "no-file-server",
            Self::FileRefused { is_missing: true, .. } => "file-missing",
            Self::FileRefused { .. } => "file-refused",
            Self::WrongLoader { .. } => "wrong-loader",
            Self::NotLoaded { .. } => "not-loaded",
            Self::NotSigned(_) => "secure-boot",
            Self::Panicked { .. } => "kernel-panic",
        }
    }

    /// How far the boot of the machine with this name got, and what to look at.
    pub fn describe(&self, name: &str) -> String {
        match self {
            Self::NeverPoweredOn => {
                format!(
                    "{name} was never powered on. Did your provisioner get as far as asking its BMC for that?"
                )
            }
            Self::OffSinceRestore => {
                format!("{name} has not been powered on since a snapshot was restored, in which it is off.")
            }
            Self::LoginsFailed { last: Login { protocol, user, outcome, .. }, count, was_ever_on } => {
                let logins = counted(*count, &format!("{protocol} login"));
                let subject = match was_ever_on {
                    true => format!("{name}'s BMC"),
                    false => format!("{name} was never powered on, and its BMC"),
                };
                let how =
                    if *outcome == LoginOutcome::Challenged { ", as with a wrong password" } else { "" };
                format!(
                    "{subject} saw {logins} as {user:?} fail{how}. Does your client have the username and password \
                     that `playpen inventory` gives?"
                )
            }
            Self::ImageFailed(cause) => {
                format!(
                    "{name} has no image to boot, as its BMC could not fetch {cause}. Can the BMC reach that URL?"
                )
            }
            Self::Crashed(cause) => format!("{name} itself failed, and is off: {cause}."),
            Self::NoBootDevice { tried, plan } => format!(
                "{name} found no boot device: it tried {}. Does one hold a loader for {}, or was it meant to boot \
                 from something else?",
                if tried.is_empty() { "none".into() } else { tried.join(", ") },
                platform(plan)
            ),
            Self::EmptyDrive(device, plan) => format!(
                "{name} was told to boot from its {}, and found no boot device there. Is an image inserted, with a \
                 loader for {}?",
                if *device == Device::Cd { "CD" } else { "USB stick" },
                platform(plan)
            ),
            Self::NoOffer { network, is_ipv6, requests } => {
                let protocol = if *is_ipv6 { "DHCPv6" } else { "DHCP" };
                format!(
                    "{name} sent {} on {network} and got no offer. Is your {protocol} server listening on that interface?",
                    counted(*requests, &format!("{protocol} request"))
                )
            }
            Self::NoBootFile { network } => format!(
                "{name} got a DHCP offer on {network}, but it named no boot file. Does your DHCP server give one to \
                 this MAC address and architecture?"
            ),
            Self::NoAnswer(file) => {
                format!(
                    "{name} asked for {file} and got no answer. Is your file server listening at {}?",
                    file.server
                )
            }
            Self::NoServer { address, has_refused } => {
                let how = if *has_refused { "refused the connection" } else { "did not answer" };
                format!(
                    "{name} tried to fetch a file from {address}, which {how}. Is your server listening there?"
                )
            }
            Self::FileRefused { file, is_missing: true, reason } => format!(
                "{name} asked for {file}, and that file is missing ({reason}). Is the name right, and is the file in \
                 the folder that you serve?"
            ),
            Self::FileRefused { file, reason, .. } => {
                format!(
                    "{name} asked for {file}, and the server refused ({reason}). Look at that server's log."
                )
            }
            Self::WrongLoader { file, content, plan } => {
                let (kind, mistake) = match content {
                    Content::Uefi(processor) if plan.is_uefi => {
                        (format!("a UEFI program for {processor}"), "architecture")
                    }
                    Content::Uefi(_) => ("a UEFI program".into(), "boot mode"),
                    Content::IpxeScript => ("an iPXE script".into(), "stage: iPXE itself must come first"),
                    Content::Other => ("no UEFI program".into(), "boot mode"),
                };
                format!(
                    "{name} fetched {file}, which is {kind}, but it boots as {}. Does your server offer a loader for \
                     the wrong {mistake}?",
                    platform(plan)
                )
            }
            Self::NotLoaded { what, status } => {
                format!("{name} could not boot {what}: {status}. Its console has the details.")
            }
            Self::NotSigned(what) => format!(
                "{name} has Secure Boot on, and refused {what}. Is that signed with a key that the machine trusts?"
            ),
            Self::Panicked { reason, missing, has_rebooted } => {
                let then = if *has_rebooted { ", and then rebooted" } else { "" };
                let hint = match missing {
                    Some(file) => format!("Before that, its loader could not get {file}."),
                    None => "Its console has the trace.".into(),
                };
                format!("{name} started Linux, which stopped with a kernel panic ({reason}){then}. {hint}")
            }
        }
    }
}

fn counted(count: u32, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

fn platform(plan: &Plan) -> String {
    if plan.is_uefi { format!("{} UEFI", plan.processor) } else { "a legacy BIOS".into() }
}
