//! Keeps a download in a file.

use std::path::Path;

use futures::TryStreamExt;
use playpen_api::ByteSize;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use crate::machine::outbound::{Download, DownloadError};
use crate::store::check_free_space;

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
    // A snapshot may share an earlier file of this name.
    let mut file = File::create_new(path).await?;
    check_free_space(&file, image.length.unwrap_or_default())?;

    let mut size = 0;
    while let Some(piece) = image.pieces.try_next().await? {
        size += piece.len() as u64;
        check_size(size)?;
        check_free_space(&file, piece.len() as u64)?;
        file.write_all(&piece).await?;
    }
    if size == 0 {
        return Err(DownloadError::Unusable("it is empty".into()));
    }
    Ok(file.flush().await?)
}
