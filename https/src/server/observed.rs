//! A socket and an answer's body that report to their connection's [`Activity`].

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{
    activity::{Activity, InProgress},
    frames::Frames,
};

/// The most of an answer that hyper is given at once: one HTTP/2 frame.
const PIECE_BYTES: usize = 16 << 10;

pub(super) struct Socket<S> {
    stream: S,
    frames: Frames,
    activity: Arc<Activity>,
}

impl<S: Unpin> Socket<S> {
    pub fn new(stream: S, activity: Arc<Activity>) -> Self {
        Self { stream, frames: Frames::new(), activity }
    }

    fn output<T>(&mut self, write: impl FnOnce(Pin<&mut S>) -> Poll<T>) -> Poll<T> {
        let outcome = write(Pin::new(&mut self.stream));
        self.activity.set_blocked(outcome.is_pending());
        outcome
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        let outcome = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if buffer.filled().len() > start {
            self.frames.feed(&buffer.filled()[start..]);
            self.activity.received(self.frames.is_within_head());
        }
        outcome
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.output(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.output(|stream| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.output(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.output(|stream| stream.poll_shutdown(cx))
    }
}

/// Keeps its request in progress until hyper has taken the last of it.
pub(super) struct Answer {
    body: axum::body::Body,
    /// What is left of the body's last frame. hyper would take a large one whole, and it would seem sent.
    rest: Bytes,
    request: InProgress,
}

impl Answer {
    pub fn new(body: axum::body::Body, mut request: InProgress) -> Self {
        request.set_sending(true);
        Self { body, rest: Bytes::new(), request }
    }

    fn next_piece(&mut self, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(data)) => self.rest = data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        }
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(self.rest.len().min(PIECE_BYTES))))))
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let piece = self.next_piece(cx);
        // hyper asks for the next one only when the client has made room for it.
        self.request.set_sending(piece.is_ready());
        piece
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map(|bytes| SizeHint::with_exact(bytes + self.rest.len() as u64)).unwrap_or_default()
    }
}
