//! The BMC's description of itself: its `Manager` and its network.

use axum::Extension;
use axum::extract::State;
use axum::routing::{get, post};
use http::StatusCode;
use playpen_api::runner::REDFISH_PORT;
use serde_json::json;

use super::body::Body;
use super::error::Refusal;
use super::inventory::CHASSIS;
use super::login::Caller;
use super::resource::{Resource, healthy, link, status};
use super::users::Role;
use super::{Routes, Shared, health, log, media};
use crate::event_log::Severity;
use crate::vm::Hardware;

pub(super) const MANAGERS: &str = "/redfish/v1/Managers";
pub(super) const MANAGER: &str = "/redfish/v1/Managers/1";
const RESET: &str = "/redfish/v1/Managers/1/Actions/Manager.Reset";
const NICS: &str = "/redfish/v1/Managers/1/EthernetInterfaces";
const NIC: &str = "/redfish/v1/Managers/1/EthernetInterfaces/1";
const PROTOCOLS: &str = "/redfish/v1/Managers/1/NetworkProtocol";

pub(super) const PRODUCT: &str = "Playpen BMC";

const RESETS: [&str; 2] = ["GracefulRestart", "ForceRestart"];

pub(super) fn routes() -> Routes {
    Routes::new()
        .route(MANAGERS, get(async || Resource::collection(MANAGERS, "Manager", "Managers", [1])))
        .route(MANAGER, get(read))
        .route(RESET, post(reset))
        .route(
            NICS,
            get(async || Resource::collection(NICS, "EthernetInterface", "Ethernet interfaces", [1])),
        )
        .route(NIC, get(read_nic))
        .route(PROTOCOLS, get(read_protocols))
}

async fn read(State(bmc): Shared) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": PRODUCT,
        "ManagerType": "BMC",
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": PRODUCT,
        "FirmwareVersion": Hardware::FIRMWARE_VERSION,
        "UUID": bmc.uuid.to_string(),
        "ServiceEntryPointUUID": bmc.uuid.to_string(),
        "PowerState": "On",
        "Status": status(health::manager(&bmc)),
        "EthernetInterfaces": link(NICS),
        "NetworkProtocol": link(PROTOCOLS),
        "VirtualMedia": link(&format!("{MANAGER}{}", media::DRIVES)),
        "LogServices": link(&format!("{MANAGER}{}", log::SERVICES)),
        "Links": {
            "ManagerForServers": [link(&bmc.system)],
            "ManagerForChassis": [link(CHASSIS)],
            "ManagerInChassis": link(CHASSIS),
        },
        "Actions": {"#Manager.Reset": {"target": RESET, "ResetType@Redfish.AllowableValues": RESETS}},
    });
    Resource::new(MANAGER, "Manager", properties)
}

/// As with hardware, the machine goes on running, and the BMC forgets who had logged in.
async fn reset(
    State(bmc): Shared,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<StatusCode, Refusal> {
    caller.must_have(Role::Administrator)?;
    let mut body = body.of_action("Manager.Reset");
    body.take("ResetType", |value| value.one_of(&RESETS))?;
    body.finish()?;
    bmc.sessions.lock().close_where(|_| true);
    bmc.vm.log.add(Severity::Ok, "The BMC was reset.".into());
    Ok(StatusCode::NO_CONTENT)
}

async fn read_nic(State(bmc): Shared) -> Resource {
    let (address, holder) = (bmc.settings.wireguard_server_address, bmc.settings.wireguard_client_address);
    let properties = json!({
        "Id": "1",
        "Name": "Management interface",
        "Status": healthy(),
        "InterfaceEnabled": true,
        "LinkStatus": "LinkUp",
        "MACAddress": bmc.vm.hardware.bmc_mac(),
        "PermanentMACAddress": bmc.vm.hardware.bmc_mac(),
        "IPv4Addresses": [{
            "Address": address.addr(),
            "SubnetMask": address.netmask(),
            "Gateway": holder.addr(),
            "AddressOrigin": "Static",
        }],
        "NameServers": bmc.drive.uplink.name_servers,
    });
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
        "IPMI": off,
        "SSDP": off,
        "SSH": off,
    });
    Resource::new(PROTOCOLS, "ManagerNetworkProtocol", properties)
}
