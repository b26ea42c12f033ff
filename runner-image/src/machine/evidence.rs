//! What the machine can say of itself, with no secret in it.

use playpen_api::feed::State;
use playpen_api::oem::Diagnosis;
use playpen_api::text::one_line;

use super::boot::bios::BootMode;
use super::boot::boot_order::Slot;
use super::boot::setup::{BootEnabled, SecureBoot};
use super::server::Machine;
use super::status::Power;

/// Bounds a diagnosis, which may quote QEMU.
const MAX_DIAGNOSIS_CHARS: usize = 1000;

impl Machine {
    /// Where its last boot has stopped, if a fault shows.
    pub fn diagnosis(&self) -> Option<Diagnosis> {
        let finding = self.timeline.finding()?;
        let mut message =
            one_line(&self.timeline.mask(finding.describe(&self.hardware.name)), MAX_DIAGNOSIS_CHARS);
        if self.faults.current().hinder_a_boot() {
            message.push_str(" A cable or a disk is broken on purpose: see `playpen fault`.");
        }
        Some(Diagnosis::new(finding.cause().into(), message))
    }

    pub fn state(&self) -> State {
        let status = self.status();
        let [cd, usb] =
            Slot::ALL.map(|slot| self.drive(slot).status().source.map(|source| source.to_string()));
        State {
            is_on: status.power == Power::On,
            boot_target: format!("{:?}", status.setup.target_in_force()),
            boots_always: status.setup.enabled == BootEnabled::Continuous,
            is_legacy: status.setup.bios.boot_mode == BootMode::LegacyBios,
            has_secure_boot: status.setup.secure_boot == SecureBoot::Enabled,
            cd,
            usb,
            faults: self.faults.current(),
            snapshots: self.shelf.names(),
            diagnosis: self.diagnosis(),
        }
    }

    /// Tells the timeline each secret that the BMC holds now. It is called after whatever may have set one.
    pub fn learn_secrets(&self) {
        for user in self.accounts.ids().into_iter().filter_map(|id| self.accounts.get(id)) {
            self.timeline.hide(user.password.expose());
        }
        let sources = Slot::ALL.into_iter().filter_map(|slot| self.drive(slot).status().source);
        for source in sources {
            source.login.iter().for_each(|login| self.timeline.hide(login.password.expose()));
            self.hide_in_url(source.image.expose());
        }
        self.status().setup.http_boot_uri.iter().for_each(|uri| self.hide_in_url(uri));
    }

    /// Its password, and its query, which may be a signature. UEFI prints the URI that it boots.
    fn hide_in_url(&self, url: &str) {
        let password = playpen_api::urls::password_of(url).map(|place| &url[place]);
        password
            .into_iter()
            .chain(url.split_once('?').map(|(_, query)| query))
            .for_each(|it| self.timeline.hide(it));
    }
}
