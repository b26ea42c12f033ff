//! The events of a change of setup. They come from comparing the two setups, so no front end can forget one.

use url::{Position, Url};

use super::event::Event;
use crate::machine::boot::boot_order::BootOption;
use crate::machine::boot::setup::Setup;

/// None for a setting that is written with the value that it had.
pub(in crate::machine) fn of_setup_change(before: &Setup, after: &Setup) -> Vec<Event> {
    // Every field is named, so that a new one does not compile until it has its event.
    let Setup {
        target,
        enabled,
        ref http_boot_uri,
        ref boot_next,
        ref boot_order,
        ref bios,
        secure_boot,
        declines_secure_boot: _,
        ref key_resets,
        indicator,
    } = *after;

    let mut events = Vec::new();
    if target != before.target || enabled != before.enabled {
        events.push(Event::BootOverrideSet { target, enabled });
    }
    if *http_boot_uri != before.http_boot_uri {
        events.push(Event::HttpBootUriSet(http_boot_uri.as_deref().map(without_secrets)));
    }
    if *boot_next != before.boot_next {
        events.push(Event::BootNextSet(boot_next.as_ref().map(BootOption::reference)));
    }
    if *boot_order != before.boot_order {
        events.push(Event::BootOrderSet(boot_order.0.iter().map(BootOption::reference).collect()));
    }
    let earlier = before.bios.attributes();
    for (name, value) in
        bios.attributes().into_iter().filter(|(name, value)| earlier.get(name) != Some(value))
    {
        events.push(if name == "BootMode" {
            Event::BootModeSet(bios.boot_mode)
        } else {
            Event::BiosSet { name, value }
        });
    }
    for (nic, &addressing) in bios.addressing.iter().enumerate().skip(1) {
        if before.bios.addressing.get(nic) != Some(&addressing) {
            events.push(Event::AddressingSet { nic, addressing });
        }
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
