//! The firmware's lasting list of things to boot, which the guest and the BMC's user both edit.

use playpen_api::lab::NicInfo;
use serde::{Deserialize, Serialize};

use crate::machine::boot::bios::{BootDevice, IpVersion};
use crate::store::files;

/// A drive for virtual media.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Slot {
    Cd,
    Usb,
}

impl Slot {
    pub const ALL: [Self; 2] = [Self::Cd, Self::Usb];

    /// The one in the machine's folder that it reads while it has an image.
    pub fn file(self) -> &'static str {
        match self {
            Self::Cd => files::CD,
            Self::Usb => files::STICK,
        }
    }
}

/// What a boot option starts. Disks and NICs are given by their index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Source {
    /// The loader that a disk has at the path for removable media.
    Disk(usize),
    /// A file on some disk, as an installer names it.
    Loader,
    Pxe(usize, IpVersion),
    Http(usize, IpVersion),
    Media(Slot),
    /// Such as the firmware's own shell.
    Other,
}

impl Source {
    pub fn device(self) -> Option<BootDevice> {
        match self {
            Self::Disk(_) | Self::Loader => Some(BootDevice::Hdd),
            Self::Pxe(..) | Self::Http(..) => Some(BootDevice::Pxe),
            Self::Media(Slot::Cd) => Some(BootDevice::Cd),
            Self::Media(Slot::Usb) | Self::Other => None,
        }
    }

    pub fn ip_version(self) -> Option<IpVersion> {
        if let Self::Pxe(_, version) | Self::Http(_, version) = self { Some(version) } else { None }
    }

    /// Whether two options that have it do the same.
    fn is_whole_device(self) -> bool {
        matches!(self, Self::Disk(_) | Self::Pxe(..) | Self::Media(_))
    }
}

/// One of UEFI's `Boot####` variables.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BootOption {
    pub number: u16,
    pub name: String,
    pub source: Source,
    /// Whether the firmware tries it in its turn.
    pub is_enabled: bool,
}

impl BootOption {
    /// The name of its variable.
    pub fn reference(&self) -> String {
        format!("Boot{:04X}", self.number)
    }
}

/// First to last.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BootOrder(pub Vec<BootOption>);

impl BootOrder {
    /// That of a new machine: the disks, the network and the CD. Number 0 is left for the firmware's menu.
    ///
    /// Each try that nobody answers takes a minute. So every NIC is tried in the family of its network before any is
    /// tried in the other.
    pub fn factory(disks: usize, nics: &[NicInfo]) -> Self {
        let pxe = |is_likely: bool| {
            nics.iter().enumerate().map(move |(index, nic)| {
                let has_only_ipv6 = nic.address.is_some_and(|address| address.is_ipv6());
                let (version, digit) =
                    if has_only_ipv6 == is_likely { (IpVersion::IPv6, 6) } else { (IpVersion::IPv4, 4) };
                // The name that the firmware gives it.
                (
                    Source::Pxe(index, version),
                    format!("UEFI PXEv{digit} (MAC:{})", hex::encode_upper(nic.mac.0)),
                )
            })
        };
        let disks = (0..disks).map(|index| (Source::Disk(index), format!("Disk {}", index + 1)));
        let all =
            disks.chain(pxe(true)).chain(pxe(false)).chain([(Source::Media(Slot::Cd), "Virtual CD".into())]);
        Self(
            all.zip(1..)
                .map(|((source, name), number)| BootOption { number, name, source, is_enabled: true })
                .collect(),
        )
    }

    /// The same options, led by those that `wanted` has, in its order.
    ///
    /// The firmware may have given a device's option another number since `wanted` was read.
    pub fn arranged_as(&self, wanted: &Self) -> Self {
        let mut rest = self.0.clone();
        let mut arranged = Vec::new();
        for BootOption { number, source, .. } in &wanted.0 {
            let is_gone = !self.0.iter().any(|option| (option.number, option.source) == (*number, *source));
            let is_it = |option: &BootOption| {
                option.source == *source && (option.number == *number || is_gone && source.is_whole_device())
            };
            arranged.extend(rest.iter().position(is_it).map(|index| rest.remove(index)));
        }
        Self([arranged, rest].concat())
    }

    /// As [`arranged_as`](Self::arranged_as), but a loader that has been put first since `chosen` was read stays there.
    pub(in crate::machine) fn overruled_by(&self, chosen: &Self) -> Self {
        let is_new = |option: &&BootOption| option.source == Source::Loader && !chosen.0.contains(option);
        self.arranged_as(&Self(self.0.iter().take_while(is_new).chain(&chosen.0).cloned().collect()))
    }

    /// The same options, led by those of one kind of device.
    pub(in crate::machine) fn led_by(&self, device: BootDevice) -> Self {
        let mut options = self.0.clone();
        options.sort_by_key(|option| option.source.device() != Some(device));
        Self(options)
    }

    /// The options that the firmware tries.
    pub(in crate::machine) fn enabled(&self) -> impl Iterator<Item = &BootOption> {
        self.0.iter().filter(|option| option.is_enabled)
    }

    /// The kind of each device that the firmware tries, first to last.
    pub fn devices(&self) -> impl Iterator<Item = BootDevice> {
        self.enabled().filter_map(|option| option.source.device())
    }

    pub fn find(&self, reference: &str) -> Option<&BootOption> {
        self.0.iter().find(|option| option.reference() == reference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::hardware::tests::of_lab;

    #[test]
    fn each_nic_is_tried_in_the_family_of_its_network_before_any_in_the_other() {
        let lab = "{networks: [{name: a, subnet: 'fd00::/64'}, {name: b}], machines: [{nics: [{network: a}, {network: b}]}]}";
        let order = BootOrder::factory(1, &of_lab(lab).unwrap().nics);
        let [v4, v6] = [IpVersion::IPv4, IpVersion::IPv6];
        let networks = [Source::Pxe(0, v6), Source::Pxe(1, v4), Source::Pxe(0, v4), Source::Pxe(1, v6)];
        let expected = [&[Source::Disk(0)][..], &networks, &[Source::Media(Slot::Cd)]].concat();
        assert_eq!(Vec::from_iter(order.0.iter().map(|option| option.source)), expected);
    }

    #[test]
    fn an_order_that_was_chosen_earlier_loses_no_option_and_follows_a_renumbered_device() {
        let order = |options: &[(u16, Source)]| {
            let option =
                |&(number, source)| BootOption { number, name: String::new(), source, is_enabled: true };
            BootOrder(options.iter().map(option).collect())
        };
        let cd = Source::Media(Slot::Cd);
        let now = order(&[(9, Source::Loader), (1, Source::Disk(0)), (4, cd)]);
        let chosen = order(&[(7, cd), (8, Source::Loader), (1, Source::Disk(0))]);
        assert_eq!(now.arranged_as(&chosen), order(&[(4, cd), (1, Source::Disk(0)), (9, Source::Loader)]));
        assert_eq!(now.overruled_by(&chosen), order(&[(9, Source::Loader), (4, cd), (1, Source::Disk(0))]));
    }
}
