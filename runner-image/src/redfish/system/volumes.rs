//! RAID volumes.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{StatusCode, Uri, header};
use playpen_api::runner::MAX_DISKS;
use serde_json::json;

use super::storage;
use crate::machine::{ApplyTime, Design, Level, Part, Power, StorageChange, StorageOutcome, Volume};
use crate::redfish::manager::tasks;
use crate::redfish::paths::{self, DRIVES, VOLUMES};
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, link, status};
use crate::redfish::protocol::schemas;
use crate::redfish::service::{Routes, Service, Shared};

const MAX_NAME_CHARACTERS: usize = 64;

/// What `RAIDType` has replaced, and some clients still send.
const VOLUME_TYPES: [(&str, Level); 4] = [
    ("NonRedundant", Level::Raid0),
    ("Mirrored", Level::Raid1),
    ("StripedWithParity", Level::Raid5),
    ("SpannedMirrors", Level::Raid10),
];

pub(crate) fn routes(system: &str) -> Routes {
    let read =
        async |State(service): Shared, uri: Uri| volume(&service, &uri).map(|it| render(&service, &it));
    Routes::new()
        .route(&format!("{system}{VOLUMES}"), get(list).post(create))
        .route(&format!("{system}{VOLUMES}/Members"), post(create))
        .route(&format!("{system}{VOLUMES}/{{id}}"), get(read).delete(delete))
}

fn with_id(service: &Service, id: u64) -> Option<Volume> {
    service.machine.status().raid.volumes.into_iter().find(|volume| volume.id == id)
}

fn volume(service: &Service, uri: &Uri) -> Result<Volume, RedfishError> {
    find(uri, |id| with_id(service, id)).map(|(_, volume)| volume)
}

/// Ironic takes `Immediate` wherever it is offered, so it is offered only while it can be done.
async fn list(State(service): Shared, uri: Uri) -> Resource {
    let status = service.machine.status();
    let mut volumes =
        Resource::collection(uri.path(), "Volume", "Volumes", status.raid.volumes.iter().map(|it| it.id));
    volumes.json["@Redfish.OperationApplyTimeSupport"] = json!({
        "@odata.type": format!("#{}.OperationApplyTimeSupport", schemas::namespace("Settings")),
        "SupportedValues": ApplyTime::ALL[usize::from(status.power == Power::On)..],
    });
    volumes
}

fn render(service: &Service, Volume { id, name, level, members, disk }: &Volume) -> Resource {
    let properties = json!({
        "Id": id.to_string(),
        "Name": name,
        "DisplayName": name,
        "Status": status(service.machine.health().of(Part::Volume(*id))),
        "RAIDType": level,
        "CapacityBytes": disk.size_bytes,
        "BlockSizeBytes": disk.sector_size,
        "Identifiers": Vec::from_iter(disk.wwn.map(|wwn| storage::identifier(wwn, disk.bus))),
        "Links": {"Drives": Vec::from_iter(members.iter().map(|member| link(&paths::drive(&service.system, *member))))},
    });
    Resource::new(&paths::volume(&service.system, *id), "Volume", properties)
}

fn take_apply_time(body: &mut Body) -> Result<Option<ApplyTime>, RedfishError> {
    body.take("@Redfish.OperationApplyTime", |value| value.one_of(&ApplyTime::ALL))
}

fn parse_name(text: &str) -> Result<String, String> {
    let is_fit =
        (1..=MAX_NAME_CHARACTERS).contains(&text.chars().count()) && !text.contains(char::is_control);
    is_fit.then(|| text.into()).ok_or_else(|| format!("one line of 1 to {MAX_NAME_CHARACTERS} characters"))
}

fn take_level(body: &mut Body) -> Result<Level, RedfishError> {
    let kind = body.take("VolumeType", |value| value.one_of(&VOLUME_TYPES.map(|(name, _)| name)))?;
    let implied = VOLUME_TYPES.into_iter().find(|(name, _)| Some(*name) == kind).map(|(_, level)| level);
    match (body.take("RAIDType", |value| value.one_of(&Level::ALL))?, implied) {
        (Some(Level::Raid6), Some(Level::Raid5)) => Ok(Level::Raid6),
        (Some(level), Some(implied)) if level != implied => Err(RedfishError::Invalid {
            field: body.field("VolumeType"),
            must: "that of RAIDType, or left out".into(),
        }),
        (level, implied) => level.or(implied).ok_or_else(|| RedfishError::Missing(body.field("RAIDType"))),
    }
}

/// Some clients put them beside `Links`, and not in it.
fn take_drives(service: &Service, body: &mut Body) -> Result<Option<Vec<usize>>, RedfishError> {
    let find = |path: &str| {
        let found = (0..service.machine.hardware.disks.len())
            .find(|index| paths::drive(&service.system, *index) == path);
        found.ok_or_else(|| format!("links to members of {}{DRIVES}", service.system))
    };
    let read = |value: Member| value.list(MAX_DISKS, |value| value.link(find));
    let Some(mut links) = body.take("Links", Member::object)? else { return body.take("Drives", read) };
    let drives = links.take("Drives", read)?;
    links.finish().map(|()| drives)
}

async fn create(State(service): Shared, mut body: Body) -> Result<Response, RedfishError> {
    let name = body.take("Name", |value| value.parse(parse_name))?;
    let design = Design {
        name: body.take("DisplayName", |value| value.parse(parse_name))?.or(name),
        level: take_level(&mut body)?,
        members: take_drives(&service, &mut body)?,
        bytes: body
            .take("CapacityBytes", |value| value.or_null(|value| value.integer(1..=u64::MAX)))?
            .flatten(),
    };
    let time = take_apply_time(&mut body)?;
    body.finish()?;
    carry_out(&service, StorageChange::Create(design, time)).await
}

async fn delete(State(service): Shared, uri: Uri, mut body: Body) -> Result<Response, RedfishError> {
    let id = volume(&service, &uri)?.id;
    let time = take_apply_time(&mut body)?;
    body.finish()?;
    carry_out(&service, StorageChange::Delete(id, time)).await
}

async fn carry_out(service: &Service, change: StorageChange) -> Result<Response, RedfishError> {
    match service.machine.change_storage(change).await? {
        StorageOutcome::Created(id) => {
            let path = paths::volume(&service.system, id);
            let volume = with_id(service, id).ok_or_else(|| RedfishError::NotFound(path.clone()))?;
            Ok((StatusCode::CREATED, [(header::LOCATION, path)], render(service, &volume)).into_response())
        }
        StorageOutcome::Done => Ok(StatusCode::NO_CONTENT.into_response()),
        StorageOutcome::AwaitsReset(task) => tasks::progress(service, task),
    }
}
