//! A picture of the machine's screen. Not every QEMU can write PNG, so it is asked for PPM.

use std::io;
use std::path::Path;

use tokio::io::AsyncReadExt;

use super::qmp::Qmp;
use crate::machine::{MachineError, Screen};

const FILE: &str = "screen.ppm";

/// Bounds a picture, whose size the guest chooses. One of 4K fits.
const MAX_BYTES: u64 = 32 << 20;

pub(super) async fn capture(qmp: &mut Qmp, folder: &Path) -> Result<Screen, MachineError> {
    qmp.save_screen(FILE).await?;
    take_file(&folder.join(FILE)).await.map_err(MachineError::Screen)
}

async fn take_file(path: &Path) -> io::Result<Screen> {
    let file = tokio::fs::File::open(path).await?;
    tokio::fs::remove_file(path).await?;
    let mut ppm = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut ppm).await?;
    parse(ppm).ok_or_else(|| io::Error::other("it is too large"))
}

fn parse(mut ppm: Vec<u8>) -> Option<Screen> {
    let mut parts = ppm.strip_prefix(b"P6\n")?.splitn(4, u8::is_ascii_whitespace);
    let mut number = || str::from_utf8(parts.next()?).ok()?.parse::<u16>().ok();
    let width = number()?;
    let height = number()?;
    let _white = number()?;
    let pixels =
        parts.next().filter(|pixels| pixels.len() == usize::from(width) * usize::from(height) * 3)?;
    let header_bytes = ppm.len() - pixels.len();
    ppm.drain(..header_bytes);
    Some(Screen { width: width.into(), height: height.into(), rgb: ppm })
}
