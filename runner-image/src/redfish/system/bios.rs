//! The firmware's settings: those in force, those for the next boot, and the registry that describes them.

use std::net::Ipv4Addr;

use axum::extract::State;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use playpen_api::lab::bios::{self, Kind, MAX_TEXT_BYTES, Value};
use serde_json::json;

use crate::machine::{Bios, BootOrder, Hardware, Setup, Status};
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
        "Attributes": service.machine.status().bios.attributes(),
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
        "Attributes": status.setup.bios.attributes(),
    });
    Resource::new(&format!("{}{SETTINGS}", service.system), "Bios", properties)
}

async fn change(State(service): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, RedfishError> {
    let hardware = &service.machine.hardware;
    service
        .patch(&headers, body, render_settings, |body, _, Setup { bios, boot_order, .. }| {
            if let Some(mut apply) = body.take("@Redfish.SettingsApplyTime", Member::object)? {
                apply.take("ApplyTime", |value| value.one_of(&APPLY_TIMES))?;
                apply.finish()?;
            }
            let Some(mut asked) = body.take("Attributes", Member::object)? else { return Ok(()) };
            for (name, current) in bios.attributes() {
                let read = |value| read_attribute(&name, &current, value, hardware, boot_order);
                asked.take(&name, read)?.inspect(|value| bios.set(&name, value));
            }
            asked.finish()
        })
        .await
}

/// Those of an attribute's words that this machine can honour.
fn choices(name: &str, words: &[&'static str], hardware: &Hardware, order: &BootOrder) -> Vec<&'static str> {
    let is_possible = |word: &&str| match name {
        "BootMode" => hardware.boot_modes().iter().any(|mode| json!(mode) == *word),
        "FirstBootDevice" => order.devices().any(|device| json!(device) == *word),
        _ => true,
    };
    words.iter().copied().filter(is_possible).collect()
}

/// Reads an IPv4 address, for which the empty text is none.
pub(super) fn address(text: &str) -> Result<Ipv4Addr, String> {
    let address = if text.is_empty() { Ok(Ipv4Addr::UNSPECIFIED) } else { text.parse() };
    address.map_err(|_| "an IPv4 address such as 192.168.200.10".into())
}

pub(super) fn mask(text: &str) -> Result<Ipv4Addr, String> {
    bios::parse_mask(text).ok_or_else(|| "a subnet mask such as 255.255.255.0".into())
}

fn read_attribute(
    name: &str,
    current: &Value,
    asked: Member,
    hardware: &Hardware,
    order: &BootOrder,
) -> Result<Value, RedfishError> {
    let line = |text: &str| {
        bios::is_text(text)
            .then(|| text.into())
            .ok_or_else(|| format!("one line of at most {MAX_TEXT_BYTES} bytes"))
    };
    Ok(match (Bios::describe(name).map(|(kind, _)| kind), current) {
        (Some(Kind::Choice(words)), _) => {
            Value::Text(asked.one_of(&choices(name, words, hardware, order))?.into())
        }
        (Some(Kind::Cores), _) => Value::Integer(asked.integer(1..=hardware.cores)?.into()),
        (Some(Kind::Address), _) => Value::Text(asked.parse(address)?.to_string()),
        (Some(Kind::Mask), _) => Value::Text(asked.parse(mask)?.to_string()),
        (None, Value::Boolean(_)) => Value::Boolean(asked.or_its_text("true or false")?),
        (None, Value::Integer(_)) => Value::Integer(asked.or_its_text("a whole number")?),
        (None, Value::Text(_)) => Value::Text(asked.parse(line)?),
    })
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
    let order = service.machine.status().setup.boot_order;
    let describe = |(name, default): (String, Value)| {
        let (kind, help) = Bios::describe(&name).unzip();
        let mut attribute = match (kind, &default) {
            (Some(Kind::Choice(words)), _) => {
                let values = choices(&name, words, hardware, &order)
                    .into_iter()
                    .map(|word| json!({"ValueName": word}));
                json!({"Type": "Enumeration", "Value": Vec::from_iter(values)})
            }
            (Some(Kind::Cores), _) => {
                json!({"Type": "Integer", "LowerBound": 1, "UpperBound": hardware.cores})
            }
            (_, Value::Boolean(_)) => json!({"Type": "Boolean"}),
            (_, Value::Integer(_)) => json!({"Type": "Integer"}),
            (_, Value::Text(_)) => json!({"Type": "String", "MinLength": 0, "MaxLength": MAX_TEXT_BYTES}),
        };
        attribute["AttributeName"] = name.into();
        attribute["HelpText"] = help.unwrap_or("The lab's own. It is stored, and has no effect.").into();
        attribute["ReadOnly"] = false.into();
        attribute["ResetRequired"] = true.into();
        attribute["DefaultValue"] = json!(default);
        attribute
    };
    let attributes = Vec::from_iter(service.machine.default_bios.attributes().into_iter().map(describe));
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
