//! The firmware's settings: those in force, those for the next boot, and the registry that describes them.

use axum::extract::State;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::machine::{Bios, BootDevice, Hardware, IpVersion, Setup, Status, Switch};
use crate::redfish::paths::REGISTRIES;
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, link};
use crate::redfish::protocol::schemas;
use crate::redfish::service::{Routes, Service, Shared};

// Below the System's path.
pub(crate) const BIOS: &str = "/Bios";
const SETTINGS: &str = "/Bios/Settings";
const RESET: &str = "/Bios/Actions/Bios.ResetBios";

const REGISTRY_ID: &str = "BiosAttributeRegistry.1.0.0";
const REGISTRY_FILE: &str = "/redfish/v1/Registries/BiosAttributeRegistry.1.0.0";
const REGISTRY: &str = "/redfish/v1/Registries/BiosAttributeRegistry.1.0.0/en";

const APPLY_TIMES: [&str; 1] = ["OnReset"];
const IP_VERSIONS: [IpVersion; 2] = [IpVersion::IPv4, IpVersion::IPv6];
const SWITCH: [Switch; 2] = [Switch::Enabled, Switch::Disabled];

pub(crate) fn routes(system: &str) -> Routes {
    let read_settings = async |State(service): Shared| render_settings(&service, &service.machine.status());
    let list = async || Resource::collection(REGISTRIES, "MessageRegistryFile", "Registries", [REGISTRY_ID]);
    Routes::new()
        .route(&format!("{system}{BIOS}"), get(read))
        .route(&format!("{system}{SETTINGS}"), get(read_settings).patch(change))
        .route(&format!("{system}{RESET}"), post(reset))
        .route(REGISTRIES, get(list))
        .route(REGISTRY_FILE, get(read_registry_file))
        .route(REGISTRY, get(read_registry))
}

async fn read(State(service): Shared) -> Resource {
    let system = &service.system;
    let properties = json!({
        "Id": "Bios",
        "Name": "BIOS settings in force",
        "AttributeRegistry": REGISTRY_ID,
        "Attributes": service.machine.status().bios,
        "@Redfish.Settings": {
            "@odata.type": format!("#{}.Settings", schemas::namespace("Settings")),
            "SettingsObject": link(&format!("{system}{SETTINGS}")),
            "SupportedApplyTimes": APPLY_TIMES,
            "Messages": [],
        },
        "Actions": {"#Bios.ResetBios": {"target": format!("{system}{RESET}")}},
    });
    Resource::new(&format!("{system}{BIOS}"), "Bios", properties)
}

fn render_settings(service: &Service, status: &Status) -> Resource {
    let properties = json!({
        "Id": "Settings",
        "Name": "BIOS settings for the next boot",
        "AttributeRegistry": REGISTRY_ID,
        "Attributes": status.setup.bios,
    });
    Resource::new(&format!("{}{SETTINGS}", service.system), "Bios", properties)
}

async fn change(State(service): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, RedfishError> {
    let hardware = &service.machine.hardware;
    service
        .patch(&headers, body, render_settings, |body, _, Setup { bios, .. }| {
            if let Some(mut apply) = body.take("@Redfish.SettingsApplyTime", Member::object)? {
                apply.take("ApplyTime", |value| value.one_of(&APPLY_TIMES))?;
                apply.finish()?;
            }
            let Some(mut asked) = body.take("Attributes", Member::object)? else { return Ok(()) };
            asked.set("BootMode", &mut bios.boot_mode, |value| value.one_of(hardware.boot_modes()))?;
            asked.set("FirstBootDevice", &mut bios.first_boot_device, |value| {
                value.one_of(&BootDevice::ALL)
            })?;
            asked.set("NetworkBootProtocol", &mut bios.network_boot_protocol, |value| {
                value.one_of(&IP_VERSIONS)
            })?;
            asked.set("TpmState", &mut bios.tpm_state, |value| value.one_of(&SWITCH))?;
            asked.set("ActiveCores", &mut bios.active_cores, |value| value.integer(1..=hardware.cores))?;
            asked.finish()
        })
        .await
}

async fn reset(State(service): Shared, body: Body) -> Result<StatusCode, RedfishError> {
    body.of_action("Bios.ResetBios").finish()?;
    service.machine.reset_bios().await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn read_registry_file() -> Resource {
    let properties = json!({
        "Id": REGISTRY_ID,
        "Name": "BIOS attribute registry",
        "Registry": REGISTRY_ID,
        "Languages": ["en"],
        "Location": [{"Language": "en", "Uri": REGISTRY}],
    });
    Resource::new(REGISTRY_FILE, "MessageRegistryFile", properties)
}

async fn read_registry(State(service): Shared) -> Resource {
    let hardware = &service.machine.hardware;
    let factory = json!(Bios::factory(hardware.cores));
    let choice = |values: Value| {
        let values = values.as_array().into_iter().flatten().map(|value| json!({"ValueName": value}));
        json!({"Type": "Enumeration", "Value": Vec::from_iter(values)})
    };
    let attributes = [
        ("BootMode", "The kind of firmware.", choice(json!(hardware.boot_modes()))),
        ("FirstBootDevice", "What is tried first when there is no override.", choice(json!(BootDevice::ALL))),
        ("NetworkBootProtocol", "What PXE and HTTP boot use.", choice(json!(IP_VERSIONS))),
        (
            "TpmState",
            "Whether the guest sees the TPM, which keeps its state either way.",
            choice(json!(SWITCH)),
        ),
        (
            "ActiveCores",
            "How many cores the guest sees.",
            json!({"Type": "Integer", "LowerBound": 1, "UpperBound": hardware.cores}),
        ),
    ]
    .map(|(name, help, mut attribute)| {
        attribute["AttributeName"] = name.into();
        attribute["HelpText"] = help.into();
        attribute["ReadOnly"] = false.into();
        attribute["ResetRequired"] = true.into();
        attribute["DefaultValue"] = factory[name].clone();
        attribute
    });
    let properties = json!({
        "Id": REGISTRY_ID,
        "Name": "BIOS attribute registry",
        "Language": "en",
        "OwningEntity": Hardware::MANUFACTURER,
        "RegistryVersion": "1.0.0",
        "RegistryEntries": {"Attributes": attributes},
    });
    Resource::new(REGISTRY, "AttributeRegistry", properties)
}
