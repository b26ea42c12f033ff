//! Calls the runner of a control plane. [`playpen_api::control_plane`] has the protocol.

use std::{net::IpAddr, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, StatusCode, Uri,
    header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HOST, UPGRADE},
};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use kube::config::Kubeconfig;
use playpen_api::{
    Allocation,
    control_plane::{self, ADDRESS, DIALS, JOIN, Join, LOGS, Logs, SERVER_NAME, SETTINGS},
    lab::ControlPlaneSettings,
};
use playpen_https::causes;
use playpen_https::{Connector, parse_certificates};
use playpen_netlink::Namespace;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::{
    EndpointOverride, Error, Result, answer::control_plane_of, bmc::Socket, console::Transport,
    error::printable,
};

/// The variable that names the administrator's kubeconfig inside a lab's namespace.
pub(crate) const KUBECONFIG_VARIABLE: &str = "PLAYPEN_KUBECONFIG";

/// Beside that file, which the job may edit, is our own copy. There is none if the runner has no such API.
pub(crate) const OWN_KUBECONFIG: &str = "holder.kubeconfig";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// How long one call may take. Some restart the cluster, on a host that may be busy.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

const MAX_ANSWER_BYTES: usize = 32 << 20;

/// What Playpen adds to a control plane's own API, for the holder of its claim.
#[derive(Clone)]
pub struct ControlPlaneApi<'a> {
    /// `None` for this process's own.
    namespace: Option<&'a Namespace>,
    host: String,
    port: u16,
    connector: Connector,
    authorization: HeaderValue,
}

impl std::fmt::Debug for ControlPlaneApi<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ControlPlaneApi")
            .field("host", &self.host)
            .field("port", &self.port)
            .finish_non_exhaustive()
    }
}

pub(crate) fn failed(cause: impl std::fmt::Display) -> Error {
    Error::ControlPlane(cause.to_string())
}

impl ControlPlaneApi<'static> {
    /// That of the answer to an alloc, from this host.
    pub fn of(answer: &Allocation, endpoint: &EndpointOverride) -> Result<Self> {
        let own = Self::new(control_plane_of(answer)?.kubeconfig.expose(), None)?;
        Ok(Self {
            host: endpoint.apply(&answer.endpoint).0.into(),
            port: answer.endpoint.api_server_tcp_port,
            ..own
        })
    }
}

impl<'a> ControlPlaneApi<'a> {
    /// `path` is the value of [`KUBECONFIG_VARIABLE`]. `None` if the lab has no control plane, or none with this API.
    pub(crate) fn inside(path: &str, namespace: Option<&'a Namespace>) -> Result<Option<Self>> {
        let own = Path::new(path).with_file_name(OWN_KUBECONFIG);
        let read = || Self::new(&std::fs::read_to_string(&own).map_err(Error::file(&own))?, namespace);
        (!path.is_empty() && own.exists()).then(read).transpose()
    }

    fn new(kubeconfig: &str, namespace: Option<&'a Namespace>) -> Result<Self> {
        let read = || {
            let Kubeconfig { clusters, auth_infos, .. } = Kubeconfig::from_yaml(kubeconfig).ok()?;
            let cluster = clusters.into_iter().next()?.cluster?;
            let key = BASE64_STANDARD
                .decode(auth_infos.into_iter().next()?.auth_info?.client_key_data?.expose_secret())
                .ok()?;
            let authority =
                String::from_utf8(BASE64_STANDARD.decode(cluster.certificate_authority_data?).ok()?).ok()?;
            let url: Uri = cluster.server?.parse().ok()?;
            let mut authorization =
                HeaderValue::try_from(format!("Bearer {}", control_plane::token_of(&key).expose())).ok()?;
            authorization.set_sensitive(true);
            let connector = Connector::trusting(parse_certificates(&authority).ok()?).ok()?;
            let host = url.host()?.trim_matches(['[', ']']).into();
            Some(Self { namespace, host, port: url.port_u16().unwrap_or(443), connector, authorization })
        };
        // The parser's message could repeat a part of the text, which holds a private key.
        read().ok_or(Error::NoControlPlaneApi)
    }

    /// Gives it a lab file's settings, before anything is stored in it. The same ones again change nothing.
    pub async fn configure(&self, settings: &ControlPlaneSettings) -> Result<()> {
        self.call(Method::PUT, SETTINGS, json!(settings)).await
    }

    /// Makes a bootstrap token that lasts a day, for any number of nodes.
    pub async fn join(&self) -> Result<Join> {
        let join: Join = self.call(Method::POST, JOIN, Value::Null).await?;
        // It goes into a shell.
        let is_plain = join.command().chars().all(|c| c.is_ascii_alphanumeric() || " -.:[]".contains(c));
        if is_plain { Ok(join) } else { Err(failed("its answer is no command")) }
    }

    pub(crate) async fn settings(&self) -> Result<ControlPlaneSettings> {
        self.call(Method::GET, SETTINGS, Value::Null).await
    }

    pub(crate) async fn serve_at(&self, address: IpAddr) -> Result<()> {
        self.call(Method::PUT, ADDRESS, json!(address)).await
    }

    pub(crate) async fn logs(&self, position: u64) -> Result<Logs> {
        self.call(Method::GET, &format!("{LOGS}/{position}"), Value::Null).await
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<T> {
        let exchange = async {
            let request =
                Request::builder().method(method).uri(path).header(CONTENT_TYPE, "application/json");
            let (head, body) = self
                .send(request, if body.is_null() { String::new() } else { body.to_string() })
                .await?
                .into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(failed)?.to_bytes();
            match head.status {
                StatusCode::OK => {
                    serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(failed)
                }
                _ => Err(failed(printable(&String::from_utf8_lossy(&body)))),
            }
        };
        timeout(CALL_TIMEOUT, exchange)
            .await
            .unwrap_or_else(|_| Err(failed(format!("it was silent for {CALL_TIMEOUT:?}"))))
    }

    /// The API server's end of a dial.
    pub(crate) async fn connection_for(&self, dial: u64) -> Result<TokioIo<Upgraded>> {
        let request = Request::get(format!("{DIALS}/{dial}"))
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, control_plane::UPGRADE);
        hyper::upgrade::on(self.send(request, String::new()).await?).await.map(TokioIo::new).map_err(failed)
    }

    pub(crate) async fn open_socket(&self, path: &str) -> Result<Socket> {
        let mut request = format!("wss://{SERVER_NAME}{path}").into_client_request().map_err(failed)?;
        request.headers_mut().insert(AUTHORIZATION, self.authorization.clone());
        let open = tokio_tungstenite::client_async(request, self.connect().await?);
        Ok(timeout(CONNECT_TIMEOUT, open).await.map_err(failed)?.map_err(failed)?.0)
    }

    async fn send(&self, request: http::request::Builder, body: String) -> Result<http::Response<Incoming>> {
        let request = request.header(HOST, SERVER_NAME).header(AUTHORIZATION, &self.authorization);
        let request = request.body(Full::new(Bytes::from(body))).map_err(failed)?;
        let stream = TokioIo::new(self.connect().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(failed)?;
        // It ends when the answer has been read or dropped.
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await.map_err(failed)
    }

    async fn connect(&self) -> Result<Box<dyn Transport>> {
        let place = format!("port {} of {}", self.port, self.host);
        let unreachable = |cause: &dyn std::fmt::Display| failed(format!("cannot reach {place}: {cause}"));
        let connect = async {
            let stream = match (self.namespace, self.host.parse::<IpAddr>()) {
                (Some(namespace), Ok(ip)) => {
                    namespace.async_tcp_socket(ip).map_err(failed)?.connect((ip, self.port).into()).await
                }
                _ => TcpStream::connect((&*self.host, self.port)).await,
            };
            match self.connector.connect_to(SERVER_NAME, stream.map_err(|error| unreachable(&error))?).await {
                Ok(stream) => Ok(Box::new(stream) as Box<dyn Transport>),
                // It is the API server that has answered.
                Err(error)
                    if causes(&error).any(|cause| cause.to_string().contains("not valid for name")) =>
                {
                    Err(Error::NoControlPlaneApi)
                }
                Err(error) => Err(unreachable(&error)),
            }
        };
        timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|late| Err(unreachable(&late)))
    }
}
