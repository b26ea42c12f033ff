//! A picture of the machine's screen.

use std::io;
use std::sync::Arc;

#[derive(PartialEq, Eq)]
pub(crate) struct Screen {
    pub width: u32,
    pub height: u32,
    /// Three bytes for each pixel, row by row.
    pub rgb: Vec<u8>,
}

impl Screen {
    pub async fn into_png(self: Arc<Self>) -> io::Result<Vec<u8>> {
        tokio::task::spawn_blocking(move || self.encode()).await?
    }

    fn encode(&self) -> io::Result<Vec<u8>> {
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, self.width, self.height);
        encoder.set_color(png::ColorType::Rgb);
        // A live page asks for ten a second.
        encoder.set_compression(png::Compression::Fast);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.rgb)?;
        writer.finish()?;
        Ok(png)
    }
}
