//! Fetches a part of an image.

use std::ops::Range;

use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use playpen_https::with_causes;

use super::download::{Answer, Download};
use super::encoding::Encoding;
use super::error::DownloadError;

/// What a server says of the whole image with each part. Parts fit together only while it stays the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::machine) struct Edition {
    pub length: u64,
    validators: [Option<HeaderValue>; 2],
}

impl Answer {
    /// `None` unless this is the plain bytes of `asked`, or of as much of that as the image has, with a validator.
    pub fn edition(&self, asked: &Range<u64>) -> Option<Edition> {
        let headers = self.response.headers();
        let (given, length) = headers.get(header::CONTENT_RANGE)?.to_str().ok()?.split_once('/')?;
        let length: u64 = length.parse().ok()?;
        let is_asked = given == format!("bytes {}-{}", asked.start, asked.end.min(length).checked_sub(1)?);
        let is_plain = Encoding::of(headers) == Ok(Encoding::Identity);
        let validators = [header::ETAG, header::LAST_MODIFIED].map(|name| headers.get(name).cloned());
        let shows_changes = validators.iter().any(Option::is_some);
        (self.response.status() == StatusCode::PARTIAL_CONTENT && is_asked && is_plain && shows_changes)
            .then_some(Edition { length, validators })
    }
}

impl Download {
    /// `range` must be inside the image. There is no bound on the time.
    pub async fn part(&self, range: Range<u64>, of: &Edition) -> Result<bytes::Bytes, DownloadError> {
        let answer = self.ask(Some(&range)).await?;
        match answer.edition(&range) {
            Some(edition) if edition == *of => {}
            Some(_) => return Err(DownloadError::Unusable("it has changed on its server".into())),
            None => return Err(DownloadError::Unusable("its server no longer sends parts of it".into())),
        }
        let length = (range.end - range.start) as usize;
        let cut = |cause| DownloadError::Unreachable(format!("a part of it was cut short: {cause}"));
        let body = Limited::new(answer.response.into_body(), length).collect().await;
        let bytes = body.map_err(|error| cut(with_causes(&*error)))?.to_bytes();
        if bytes.len() == length {
            Ok(bytes)
        } else {
            Err(cut(format!("{} bytes of {length} came", bytes.len())))
        }
    }
}
