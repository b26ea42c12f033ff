//! The console's WebSocket: output with its position, keys, and the marks that waits share.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use playpen_api::console::{Marks, Notice, Question};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};

use crate::{Error, Result};

/// Keeps each message of input well under what the BMC accepts.
const INPUT_CHUNK_BYTES: usize = 4096;

/// Bounds the output that is put aside while an answer is awaited. The oldest makes room, as in the BMC.
const MAX_UNREAD_BYTES: usize = 32 << 20;

pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

/// Some output, and where it is in all that the machine has printed.
pub(super) struct Piece {
    pub position: u64,
    pub bytes: Bytes,
}

/// Every call is cancel-safe.
pub(crate) struct Stream {
    socket: WebSocketStream<Box<dyn Transport>>,
    /// Whether the BMC keeps marks. One that does not takes every frame for keys.
    has_marks: bool,
    unread: VecDeque<Piece>,
    unread_bytes: usize,
    /// That of the next output to arrive.
    position: u64,
    last_question: u64,
}

impl Stream {
    pub fn new(socket: WebSocketStream<Box<dyn Transport>>, has_marks: bool) -> Self {
        Self { socket, has_marks, unread: VecDeque::new(), unread_bytes: 0, position: 0, last_question: 0 }
    }

    pub(super) async fn next(&mut self) -> Result<Piece> {
        loop {
            if let Some(piece) = self.take_oldest() {
                return Ok(piece);
            }
            self.receive().await?;
        }
    }

    /// Makes `piece` the next.
    pub(super) fn put_back(&mut self, piece: Piece) {
        if !piece.bytes.is_empty() {
            self.unread_bytes += piece.bytes.len();
            self.unread.push_front(piece);
        }
    }

    pub(super) async fn write(&mut self, keys: &[u8]) -> Result<()> {
        for chunk in keys.chunks(INPUT_CHUNK_BYTES) {
            self.socket.send(Message::binary(chunk.to_vec())).await.map_err(ended)?;
        }
        Ok(())
    }

    /// Records a match if there is one, and returns the marks.
    pub(super) async fn ask(&mut self, matched: Option<Range<u64>>) -> Result<Marks> {
        if !self.has_marks {
            return Ok(Marks::default());
        }
        self.last_question += 1;
        let question = serde_json::json!(Question { id: self.last_question, matched });
        self.socket.send(Message::text(question.to_string())).await.map_err(ended)?;
        loop {
            if let Some(marks) = self.receive().await? {
                return Ok(marks);
            }
        }
    }

    /// Takes in one message. Returns the marks if it answers the last question.
    async fn receive(&mut self) -> Result<Option<Marks>> {
        match self.socket.next().await.transpose().map_err(ended)? {
            Some(Message::Text(notice)) if self.has_marks => {
                match serde_json::from_str(&notice).map_err(ended)? {
                    Notice::Position(position) => self.position = position,
                    Notice::Answer { id, marks } => return Ok((id == self.last_question).then_some(marks)),
                }
            }
            Some(Message::Binary(bytes)) => self.put_aside(bytes)?,
            Some(Message::Close(_)) | None => return Err(ended("the BMC closed it")),
            Some(_) => {}
        }
        Ok(None)
    }

    fn put_aside(&mut self, bytes: Bytes) -> Result<()> {
        let position = self.position;
        let end = position.checked_add(bytes.len() as u64);
        self.position = end.ok_or_else(|| ended("the BMC has lost count of the output"))?;
        self.unread_bytes += bytes.len();
        self.unread.push_back(Piece { position, bytes });
        while self.unread_bytes > MAX_UNREAD_BYTES {
            self.take_oldest();
        }
        Ok(())
    }

    fn take_oldest(&mut self) -> Option<Piece> {
        self.unread.pop_front().inspect(|piece| self.unread_bytes -= piece.bytes.len())
    }
}

fn ended(cause: impl std::fmt::Display) -> Error {
    Error::Bmc(format!("the console ended: {cause}"))
}
