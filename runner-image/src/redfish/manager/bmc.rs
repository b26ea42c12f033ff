//! The BMC's description of itself: its `Manager` and its network.

use axum::Extension;
use axum::extract::State;
use axum::routing::{get, post};
use http::StatusCode;
use ipnet::IpNet;
use playpen_api::runner::REDFISH_PORT;
use serde_json::json;

use super::{log, media};
use crate::machine::{Hardware, Principal, Role, Slot};
use crate::redfish::paths::{CHASSIS, MANAGER, MANAGERS};
use crate::redfish::protocol::body::Body;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, healthy, link, status};
use crate::redfish::service::{Routes, Shared};

const RESET: &str = "/redfish/v1/Managers/1/Actions/Manager.Reset";
const NICS: &str = "/redfish/v1/Managers/1/EthernetInterfaces";
const NIC: &str = "/redfish/v1/Managers/1/EthernetInterfaces/1";
const PROTOCOLS: &str = "/redfish/v1/Managers/1/NetworkProtocol";

pub(crate) const PRODUCT: &str = "Playpen BMC";

const RESETS: [&str; 2] = ["GracefulRestart", "ForceRestart"];

pub(crate) fn routes() -> Routes {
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

async fn read(State(service): Shared) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": PRODUCT,
        "ManagerType": "BMC",
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": PRODUCT,
        "FirmwareVersion": Hardware::FIRMWARE_VERSION,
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
    Resource::new(MANAGER, "Manager", properties)
}

/// As with hardware, the machine goes on running, and the BMC forgets who had logged in.
async fn reset(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    body: Body,
) -> Result<StatusCode, RedfishError> {
    principal.must_have(Role::Administrator)?;
    let mut body = body.of_action("Manager.Reset");
    body.take("ResetType", |value| value.one_of(&RESETS))?;
    body.finish()?;
    service.sessions.lock().close_where(|_| true);
    service.machine.reset_bmc();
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
        "NameServers": service.machine.drive(Slot::Cd).uplink.name_servers,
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
        "IPMI": off,
        "SSDP": off,
        "SSH": off,
    });
    Resource::new(PROTOCOLS, "ManagerNetworkProtocol", properties)
}
