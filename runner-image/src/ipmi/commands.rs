//! Every command, but those about sessions.

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use playpen_ipmi::Privilege::{Administrator, Operator, User};
use playpen_ipmi::netfn::{APP, CHASSIS, GROUP, SENSOR, STORAGE, TRANSPORT};
use playpen_ipmi::{Answer, Code, Privilege, Request};

use self::Handler::{Later, Now};
use super::service::{Call, SYSTEM_CHANNEL, Service, machine_refusal};
use super::{boot, chassis, dcmi, device, fru, network, sdr, sel, sensors, users, watchdog};

const GET_DEVICE_ID: (u8, u8) = (APP, 0x01);

enum Handler {
    Now(fn(Call<'_>) -> Answer),
    /// It waits for the machine.
    Later(for<'a> fn(Call<'a>) -> BoxFuture<'a, Answer>),
}

/// The privileges are those of appendix G, but that setting the clock takes what it does in Redfish.
fn find(request: &Request, channel: u8) -> Option<(Privilege, Handler)> {
    Some(match (request.netfn, request.command) {
        (CHASSIS, 0x00) => (User, Now(chassis::capabilities)),
        (CHASSIS, 0x01) => (User, Now(chassis::status)),
        (CHASSIS, 0x02) => (Operator, Later(|call| chassis::control(call).boxed())),
        (CHASSIS, 0x04) => (Operator, Later(|call| chassis::identify(call).boxed())),
        (CHASSIS, 0x06) => (Operator, Now(chassis::set_restore_policy)),
        (CHASSIS, 0x07) => (User, Now(chassis::restart_cause)),
        (CHASSIS, 0x08) => (Operator, Later(|call| boot::set(call).boxed())),
        (CHASSIS, 0x09) => (Operator, Now(boot::get)),

        (SENSOR, 0x02) => (Operator, Now(sel::add_event)),
        (SENSOR, 0x25) => (User, Now(sensors::hysteresis)),
        (SENSOR, 0x27) => (User, Now(sensors::thresholds)),
        (SENSOR, 0x29) => (User, Now(sensors::event_enables)),
        (SENSOR, 0x2b) => (User, Now(sensors::event_status)),
        (SENSOR, 0x2d) => (User, Now(sensors::reading)),

        GET_DEVICE_ID => (User, Now(device::id)),
        (APP, 0x02 | 0x03) => (Administrator, Now(device::restart)),
        (APP, 0x04) => (User, Now(device::self_test)),
        (APP, 0x07) => (User, Now(device::acpi_state)),
        (APP, 0x08 | 0x37) => (User, Now(device::guid)),
        (APP, 0x22) => (Operator, Now(watchdog::feed)),
        (APP, 0x24) => (Operator, Now(watchdog::set)),
        (APP, 0x25) => (User, Now(watchdog::get)),
        (APP, 0x2e) if channel == SYSTEM_CHANNEL => (User, Now(device::set_enables)),
        (APP, 0x2f) => (User, Now(device::enables)),
        (APP, 0x30) if channel == SYSTEM_CHANNEL => (User, Now(device::clear_message_flags)),
        (APP, 0x31) if channel == SYSTEM_CHANNEL => (User, Now(device::message_flags)),
        (APP, 0x40) => (Administrator, Now(network::set_channel_access)),
        (APP, 0x41) => (User, Now(network::channel_access)),
        (APP, 0x42) => (User, Now(network::channel_info)),
        (APP, 0x43) => (Administrator, Now(users::set_access)),
        (APP, 0x44) => (Operator, Now(users::access)),
        (APP, 0x45) => (Administrator, Now(users::set_name)),
        (APP, 0x46) => (Operator, Now(users::name)),
        (APP, 0x47) => (Administrator, Now(users::set_password)),
        (APP, 0x4c) => (Administrator, Now(users::set_payload_access)),
        (APP, 0x4d) => (Operator, Now(users::payload_access)),
        (APP, 0x4e) => (User, Now(network::payload_support)),
        (APP, 0x4f) => (User, Now(network::payload_version)),
        (APP, 0x59) => (User, Now(device::system_info)),

        (STORAGE, 0x10) => (User, Now(fru::info)),
        (STORAGE, 0x11) => (User, Now(fru::read)),
        (STORAGE, 0x20) => (User, Now(sdr::info)),
        (STORAGE, 0x22) => (User, Now(sdr::reserve)),
        (STORAGE, 0x23) => (User, Now(sdr::read)),
        (STORAGE, 0x40) => (User, Now(sel::info)),
        (STORAGE, 0x42) => (User, Now(sel::reserve)),
        (STORAGE, 0x43) => (User, Now(sel::read)),
        (STORAGE, 0x44) => (Operator, Now(sel::add)),
        (STORAGE, 0x47) => (Operator, Now(sel::clear)),
        (STORAGE, 0x48) => (User, Now(sel::time)),
        (STORAGE, 0x49) => (Administrator, Now(sel::set_time)),

        (TRANSPORT, 0x01) => (Administrator, Now(network::set_lan)),
        (TRANSPORT, 0x02) => (Operator, Now(network::lan)),
        (TRANSPORT, 0x21) => (Administrator, Now(network::set_serial)),
        (TRANSPORT, 0x22) => (User, Now(network::serial)),

        (GROUP, 0x01) if dcmi::is_meant(request) => (User, Now(dcmi::capabilities)),
        (GROUP, 0x02) if dcmi::is_meant(request) => (User, Now(dcmi::power)),
        _ => return None,
    })
}

/// Answers a request, and adds it to the timeline.
pub(super) async fn run(service: &Service, channel: u8, privilege: Privilege, request: &Request) -> Answer {
    let time = Timestamp::now();
    let answer = answer(service, channel, privilege, request).await;
    let origin = if channel == SYSTEM_CHANNEL { "IPMI from the guest" } else { "IPMI" };
    let Code(code) = answer.as_ref().err().copied().unwrap_or(Code(0));
    let Request { netfn, command, .. } = *request;
    let name = name(netfn, command).map(|name| format!(" {name}")).unwrap_or_default();
    let message = format!("{origin}{name} (netfn {netfn:#04x}, command {command:#04x}) -> {code:#04x}");
    service.machine.learn_secrets();
    // Clients ask for what other BMCs have, and go on without it.
    service.machine.timeline.add_request(
        time,
        &message,
        answer.is_err() && Code(code) != Code::INVALID_COMMAND,
    );
    answer
}

/// Of those that a provisioner sends. Their data is never shown, as it may be a password.
fn name(netfn: u8, command: u8) -> Option<&'static str> {
    Some(match (netfn, command) {
        GET_DEVICE_ID => "Get Device ID",
        (CHASSIS, 0x01) => "Get Chassis Status",
        (CHASSIS, 0x02) => "Chassis Control",
        (CHASSIS, 0x08) => "Set System Boot Options",
        (CHASSIS, 0x09) => "Get System Boot Options",
        (APP, 0x22) => "Reset Watchdog Timer",
        (APP, 0x47) => "Set User Password",
        _ => return None,
    })
}

async fn answer(service: &Service, channel: u8, privilege: Privilege, request: &Request) -> Answer {
    let (needed, handler) = find(request, channel).ok_or(Code::INVALID_COMMAND)?;
    if privilege < needed {
        return Err(Code::INSUFFICIENT_PRIVILEGE);
    }
    // ipmitool begins every call with that one, and so would use up the faults that were meant for its real one.
    if channel != SYSTEM_CHANNEL && (request.netfn, request.command) != GET_DEVICE_ID {
        service.machine.faults.before_call().await.map_err(machine_refusal)?;
    }
    let call = Call { service, machine: &service.machine, channel, data: &request.data };
    match handler {
        Now(answer) => answer(call),
        Later(answer) => answer(call).await,
    }
}
