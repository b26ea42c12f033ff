//! The BMC's description of itself and of its system (20, and 22.1 to 22.14).

use playpen_ipmi::{Answer, Code};

use super::service::{Call, NO_SUCH_PARAMETER, PARAMETER_REVISION};
use crate::machine::{Machine, Power, Version};

pub(super) fn id(call: Call<'_>) -> Answer {
    const IPMI_2_0: u8 = 0x02;
    /// A chassis, a FRU, a SEL, an SDR and sensors.
    const FUNCTIONS: u8 = 0x8f;
    let Version { major, minor, patch } = call.machine.controller.version();
    let decimal = ((minor / 10) << 4) | (minor % 10);
    // No maker's number is given, since clients would try that maker's own commands.
    Ok([&[0x20, 1, major, decimal, IPMI_2_0, FUNCTIONS][..], &[0; 5], &[patch, 0, 0, 0]].concat())
}

pub(super) fn restart(call: Call<'_>) -> Answer {
    call.machine.controller.restart();
    Ok(Vec::new())
}

pub(super) fn self_test(_: Call<'_>) -> Answer {
    const PASSED: u8 = 0x55;
    Ok(vec![PASSED, 0])
}

pub(super) fn acpi_state(call: Call<'_>) -> Answer {
    Ok(if call.machine.power() == Power::On { vec![0, 0] } else { vec![5, 3] })
}

/// The system's UUID. IPMI sends it last byte first, unlike SMBIOS (20.8).
pub(super) fn guid_of(machine: &Machine) -> [u8; 16] {
    machine.hardware.identity.uuid.as_u128().to_le_bytes()
}

pub(super) fn guid(call: Call<'_>) -> Answer {
    Ok(guid_of(call.machine).into())
}

/// The log is always on.
const SEL_IS_ON: u8 = 0x08;

pub(super) fn enables(call: Call<'_>) -> Answer {
    Ok(vec![call.service.notes.lock().global_enables | SEL_IS_ON])
}

pub(super) fn set_enables(call: Call<'_>) -> Answer {
    [call.service.notes.lock().global_enables] = call.bytes()?;
    Ok(Vec::new())
}

pub(super) fn message_flags(_: Call<'_>) -> Answer {
    Ok(vec![0])
}

pub(super) fn clear_message_flags(call: Call<'_>) -> Answer {
    call.bytes().map(|[_]| Vec::new())
}

/// It has the version of the BIOS, in blocks of 16 bytes.
pub(super) fn system_info(call: Call<'_>) -> Answer {
    const ASCII: u8 = 0;
    let [_, parameter, block, _] = call.bytes()?;
    match (parameter, block) {
        (0, _) => Ok(vec![PARAMETER_REVISION, 0]),
        (1, 0) => {
            let version = call.machine.status().bios_version.to_string();
            let mut answer =
                [&[PARAMETER_REVISION, block, ASCII, version.len() as u8], version.as_bytes()].concat();
            answer.resize(18, 0);
            Ok(answer)
        }
        (1, _) => Err(Code::OUT_OF_RANGE),
        _ => Err(NO_SUCH_PARAMETER),
    }
}
