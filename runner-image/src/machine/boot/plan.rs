//! The one boot that follows from a setup. An override leaves the lasting order as it is, and goes before it.

use serde::{Deserialize, Serialize};

use crate::machine::boot::bios::{Bios, BootDevice, IpVersion};
use crate::machine::boot::boot_order::{BootOption, BootOrder, Slot, Source};
use crate::machine::boot::setup::{BootTarget, KeyReset, SecureBoot, Setup};

/// One thing for UEFI to try.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// An option of the lasting order.
    Listed(BootOption),
    /// A disk, a drive or PXE, whether or not that order has it.
    Device(Source),
    /// Without a URI, DHCP gives one.
    Http { nic: usize, version: IpVersion, uri: Option<String> },
    /// The firmware's shell or its menu, so that nothing is tried after it.
    Halt,
}

impl Attempt {
    fn source(&self) -> Option<Source> {
        match self {
            Self::Listed(BootOption { source, .. }) | Self::Device(source) => Some(*source),
            Self::Http { nic, version, .. } => Some(Source::Http(*nic, *version)),
            Self::Halt => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BootPlan {
    /// The override that is in force.
    pub target: BootTarget,
    pub bios: Bios,
    /// What UEFI tries before it turns to `order`.
    pub attempts: Vec<Attempt>,
    pub order: BootOrder,
    /// The same for a legacy BIOS, which knows only disks, PXE over IPv4 and drives. None is here twice.
    pub devices: Vec<Source>,
    pub wants_secure_boot: bool,
    pub key_resets: Vec<KeyReset>,
}

/// What of a plan still matters once its boot has begun.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    /// What a legacy BIOS tries.
    pub order: Vec<Source>,
    /// Whether UEFI begins with HTTP boot over IPv6.
    pub needs_link_local: bool,
    /// Whether it is to fetch a URI that it has been given, and so needs no more of DHCP than an address.
    pub has_uri: bool,
}

impl BootPlan {
    /// `factory` has every device, some of which the guest may have taken out of the order.
    pub(in crate::machine) fn of(setup: &Setup, factory: &BootOrder) -> Self {
        let target = setup.target_in_force();
        let listed = || setup.boot_order.enabled();
        let sources = without_repeats(listed().chain(&factory.0).map(|option| option.source));
        let is_allowed = |source: Source| {
            setup.bios.network_boot_protocol == IpVersion::IPv4
                || source.ip_version() != Some(IpVersion::IPv4)
        };
        let pxe = sources.iter().copied().filter(|source| matches!(source, Source::Pxe(..)));

        let mut attempts: Vec<_> = match target {
            BootTarget::None | BootTarget::BiosSetup => Vec::new(),
            BootTarget::Pxe => pxe.filter(|source| is_allowed(*source)).map(Attempt::Device).collect(),
            BootTarget::UefiHttp => http_attempts(setup, pxe),
            BootTarget::Cd => vec![Attempt::Device(Source::Media(Slot::Cd))],
            BootTarget::Usb => vec![Attempt::Device(Source::Media(Slot::Usb))],
            BootTarget::UefiBootNext => setup.boot_next.iter().cloned().map(Attempt::Listed).collect(),
            BootTarget::Hdd => {
                let is_disk = |source: &Source| source.device() == Some(BootDevice::Hdd);
                let is_unlisted = |source: &Source| listed().all(|option| option.source != *source);
                let unlisted =
                    sources.iter().copied().filter(is_disk).filter(is_unlisted).map(Attempt::Device);
                let disks = listed().filter(|option| is_disk(&option.source)).cloned().map(Attempt::Listed);
                disks.chain(unlisted).chain([Attempt::Halt]).collect()
            }
        };

        // The firmware has no such setting, so it must not get as far as its own order.
        if target != BootTarget::Hdd && !listed().all(|option| is_allowed(option.source)) {
            attempts
                .extend(listed().filter(|option| is_allowed(option.source)).cloned().map(Attempt::Listed));
            attempts.push(Attempt::Halt);
        }

        let first = attempts.iter().filter_map(Attempt::source);
        let then = sources.iter().copied().filter(|_| target != BootTarget::Hdd);
        let devices = first.chain(then).filter_map(|source| match source {
            Source::Pxe(nic, _) | Source::Http(nic, _) => Some(Source::Pxe(nic, IpVersion::IPv4)),
            Source::Loader => Some(Source::Disk(0)),
            Source::Disk(_) | Source::Media(_) => Some(source),
            Source::Other => None,
        });
        Self {
            target,
            bios: setup.bios.clone(),
            devices: without_repeats(devices),
            attempts,
            order: setup.boot_order.clone(),
            wants_secure_boot: setup.secure_boot == SecureBoot::Enabled,
            key_resets: setup.key_resets.clone(),
        }
    }

    /// What is tried first, unless that is the firmware's menu.
    pub fn first_source(&self) -> Option<Source> {
        let listed = self.order.enabled().next().map(|option| option.source);
        self.attempts.first().map_or(listed, Attempt::source).filter(|_| self.target != BootTarget::BiosSetup)
    }

    pub(in crate::machine) fn launch(&self) -> Launch {
        Launch {
            order: self.devices.clone(),
            needs_link_local: matches!(self.first_source(), Some(Source::Http(_, IpVersion::IPv6))),
            has_uri: matches!(self.attempts.first(), Some(Attempt::Http { uri: Some(_), .. })),
        }
    }
}

/// In the order of PXE, but a NIC that has a static address goes first. A URI with an address in it needs that family.
fn http_attempts(setup: &Setup, pxe: impl Iterator<Item = Source>) -> Vec<Attempt> {
    let uri = setup.http_boot_uri.as_deref().map(playpen_api::urls::with_plain_scheme);
    let needed = uri.as_deref().and_then(|uri| match url::Url::parse(uri).ok()?.host()? {
        url::Host::Ipv4(_) => Some(IpVersion::IPv4),
        url::Host::Ipv6(_) => Some(IpVersion::IPv6),
        url::Host::Domain(_) => None,
    });
    let needed = needed.or(Some(setup.bios.network_boot_protocol).filter(|only| *only == IpVersion::IPv6));
    let mut ways = Vec::from_iter(pxe.filter_map(|source| match source {
        Source::Pxe(nic, version) if needed.is_none_or(|needed| needed == version) => Some((nic, version)),
        _ => None,
    }));
    let is_static =
        |nic: usize| setup.bios.addressing.get(nic).is_some_and(|addressing| addressing.is_static());
    ways.sort_by_key(|(nic, version)| !(is_static(*nic) && *version == IpVersion::IPv4));
    ways.into_iter().map(|(nic, version)| Attempt::Http { nic, version, uri: uri.clone() }).collect()
}

fn without_repeats(sources: impl Iterator<Item = Source>) -> Vec<Source> {
    sources.fold(Vec::new(), |mut kept, source| {
        kept.extend((!kept.contains(&source)).then_some(source));
        kept
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::boot::bios::Switch;
    use crate::machine::boot::setup::BootEnabled;
    use crate::machine::hardware::tests::of_lab;

    /// What a machine with two disks and two NICs tries first.
    fn attempts(target: BootTarget, edit: fn(&mut Setup)) -> Vec<String> {
        let factory = BootOrder::factory(2, &of_lab("machines: [{nics: [{}, {}]}]").unwrap().nics);
        let mut setup = Setup::new(Bios::factory(1, 2), &factory, SecureBoot::Disabled);
        setup.target = target;
        setup.enabled = BootEnabled::Once;
        edit(&mut setup);
        let plan = BootPlan::of(&setup, &factory);
        assert_eq!(plan.order, setup.boot_order);
        let describe = |attempt| match attempt {
            Attempt::Listed(BootOption { source, .. }) | Attempt::Device(source) => format!("{source:?}"),
            Attempt::Http { nic, version, .. } => format!("Http({nic}, {version:?})"),
            Attempt::Halt => "Halt".into(),
        };
        plan.attempts.into_iter().map(describe).collect()
    }

    #[test]
    fn pxe_tries_every_nic_and_both_families_in_the_lasting_order_before_the_disk() {
        let [a4, b4, a6, b6] = ["Pxe(0, IPv4)", "Pxe(1, IPv4)", "Pxe(0, IPv6)", "Pxe(1, IPv6)"];
        assert_eq!(attempts(BootTarget::Pxe, |_| {}), [a4, b4, a6, b6]);
        assert_eq!(attempts(BootTarget::Pxe, |setup| setup.boot_order.0.reverse()), [b6, a6, b4, a4]);
        assert_eq!(attempts(BootTarget::Pxe, |setup| setup.boot_order.0.clear()), [a4, b4, a6, b6]);
        assert_eq!(
            attempts(BootTarget::Pxe, |setup| setup.bios.network_boot_protocol = IpVersion::IPv6),
            [a6, b6, "Disk(0)", "Disk(1)", a6, b6, "Media(Cd)", "Halt"]
        );
    }

    #[test]
    fn a_disk_override_tries_every_disk_and_nothing_else() {
        assert_eq!(
            attempts(BootTarget::Hdd, |setup| drop(setup.boot_order.0.remove(0))),
            ["Disk(1)", "Disk(0)", "Halt"]
        );
    }

    #[test]
    fn http_boot_begins_with_a_static_address_and_keeps_to_the_family_of_its_uri() {
        let with_static = |setup: &mut Setup| {
            setup.http_boot_uri = Some("http://192.168.200.1/a.efi".into());
            setup.bios.addressing[1].dhcp = Switch::Disabled;
        };
        assert_eq!(attempts(BootTarget::UefiHttp, with_static), ["Http(1, IPv4)", "Http(0, IPv4)"]);
        let of_ipv6 = |setup: &mut Setup| setup.http_boot_uri = Some("http://[fd00::1]/a.efi".into());
        assert_eq!(attempts(BootTarget::UefiHttp, of_ipv6), ["Http(0, IPv6)", "Http(1, IPv6)"]);
    }
}
