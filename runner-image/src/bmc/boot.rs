//! The System's `Boot` property: how it reads, and what a PATCH may say.

use serde::Serialize;
use serde_json::{Value, json};

use super::error::Refusal;
use super::payload::{NotAllowed, choose, properties, text};
use crate::vm::{BootChange, BootEnabled, BootOverride, BootTarget};

const MODES: [&str; 1] = ["UEFI"];

pub(super) fn render(boot: BootOverride) -> Value {
    json!({
        "BootSourceOverrideTarget": boot.target,
        "BootSourceOverrideTarget@Redfish.AllowableValues": BootTarget::ALL,
        "BootSourceOverrideEnabled": boot.enabled,
        "BootSourceOverrideEnabled@Redfish.AllowableValues": BootEnabled::ALL,
        "BootSourceOverrideMode": MODES[0],
        "BootSourceOverrideMode@Redfish.AllowableValues": MODES,
    })
}

/// All of it is understood, or all of it is refused.
pub(super) fn parse(boot: &Value) -> Result<BootChange, Refusal> {
    let object = boot.as_object().ok_or_else(|| Refusal::NotAnObject { name: "Boot", value: text(boot) })?;
    let mut change = BootChange::default();
    for (name, value) in properties(object) {
        match name {
            "BootSourceOverrideTarget" => change.target = Some(one_of(name, value, &BootTarget::ALL)?),
            "BootSourceOverrideEnabled" => change.enabled = Some(one_of(name, value, &BootEnabled::ALL)?),
            "BootSourceOverrideMode" => _ = one_of(name, value, &MODES)?,
            _ => return Err(Refusal::UnknownProperty(format!("Boot/{name}"))),
        }
    }
    Ok(change)
}

fn one_of<T: Serialize + Copy>(name: &str, value: &Value, allowed: &[T]) -> Result<T, Refusal> {
    choose(value, allowed).map_err(|NotAllowed { value, allowed }| Refusal::PropertyValue {
        name: name.into(),
        value,
        allowed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_was_read_can_be_written_back() {
        for target in BootTarget::ALL {
            for enabled in BootEnabled::ALL {
                let change = parse(&render(BootOverride { target, enabled }));
                assert_eq!(change, Ok(BootChange { target: Some(target), enabled: Some(enabled) }));
            }
        }
    }

    #[test]
    fn a_patch_changes_only_what_it_names() {
        let change = parse(&json!({"BootSourceOverrideEnabled": "Disabled"}));
        assert_eq!(change, Ok(BootChange { target: None, enabled: Some(BootEnabled::Disabled) }));
        assert_eq!(parse(&json!({"BootSourceOverrideMode": "UEFI"})), Ok(BootChange::default()));
    }

    #[test]
    fn what_the_machine_cannot_do_is_refused_with_what_it_can() {
        for (boot, advice) in [
            (json!({"BootSourceOverrideTarget": "Floppy"}), "use one of None, Pxe, Hdd"),
            (json!({"BootSourceOverrideTarget": "pxe"}), "use one of None, Pxe, Hdd"),
            (json!({"BootSourceOverrideEnabled": true}), "use one of Disabled, Once, Continuous"),
            (json!({"BootSourceOverrideEnabled": null}), "use one of Disabled, Once, Continuous"),
            (json!({"BootSourceOverrideTarget": "Pxe", "BootSourceOverrideMode": "Legacy"}), "one of UEFI"),
            (json!({"BootOrder": []}), "\"Boot/BootOrder\" is not supported"),
            (json!({"@Redfish.SettingsApplyTime": {}}), "is not supported"),
            (json!("Pxe"), "must be an object"),
        ] {
            let refusal = parse(&boot).unwrap_err().to_string();
            assert!(refusal.contains(advice), "{boot}: {refusal}");
        }
    }
}
