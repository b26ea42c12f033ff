//! An event of the machine as a Redfish `Event`, under an id of DMTF's registry `ResourceEvent`.

use serde_json::{Value, json};

use crate::machine::{Component, Entry, Event, Operation, Part, Report, Sensor, Severity};
use crate::redfish::chassis::sensor_path;
use crate::redfish::paths::{self, FANS, MANAGER, SUPPLIES};
use crate::redfish::protocol::resource::{link, time};
use crate::redfish::protocol::schemas;
use crate::redfish::service::Service;
use crate::redfish::subscriptions::Subscription;

pub(super) const REGISTRY: &str = "ResourceEvent";

/// Those that an event can be of.
pub(super) const RESOURCE_TYPES: [&str; 8] =
    ["ComputerSystem", "Manager", "EthernetInterface", "Drive", "Volume", "Fan", "PowerSupply", "Sensor"];

/// Its type and its path.
fn origin(system: &str, event: &Event) -> (&'static str, String) {
    match *event {
        Event::HealthChanged { part, .. } => match part {
            Part::Nic(index) => ("EthernetInterface", format!("{system}/EthernetInterfaces/{}", index + 1)),
            Part::Drive(index) => ("Drive", paths::drive(system, index)),
            Part::Volume(id) => ("Volume", paths::volume(system, id)),
            Part::Fan(index) => ("Fan", format!("{FANS}/{}", index + 1)),
            Part::Supply(index) => ("PowerSupply", format!("{SUPPLIES}/{}", index + 1)),
            Part::Thermometer(spot) => ("Sensor", sensor_path(Sensor::Temperature(spot))),
        },
        Event::VolumeChanged(Operation::Create(ref volume) | Operation::Delete(ref volume)) => {
            ("Volume", paths::volume(system, volume.id))
        }
        Event::DriveErased(index) => ("Drive", paths::drive(system, index)),
        Event::BmcReset
        | Event::FirmwareFlashed { component: Component::Bmc, .. }
        | Event::FirmwareUpdated { component: Component::Bmc, .. }
        | Event::ClockSet(_)
        | Event::UserCreated { .. }
        | Event::UserChanged { .. }
        | Event::UserDeleted { .. } => ("Manager", MANAGER.into()),
        _ => ("ComputerSystem", system.into()),
    }
}

/// Its id, and the arguments that the registry gives that.
fn message(event: &Event, origin: &str) -> (String, Vec<String>) {
    let (name, arguments) = match event {
        Event::Reported(Report::Test { .. }) => ("TestMessage".into(), Vec::new()),
        Event::PoweredOn(_) => ("ResourcePoweredOn".into(), vec![origin.into()]),
        Event::PowerCut | Event::GuestPoweredOff | Event::Crashed { .. } => {
            ("ResourcePoweredOff".into(), vec![origin.into()])
        }
        Event::HealthChanged { health, .. } => {
            let word = if *health == Severity::Ok { "OK".into() } else { format!("{health:?}") };
            (format!("ResourceStatusChanged{word}"), vec![origin.into(), word])
        }
        _ => ("ResourceChanged".to_owned(), Vec::new()),
    };
    (format!("{REGISTRY}.1.3.{name}"), arguments)
}

/// A subscriber may name a message with the registry's version or without.
fn is_same_message(one: &str, other: &str) -> bool {
    one.split('.').next() == other.split('.').next() && one.rsplit('.').next() == other.rsplit('.').next()
}

/// `None` if the subscriber has not asked for it.
pub(super) fn render(service: &Service, subscription: &Subscription, entry: &Entry) -> Option<Value> {
    let Subscription { context, message_ids, resource_types, .. } = subscription;
    let (kind, path) = origin(&service.system, &entry.event);
    let (id, arguments) = message(&entry.event, &path);
    let mut record = json!({
        "MemberId": "0",
        "EventId": entry.id.to_string(),
        "EventType": "Alert",
        "EventTimestamp": time(entry.created),
        "MessageId": id,
        "MessageArgs": arguments,
        "Message": entry.event.to_string(),
        "MessageSeverity": entry.event.severity(),
        "Severity": entry.event.severity(),
        "OriginOfCondition": link(&path),
    });
    if let Event::Reported(Report::Test { details, .. }) = &entry.event {
        details.iter().for_each(|(name, value)| record[name] = value.clone());
    }
    let id = record["MessageId"].as_str().unwrap_or_default();
    let is_wanted = (message_ids.is_empty() || message_ids.iter().any(|wanted| is_same_message(wanted, id)))
        && (resource_types.is_empty() || resource_types.iter().any(|wanted| wanted == kind));
    is_wanted.then(|| {
        json!({
            "@odata.type": format!("#{}.Event", schemas::namespace("Event")),
            "Id": entry.id.to_string(),
            "Name": "Event",
            "Context": context,
            "Events": [record],
        })
    })
}
