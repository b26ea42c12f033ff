//! Undoes the compression that a server has applied to an image on its way.

use std::pin::Pin;

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use http::{HeaderMap, header};
use playpen_api::Invalid;
use tokio::io::{AsyncBufRead, AsyncRead};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Identity,
    Gzip,
    Deflate,
}

impl Encoding {
    /// An object store sends what it was given, whatever `Accept-Encoding` says. The error is one for the holder.
    pub fn of(headers: &HeaderMap) -> Result<Self, String> {
        let values = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].map(|name| headers.get_all(name));
        let lists =
            Vec::from_iter(values.iter().flatten().map(|value| String::from_utf8_lossy(value.as_bytes())));
        let names = lists.join(",").to_ascii_lowercase();
        // S3 may repeat `aws-chunked` from the upload, though it sends the object without that framing.
        let is_applied = |name: &&str| {
            !["", "identity", "none", "binary", "utf-8", "chunked", "aws-chunked"].contains(name)
        };
        match Vec::from_iter(names.split(',').map(str::trim).filter(is_applied))[..] {
            [] => Ok(Self::Identity),
            ["gzip" | "x-gzip"] => Ok(Self::Gzip),
            ["deflate"] => Ok(Self::Deflate),
            ref applied => Err(format!(
                "the server sends it in the encoding {}; serve it plain, or with gzip or deflate",
                Invalid::quote(&applied.join(", "))
            )),
        }
    }

    pub fn decode<'a>(self, sent: impl AsyncBufRead + Send + 'a) -> Pin<Box<dyn AsyncRead + Send + 'a>> {
        match self {
            Self::Identity => Box::pin(sent),
            Self::Deflate => Box::pin(ZlibDecoder::new(sent)),
            Self::Gzip => {
                let mut decoder = GzipDecoder::new(sent);
                // Parallel compressors write several, and the first alone would be a part of the image.
                decoder.multiple_members(true);
                Box::pin(decoder)
            }
        }
    }
}
