//! Keeps a download in a file.

use std::io;
use std::path::Path;

use futures::TryStreamExt;
use playpen_api::ByteSize;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use crate::machine::outbound::{Download, DownloadError};

/// What a download leaves free, since a full disk would stop the machine too.
const SPARE_BYTES: u64 = 8 << 20;

/// Tells `progress` the percentage done, if the server gives a length.
pub(super) async fn save(
    download: Download,
    path: &Path,
    limit: ByteSize,
    progress: impl Fn(u8) + Send + 'static,
) -> Result<(), DownloadError> {
    let mut image = download.open(progress).await?;
    let check_size = |bytes| if bytes > limit.0 { Err(DownloadError::TooLarge(limit)) } else { Ok(()) };
    check_size(image.length.unwrap_or_default())?;
    let mut file = File::create(path).await?;
    check_room(&file, image.length.unwrap_or_default())?;

    let mut size = 0;
    while let Some(piece) = image.pieces.try_next().await? {
        size += piece.len() as u64;
        check_size(size)?;
        check_room(&file, piece.len() as u64)?;
        file.write_all(&piece).await?;
    }
    if size == 0 {
        return Err(DownloadError::Unusable("it is empty".into()));
    }
    Ok(file.flush().await?)
}

fn check_room(file: &File, bytes: u64) -> Result<(), DownloadError> {
    let disk = rustix::fs::fstatvfs(file).map_err(io::Error::from)?;
    let room = disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(SPARE_BYTES);
    if bytes > room { Err(DownloadError::DiskFull) } else { Ok(()) }
}
