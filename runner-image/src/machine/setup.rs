//! All that the BMC's user can choose, and the boot that follows from it.

use serde::Serialize;

/// What an override boots from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum BootTarget {
    None,
    Pxe,
    Hdd,
    Cd,
    BiosSetup,
    UefiHttp,
}

impl BootTarget {
    pub const ALL: [Self; 6] = [Self::None, Self::Pxe, Self::Hdd, Self::Cd, Self::BiosSetup, Self::UefiHttp];
}

/// How many boots an override applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum BootEnabled {
    Disabled,
    Once,
    Continuous,
}

impl BootEnabled {
    pub const ALL: [Self; 3] = [Self::Disabled, Self::Once, Self::Continuous];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum BootDevice {
    Hdd,
    Pxe,
    Cd,
}

impl BootDevice {
    /// In the order in which a new machine tries them.
    pub const ALL: [Self; 3] = [Self::Hdd, Self::Pxe, Self::Cd];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum BootMode {
    Uefi,
    LegacyBios,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum IpVersion {
    IPv4,
    IPv6,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum Switch {
    Enabled,
    Disabled,
}

/// The firmware's settings. As JSON, these are the attributes that users name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Bios {
    pub boot_mode: BootMode,
    pub first_boot_device: BootDevice,
    pub network_boot_protocol: IpVersion,
    pub tpm_state: Switch,
    pub active_cores: u16,
}

impl Bios {
    pub fn factory(cores: u16) -> Self {
        Self {
            boot_mode: BootMode::Uefi,
            first_boot_device: BootDevice::Hdd,
            network_boot_protocol: IpVersion::IPv4,
            tpm_state: Switch::Enabled,
            active_cores: cores,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SecureBoot {
    /// There is no platform key, so nothing is checked. A guest that enrols one turns Secure Boot on.
    SetupMode,
    Disabled,
    Enabled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum KeyReset {
    ResetAllKeysToDefault,
    DeleteAllKeys,
    DeletePK,
}

impl KeyReset {
    pub const ALL: [Self; 3] = [Self::ResetAllKeysToDefault, Self::DeleteAllKeys, Self::DeletePK];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum Indicator {
    Off,
    Lit,
    Blinking,
}

impl Indicator {
    pub const ALL: [Self; 3] = [Self::Off, Self::Lit, Self::Blinking];
}

/// What the next boot will be like.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Setup {
    pub target: BootTarget,
    pub enabled: BootEnabled,
    /// Without one, HTTP boot takes it from DHCP.
    pub http_boot_uri: Option<String>,
    pub bios: Bios,
    pub secure_boot: SecureBoot,
    /// Whether it has been turned off since the last boot. That wins over a key that the guest enrols meanwhile.
    pub declines_secure_boot: bool,
    /// Still to be carried out, in this order. None is here twice.
    pub key_resets: Vec<KeyReset>,
    pub indicator: Indicator,
}

/// Why no boot could honour a setup.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SetupError {
    #[error(transparent)]
    NeedsUefi(UefiFeature),
    #[error("the firmware has no Secure Boot")]
    NoSecureBoot,
    #[error("Secure Boot has no platform key")]
    NoPlatformKey,
}

/// What has been asked of a legacy BIOS, which lacks it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum UefiFeature {
    #[error("a legacy BIOS has no HTTP boot")]
    HttpBoot,
    #[error("a legacy BIOS has no setup menu")]
    SetupMenu,
    #[error("a legacy BIOS has no Secure Boot")]
    SecureBoot,
    #[error("a legacy BIOS has no IPv6 boot")]
    Ipv6Boot,
}

/// What UEFI is to do before it turns to the boot order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum BootNext {
    /// Whatever the guest has asked for, by `BootNext` for one.
    Unchanged,
    /// Nothing, whatever the guest has asked for.
    Cleared,
    Pxe,
    Http(Option<String>),
    SetupMenu,
}

/// One boot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BootPlan {
    /// The override that is in force.
    pub target: BootTarget,
    pub bios: Bios,
    pub boot_next: BootNext,
    /// The devices that the firmware tries, first to last.
    pub order: Vec<BootDevice>,
    pub wants_secure_boot: bool,
    pub key_resets: Vec<KeyReset>,
}

impl Setup {
    pub(super) fn new(bios: Bios, secure_boot: SecureBoot) -> Self {
        Self {
            target: BootTarget::None,
            enabled: BootEnabled::Disabled,
            http_boot_uri: None,
            bios,
            secure_boot,
            declines_secure_boot: false,
            key_resets: Vec::new(),
            indicator: Indicator::Off,
        }
    }

    pub(super) fn spend_once(&mut self) {
        if self.enabled == BootEnabled::Once {
            self.target = BootTarget::None;
            self.enabled = BootEnabled::Disabled;
        }
    }

    /// Turns Secure Boot on or off from the next boot. `is_supported` is whether the firmware can enforce it.
    pub fn set_secure_boot(&mut self, is_wanted: bool, is_supported: bool) -> Result<(), SetupError> {
        self.secure_boot = match (is_wanted, self.secure_boot) {
            (true, _) if !is_supported => return Err(SetupError::NoSecureBoot),
            (true, SecureBoot::SetupMode) => return Err(SetupError::NoPlatformKey),
            (true, _) => SecureBoot::Enabled,
            (false, SecureBoot::Enabled) => SecureBoot::Disabled,
            (false, unchanged) => unchanged,
        };
        self.declines_secure_boot = !is_wanted;
        Ok(())
    }

    pub(super) fn reset_keys(&mut self, reset: KeyReset) {
        self.key_resets.retain(|earlier| *earlier != reset);
        self.key_resets.push(reset);
        self.secure_boot = match (reset, self.secure_boot) {
            (KeyReset::ResetAllKeysToDefault, SecureBoot::SetupMode) => SecureBoot::Disabled,
            (KeyReset::ResetAllKeysToDefault, unchanged) => unchanged,
            (KeyReset::DeleteAllKeys | KeyReset::DeletePK, _) => SecureBoot::SetupMode,
        };
    }

    pub(super) fn check(&self) -> Result<(), SetupError> {
        let feature = match self.target_in_force() {
            _ if self.bios.boot_mode == BootMode::Uefi => return Ok(()),
            BootTarget::UefiHttp => UefiFeature::HttpBoot,
            BootTarget::BiosSetup => UefiFeature::SetupMenu,
            _ if self.secure_boot == SecureBoot::Enabled => UefiFeature::SecureBoot,
            _ if self.bios.network_boot_protocol == IpVersion::IPv6 => UefiFeature::Ipv6Boot,
            _ => return Ok(()),
        };
        Err(SetupError::NeedsUefi(feature))
    }

    fn target_in_force(&self) -> BootTarget {
        if self.enabled == BootEnabled::Disabled { BootTarget::None } else { self.target }
    }

    pub(super) fn plan(&self) -> BootPlan {
        let starting_with = |first| {
            let rest = BootDevice::ALL.into_iter().filter(|device| *device != first);
            std::iter::once(first).chain(rest).collect()
        };
        // A network loader that has nothing to install exits, and expects the disk to come next. Were the NIC
        // first in UEFI's order, every other way to boot from the network would be tried before that.
        let target = self.target_in_force();
        let (boot_next, order) = match target {
            BootTarget::None => (BootNext::Unchanged, starting_with(self.bios.first_boot_device)),
            BootTarget::Hdd => (BootNext::Cleared, vec![BootDevice::Hdd]),
            BootTarget::Cd => (BootNext::Cleared, starting_with(BootDevice::Cd)),
            BootTarget::Pxe if self.bios.boot_mode == BootMode::LegacyBios => {
                (BootNext::Cleared, starting_with(BootDevice::Pxe))
            }
            BootTarget::Pxe => (BootNext::Pxe, starting_with(BootDevice::Hdd)),
            BootTarget::UefiHttp => (
                BootNext::Http(self.http_boot_uri.as_deref().map(playpen_api::urls::with_plain_scheme)),
                starting_with(BootDevice::Hdd),
            ),
            BootTarget::BiosSetup => (BootNext::SetupMenu, starting_with(self.bios.first_boot_device)),
        };
        let wants_secure_boot = self.secure_boot == SecureBoot::Enabled;
        BootPlan {
            target,
            bios: self.bios,
            boot_next,
            order,
            wants_secure_boot,
            key_resets: self.key_resets.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn legacy() -> Setup {
        Setup::new(Bios { boot_mode: BootMode::LegacyBios, ..Bios::factory(1) }, SecureBoot::Disabled)
    }

    #[test]
    fn a_legacy_bios_is_not_asked_for_what_only_uefi_has() {
        for (target, is_possible) in BootTarget::ALL.into_iter().zip([true, true, true, true, false, false]) {
            assert_eq!(Setup { target, ..legacy() }.check(), Ok(()), "a disabled override asks for nothing");
            let setup = Setup { target, enabled: BootEnabled::Once, ..legacy() };
            assert_eq!(setup.check().is_ok(), is_possible, "{target:?}");
        }
        let secure = Setup { secure_boot: SecureBoot::Enabled, ..legacy() };
        assert_eq!(secure.check(), Err(SetupError::NeedsUefi(UefiFeature::SecureBoot)));
    }

    #[test]
    fn key_resets_are_kept_in_the_order_that_gives_their_result() {
        let mut setup = Setup::new(Bios::factory(1), SecureBoot::Enabled);
        setup.reset_keys(KeyReset::ResetAllKeysToDefault);
        assert_eq!(setup.secure_boot, SecureBoot::Enabled);
        setup.reset_keys(KeyReset::DeletePK);
        assert_eq!(setup.secure_boot, SecureBoot::SetupMode);
        setup.reset_keys(KeyReset::ResetAllKeysToDefault);
        assert_eq!(setup.secure_boot, SecureBoot::Disabled);
        assert_eq!(setup.key_resets, [KeyReset::DeletePK, KeyReset::ResetAllKeysToDefault]);
    }
}
