//! The part of a request's body that its handler did not read, as when it refused the request.
//!
//! On HTTP/1.1 hyper would close the connection over it without saying so, and the client's next request
//! would fail.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::{sync::oneshot, time::timeout};

use super::limits::{LEFTOVER_BYTES, LEFTOVER_TIMEOUT};

/// A body that goes back to its [`Leftover`] if it is dropped before its end.
pub(super) struct Lent(Option<(Incoming, oneshot::Sender<Incoming>)>);

pub(super) struct Leftover(oneshot::Receiver<Incoming>);

pub(super) fn lend(body: Incoming) -> (Lent, Leftover) {
    let (back, leftover) = oneshot::channel();
    (Lent((!body.is_end_stream()).then_some((body, back))), Leftover(leftover))
}

impl Leftover {
    /// Whether the connection is then fit for another request.
    pub async fn discard(mut self) -> bool {
        let Ok(body) = self.0.try_recv() else { return true };
        matches!(timeout(LEFTOVER_TIMEOUT, Limited::new(body, LEFTOVER_BYTES).collect()).await, Ok(Ok(_)))
    }
}

impl Body for Lent {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some((body, _)) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        if frame.is_none() {
            self.0 = None;
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some((body, back)) = self.0.take() {
            // Nobody waits for it on HTTP/2, or once the answer has begun.
            let _ = back.send(body);
        }
    }
}
