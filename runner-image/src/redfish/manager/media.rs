//! Virtual media. Clients look for it under the System or under the Manager, so each drive is under both.

use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode, Uri};
use playpen_api::Quirk;
use playpen_api::urls::hide_password;
use serde_json::json;

use super::{certificates, tasks};
use crate::machine::media::{Change, Method};
use crate::machine::outbound::{Login, Protocol, Source};
use crate::machine::{MachineError, Principal, Role, Slot, TrustStore};
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, healthy, link};
use crate::redfish::service::{Routes, Service, Shared};

// Below the owner's path.
pub(crate) const DRIVES: &str = "/VirtualMedia";

// Below the drive's.
const INSERT: &str = "/Actions/VirtualMedia.InsertMedia";
const EJECT: &str = "/Actions/VirtualMedia.EjectMedia";
const CERTIFICATES: &str = "/Certificates";

/// How long an insert waits for its image before it answers with a task. Some clients give up at 10 s.
const INSERT_WAIT: Duration = Duration::from_secs(8);

const METHODS: [Method; 2] = [Method::Stream, Method::Upload];

/// A drive's id, its name and its kinds of media.
fn describe(slot: Slot) -> (&'static str, &'static str, &'static [&'static str]) {
    match slot {
        Slot::Cd => ("Cd", "Virtual CD", &["CD", "DVD"]),
        Slot::Usb => ("Usb", "Virtual USB stick", &["USBStick"]),
    }
}

pub(crate) fn routes(owner: &str) -> Routes {
    let ids = Slot::ALL.map(|slot| describe(slot).0);
    let list = async move |uri: Uri| Resource::collection(uri.path(), "VirtualMedia", "Virtual media", ids);
    let drives = Slot::ALL.into_iter().map(|slot| {
        let drive = format!("{owner}{DRIVES}/{}", describe(slot).0);
        let trust: fn(&Service) -> &TrustStore = match slot {
            Slot::Cd => |service| &service.machine.drive(Slot::Cd).trust,
            Slot::Usb => |service| &service.machine.drive(Slot::Usb).trust,
        };
        Routes::new()
            .route(&drive, get(read).patch(change))
            .route(&format!("{drive}{INSERT}"), post(insert))
            .route(&format!("{drive}{EJECT}"), post(eject))
            .layer(Extension(slot))
            .merge(certificates::routes(
                &format!("{drive}{CERTIFICATES}"),
                certificates::Verifier::Bmc,
                trust,
            ))
    });
    drives.fold(Routes::new().route(&format!("{owner}{DRIVES}"), get(list)), Routes::merge)
}

async fn read(
    State(service): Shared,
    Extension(slot): Extension<Slot>,
    Extension(principal): Extension<Principal>,
    uri: Uri,
) -> Resource {
    render(&service, slot, uri.path(), principal.must_have(Role::Operator).is_ok())
}

/// A client that inserts images compares `Image` with what it sent, password and all. Others are not shown that.
fn render(service: &Service, slot: Slot, path: &str, may_insert: bool) -> Resource {
    let (id, name, media_types) = describe(slot);
    let status = service.machine.drive(slot).status();
    let source = status.source.as_ref();
    let image = source.map(|source| source.image.expose());
    let properties = json!({
        "Id": id,
        "Name": name,
        "Status": healthy(),
        "MediaTypes": media_types,
        "Image": image.map(|image| if may_insert { image.into() } else { hide_password(image) }),
        "ImageName": source.map(Source::file_name),
        "Inserted": status.is_inserted,
        "WriteProtected": true,
        "ConnectedVia": if source.is_some() { "URI" } else { "NotConnected" },
        "TransferMethod": service.machine.drive(slot).method(),
        "TransferProtocolType": source.map(|source| source.protocol),
        "UserName": source.and_then(|source| Some(&source.login.as_ref()?.username)),
        "Password": null,
        "VerifyCertificate": status.verifies_certificate,
        "Certificates": link(&format!("{path}{CERTIFICATES}")),
        "Actions": {
            "#VirtualMedia.InsertMedia": {
                "target": format!("{path}{INSERT}"),
                "TransferProtocolType@Redfish.AllowableValues": Protocol::ALL,
                "TransferMethod@Redfish.AllowableValues": METHODS,
            },
            "#VirtualMedia.EjectMedia": {"target": format!("{path}{EJECT}")},
        },
    });
    Resource::new(path, "VirtualMedia", properties)
}

/// Takes the login for an image's server. Redfish's schemas differ in what they call the user.
pub(super) fn take_login(body: &mut Body, user: &str) -> Result<Option<Login>, RedfishError> {
    let mut text = |name| body.take(name, |value| value.or_none(Member::text)).map(Option::flatten);
    match (text(user)?, text("Password")?) {
        (Some(username), password) => {
            Ok(Some(Login { username, password: password.unwrap_or_default().into() }))
        }
        (None, Some(_)) => Err(RedfishError::Missing(body.field(user))),
        (None, None) => Ok(None),
    }
}

/// Takes what an insert and a PATCH have in common.
fn take_change(body: &mut Body) -> Result<Change, RedfishError> {
    let login = take_login(body, "UserName")?;
    let protocol =
        body.take("TransferProtocolType", |value| value.or_none(|value| value.one_of(&Protocol::ALL)))?;
    let method = body.take("TransferMethod", |value| value.or_none(|value| value.one_of(&METHODS)))?;
    let method = method.flatten().unwrap_or_default();
    body.take("WriteProtected", |value| {
        value.exactly(&json!(true), "true, as the drive is a CD-ROM or a locked stick")
    })?;

    let describes_an_image = login.is_some() || protocol.flatten().is_some();
    let parse = |text: &str| Source::parse(text, protocol.flatten(), login);
    let source = body.take("Image", |value| value.or_none(|value| value.parse(parse)))?;
    if describes_an_image && source.is_none() {
        return Err(RedfishError::Missing(body.field("Image")));
    }
    Ok(Change {
        source,
        method,
        is_inserted: body.take("Inserted", Member::boolean)?,
        verifies_certificate: None,
    })
}

async fn insert(
    State(service): Shared,
    Extension(slot): Extension<Slot>,
    body: Body,
) -> Result<Response, RedfishError> {
    let mut body = body.of_action("VirtualMedia.InsertMedia");
    if service.machine.faults.has(Quirk::MediaNeedsProtocol) && !body.has("TransferProtocolType") {
        return Err(RedfishError::Missing(body.field("TransferProtocolType")));
    }
    let change = take_change(&mut body)?;
    let missing = RedfishError::Missing(body.field("Image"));
    body.finish()?;
    if matches!(change.source, Some(Some(_))) {
        carry_out(&service, slot, change).await
    } else {
        Err(missing)
    }
}

async fn eject(
    State(service): Shared,
    Extension(slot): Extension<Slot>,
    body: Body,
) -> Result<Response, RedfishError> {
    body.of_action("VirtualMedia.EjectMedia").finish()?;
    carry_out(&service, slot, Change { source: Some(None), ..Change::default() }).await
}

async fn change(
    State(service): Shared,
    Extension(slot): Extension<Slot>,
    uri: Uri,
    headers: HeaderMap,
    mut body: Body,
) -> Result<Response, RedfishError> {
    let current = render(&service, slot, uri.path(), true);
    current.check_if_match(&headers)?;
    let names_method = body.has("TransferMethod");
    let mut change = take_change(&mut body)?;
    let keeps_method = !names_method || change.method == service.machine.drive(slot).method();
    // A client that echoes what it read names the image again, without `Password`, and asks for nothing. One that
    // names only the image wants it fetched afresh.
    if keeps_method
        && body.has("ImageName")
        && let (Some(Some(named)), Some(held)) = (&change.source, service.machine.drive(slot).status().source)
        && named.image.expose() == held.image.expose()
        && named.login.iter().all(|login| {
            held.login.as_ref() == Some(login)
                || login.password.expose().is_empty() && current.json["UserName"] == login.username
        })
    {
        change.source = None;
    }
    change.verifies_certificate = body.take("VerifyCertificate", Member::boolean)?;
    let will_have_image = change.source.as_ref().map_or(!current.json["Image"].is_null(), Option::is_some);
    if change.is_inserted == Some(true) && !will_have_image || change.source.is_none() && !keeps_method {
        return Err(RedfishError::Missing(body.field("Image")));
    }
    body.finish_patch(&current.json)?;
    carry_out(&service, slot, change).await
}

async fn carry_out(service: &Service, slot: Slot, change: Change) -> Result<Response, RedfishError> {
    let drive = service.machine.drive(slot);
    let needs_eject = service.machine.faults.has(Quirk::MediaNeedsEject);
    let refuse = |words| Err(MachineError::Quirk(Quirk::MediaNeedsEject, words).into());
    match (&change.source, drive.status().source) {
        (Some(Some(_)), Some(_)) if needs_eject => return refuse("the drive has an image already"),
        (Some(None), None) if needs_eject => return refuse("the drive is empty"),
        _ => {}
    }
    let Some(task) = drive.change(change).await? else { return Ok(StatusCode::NO_CONTENT.into_response()) };
    // If it is still going, the answer is its task.
    let _ = tokio::time::timeout(INSERT_WAIT, service.machine.tasks.end_of(task)).await;
    tasks::progress(service, task)
}
