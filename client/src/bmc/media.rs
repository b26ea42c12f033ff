//! The machine's virtual CD drive.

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

use super::redfish::{Bmc, failed};
use crate::{Error, Result};

const DRIVE: &str = "/VirtualMedia/Cd";

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Each read goes to another thread, so small ones are slow.
const READ_BYTES: usize = 1 << 20;

impl Bmc<'_> {
    /// Has the BMC fetch an image into the CD drive, in place of any other, and waits until it has.
    ///
    /// The URL is as seen from inside the namespace. A long download reports its percentage to `progress`.
    pub async fn insert_media(&self, url: &str, mut progress: impl FnMut(u8)) -> Result<()> {
        let insert = self.below_system(&format!("{DRIVE}/Actions/VirtualMedia.InsertMedia"));
        let mut answer = self.call(Method::POST, &insert, Some(json!({"Image": url}))).await?;
        while answer.status() == StatusCode::ACCEPTED {
            let task: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
            progress(task["PercentComplete"].as_u64().unwrap_or_default().min(100) as u8);
            tokio::time::sleep(POLL_INTERVAL).await;
            let monitor = answer.headers().get(LOCATION).and_then(|path| path.to_str().ok());
            answer = self
                .call(Method::GET, monitor.ok_or_else(|| failed("its task has no monitor"))?, None)
                .await?;
        }
        Ok(())
    }

    /// Like [`insert_media`](Self::insert_media), with a local file. It is served only until the BMC has it.
    pub async fn insert_media_file(&self, path: &Path, progress: impl FnMut(u8)) -> Result<()> {
        open(path).await.map_err(Error::file(path))?;
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        // The guest can reach this server too, and should not guess its way to the file.
        let folder = Secret::generate().expose().to_owned();
        let name = percent_encode(name, NON_ALPHANUMERIC).to_string().replace("%2E", ".");

        let socket = self.socket()?;
        let own_address = self.dial().await?.local_addr().map_err(failed)?.ip();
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
        self.insert_media(&url, progress).await
    }

    /// Empties the CD drive, and ends any download.
    pub async fn eject_media(&self) -> Result<()> {
        self.write(Method::POST, &format!("{DRIVE}/Actions/VirtualMedia.EjectMedia"), json!({})).await
    }

    /// The URL of the image that the CD drive holds or is fetching, as it was given. It may hold a password.
    pub async fn media(&self) -> Result<Option<String>> {
        Ok(self.read::<Value>(DRIVE).await?["Image"].as_str().map(str::to_owned))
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
