//! Disk images, into a machine and out of it. Start at [`Bmc::import_disk`].
//!
//! Formats are read and written here, on the caller's own host. A runner only ever gets and gives plain bytes.

mod image;
mod qcow2;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use playpen_api::snapshot::{DISK_PART, DISKS};
use playpen_sparse::without_zeros;

pub(crate) use self::image::Image;
pub use self::image::ImageFormat;
use self::image::NewImage;
use crate::{Bmc, Error, Progress, Result, bmc::failed, draft::Draft};

/// After this long even zeros are sent, or the runner would take a long run of them for a stall.
const QUIET: Duration = Duration::from_secs(10);

impl Bmc<'_> {
    /// Makes a raw or qcow2 image the contents of a disk, counting from 0. The machine must be off.
    ///
    /// The rest of a larger disk is blank. An image that names another file is refused. If it fails, the disk is as it
    /// was.
    pub async fn import_disk(&self, disk: usize, path: &Path, progress: &Progress) -> Result<()> {
        let tell =
            progress.of(format!("writing {} to disk {disk} of {}", path.display(), self.hardware().name));
        let image = Image::open(path)?;
        self.upload(&format!("{DISKS}/{disk}"), move |mut writer| {
            writer.part(DISK_PART, image.size()).map_err(failed)?;
            let mut flushed = Instant::now();
            image.for_each_piece(|offset, bytes| {
                tell(offset, image.size());
                if flushed.elapsed() < QUIET {
                    return without_zeros(offset, bytes)
                        .try_for_each(|(at, run)| writer.data(at, run))
                        .map_err(failed);
                }
                flushed = Instant::now();
                writer.data(offset, bytes).and_then(|()| writer.flush()).map_err(failed)
            })?;
            writer.end().map_err(failed)
        })
        .await
    }

    /// Writes an image of a disk, as it is at one instant. While the machine runs, that is what a power cut would leave.
    ///
    /// The file appears once it is whole, and only its owner can read it.
    pub async fn export_disk(
        &self,
        disk: usize,
        path: &Path,
        format: ImageFormat,
        progress: &Progress,
    ) -> Result<()> {
        let tell = progress.of(format!("exporting disk {disk} of {}", self.hardware().name));
        let draft = Draft::new(path)?;
        let file = draft.file()?;
        let path = path.to_owned();
        self.download(&format!("{DISKS}/{disk}"), move |mut reader| {
            let size = reader.expect_part(DISK_PART).map_err(failed)?;
            let image = NewImage::create(file, format, size).map_err(Error::file(&path))?;
            while let Some((offset, bytes)) = reader.next_data().map_err(failed)? {
                tell(offset, size);
                image.write(offset, bytes).map_err(Error::file(&path))?;
            }
            reader.expect_end().map_err(failed)?;
            image.finish().map_err(Error::file(&path))
        })
        .await?;
        draft.keep().await
    }
}
