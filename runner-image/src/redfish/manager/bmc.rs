//! The BMC's description of itself: its `Manager` and its network.

use axum::Extension;
use axum::extract::State;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use ipnet::IpNet;
use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use playpen_api::IpmiInfo;
use playpen_api::runner::REDFISH_PORT;
use serde_json::json;

use super::{log, media};
use crate::machine::{Clock, Hardware, Principal, Role};
use crate::redfish::paths::{CHASSIS, MANAGER, MANAGERS};
use crate::redfish::protocol::body::Body;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, healthy, link, status, time_in};
use crate::redfish::service::{Routes, Service, Shared};

const RESET: &str = "/redfish/v1/Managers/1/Actions/Manager.Reset";
const NICS: &str = "/redfish/v1/Managers/1/EthernetInterfaces";
const NIC: &str = "/redfish/v1/Managers/1/EthernetInterfaces/1";
const PROTOCOLS: &str = "/redfish/v1/Managers/1/NetworkProtocol";

pub(crate) const PRODUCT: &str = "Playpen BMC";

const RESETS: [&str; 2] = ["GracefulRestart", "ForceRestart"];

pub(crate) fn routes() -> Routes {
    Routes::new()
        .route(MANAGERS, get(async || Resource::collection(MANAGERS, "Manager", "Managers", [1])))
        .route(MANAGER, get(async |State(service): Shared| render(&service)).patch(change))
        .route(RESET, post(reset))
        .route(
            NICS,
            get(async || Resource::collection(NICS, "EthernetInterface", "Ethernet interfaces", [1])),
        )
        .route(NIC, get(read_nic))
        .route(PROTOCOLS, get(read_protocols))
}

fn render(service: &Service) -> Resource {
    let clock = &service.machine.clock;
    let now = time_in(clock.zone(), clock.now());
    let properties = json!({
        "Id": "1",
        "Name": PRODUCT,
        "ManagerType": "BMC",
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": PRODUCT,
        "FirmwareVersion": service.machine.controller.version().to_string(),
        "DateTime": now,
        "DateTimeLocalOffset": now[now.len() - "+00:00".len()..],
        "SerialConsole": {"ServiceEnabled": true, "MaxConcurrentSessions": 1, "ConnectTypesSupported": ["IPMI"]},
        "UUID": service.uuid.to_string(),
        "ServiceEntryPointUUID": service.uuid.to_string(),
        "PowerState": "On",
        "Status": status(service.machine.health().bmc()),
        "EthernetInterfaces": link(NICS),
        "NetworkProtocol": link(PROTOCOLS),
        "VirtualMedia": link(&format!("{MANAGER}{}", media::DRIVES)),
        "LogServices": link(&format!("{MANAGER}{}", log::SERVICES)),
        "Links": {
            "ManagerForServers": [link(&service.system)],
            "ManagerForChassis": [link(CHASSIS)],
            "ManagerInChassis": link(CHASSIS),
        },
        "Actions": {"#Manager.Reset": {"target": RESET, "ResetType@Redfish.AllowableValues": RESETS}},
    });
    Resource::new(MANAGER, "Manager", properties).at_revision(clock.revision())
}

/// Sets the clock. Without an offset of its own, it shows the time in the one that it was given in.
async fn change(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    headers: HeaderMap,
    mut body: Body,
) -> Result<StatusCode, RedfishError> {
    principal.must_have(Role::Administrator)?;
    let current = render(&service);
    current.check_if_match(&headers)?;
    let must = || "a time from 1970 to 2105 with its offset, such as 2030-01-31T12:00:00Z".into();
    let time = body.take("DateTime", |value| value.parse(|text| parse_time(text.trim()).ok_or_else(must)))?;
    let zone = body.take("DateTimeLocalOffset", |value| {
        value.parse(|text| {
            let time = parse_time(&format!("2000-01-01T00:00{}", text.trim()));
            time.map(|(_, zone)| zone).ok_or_else(|| "an offset such as +01:00".into())
        })
    })?;
    body.finish_patch(&current.json)?;
    service.machine.set_clock(time.map(|(time, _)| time), zone.or(time.map(|(_, zone)| zone)));
    Ok(StatusCode::NO_CONTENT)
}

fn parse_time(text: &str) -> Option<(Timestamp, Offset)> {
    let time = text.parse().ok().filter(|time| (Timestamp::UNIX_EPOCH..=Clock::LATEST).contains(time))?;
    let is_usual = |zone: &Offset| zone.seconds() % 60 == 0 && zone.seconds().abs() <= 14 * 3600;
    Some((time, Pieces::parse(text).ok()?.to_numeric_offset().filter(is_usual)?))
}

/// As with hardware, the machine goes on running, and the BMC forgets who had logged in.
async fn reset(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    body: Body,
) -> Result<StatusCode, RedfishError> {
    principal.must_have(Role::Administrator)?;
    let mut body = body.of_action("Manager.Reset");
    service.forgive(&mut body);
    body.take("ResetType", |value| value.one_of(&RESETS))?;
    body.finish()?;
    service.machine.controller.restart();
    Ok(StatusCode::NO_CONTENT)
}

async fn read_nic(State(service): Shared) -> Resource {
    let address = service.settings.wireguard_server_address;
    let holder = service.settings.wireguard_client_address;
    let mut properties = json!({
        "Id": "1",
        "Name": "Management interface",
        "Status": healthy(),
        "InterfaceEnabled": true,
        "LinkStatus": "LinkUp",
        "MACAddress": service.machine.hardware.bmc_mac(),
        "PermanentMACAddress": service.machine.hardware.bmc_mac(),
        "IPv4Addresses": [{
            "Address": address.addr(),
            "SubnetMask": address.netmask(),
            "Gateway": holder.addr(),
            "AddressOrigin": "Static",
        }],
        "NameServers": service.machine.uplink.name_servers,
    });
    match service.machine.hardware.bmc_place {
        Some((_, IpNet::V4(own))) => {
            let own = json!({"Address": own.addr(), "SubnetMask": own.netmask(), "AddressOrigin": "Static"});
            properties["IPv4Addresses"] = json!([own, properties["IPv4Addresses"][0]]);
        }
        Some((_, IpNet::V6(own))) => {
            let own =
                json!({"Address": own.addr(), "PrefixLength": own.prefix_len(), "AddressOrigin": "Static"});
            properties["IPv6Addresses"] = json!([own]);
        }
        None => {}
    }
    Resource::new(NIC, "EthernetInterface", properties)
}

async fn read_protocols() -> Resource {
    let off = json!({"ProtocolEnabled": false});
    let properties = json!({
        "Id": "NetworkProtocol",
        "Name": "Network protocols",
        "Status": healthy(),
        "HTTPS": {"ProtocolEnabled": true, "Port": REDFISH_PORT},
        "HTTP": off,
        "IPMI": {"ProtocolEnabled": true, "Port": IpmiInfo::PORT},
        "SSDP": off,
        "SSH": off,
    });
    Resource::new(PROTOCOLS, "ManagerNetworkProtocol", properties)
}
