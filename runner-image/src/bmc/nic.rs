//! The machine's one NIC.

use axum::extract::State;
use axum::routing::get;
use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::body::{Body, Member};
use super::error::Refusal;
use super::resource::{self, Resource};
use super::{Bmc, Routes, Shared, health};
use crate::vm::Status;

pub(super) const NICS: &str = "/EthernetInterfaces";

pub(super) fn routes(system: &str) -> Routes {
    let nics = format!("{system}{NICS}");
    Routes::new()
        .route(
            &format!("{nics}/1"),
            get(async |State(bmc): Shared| render(&bmc, &bmc.vm.status())).patch(change),
        )
        .merge(super::single(nics, "EthernetInterface", "Ethernet interfaces"))
}

fn render(bmc: &Bmc, status: &Status) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": "Ethernet interface",
        "Status": resource::status(health::nic(bmc, status)),
        "InterfaceEnabled": true,
        "LinkStatus": if status.devices.cable_pulled { "LinkDown" } else { "LinkUp" },
        "MACAddress": bmc.vm.hardware.mac,
        "PermanentMACAddress": bmc.vm.hardware.mac,
        "DHCPv4": {"DHCPEnabled": true},
        "IPv4StaticAddresses": [],
    });
    Resource::new(&format!("{}{NICS}/1", bmc.system), "EthernetInterface", properties)
}

/// Provisioners try to give HTTP boot a static address here. They are told why they cannot.
async fn change(State(bmc): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, Refusal> {
    const WHY: &str = "as the firmware takes its address only from DHCP";
    bmc.patch(&headers, body, render, |body, current, _| {
        body.take("IPv4StaticAddresses", |value| value.exactly(&json!([]), &format!("empty, {WHY}")))?;
        let Some(mut dhcp) = body.take("DHCPv4", Member::object)? else { return Ok(()) };
        dhcp.take("DHCPEnabled", |value| value.exactly(&json!(true), &format!("true, {WHY}")))?;
        dhcp.finish_over(&current["DHCPv4"])
    })
    .await
}
