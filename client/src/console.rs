//! A machine's serial console.

use anstream::adapter::StripBytes;
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};

use crate::{Error, Result};

/// Keeps each message of input well under what the BMC accepts.
const INPUT_CHUNK_BYTES: usize = 4096;

/// An open serial console. It goes on across power cycles. No call has a deadline: a quiet machine is
/// no error, so the caller sets one.
pub struct Console {
    socket: WebSocketStream<TlsStream<TcpStream>>,
    text: Text,
}

impl Console {
    pub(crate) fn new(socket: WebSocketStream<TlsStream<TcpStream>>) -> Self {
        Self { socket, text: Text::default() }
    }

    /// The next bytes that the machine printed, as they are. Nothing is lost if this is dropped.
    pub async fn read(&mut self) -> Result<Bytes> {
        if !self.text.unread.is_empty() {
            return Ok(std::mem::take(&mut self.text.unread));
        }
        loop {
            match self.socket.next().await {
                Some(Ok(message @ (Message::Binary(_) | Message::Text(_)))) => return Ok(message.into_data()),
                Some(Ok(Message::Close(_))) | None => return Err(ended("the BMC closed it")),
                Some(Ok(_)) => {}
                Some(Err(error)) => return Err(ended(error)),
            }
        }
    }

    /// Types on the machine's serial line.
    pub async fn write(&mut self, keys: &[u8]) -> Result<()> {
        for chunk in keys.chunks(INPUT_CHUNK_BYTES) {
            self.socket.send(Message::binary(chunk.to_vec())).await.map_err(ended)?;
        }
        Ok(())
    }

    /// Reads up to the end of the next `wanted`, and passes what it reads to `show`.
    ///
    /// Both see the text as a person does, without the escape sequences that colour it or move the cursor.
    pub async fn read_until(
        &mut self,
        wanted: &str,
        mut show: impl FnMut(&[u8]) -> std::io::Result<()>,
    ) -> Result<()> {
        let mut found = wanted.is_empty();
        while !found {
            let (output, mut plain) = (self.read().await?, Vec::new());
            found = self.text.scan(&output, wanted.as_bytes(), &mut plain);
            show(&plain).map_err(Error::system("show the console"))?;
        }
        Ok(())
    }
}

fn ended(cause: impl std::fmt::Display) -> Error {
    Error::Bmc(format!("the console ended: {cause}"))
}

/// Looks for text in output that comes in pieces.
#[derive(Default)]
struct Text {
    escapes: StripBytes,
    /// The end of the plain text so far, in which a match may have begun.
    tail: Vec<u8>,
    /// What followed the last match.
    unread: Bytes,
}

impl Text {
    /// Adds `output` to `plain`, up to the end of `wanted` if that is there.
    fn scan(&mut self, output: &Bytes, wanted: &[u8], plain: &mut Vec<u8>) -> bool {
        self.tail.drain(..self.tail.len().saturating_sub(wanted.len()));
        for (index, byte) in output.chunks(1).enumerate() {
            for kept in self.escapes.strip_next(byte) {
                plain.extend(kept);
                self.tail.extend(kept);
            }
            if self.tail.ends_with(wanted) {
                (self.tail, self.unread) = (Vec::new(), output.slice(index + 1..));
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_through_colours_however_the_output_is_cut() {
        let output = Bytes::from("\x1b[2J[ \x1b[0;32mOK\x1b[0m ] né\r\nlogin: ");
        for size in 1..=output.len() {
            let (mut text, mut plain) = (Text::default(), Vec::new());
            let mut pieces = output.chunks(size).map(Bytes::copy_from_slice);
            assert!(pieces.any(|piece| text.scan(&piece, "[ OK ] né".as_bytes(), &mut plain)), "{size}");
            assert_eq!(plain, "[ OK ] né".as_bytes());
            assert_eq!([text.unread].into_iter().chain(pieces).flatten().collect::<Vec<_>>(), b"\r\nlogin: ");
        }
    }

    #[test]
    fn a_long_wait_keeps_little() {
        let mut text = Text::default();
        assert!(!(0..1000).any(|_| text.scan(&Bytes::from("noise"), b"login:", &mut Vec::new())));
        assert!(text.tail.len() <= 11);
    }
}
