//! The `UpdateService`: the versions of the firmware, and the two ways to give it an image.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Extension;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::{get, post};
use futures::{StreamExt, TryStreamExt};
use http::{Uri, header};
use multer::{Constraints, Multipart, SizeLimit};
use serde_json::json;

use super::media::take_login;
use super::tasks;
use crate::machine::outbound::{DownloadError, Protocol, Source};
use crate::machine::{ApplyTime, Component, Hardware, Image, MAX_IMAGE, Principal, Role, UpdateOptions};
use crate::redfish::paths::{MANAGER, UPDATE_SERVICE};
use crate::redfish::protocol::body::Body;
use crate::redfish::protocol::error::{MAX_BODY_BYTES, RedfishError};
use crate::redfish::protocol::resource::{Resource, healthy, link};
use crate::redfish::service::{Routes, Service, Shared};

const INVENTORY: &str = "/redfish/v1/UpdateService/FirmwareInventory";
const PULL: &str = "/redfish/v1/UpdateService/Actions/UpdateService.SimpleUpdate";
const PUSH: &str = "/redfish/v1/UpdateService/Upload";

/// Bounds what the parser of a push may take in while it looks for a boundary.
const MAX_UNPARSED_BYTES: usize = 4 << 20;

pub(crate) fn routes() -> Routes {
    let list = async || Resource::collection(INVENTORY, "SoftwareInventory", "Firmware", Component::ALL);
    let routes = Routes::new()
        .route(UPDATE_SERVICE, get(read_service))
        .route(INVENTORY, get(list))
        .route(PULL, post(pull))
        .route(PUSH, post(push));
    Component::ALL.into_iter().fold(routes, |routes, component| {
        let read = async move |State(service): Shared, uri: Uri| render(&service, component, uri.path());
        routes.route(&format!("{INVENTORY}/{component}"), get(read))
    })
}

async fn read_service() -> Resource {
    let properties = json!({
        "Id": "UpdateService",
        "Name": "Update service",
        "Status": healthy(),
        "ServiceEnabled": true,
        "FirmwareInventory": link(INVENTORY),
        "MultipartHttpPushUri": PUSH,
        "MaxImageSizeBytes": MAX_IMAGE.0,
        "Actions": {
            "#UpdateService.SimpleUpdate": {"target": PULL, "TransferProtocol@Redfish.AllowableValues": Protocol::ALL},
        },
    });
    Resource::new(UPDATE_SERVICE, "UpdateService", properties)
}

/// The path of what runs a firmware.
fn owner(service: &Service, component: Component) -> &str {
    if component == Component::Bios { &service.system } else { MANAGER }
}

fn render(service: &Service, component: Component, path: &str) -> Resource {
    let version = match component {
        Component::Bios => service.machine.status().bios_version,
        Component::Bmc => service.machine.controller.version(),
    };
    let properties = json!({
        "Id": component.to_string(),
        "Name": format!("{component} firmware"),
        "Status": healthy(),
        "Manufacturer": Hardware::MANUFACTURER,
        "Version": version.to_string(),
        "Updateable": true,
        "RelatedItem": [link(owner(service, component))],
    });
    Resource::new(path, "SoftwareInventory", properties)
}

/// Takes the parameters that both ways have, and refuses any others.
fn take_options(service: &Service, mut body: Body) -> Result<UpdateOptions, RedfishError> {
    let find = |path: &str| {
        let is_named = |component: &Component| {
            let owner = owner(service, *component);
            path == format!("{INVENTORY}/{component}") || path.trim_end_matches("/Bios") == owner
        };
        Component::ALL
            .into_iter()
            .find(is_named)
            .ok_or_else(|| format!("the System, the Manager or a member of {INVENTORY}"))
    };
    let targets = body.take("Targets", |value| value.list(1, |value| value.link(find)))?;
    let time = body.take("@Redfish.OperationApplyTime", |value| value.one_of(&ApplyTime::ALL))?;
    // No version is ever refused, and there is no vendor's own setting.
    body.take("ForceUpdate", |value| value.boolean())?;
    body.take("Oem", |value| value.object()?.finish())?;
    body.finish()?;
    Ok(UpdateOptions { target: targets.unwrap_or_default().pop(), time })
}

async fn pull(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    body: Body,
) -> Result<Response, RedfishError> {
    principal.must_have(Role::Administrator)?;
    let mut body = body.of_action("UpdateService.SimpleUpdate");
    let login = take_login(&mut body, "Username")?;
    let protocol = body.take("TransferProtocol", |value| value.one_of(&Protocol::ALL))?;
    // It is for a URI without a scheme. sushy says HTTP whatever the scheme is.
    let parse = |text: &str| Source::parse(text, protocol.filter(|_| !text.contains("://")), login);
    let source = body.require("ImageURI", |value| value.parse(parse))?;
    let options = take_options(&service, body)?;
    let updates = &service.machine.updates;
    tasks::progress(&service, updates.pull(updates.take_turn()?, source, options)?)
}

async fn push(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    request: Request,
) -> Result<Response, RedfishError> {
    principal.must_have(Role::Administrator)?;
    let malformed = |error: multer::Error| RedfishError::NotAnUpdate(playpen_https::with_causes(&error));
    let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let boundary = multer::parse_boundary(kind.unwrap_or_default()).map_err(malformed)?;
    let room = MAX_BODY_BYTES as u64;
    let limits = SizeLimit::new().whole_stream(MAX_IMAGE.0 + 2 * room).for_field("UpdateParameters", room);
    let constraints =
        Constraints::new().allowed_fields(vec!["UpdateParameters", "UpdateFile"]).size_limit(limits);
    let turn = service.machine.updates.take_turn()?;
    let unparsed = AtomicUsize::new(0);
    let body = request.into_body().into_data_stream().map(|piece| {
        let piece = piece.map_err(std::io::Error::other)?;
        let is_within = unparsed.fetch_add(piece.len(), Relaxed) < MAX_UNPARSED_BYTES;
        is_within.then_some(piece).ok_or_else(|| std::io::Error::other("its parts lack their boundary"))
    });
    let mut parts = Multipart::with_constraints(body, boundary, constraints);

    let mut options = UpdateOptions::default();
    let mut image = None;
    while let Some(part) = parts.next_field().await.map_err(malformed)? {
        if part.name() == Some("UpdateParameters") {
            options = take_options(&service, Body::parse(&part.bytes().await.map_err(malformed)?)?)?;
        } else if image.is_some() {
            return Err(RedfishError::NotAnUpdate("it has two parts named UpdateFile".into()));
        } else {
            let name = part.file_name().unwrap_or_default().to_owned();
            let part = part.inspect(|_| unparsed.store(0, Relaxed));
            let read =
                Image::read(name, part.map_err(|error| DownloadError::Unusable(error.to_string()))).await;
            image =
                Some(read.map_err(|cause| {
                    RedfishError::NotAnUpdate(format!("its UpdateFile is refused: {cause}"))
                })?);
        }
    }
    let image = image.ok_or_else(|| RedfishError::NotAnUpdate("it has no part named UpdateFile".into()))?;
    tasks::progress(&service, service.machine.updates.push(turn, image, options)?)
}
