//! Bodies of any size, for a thread that blocks while it reads or writes one.

use std::{
    io::{self, BufWriter, ErrorKind, Read, Write},
    time::Duration,
};

use axum::body::Body;
use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use tokio::{sync::mpsc, time::timeout};

use crate::with_causes;

/// Bounds the pieces between the thread and the connection.
const QUEUE: usize = 4;
const PIECE_BYTES: usize = 256 << 10;

/// How long the sender of a body may be silent.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads a body. What is left when this is dropped is taken and thrown away if `drains`, so that its sender gets as far
/// as reading an answer.
pub fn body_reader(mut body: Body, drains: bool) -> impl Read + Send + 'static {
    let (pieces, queue) = mpsc::channel(QUEUE);
    tokio::spawn(async move {
        loop {
            let piece = match timeout(STALL_TIMEOUT, body.frame()).await {
                Ok(None) => return,
                Ok(Some(Ok(frame))) => Ok(frame.into_data().unwrap_or_default()),
                Ok(Some(Err(error))) => Err(io::Error::other(with_causes(&error))),
                Err(_) => Err(io::Error::other(format!("nothing has come for {STALL_TIMEOUT:?}"))),
            };
            let has_failed = piece.is_err();
            if pieces.send(piece).await.is_err() && !drains || has_failed {
                return;
            }
        }
    });
    BodyReader { queue, piece: Bytes::new() }
}

struct BodyReader {
    queue: mpsc::Receiver<io::Result<Bytes>>,
    piece: Bytes,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let Some(piece) = self.queue.blocking_recv() else { return Ok(0) };
            self.piece = piece?;
        }
        (&mut self.piece).reader().read(buffer)
    }
}

/// A body, and what writes it. The body ends when that is dropped, and a write fails once the body is.
pub fn body_writer() -> (Body, impl Write + Send + 'static) {
    let (pieces, mut queue) = mpsc::channel(QUEUE);
    let body = futures::stream::poll_fn(move |context| queue.poll_recv(context));
    (Body::from_stream(body), BufWriter::with_capacity(PIECE_BYTES, BodyWriter(pieces)))
}

struct BodyWriter(mpsc::Sender<io::Result<Bytes>>);

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
