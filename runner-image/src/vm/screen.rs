//! A picture of the machine's screen. Not every QEMU can write PNG, so it is asked for PPM.

use std::io;
use std::path::Path;

use tokio::io::AsyncReadExt;

use super::qmp::Qmp;
use super::{Error, storage};

/// Bounds a picture, whose size the guest chooses. One of 4K fits.
const MAX_BYTES: u64 = 32 << 20;

/// A PPM file.
pub(super) struct Picture(Vec<u8>);

pub(super) async fn capture(qmp: &mut Qmp, work_dir: &Path) -> Result<Picture, Error> {
    qmp.save_screen(storage::SCREEN).await?;
    let path = work_dir.join(storage::SCREEN);
    let read = async {
        let (file, mut ppm) = (tokio::fs::File::open(&path).await?, Vec::new());
        tokio::fs::remove_file(&path).await?;
        file.take(MAX_BYTES).read_to_end(&mut ppm).await?;
        Ok(Picture(ppm))
    };
    read.await.map_err(Error::Screen)
}

impl Picture {
    pub async fn into_png(self) -> io::Result<Vec<u8>> {
        tokio::task::spawn_blocking(move || self.encode()).await?
    }

    fn encode(&self) -> io::Result<Vec<u8>> {
        let (width, height, pixels) = self.parse().ok_or_else(|| io::Error::other("it is too large"))?;
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, width, height);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(pixels)?;
        writer.finish()?;
        Ok(png)
    }

    fn parse(&self) -> Option<(u32, u32, &[u8])> {
        let mut parts = self.0.strip_prefix(b"P6\n")?.splitn(4, u8::is_ascii_whitespace);
        let mut number = || str::from_utf8(parts.next()?).ok()?.parse::<u16>().ok();
        let (width, height, _white) = (number()?, number()?, number()?);
        let pixels =
            parts.next().filter(|pixels| pixels.len() == usize::from(width) * usize::from(height) * 3)?;
        Some((width.into(), height.into(), pixels))
    }
}
