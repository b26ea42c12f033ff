//! The machine's NICs.

use std::net::Ipv4Addr;

use axum::extract::State;
use axum::routing::get;
use http::{HeaderMap, StatusCode, Uri};
use playpen_api::lab::NicInfo;
use serde_json::json;

use super::bios::{address, mask};
use crate::machine::{Addressing, Hardware, Part, Status, Switch};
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
    Ok(render(&service, &service.machine.status(), index, nic))
}

fn find_nic<'a>(service: &'a Service, uri: &Uri) -> Result<(usize, &'a NicInfo), RedfishError> {
    find(uri, |id| service.machine.hardware.nics.iter().enumerate().nth(index_of(id)?))
        .map(|(_, found)| found)
}

fn render(service: &Service, status: &Status, index: usize, nic: &NicInfo) -> Resource {
    let id = index + 1;
    let health = service.machine.health();
    let addressing = status.setup.bios.addressing[index];
    let set = |address: Ipv4Addr| (!address.is_unspecified()).then_some(address);
    let fixed = set(addressing.address)
        .map(|address| json!({"Address": address, "SubnetMask": addressing.mask, "Gateway": set(addressing.gateway)}));
    let properties = json!({
        "Id": id.to_string(),
        "Name": "Ethernet interface",
        "Status": resource::status(health.of(Part::Nic(index))),
        "InterfaceEnabled": true,
        "LinkStatus": if health.has_link(index) { "LinkUp" } else { "LinkDown" },
        "MACAddress": nic.mac,
        "PermanentMACAddress": nic.mac,
        "SpeedMbps": Hardware::speed_mbps(nic.model),
        "FullDuplex": true,
        "DHCPv4": {"DHCPEnabled": !addressing.is_static()},
        "IPv4StaticAddresses": Vec::from_iter(fixed),
        "StaticNameServers": Vec::from_iter(addressing.name_servers.into_iter().filter_map(set)),
    });
    Resource::new(&format!("{}{NICS}/{id}", service.system), "EthernetInterface", properties)
}

/// Gives HTTP boot a static address, from the next boot. The first NIC's is in the BIOS's attributes too.
async fn change(
    State(service): Shared,
    headers: HeaderMap,
    uri: Uri,
    body: Body,
) -> Result<StatusCode, RedfishError> {
    let (index, nic) = find_nic(&service, &uri)?;
    let render = |service: &Service, status: &Status| render(service, status, index, nic);
    service
        .patch(&headers, body, render, |body, current, setup| {
            let addressing = &mut setup.bios.addressing[index];
            let read = |item: Member| item.or_null(|item| read_static(item.object()?, *addressing));
            if let Some(items) = body.take("IPv4StaticAddresses", |value| value.list(1, read))? {
                let name_servers = addressing.name_servers;
                *addressing = items
                    .into_iter()
                    .flatten()
                    .next()
                    .unwrap_or(Addressing { name_servers, ..Addressing::FACTORY });
            }
            if let Some(servers) =
                body.take("StaticNameServers", |value| value.list(2, |item| item.parse(address)))?
            {
                addressing.name_servers =
                    [0, 1].map(|index| servers.get(index).copied().unwrap_or(Ipv4Addr::UNSPECIFIED));
            }
            let Some(mut dhcp) = body.take("DHCPv4", Member::object)? else { return Ok(()) };
            let switch = |is_on| if is_on { Switch::Enabled } else { Switch::Disabled };
            dhcp.set("DHCPEnabled", &mut addressing.dhcp, |value| value.boolean().map(switch))?;
            dhcp.finish_over(&current["DHCPv4"])
        })
        .await
}

/// An address turns DHCP off, unless the same request says otherwise.
fn read_static(mut item: Body, mut addressing: Addressing) -> Result<Addressing, RedfishError> {
    item.set("Address", &mut addressing.address, |value| value.parse(address))?;
    item.set("SubnetMask", &mut addressing.mask, |value| value.parse(mask))?;
    let or_none =
        |value: Member| Ok(value.or_none(|value| value.parse(address))?.unwrap_or(Ipv4Addr::UNSPECIFIED));
    item.set("Gateway", &mut addressing.gateway, or_none)?;
    addressing.dhcp = if addressing.address.is_unspecified() { Switch::Enabled } else { Switch::Disabled };
    item.finish_over(&json!({"AddressOrigin": "Static"})).map(|()| addressing)
}
