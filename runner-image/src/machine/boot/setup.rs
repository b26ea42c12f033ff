//! All that the BMC's user can choose.

use serde::{Deserialize, Serialize};

use crate::machine::boot::bios::{Bios, BootMode, IpVersion};
use crate::machine::boot::boot_order::{BootOption, BootOrder};

/// What an override boots from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BootTarget {
    None,
    Pxe,
    Hdd,
    Cd,
    BiosSetup,
    UefiHttp,
    Usb,
    /// The one option that [`Setup::boot_next`] is.
    UefiBootNext,
}

impl BootTarget {
    pub const ALL: [Self; 8] = [
        Self::None,
        Self::Pxe,
        Self::Hdd,
        Self::Cd,
        Self::BiosSetup,
        Self::UefiHttp,
        Self::Usb,
        Self::UefiBootNext,
    ];
}

/// How many boots an override applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BootEnabled {
    Disabled,
    Once,
    Continuous,
}

impl BootEnabled {
    pub const ALL: [Self; 3] = [Self::Disabled, Self::Once, Self::Continuous];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SecureBoot {
    /// There is no platform key, so nothing is checked. A guest that enrols one turns Secure Boot on.
    SetupMode,
    Disabled,
    Enabled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum KeyReset {
    ResetAllKeysToDefault,
    DeleteAllKeys,
    DeletePK,
}

impl KeyReset {
    pub const ALL: [Self; 3] = [Self::ResetAllKeysToDefault, Self::DeleteAllKeys, Self::DeletePK];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Indicator {
    Off,
    Lit,
    Blinking,
}

impl Indicator {
    pub const ALL: [Self; 3] = [Self::Off, Self::Lit, Self::Blinking];
}

/// What the next boot will be like.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub target: BootTarget,
    pub enabled: BootEnabled,
    /// Without one, HTTP boot takes it from DHCP.
    pub http_boot_uri: Option<String>,
    pub boot_next: Option<BootOption>,
    pub boot_order: BootOrder,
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
    #[error("UefiBootNext names no boot option")]
    NoBootNext,
    #[error("a NIC has neither DHCP nor a static address")]
    NoAddress,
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

impl Setup {
    pub(in crate::machine) fn new(bios: Bios, boot_order: &BootOrder, secure_boot: SecureBoot) -> Self {
        let mut setup = Self {
            target: BootTarget::None,
            enabled: BootEnabled::Disabled,
            http_boot_uri: None,
            boot_next: None,
            boot_order: boot_order.led_by(bios.first_boot_device),
            bios,
            secure_boot,
            declines_secure_boot: false,
            key_resets: Vec::new(),
            indicator: Indicator::Off,
        };
        setup.follow_boot_order();
        setup
    }

    pub(in crate::machine) fn follow_boot_order(&mut self) {
        self.bios.first_boot_device = self.boot_order.devices().next().unwrap_or(self.bios.first_boot_device);
    }

    pub(in crate::machine) fn spend_once(&mut self) {
        if self.enabled == BootEnabled::Once {
            self.boot_next.take_if(|_| self.target == BootTarget::UefiBootNext);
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

    pub(in crate::machine) fn reset_keys(&mut self, reset: KeyReset) {
        self.key_resets.retain(|earlier| *earlier != reset);
        self.key_resets.push(reset);
        self.secure_boot = match (reset, self.secure_boot) {
            (KeyReset::ResetAllKeysToDefault, SecureBoot::SetupMode) => SecureBoot::Disabled,
            (KeyReset::ResetAllKeysToDefault, unchanged) => unchanged,
            (KeyReset::DeleteAllKeys | KeyReset::DeletePK, _) => SecureBoot::SetupMode,
        };
    }

    pub fn check(&self) -> Result<(), SetupError> {
        if self.bios.addressing.iter().any(|nic| nic.is_static() && nic.address.is_unspecified()) {
            return Err(SetupError::NoAddress);
        }
        let feature = match self.target_in_force() {
            BootTarget::UefiBootNext if self.boot_next.is_none() => return Err(SetupError::NoBootNext),
            _ if self.bios.boot_mode == BootMode::Uefi => return Ok(()),
            BootTarget::UefiHttp => UefiFeature::HttpBoot,
            BootTarget::BiosSetup => UefiFeature::SetupMenu,
            _ if self.secure_boot == SecureBoot::Enabled => UefiFeature::SecureBoot,
            _ if self.bios.network_boot_protocol == IpVersion::IPv6 => UefiFeature::Ipv6Boot,
            _ => return Ok(()),
        };
        Err(SetupError::NeedsUefi(feature))
    }

    pub fn target_in_force(&self) -> BootTarget {
        if self.enabled == BootEnabled::Disabled { BootTarget::None } else { self.target }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn legacy() -> Setup {
        let mut bios = Bios::factory(1, 1);
        bios.boot_mode = BootMode::LegacyBios;
        Setup::new(bios, &BootOrder::default(), SecureBoot::Disabled)
    }

    #[test]
    fn a_legacy_bios_is_not_asked_for_what_only_uefi_has() {
        for (target, is_possible) in
            BootTarget::ALL.into_iter().zip([true, true, true, true, false, false, true])
        {
            assert_eq!(Setup { target, ..legacy() }.check(), Ok(()), "a disabled override asks for nothing");
            let setup = Setup { target, enabled: BootEnabled::Once, ..legacy() };
            assert_eq!(setup.check().is_ok(), is_possible, "{target:?}");
        }
        let secure = Setup { secure_boot: SecureBoot::Enabled, ..legacy() };
        assert_eq!(secure.check(), Err(SetupError::NeedsUefi(UefiFeature::SecureBoot)));
    }

    #[test]
    fn key_resets_are_kept_in_the_order_that_gives_their_result() {
        let mut setup = Setup::new(Bios::factory(1, 1), &BootOrder::default(), SecureBoot::Enabled);
        setup.reset_keys(KeyReset::ResetAllKeysToDefault);
        assert_eq!(setup.secure_boot, SecureBoot::Enabled);
        setup.reset_keys(KeyReset::DeletePK);
        assert_eq!(setup.secure_boot, SecureBoot::SetupMode);
        setup.reset_keys(KeyReset::ResetAllKeysToDefault);
        assert_eq!(setup.secure_boot, SecureBoot::Disabled);
        assert_eq!(setup.key_resets, [KeyReset::DeletePK, KeyReset::ResetAllKeysToDefault]);
    }
}
