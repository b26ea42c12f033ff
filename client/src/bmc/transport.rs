//! How a call reaches the BMC.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, Method, Request, Response, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER},
};
use playpen_netlink::Namespace;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    net::{TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::{self, client::IntoClientRequest};

use super::Bmc;
use crate::{Error, Refused, Result, console::Transport, error::printable};

/// How long the BMC may take to accept a connection. Inside a live tunnel it does so at once.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// How long one call may take. Powering on starts QEMU, on a host that may be busy.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) type Socket = tokio_tungstenite::WebSocketStream<Box<dyn Transport>>;

impl Bmc<'_> {
    /// Any Redfish call. It is repeated while the BMC says that it is busy. An empty answer is `null`.
    pub async fn request(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        match self.call(method, path, body).await?.body() {
            body if body.is_empty() => Ok(Value::Null),
            body => serde_json::from_slice(body).map_err(failed),
        }
    }

    pub(crate) fn below_system(&self, part: &str) -> String {
        format!("{}{part}", self.system_path)
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, part: &str) -> Result<T> {
        serde_json::from_value(self.request(Method::GET, &self.below_system(part), None).await?)
            .map_err(failed)
    }

    pub(crate) async fn write(&self, method: Method, part: &str, body: Value) -> Result<()> {
        self.call(method, &self.below_system(part), Some(body)).await.map(drop)
    }

    pub(super) fn request_of<B>(
        &self,
        method: Method,
        path: &str,
        kind: &str,
        body: B,
    ) -> Result<Request<B>> {
        Request::builder()
            .method(method)
            .uri(path)
            .header(AUTHORIZATION, &self.authorization)
            .header(CONTENT_TYPE, kind)
            // For a BMC with the quirk that demands it.
            .header(http::header::IF_MATCH, "*")
            .body(body)
            .map_err(failed)
    }

    /// A successful answer.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response<Bytes>> {
        let body = Bytes::from(body.map(|body| body.to_string()).unwrap_or_default());
        let mut busy = None;
        let repeat = async {
            loop {
                let request = self.request_of(method.clone(), path, "application/json", body.clone())?;
                let answer = self.connector.send(self.dial().await?, request).await.map_err(failed)?;
                if answer.status().is_success() {
                    return Ok(answer);
                }
                let refused = refusal(answer.status(), answer.body());
                // Without that header the trouble is not the BMC's own, but an image server's, say.
                if answer.status() != StatusCode::SERVICE_UNAVAILABLE
                    || !answer.headers().contains_key(RETRY_AFTER)
                {
                    return Err(refused);
                }
                busy = Some(refused);
                sleep(Duration::from_secs(1)).await;
            }
        };
        timeout(CALL_TIMEOUT, repeat).await.unwrap_or_else(|_| Err(busy.map_or_else(silent, failed)))
    }

    /// A WebSocket, and the headers of its answer.
    pub(crate) async fn open_socket(&self, path: &str) -> Result<(Socket, HeaderMap)> {
        let mut request = format!("wss://{}{path}", self.address).into_client_request().map_err(failed)?;
        request.headers_mut().insert(AUTHORIZATION, self.authorization.clone());
        let open = async {
            let stream = self.connector.connect(self.dial().await?).await.map_err(failed)?;
            let stream: Box<dyn Transport> = Box::new(stream);
            match tokio_tungstenite::client_async(request, stream).await {
                Ok((socket, answer)) => Ok((socket, answer.into_parts().0.headers)),
                Err(tungstenite::Error::Http(answer)) => {
                    Err(refusal(answer.status(), answer.body().as_deref().unwrap_or_default()))
                }
                Err(error) => Err(failed(error)),
            }
        };
        timeout(CALL_TIMEOUT, open).await.unwrap_or_else(|_| Err(silent()))
    }

    pub(super) fn socket(&self) -> Result<TcpSocket> {
        self.namespace
            .unwrap_or(&Namespace::current())
            .async_tcp_socket((*self.address.ip()).into())
            .map_err(failed)
    }

    pub(super) async fn dial(&self) -> Result<TcpStream> {
        let connecting = self.socket()?.connect(self.address.into());
        let cause = match timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {CONNECT_TIMEOUT:?}"),
        };
        Err(Error::Bmc(format!("cannot reach the BMC at {}: {cause}; has the claim ended?", self.address)))
    }
}

pub(crate) fn silent() -> Error {
    failed(format!("it was silent for {CALL_TIMEOUT:?}"))
}

pub(crate) fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Bmc(format!("the call to the BMC failed: {cause}"))
}

pub(super) fn refusal(status: StatusCode, body: &[u8]) -> Error {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    let message = printable(answer["error"]["message"].as_str().unwrap_or("it gave no reason"));
    Error::BmcRefused(Refused { code: status.as_u16(), message, cause: None })
}
