//! The events of a change of setup. They come from comparing the two setups, so no front end can forget one.

use url::{Position, Url};

use super::event::{BiosSetting, Event};
use crate::machine::setup::{Bios, Setup};

/// None for a setting that is written with the value that it had.
pub(in crate::machine) fn of_setup_change(before: &Setup, after: &Setup) -> Vec<Event> {
    // Every field is named, so that a new one does not compile until it has its event.
    let Setup {
        target,
        enabled,
        ref http_boot_uri,
        bios,
        secure_boot,
        declines_secure_boot: _,
        ref key_resets,
        indicator,
    } = *after;
    let Bios { boot_mode, first_boot_device, network_boot_protocol, tpm_state, active_cores } = bios;

    let mut events = Vec::new();
    if target != before.target || enabled != before.enabled {
        events.push(Event::BootOverrideSet { target, enabled });
    }
    if *http_boot_uri != before.http_boot_uri {
        events.push(Event::HttpBootUriSet(http_boot_uri.as_deref().map(without_secrets)));
    }
    if boot_mode != before.bios.boot_mode {
        events.push(Event::BootModeSet(boot_mode));
    }
    if first_boot_device != before.bios.first_boot_device {
        events.push(Event::BiosSet(BiosSetting::FirstBootDevice(first_boot_device)));
    }
    if network_boot_protocol != before.bios.network_boot_protocol {
        events.push(Event::BiosSet(BiosSetting::NetworkBootProtocol(network_boot_protocol)));
    }
    if tpm_state != before.bios.tpm_state {
        events.push(Event::BiosSet(BiosSetting::TpmState(tpm_state)));
    }
    if active_cores != before.bios.active_cores {
        events.push(Event::BiosSet(BiosSetting::ActiveCores(active_cores)));
    }
    if *key_resets != before.key_resets {
        events.extend(key_resets.last().copied().map(Event::KeyResetRequested));
    }
    if secure_boot != before.secure_boot {
        events.push(Event::SecureBootSet(secure_boot));
    }
    if indicator != before.indicator {
        events.push(Event::IndicatorSet(indicator));
    }
    events
}

fn without_secrets(uri: &str) -> String {
    match Url::parse(uri) {
        Ok(url) => format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]),
        Err(_) => "something that is no URL".into(),
    }
}
