//! The boot options, whose flags are Redfish's override and boot mode (28.12).

use std::time::Duration;

use playpen_ipmi::{Answer, Code};
use tokio::time::Instant;

use super::service::{Call, NO_SUCH_PARAMETER, machine_refusal};
use crate::machine::{BootEnabled, BootMode, BootTarget, Machine, Setup};

const SET_IN_PROGRESS: u8 = 0;
const VALID_BIT_CLEARING: u8 = 3;
const ACKNOWLEDGEMENT: u8 = 4;
const FLAGS: u8 = 5;

const VALID: u8 = 0x80;
const PERSISTENT: u8 = 0x40;
const EFI: u8 = 0x20;
const CLEAR_CMOS: u8 = 0x80;

/// How long flags without a device read back. FreeIPMI reads and writes them for each setting, and MAAS names the device last.
const UNUSED_FLAGS_LAST: Duration = Duration::from_secs(10);

/// Each device by its number. The first of a target's is the one that reads back.
const DEVICES: [(u8, BootTarget); 11] = [
    (0, BootTarget::None),
    (1, BootTarget::Pxe),
    (2, BootTarget::Hdd),
    (3, BootTarget::Hdd),
    (5, BootTarget::Cd),
    (8, BootTarget::Cd),
    (6, BootTarget::BiosSetup),
    (15, BootTarget::Usb),
    (7, BootTarget::Usb),
    (9, BootTarget::Usb),
    (1, BootTarget::UefiHttp),
];

pub(super) fn get(call: Call<'_>) -> Answer {
    const NEVER_CLEARED: u8 = 0x1f;
    let parameter = call.data.first().ok_or(Code::INVALID_LENGTH)? & 0x7f;
    let value = match parameter {
        SET_IN_PROGRESS => vec![0],
        VALID_BIT_CLEARING => vec![NEVER_CLEARED],
        ACKNOWLEDGEMENT => vec![0, call.service.notes.lock().boot_acknowledgement],
        FLAGS => {
            let unused = call
                .service
                .notes
                .lock()
                .unused_boot_flags
                .filter(|(_, at)| at.elapsed() < UNUSED_FLAGS_LAST);
            match (flags_of(&call.machine.status().setup), unused) {
                ([_, 0, ..], Some((kind, _))) => vec![kind, 0, 0, 0, 0],
                (flags, _) => flags.into(),
            }
        }
        _ => return Err(NO_SUCH_PARAMETER),
    };
    Ok([&[1, parameter], &value[..]].concat())
}

fn flags_of(setup: &Setup) -> [u8; 5] {
    let lasts = match setup.enabled {
        BootEnabled::Disabled => 0,
        BootEnabled::Once => VALID,
        BootEnabled::Continuous => VALID | PERSISTENT,
    };
    let mode = if setup.bios.boot_mode == BootMode::Uefi { EFI } else { 0 };
    let device = DEVICES.iter().find(|(_, target)| *target == setup.target_in_force());
    [lasts | mode, device.map_or(0, |(number, _)| number << 2), 0, 0, 0]
}

pub(super) async fn set(call: Call<'_>) -> Answer {
    let (parameter, value) = call.data.split_first().ok_or(Code::INVALID_LENGTH)?;
    match (parameter & 0x7f, value) {
        // Each write is whole by itself, and only a boot spends the flags.
        (SET_IN_PROGRESS | VALID_BIT_CLEARING, [_]) => {}
        (ACKNOWLEDGEMENT, &[mask, bits]) => {
            let held = &mut call.service.notes.lock().boot_acknowledgement;
            *held = *held & !mask | bits & mask;
        }
        (FLAGS, &[kind, device, 0, 0, 0]) => {
            set_flags(call.machine, kind, device).await?;
            let is_unused = kind & VALID != 0 && device & !CLEAR_CMOS == 0;
            call.service.notes.lock().unused_boot_flags = is_unused.then(|| (kind, Instant::now()));
        }
        (SET_IN_PROGRESS | VALID_BIT_CLEARING | ACKNOWLEDGEMENT | FLAGS, _) => {
            return Err(Code::INVALID_DATA);
        }
        _ => return Err(NO_SUCH_PARAMETER),
    }
    Ok(Vec::new())
}

async fn set_flags(machine: &Machine, kind: u8, device: u8) -> Result<(), Code> {
    // What locks the keyboard or blanks the screen makes it no number of a device.
    let found = DEVICES.iter().find(|(number, _)| number << 2 == device & !CLEAR_CMOS);
    let (_, target) = *found.ok_or(Code::INVALID_DATA)?;
    let (target, enabled) = match (kind & VALID != 0 && target != BootTarget::None, kind & PERSISTENT != 0) {
        (false, _) => (BootTarget::None, BootEnabled::Disabled),
        (true, false) => (target, BootEnabled::Once),
        (true, true) => (target, BootEnabled::Continuous),
    };
    let mode = match kind & (VALID | EFI) {
        flags if flags == VALID | EFI => Some(BootMode::Uefi),
        _ => Some(BootMode::LegacyBios)
            .filter(|mode| target != BootTarget::None && machine.hardware.boot_modes().contains(mode)),
    };
    let clears_cmos = kind & VALID != 0 && device & CLEAR_CMOS != 0;
    let chosen = machine.configure(|status| {
        let bios = if clears_cmos { &machine.default_bios } else { &status.setup.bios }.clone();
        let kept = Setup { target, enabled, bios, ..status.setup.clone() };
        let mut changed = kept.clone();
        changed.bios.boot_mode = mode.unwrap_or(kept.bios.boot_mode);
        // A clear bit is also what a tool sends that was told no mode. So it asks for a legacy BIOS only if that can serve.
        Ok(if changed.check().is_ok() { changed } else { kept })
    });
    chosen.await.map_err(machine_refusal)
}
