//! gRPC over a Unix socket.

use std::path::Path;

use axum::{extract::Request, response::Response};
use http::{Uri, uri::PathAndQuery};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixStream;
use tonic::{Status, Streaming, body::Body, client, server};
use tonic_prost::ProstCodec;
use tower::service_fn;

/// Makes a call on a connection of its own, which ends with the stream of answers.
pub async fn call<Q, A>(socket: &Path, method: &'static str, question: Q) -> Result<Streaming<A>, Status>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    let stream = TokioIo::new(UnixStream::connect(socket).await?);
    let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await;
    let (mut sender, connection) = handshake.map_err(|error| Status::from_error(error.into()))?;
    tokio::spawn(connection);
    let send = service_fn(move |request: http::Request<Body>| sender.send_request(request));
    let mut client = client::Grpc::with_origin(send, Uri::from_static("http://localhost"));
    let path = PathAndQuery::from_static(method);
    let answer = client.server_streaming(tonic::Request::new(question), path, ProstCodec::default()).await?;
    Ok(answer.into_inner())
}

/// Answers a call with the messages that `answer` yields. A unary call is one that gets a single message.
pub async fn respond<Q, A, S>(request: Request, mut answer: impl FnMut(Q) -> S) -> Response
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    S: futures::Stream<Item = A> + Send + 'static,
{
    let method = service_fn(|question: tonic::Request<Q>| {
        let answers = futures::StreamExt::map(answer(question.into_inner()), Ok);
        std::future::ready(Ok::<_, Status>(tonic::Response::new(answers)))
    });
    let response = server::Grpc::new(ProstCodec::default()).server_streaming(method, request).await;
    response.map(axum::body::Body::new)
}
