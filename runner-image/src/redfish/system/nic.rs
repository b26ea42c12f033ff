//! The machine's NICs.

use axum::extract::State;
use axum::routing::get;
use http::{HeaderMap, StatusCode, Uri};
use serde_json::json;

use crate::machine::{Nic, Status};
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{self, Resource, find, index_of};
use crate::redfish::service::{Routes, Service, Shared};

pub(crate) const NICS: &str = "/EthernetInterfaces";

pub(crate) fn routes(system: &str) -> Routes {
    let nics = format!("{system}{NICS}");
    Routes::new().route(&nics, get(list)).route(&format!("{nics}/{{id}}"), get(read).patch(change))
}

async fn list(State(service): Shared, uri: Uri) -> Resource {
    let ids = 1..=service.machine.hardware.nics.len();
    Resource::collection(uri.path(), "EthernetInterface", "Ethernet interfaces", ids)
}

async fn read(State(service): Shared, uri: Uri) -> Result<Resource, RedfishError> {
    let (index, nic) = find_nic(&service, &uri)?;
    Ok(render(&service, index, nic))
}

fn find_nic<'a>(service: &'a Service, uri: &Uri) -> Result<(usize, &'a Nic), RedfishError> {
    find(uri, |id| service.machine.hardware.nics.iter().enumerate().nth(index_of(id)?))
        .map(|(_, found)| found)
}

fn render(service: &Service, index: usize, nic: &Nic) -> Resource {
    let id = index + 1;
    let health = service.machine.health();
    let properties = json!({
        "Id": id.to_string(),
        "Name": "Ethernet interface",
        "Status": resource::status(health.nic(index)),
        "InterfaceEnabled": true,
        "LinkStatus": if health.has_link(index) { "LinkUp" } else { "LinkDown" },
        "MACAddress": nic.mac,
        "PermanentMACAddress": nic.mac,
        "DHCPv4": {"DHCPEnabled": true},
        "IPv4StaticAddresses": [],
    });
    Resource::new(&format!("{}{NICS}/{id}", service.system), "EthernetInterface", properties)
}

/// Provisioners try to give HTTP boot a static address here. They are told why they cannot.
async fn change(
    State(service): Shared,
    headers: HeaderMap,
    uri: Uri,
    body: Body,
) -> Result<StatusCode, RedfishError> {
    const WHY: &str = "as the firmware takes its address only from DHCP";
    let (index, nic) = find_nic(&service, &uri)?;
    let render = |service: &Service, _: &Status| render(service, index, nic);
    service
        .patch(&headers, body, render, |body, current, _| {
            body.take("IPv4StaticAddresses", |value| value.exactly(&json!([]), &format!("empty, {WHY}")))?;
            let Some(mut dhcp) = body.take("DHCPv4", Member::object)? else { return Ok(()) };
            dhcp.take("DHCPEnabled", |value| value.exactly(&json!(true), &format!("true, {WHY}")))?;
            dhcp.finish_over(&current["DHCPv4"])
        })
        .await
}
