//! The System's `Boot` property: how it reads, and what a PATCH may say.

use serde_json::{Value, json};
use url::Url;

use super::boot_options::BOOT_OPTIONS;
use crate::machine::{BootEnabled, BootMode, BootOption, BootOrder, BootTarget, Hardware, Setup};
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::link;

/// Below the System's path: the authorities that the firmware trusts for HTTPS.
pub(crate) const CERTIFICATES: &str = "/Boot/Certificates";

/// Bounds a `BootOrder` that is sent. No firmware's is longer.
const MAX_LISTED: usize = 128;

/// Bounds `HttpBootUri`, which goes into a UEFI variable.
const MAX_URI_BYTES: usize = 1024;

fn name_of(mode: BootMode) -> &'static str {
    match mode {
        BootMode::Uefi => "UEFI",
        BootMode::LegacyBios => "Legacy",
    }
}

fn mode_names(hardware: &Hardware) -> Vec<&'static str> {
    hardware.boot_modes().iter().copied().map(name_of).collect()
}

pub(crate) fn render(system: &str, hardware: &Hardware, setup: &Setup) -> Value {
    json!({
        "BootSourceOverrideTarget": setup.target,
        "BootSourceOverrideTarget@Redfish.AllowableValues": BootTarget::ALL,
        "BootSourceOverrideEnabled": setup.enabled,
        "BootSourceOverrideEnabled@Redfish.AllowableValues": BootEnabled::ALL,
        "BootSourceOverrideMode": name_of(setup.bios.boot_mode),
        "BootSourceOverrideMode@Redfish.AllowableValues": mode_names(hardware),
        "HttpBootUri": setup.http_boot_uri,
        "BootOrder": Vec::from_iter(setup.boot_order.0.iter().map(BootOption::reference)),
        "BootOptions": link(&format!("{system}{BOOT_OPTIONS}")),
        "BootNext": setup.boot_next.as_ref().map(BootOption::reference),
        "Certificates": link(&format!("{system}{CERTIFICATES}")),
    })
}

/// The mode outlasts the override, since what was installed in one mode does not boot in the other.
pub(crate) fn change(
    mut boot: Body,
    current: &Value,
    hardware: &Hardware,
    setup: &mut Setup,
) -> Result<(), RedfishError> {
    boot.set("BootSourceOverrideTarget", &mut setup.target, |value| value.one_of(&BootTarget::ALL))?;
    boot.set("BootSourceOverrideEnabled", &mut setup.enabled, |value| value.one_of(&BootEnabled::ALL))?;
    boot.set("BootSourceOverrideMode", &mut setup.bios.boot_mode, |value| {
        let is_uefi = value.one_of(&mode_names(hardware))? == name_of(BootMode::Uefi);
        Ok(if is_uefi { BootMode::Uefi } else { BootMode::LegacyBios })
    })?;
    boot.set("HttpBootUri", &mut setup.http_boot_uri, |value| value.or_none(|value| value.parse(parse_uri)))?;
    let order = &setup.boot_order;
    boot.set("BootNext", &mut setup.boot_next, |value| value.or_none(|value| option_in(order, value)))?;
    // Those that are left out follow, since the firmware would only add them again.
    if let Some(first) =
        boot.take("BootOrder", |value| value.list(MAX_LISTED, |value| option_in(order, value)))?
    {
        setup.boot_order = order.arranged_as(&BootOrder(first));
    }
    boot.finish_over(current)
}

fn option_in(order: &BootOrder, value: Member) -> Result<BootOption, RedfishError> {
    let references = Vec::from_iter(order.0.iter().map(BootOption::reference));
    let chosen = value.one_of(&Vec::from_iter(references.iter().map(String::as_str)))?;
    order.find(chosen).cloned().ok_or_else(|| RedfishError::NotFound(chosen.into()))
}

/// The firmware gets the text as it is but for the case of its scheme, so it must need no other mending.
fn parse_uri(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_plain = text.len() <= MAX_URI_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic());
    let lower_case = text.to_ascii_lowercase();
    let has_scheme = lower_case.starts_with("http://") || lower_case.starts_with("https://");
    match Url::parse(text) {
        Ok(url) if is_plain && has_scheme && url.username().is_empty() && url.password().is_none() => {
            Ok(text.into())
        }
        _ => Err(format!(
            "an http:// or https:// URL of at most {MAX_URI_BYTES} bytes, percent-encoded and without a user, \
             or null to take one from DHCP"
        )),
    }
}
