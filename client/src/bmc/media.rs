//! The machine's virtual CD drive and USB stick.

use std::{io, path::Path, time::Duration};

use axum::{Router, body::Body, response::IntoResponse, routing::get};
use http::{
    Method, StatusCode,
    header::{CONTENT_LENGTH, LOCATION},
};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use playpen_api::Secret;
use serde_json::{Value, json};
use tokio::fs::File;
use tokio_util::{io::ReaderStream, sync::CancellationToken, task::AbortOnDropHandle};

use super::{Bmc, transport::failed};
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Each read goes to another thread, so small ones are slow.
const READ_BYTES: usize = 1 << 20;

/// One of a machine's two places for an image. Both are read-only.
pub struct Drive<'a> {
    bmc: &'a Bmc<'a>,
    /// Below the System's.
    path: &'static str,
}

impl Bmc<'_> {
    /// The CD drive.
    pub fn cd(&self) -> Drive<'_> {
        Drive { bmc: self, path: "/VirtualMedia/Cd" }
    }

    /// The USB stick, which the guest sees only while it has an image.
    pub fn usb(&self) -> Drive<'_> {
        Drive { bmc: self, path: "/VirtualMedia/Usb" }
    }
}

impl Drive<'_> {
    /// Has the BMC fetch an image, in place of any other, and waits until it has.
    ///
    /// The URL is as seen from inside the namespace. A long download reports its percentage to `progress`.
    pub async fn insert(&self, url: &str, progress: impl FnMut(u8)) -> Result<()> {
        self.transfer(url, "Upload", progress).await
    }

    /// Like [`insert`](Self::insert), but the BMC fetches only what the guest reads, so the server must stay.
    ///
    /// From a server that sends no ranges, the BMC fetches all of it first.
    pub async fn stream(&self, url: &str, progress: impl FnMut(u8)) -> Result<()> {
        self.transfer(url, "Stream", progress).await
    }

    async fn transfer(&self, url: &str, method: &str, mut progress: impl FnMut(u8)) -> Result<()> {
        let insert = self.bmc.below_system(&format!("{}/Actions/VirtualMedia.InsertMedia", self.path));
        // For a BMC with the quirk that demands it.
        let protocol = ["HTTP", "HTTPS"].into_iter().find(|name| {
            url.trim().split_once("://").is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case(name))
        });
        let parameters = json!({"Image": url, "TransferProtocolType": protocol, "TransferMethod": method});
        let mut answer = self.bmc.call(Method::POST, &insert, Some(parameters)).await?;
        while answer.status() == StatusCode::ACCEPTED {
            let task: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
            progress(task["PercentComplete"].as_u64().unwrap_or_default().min(100) as u8);
            tokio::time::sleep(POLL_INTERVAL).await;
            let monitor = answer.headers().get(LOCATION).and_then(|path| path.to_str().ok());
            answer = self
                .bmc
                .call(Method::GET, monitor.ok_or_else(|| failed("its task has no monitor"))?, None)
                .await?;
        }
        Ok(())
    }

    /// Like [`insert`](Self::insert), with a local file. It is served only until the BMC has it.
    pub async fn insert_file(&self, path: &Path, progress: impl FnMut(u8)) -> Result<()> {
        open(path).await.map_err(Error::file(path))?;
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        // The guest can reach this server too, and should not guess its way to the file.
        let folder = Secret::generate().expose().to_owned();
        let name = percent_encode(name, NON_ALPHANUMERIC).to_string().replace("%2E", ".");

        let socket = self.bmc.socket()?;
        let own_address = self.bmc.dial().await?.local_addr().map_err(failed)?.ip();
        let listener = socket.bind((own_address, 0).into()).and_then(|()| socket.listen(8));
        let listener = listener.map_err(Error::system("serve the image"))?;
        let url = format!("http://{}/{folder}/{name}", listener.local_addr().map_err(failed)?);

        let path = path.to_owned();
        let send = async move || match open(&path).await {
            Ok((file, length)) => {
                let body = Body::from_stream(ReaderStream::with_capacity(file, READ_BYTES));
                ([(CONTENT_LENGTH, length)], body).into_response()
            }
            Err(_) => StatusCode::NOT_FOUND.into_response(),
        };
        let router = Router::new().route(&format!("/{folder}/{{name}}"), get(send));
        let _server = AbortOnDropHandle::new(tokio::spawn(playpen_https::serve_plain(
            listener,
            router,
            CancellationToken::new(),
        )));
        self.insert(&url, progress).await
    }

    /// Empties it, and ends any download.
    pub async fn eject(&self) -> Result<()> {
        self.bmc
            .write(Method::POST, &format!("{}/Actions/VirtualMedia.EjectMedia", self.path), json!({}))
            .await
    }

    /// The URL of the image that it holds or is fetching, as it was given. It may hold a password.
    pub async fn image(&self) -> Result<Option<String>> {
        Ok(self.bmc.read::<Value>(self.path).await?["Image"].as_str().map(str::to_owned))
    }
}

/// The file and its length.
async fn open(path: &Path) -> io::Result<(File, u64)> {
    // Opening a pipe would wait for its writer.
    let metadata = tokio::fs::metadata(path).await?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok((File::open(path).await?, metadata.len()))
}
