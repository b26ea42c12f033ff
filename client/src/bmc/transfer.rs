//! Calls whose body is a disk or a snapshot, which a thread of its own reads or writes.

use std::{
    io::{Read, Write},
    time::Duration,
};

use axum::body::Body;
use http::{Method, Response};
use playpen_https::{body_reader, body_writer};
use playpen_sparse::{Reader, Writer};
use rustix::net::sockopt::set_tcp_user_timeout;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Bmc,
    transport::{CALL_TIMEOUT, failed, refusal, silent},
};
use crate::{Error, Result, background::in_background};

/// How long a BMC may take nothing of an upload.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

impl Bmc<'_> {
    pub(crate) async fn download<T: Send + 'static>(
        &self,
        part: &str,
        consume: impl FnOnce(Reader<&mut dyn Read>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let begun = timeout(CALL_TIMEOUT, self.begin(Method::GET, part, Body::empty())).await;
        let (answer, _connection) = begun.map_err(|_| silent())??;
        let mut input = body_reader(answer.into_body(), false);
        in_background(move || consume(Reader::new(&mut input))).await
    }

    /// `produce` must tell a failure of its own file by [`Error::File`].
    pub(crate) async fn upload<T: Send + 'static>(
        &self,
        part: &str,
        produce: impl FnOnce(Writer<&mut dyn Write>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (body, mut output) = body_writer();
        let mut produced = std::pin::pin!(in_background(move || produce(Writer::new(&mut output))));
        let mut answered = std::pin::pin!(self.begin(Method::PUT, part, body));
        tokio::select! {
            answer = &mut answered => {
                let _connection = answer?;
                produced.await
            }
            outcome = &mut produced => match outcome {
                Err(error @ Error::File { .. }) => Err(error),
                outcome => timeout(CALL_TIMEOUT, answered).await.map_err(|_| silent())?.and(outcome),
            },
        }
    }

    /// The head of a successful answer.
    async fn begin(
        &self,
        method: Method,
        part: &str,
        body: Body,
    ) -> Result<(Response<Body>, AbortOnDropHandle<()>)> {
        let request = self.request_of(method, &self.below_system(part), "application/octet-stream", body)?;
        let stream = self.dial().await?;
        set_tcp_user_timeout(&stream, STALL_TIMEOUT.as_millis() as u32).map_err(failed)?;
        let (answer, connection) = self.connector.begin(stream, request).await.map_err(failed)?;
        if answer.status().is_success() {
            return Ok((answer, connection));
        }
        let answer = self.connector.read(answer).await.map_err(failed)?;
        Err(refusal(answer.status(), answer.body()))
    }
}
