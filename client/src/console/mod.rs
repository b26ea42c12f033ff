//! A machine's serial console, and waits for text on it.

mod stream;
#[cfg(test)]
mod tests;
mod text;

use std::{ops::Range, time::Duration};

use bytes::{Buf, Bytes};
use playpen_api::console::Marks;
use tokio::time::{Instant, sleep_until};

pub(crate) use self::stream::{Stream, Transport};
use self::{stream::Piece, text::Text};
use crate::{Error, Result};

/// How long a match is held back if another wait has matched something later. That may have been the guest's last
/// words, and the reboot that follows them closes all that came before.
const LAST_WORDS_PAUSE: Duration = Duration::from_secs(1);

/// Which output a console's waits may match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// What the BMC's marks admit.
    Current,
    /// All that the BMC has kept.
    History,
}

/// An open serial console. It goes on across power cycles. No call has a deadline: a quiet machine is
/// no error, so the caller sets one.
pub struct Console {
    stream: Stream,
    scope: Scope,
    text: Text,
    /// The position up to which the output has been read.
    position: u64,
    /// Where the last stretch of output ended that a wait never got.
    gap_end: u64,
    /// A match whose wait has not yet returned, and may have been dropped.
    found: Option<Found>,
}

#[derive(Clone)]
struct Found {
    text: String,
    place: Range<u64>,
    held_until: Option<Instant>,
    /// Whether the BMC may have been told of it, and so closed it.
    is_taken: bool,
}

impl Console {
    pub(crate) fn new(stream: Stream, scope: Scope) -> Self {
        Self { stream, scope, text: Text::default(), position: 0, gap_end: 0, found: None }
    }

    /// The next bytes that the machine printed, as they are. Nothing is lost if this is dropped.
    pub async fn read(&mut self) -> Result<Bytes> {
        let Piece { position, bytes } = self.stream.next().await?;
        self.position = position + bytes.len() as u64;
        self.text = Text::default();
        self.found = None;
        Ok(bytes)
    }

    /// Types on the machine's serial line.
    pub async fn write(&mut self, keys: &[u8]) -> Result<()> {
        self.stream.write(keys).await
    }

    /// The same, but it fails if the machine is off, and returns only once the BMC has taken all of it.
    pub async fn send(&mut self, keys: &[u8]) -> Result<()> {
        if self.stream.ask(None).await?.is_off {
            return Err(Error::Bmc(
                "cannot type on the console: the machine is off; power it on first".into(),
            ));
        }
        self.stream.write(keys).await?;
        self.stream.ask(None).await.map(drop)
    }

    /// Reads up to the end of the next `wanted`, and passes what it reads to `show`.
    ///
    /// Both see the text as a person does, without the escape sequences that colour it or move the cursor.
    ///
    /// What was printed before the last power action is passed over, even if the console was open by then. Text that
    /// another wait has matched, in any process, does not match again. Neither holds for a console
    /// [with history](crate::Bmc::console_with_history). If this is dropped, the next call goes on where it was.
    ///
    /// # Errors
    ///
    /// If the console ends, or if `wanted` may have been in output that the BMC no longer has.
    pub async fn read_until(
        &mut self,
        wanted: &str,
        mut show: impl FnMut(&[u8]) -> std::io::Result<()>,
    ) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let mut marks = self.marks().await?;
        self.found.take_if(|found| found.text != wanted);
        loop {
            let found = match self.found.clone() {
                Some(found) => found,
                None => self.search(wanted, &marks, &mut show).await?,
            };
            self.found = Some(found.clone());
            if let Some(moment) = found.held_until {
                sleep_until(moment).await;
                marks.start = self.marks().await?.start;
            }
            if found.is_taken || found.place.start >= marks.start {
                self.found = Some(Found { is_taken: true, ..found.clone() });
                self.stream.ask(Some(found.place)).await?;
                self.found = None;
                return Ok(());
            }
            self.found = None;
        }
    }

    async fn marks(&mut self) -> Result<Marks> {
        match self.scope {
            Scope::Current => self.stream.ask(None).await,
            Scope::History => Ok(Marks::default()),
        }
    }

    async fn search(
        &mut self,
        wanted: &str,
        marks: &Marks,
        show: &mut impl FnMut(&[u8]) -> std::io::Result<()>,
    ) -> Result<Found> {
        loop {
            if self.scope == Scope::Current && self.gap_end > marks.frontier() && self.position >= marks.end {
                // So that the next wait is not told again.
                self.stream.ask(Some(self.position..self.position)).await?;
                return Err(Error::Bmc(format!(
                    "cannot tell whether the machine printed {wanted:?}: it has printed more than the BMC keeps, and \
                     the text is not in what is left; begin to wait earlier, or wait again for what it prints next"
                )));
            }
            let mut piece = self.next_from(marks.start).await?;
            let mut plain = Vec::new();
            let place = self.text.scan(&piece, wanted.as_bytes(), marks, &mut plain);
            if let Some(place) = &place {
                piece.bytes.advance((place.end - piece.position) as usize);
                self.position = place.end;
                self.stream.put_back(Piece { position: place.end, bytes: piece.bytes });
            }
            show(&plain).map_err(Error::system("show the console"))?;
            if let Some(place) = place {
                let held_until = (place.start < marks.frontier()).then(|| Instant::now() + LAST_WORDS_PAUSE);
                return Ok(Found { text: wanted.into(), place, held_until, is_taken: false });
            }
        }
    }

    /// The next output, less any of it that is before `start`.
    async fn next_from(&mut self, start: u64) -> Result<Piece> {
        let Piece { position, mut bytes } = self.stream.next().await?;
        let follows_gap = position > self.position;
        if follows_gap {
            self.gap_end = position;
        }
        // Neither half a match nor half an escape sequence goes on across these.
        if follows_gap || position <= start {
            self.text = Text::default();
        }
        self.position = position + bytes.len() as u64;
        let first = start.clamp(position, self.position);
        bytes.advance((first - position) as usize);
        Ok(Piece { position: first, bytes })
    }
}
