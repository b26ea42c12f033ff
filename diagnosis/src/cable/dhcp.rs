//! DHCP, with PXE's proxy servers.

use std::net::IpAddr;

// This form leaves options as bytes. The other decodes them all, and asserts on some that are malformed.
use dhcproto::v4::{MessageType, OptionCode, borrowed::Message};

use super::recent::Recent;
use crate::fact::{Asker, Fact};
use crate::observation::{Observation, Topic, line, location};

pub(super) const SERVER_PORT: u16 = 67;
pub(super) const PROXY_PORT: u16 = 4011;

/// Answers are broadcast, so the guest's are known by the ids of its requests.
#[derive(Debug, Default)]
pub(super) struct Watcher(Recent<u32, ()>);

fn option(message: &Message<'_>, code: OptionCode) -> Option<Vec<u8>> {
    message.opts().find(|option| option.code() == code).map(|option| option.data().into())
}

fn kind(message: &Message<'_>) -> Option<MessageType> {
    Some(MessageType::from(*option(message, OptionCode::MessageType)?.first()?))
}

/// Who asks, and in words. `architecture` is the option that only a program which boots sends (RFC 4578, RFC 5970).
pub(super) fn asker(architecture: Option<&[u8]>, user_class: Option<&[u8]>) -> (Asker, String) {
    let Some(&code) = architecture.and_then(<[u8]>::first_chunk) else {
        return (Asker::System, "The guest".into());
    };
    let (asker, platform) = match u16::from_be_bytes(code) {
        0 => (Asker::Pxe, "legacy BIOS"),
        7 | 9 => (Asker::Pxe, "amd64 UEFI"),
        11 => (Asker::Pxe, "arm64 UEFI"),
        16 => (Asker::HttpBoot, "amd64 UEFI"),
        19 => (Asker::HttpBoot, "arm64 UEFI"),
        _ => (Asker::Pxe, "another platform"),
    };
    let program = match asker {
        _ if user_class.is_some_and(|class| class.ends_with(b"iPXE")) => "iPXE",
        Asker::HttpBoot => "HTTP boot",
        _ => "PXE",
    };
    (asker, format!("{program} ({platform}, architecture {})", u16::from_be_bytes(code)))
}

impl Watcher {
    pub fn sent(&mut self, network: &str, payload: &[u8]) -> Option<Observation> {
        let message = Message::new(payload).ok()?;
        self.0.insert(message.xid(), ());
        let architecture = option(&message, OptionCode::ClientSystemArchitecture);
        let (asker, who) = asker(architecture.as_deref(), option(&message, OptionCode::UserClass).as_deref());
        let (what, fact) = match kind(&message)? {
            MessageType::Discover => {
                let fact = Fact::AddressAsked { network: network.into(), is_ipv6: false, asker };
                ("asked for an address (DISCOVER)", Some(fact))
            }
            MessageType::Request => ("asked for a lease (REQUEST)", None),
            MessageType::Decline => ("found its address in use (DECLINE)", None),
            MessageType::Release => ("gave its address back (RELEASE)", None),
            _ => return None,
        };
        Some(Observation::new(Topic::Dhcp, format!("{who} on {network} {what}."), fact))
    }

    pub fn received(&self, network: &str, server: IpAddr, payload: &[u8]) -> Option<Observation> {
        let message = Message::new(payload).ok()?;
        self.0.get(&message.xid())?;
        let verb = match kind(&message)? {
            MessageType::Offer => "offered",
            MessageType::Ack => "granted",
            MessageType::Nak => {
                let reason =
                    option(&message, OptionCode::Message).map_or("no reason".into(), |text| line(&text));
                let words = format!("{server} on {network} refused the lease (NAK): {reason}.");
                return Some(Observation::new(Topic::Dhcp, words, None).trouble());
            }
            _ => return None,
        };
        // With this option, the field for the file may hold more options, and so the name too.
        let is_overloaded = option(&message, OptionCode::OptionOverload).is_some();
        let field = if is_overloaded { &[] } else { message.fname() };
        let file = location(&option(&message, OptionCode::BootfileName).unwrap_or(field.into()));
        let is_boot_server = option(&message, OptionCode::ClassIdentifier)
            .is_some_and(|class| class.starts_with(b"PXEClient"));

        let address = Some(message.yiaddr()).filter(|address| !address.is_unspecified());
        let address = address.map_or("no address".into(), |address| address.to_string());
        let next = message.siaddr();
        let boot = match &*file {
            "" if is_boot_server => ", as a PXE boot server".into(),
            "" if is_overloaded => String::new(),
            "" => ", with no boot file".into(),
            _ if next.is_unspecified() || file.contains("://") => format!(", with the boot file {file}"),
            _ => format!(", with the boot file {file} at {next}"),
        };
        let leads_to_file = !file.is_empty() || is_boot_server || is_overloaded;
        let fact = Fact::AddressOffered { network: network.into(), leads_to_file };
        Some(Observation::new(Topic::Dhcp, format!("{server} on {network} {verb} {address}{boot}."), fact))
    }
}
