//! What a page can have a BMC do.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Query, State},
};
use futures::StreamExt;
use http::{Method, StatusCode};
use playpen_api::{keyboard::Chord, oem};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::{Site, Subject};
use crate::{Bmc, BootMode, BootSource, Drive, Error, LabHandle, Reset, Result, ScratchFolder};

/// Bounds an image from a browser, which is kept here until the BMC has it. The BMC has its own limit.
const MAX_UPLOAD_BYTES: usize = 16 << 30;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Action {
    Power(Reset),
    Boot {
        source: Option<BootSource>,
        always: bool,
    },
    BootMode(BootMode),
    SecureBoot(bool),
    Insert {
        is_usb: bool,
        url: String,
    },
    Eject {
        is_usb: bool,
    },
    /// The parameters of [`oem::SET_FAULTS`].
    SetFaults(Value),
    ClearFaults,
    Type(String),
    // These three are for the whole lab.
    Save(String),
    Restore(String),
    Delete(String),
}

fn drive<'a>(bmc: &'a Bmc<'_>, is_usb: bool) -> Drive<'a> {
    if is_usb { bmc.usb() } else { bmc.cd() }
}

impl Action {
    pub async fn perform(self, lab: &LabHandle, machine: usize) -> Result<()> {
        let bmc = lab.bmc(machine)?;
        match self {
            Self::Power(reset) => bmc.reset(reset).await,
            Self::Boot { source: None, .. } => bmc.boot_normally().await,
            Self::Boot { source: Some(source), always: false } => bmc.boot_once(source).await,
            Self::Boot { source: Some(source), always: true } => bmc.boot_always(source).await,
            Self::BootMode(mode) => bmc.set_boot_mode(mode).await,
            Self::SecureBoot(is_on) => bmc.set_secure_boot(is_on).await,
            Self::Insert { is_usb, url } => drive(&bmc, is_usb).insert(&url, |_| {}).await,
            Self::Eject { is_usb } => drive(&bmc, is_usb).eject().await,
            Self::SetFaults(parameters) => bmc.write(Method::POST, oem::SET_FAULTS, parameters).await,
            Self::ClearFaults => bmc.clear_faults().await,
            Self::Type(text) => {
                bmc.press(&Chord::of_text(&text).map_err(|error| Error::Option(error.to_string()))?).await
            }
            Self::Save(name) => lab.snapshots()?.save(name.trim()).await,
            Self::Restore(name) => lab.snapshots()?.restore(&name).await,
            Self::Delete(name) => lab.snapshots()?.delete(&name).await,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Upload {
    machine: usize,
    is_usb: bool,
    name: String,
}

/// Inserts the body as an image. A page cannot name a file of this host.
pub(super) async fn upload(
    State(site): State<Arc<Site>>,
    Query(upload): Query<Upload>,
    body: Body,
) -> (StatusCode, String) {
    let Subject::Lab(lab) = &site.subject else {
        return (StatusCode::NOT_FOUND, "there is no lab here".into());
    };
    match insert(lab, upload, body).await {
        Ok(()) => (StatusCode::OK, String::new()),
        Err(error) => (StatusCode::BAD_REQUEST, error.to_string()),
    }
}

async fn insert(lab: &LabHandle, Upload { machine, is_usb, name }: Upload, body: Body) -> Result<()> {
    let bmc = lab.bmc(machine)?;
    let folder =
        ScratchFolder::new_in(&std::env::temp_dir()).map_err(Error::system("make a folder for the image"))?;
    let name =
        String::from_iter(name.chars().filter(|c| c.is_ascii_alphanumeric() || ".-_".contains(*c)).take(100));
    let path =
        folder.path().join(Some(name.trim_matches('.')).filter(|name| !name.is_empty()).unwrap_or("image"));
    let mut file = tokio::fs::File::create(&path).await.map_err(Error::file(&path))?;
    let mut body = Body::new(http_body_util::Limited::new(body, MAX_UPLOAD_BYTES)).into_data_stream();
    while let Some(piece) = body.next().await {
        file.write_all(&piece.map_err(Error::file(&path))?).await.map_err(Error::file(&path))?;
    }
    file.flush().await.map_err(Error::file(&path))?;
    drive(&bmc, is_usb).insert_file(&path, |_| {}).await
}
