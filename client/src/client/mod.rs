//! The HTTP API, with retries.

mod failures;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Limited};
use playpen_api::{
    AllocList, AllocRequest, Allocation, BASE_PATH, Capacity, Cause, DeallocRequest, IdempotencyKey,
    IdentityRequest, IdentityToken, RenewRequest, Renewal, Secret, administration::RevokeRequest,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::failures::refusal;
use crate::{
    Error, Refused, Result, error::printable, kubeconfig, kubeconfig::KubeconfigOrigin, retry::Retry,
};

const FIRST_CONTACT: Duration = Duration::from_secs(5);

/// For TCP and TLS together. It is less than `TRY_TIMEOUT`, so a try that runs out of time had a connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long one try may take, beyond any time for which it asks to be held.
const TRY_TIMEOUT: Duration = Duration::from_secs(15);

/// How long the server is asked to hold a waiting request. Progress is reported between two.
const HOLD_SECONDS: u32 = 10;

/// Bounds the memory that an answer can take.
const MAX_ANSWER_BYTES: usize = 32 << 20;

type Observer = dyn Fn(&Error) + Send + Sync;

/// Talks to a Playpen server: a cluster's API server, or `playpen serve`. Clones share its connections.
///
/// It repeats a request through an outage, for up to a minute, or for 5 s if the server has never
/// been reached: its address is then more likely wrong than down.
#[derive(Clone)]
pub struct Client {
    origin: Option<Arc<KubeconfigOrigin>>,
    kube: kube::Client,
    server: String,
    /// The `cluster` of a kubeconfig for this server.
    pub(crate) cluster: Arc<Value>,
    /// A digest of the kubeconfig's `user`.
    pub(crate) credentials: String,
    /// That user's token or key.
    pub(crate) secrets: Arc<[Secret]>,
    /// `None` for the default.
    patience: Option<Duration>,
    observer: Arc<Observer>,
    reached: Arc<AtomicBool>,
}

impl Client {
    /// How long an outage of a known server is waited out by default.
    pub const PATIENCE: Duration = Duration::from_secs(60);

    /// Finds the server as kubectl does: `KUBECONFIG`, `~/.kube/config`, or the pod's service account.
    pub async fn infer() -> Result<Self> {
        Self::from_kubeconfig(None, None).await
    }

    /// Whether [`infer`](Self::infer) has anything to go by, sound or not.
    pub fn can_infer() -> bool {
        kubeconfig::named_paths().is_some() || kubeconfig::is_at_home() || kubeconfig::is_in_cluster()
    }

    /// Like [`infer`](Self::infer), with kubectl's `--kubeconfig` and `--context`.
    pub async fn from_kubeconfig(path: Option<&Path>, context: Option<&str>) -> Result<Self> {
        Self::new(kubeconfig::find(path, context).await?)
    }

    /// A client that is found as an earlier one was, given that one's [`origin`](Self::origin).
    pub async fn from_origin(origin: Option<&KubeconfigOrigin>) -> Result<Self> {
        Self::new(kubeconfig::find_again(origin).await?)
    }

    /// `None` unless it comes from a kubeconfig.
    pub fn origin(&self) -> Option<&KubeconfigOrigin> {
        self.origin.as_deref()
    }

    /// A client for this server and these credentials. Needs a tokio runtime.
    pub fn from_config(config: kube::Config) -> Result<Self> {
        Self::new(kubeconfig::Found { config, user: None, origin: None })
    }

    fn new(kubeconfig::Found { mut config, user, origin }: kubeconfig::Found) -> Result<Self> {
        config.connect_timeout = Some(config.connect_timeout.unwrap_or(Duration::MAX).min(CONNECT_TIMEOUT));
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let cluster = Arc::new(kubeconfig::cluster(&server, &config));
        let credentials = hex::encode(Sha256::digest(json!(config.auth_info).to_string()));
        let secrets = crate::evidence::secrets_of_user(&config.auth_info).into();
        let kube = kubeconfig::connect(config, user)
            .map_err(|error| Error::Config(format!("cannot use the credentials for {server}: {error}")))?;
        let observer = Arc::new(|error: &Error| tracing::debug!(%error, "trying again"));
        Ok(Self {
            kube,
            server,
            origin: origin.map(Arc::new),
            cluster,
            credentials,
            secrets,
            patience: None,
            observer,
            reached: Arc::default(),
        })
    }

    /// Sets how long a request is repeated while the server is down. Zero means one try.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Shows `observer` each failure that will be tried again, a place in the queue among them.
    #[must_use]
    pub fn on_retry(self, observer: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    /// The server's URL.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The Kubernetes client underneath.
    pub fn kubernetes(&self) -> kube::Client {
        self.kube.clone()
    }

    /// Claims a machine, or gets the answer that the request's key was given before.
    ///
    /// `wait_seconds` is the whole time to wait in the queue, however long. If this fails or is dropped,
    /// the key may hold a machine all the same: repeat the call, or [`dealloc`](Self::dealloc).
    pub async fn alloc(&self, request: &AllocRequest) -> Result<Allocation> {
        let wait = request.wait_seconds.unwrap_or_default();
        let start = Instant::now();
        let mut request = request.clone();
        let mut retry = Retry::default();
        let left = || wait.saturating_sub(start.elapsed().as_secs().try_into().unwrap_or(u32::MAX));
        // The first hold is short, so that the caller soon hears why it waits.
        let mut hold = 1;
        loop {
            request.wait_seconds = (wait > 0).then(|| left().clamp(1, hold));
            let asked = Instant::now();
            let held = Duration::from_secs(hold.into());
            match self.try_once(Method::POST, "allocs", Some(&json!(request)), held).await {
                Ok(answer) => return parse(&answer),
                Err(error) if is_crowded(&error) && left() > 0 => {
                    self.report(&error);
                    hold = HOLD_SECONDS;
                    retry = Retry::default();
                    sleep_until(asked + Duration::from_secs(1)).await;
                }
                Err(error) if is_crowded(&error) && wait > 0 => return Err(error),
                Err(error) => self.pause(&mut retry, error).await?,
            }
        }
    }

    /// Fails as [`alloc`](Self::alloc) would for a request that is wrong or can never be met. It claims nothing.
    pub async fn dry_run(&self, request: &AllocRequest) -> Result<()> {
        self.post("allocs?dryRun=All", request).await.map(drop)
    }

    /// Moves the end of the key's claim to `ttl_seconds` from now, or to the lifetime that it was claimed with.
    pub async fn renew(&self, key: &IdempotencyKey, ttl_seconds: Option<u32>) -> Result<Renewal> {
        parse(&self.post("renewals", &RenewRequest::new(key.clone(), ttl_seconds)).await?)
    }

    /// Gives back whatever the key holds. It is no error if that is nothing.
    pub async fn dealloc(&self, key: &IdempotencyKey) -> Result<()> {
        self.post("deallocs", &DeallocRequest::new(key.clone())).await.map(drop)
    }

    /// The caller's claims.
    pub async fn allocs(&self) -> Result<AllocList> {
        parse(&self.get("allocs").await?)
    }

    /// Everybody's claims. It needs the right to [`revoke`](Self::revoke).
    pub async fn all_allocs(&self) -> Result<AllocList> {
        parse(&self.get("allocs?all=true").await?)
    }

    /// Ends anybody's claim. It is no error if there is none of that name.
    pub async fn revoke(&self, request: &RevokeRequest) -> Result<()> {
        self.post("revocations", request).await.map(drop)
    }

    /// A signed token that names a claim, for a service that trusts the server's issuer.
    pub async fn identity(&self, request: &IdentityRequest) -> Result<IdentityToken> {
        parse(&self.post("identities", request).await?)
    }

    /// The pools, and why any is short.
    pub async fn capacity(&self) -> Result<Capacity> {
        parse(&self.get("capacity").await?)
    }

    pub(crate) fn report(&self, error: &Error) {
        (self.observer)(error);
    }

    /// One try of a call to Kubernetes's own API. `action` completes "cannot …".
    pub(crate) async fn ask<T>(
        &self,
        action: &str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let outcome = timeout(TRY_TIMEOUT, call).await;
        self.reached.fetch_or(matches!(outcome, Ok(Ok(_) | Err(kube::Error::Api(_)))), Relaxed);
        match outcome {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => {
                let message = format!("cannot {action}: {}", printable(&status.message));
                Err(Error::Refused(Refused { code: status.code, message, cause: None }))
            }
            Ok(Err(error)) => Err(self.failed(&error)),
            Err(_) => Err(self.silent(TRY_TIMEOUT)),
        }
    }

    async fn get(&self, resource: &str) -> Result<Bytes> {
        self.call(Method::GET, resource, None).await
    }

    pub(crate) async fn post(&self, resource: &str, body: &impl Serialize) -> Result<Bytes> {
        self.call(Method::POST, resource, Some(json!(body))).await
    }

    async fn call(&self, method: Method, resource: &str, body: Option<Value>) -> Result<Bytes> {
        let mut retry = Retry::default();
        loop {
            match self.try_once(method.clone(), resource, body.as_ref(), Duration::ZERO).await {
                Ok(answer) => return Ok(answer),
                Err(error) => self.pause(&mut retry, error).await?,
            }
        }
    }

    /// Waits for the next try, or returns the error if there is to be none.
    pub(crate) async fn pause(&self, retry: &mut Retry, error: Error) -> Result<()> {
        let patience =
            self.patience.unwrap_or(if self.reached.load(Relaxed) { Self::PATIENCE } else { FIRST_CONTACT });
        let Some(pause) = retry.after(&error, patience, Instant::now()) else {
            return Err(error);
        };
        self.report(&error);
        sleep(pause).await;
        Ok(())
    }

    pub(crate) async fn try_once(
        &self,
        method: Method,
        resource: &str,
        body: Option<&Value>,
        held: Duration,
    ) -> Result<Bytes> {
        self.exchange(Request::builder().method(method), resource, body, held).await
    }

    /// As [`try_once`](Self::try_once), with the method and any headers in `head`.
    pub(crate) async fn exchange(
        &self,
        head: http::request::Builder,
        resource: &str,
        body: Option<&Value>,
        held: Duration,
    ) -> Result<Bytes> {
        let request = head
            .uri(format!("{BASE_PATH}/{resource}"))
            .header(CONTENT_TYPE, "application/json")
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes().into())
            .map_err(|error| Error::Config(error.to_string()))?;
        let exchange = async {
            let (head, body) =
                self.kube.send(request).await.map_err(|error| self.failed(&error))?.into_parts();
            self.reached.store(true, Relaxed);
            let body =
                Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|error| self.failed(&*error))?;
            if head.status.is_success() {
                Ok(body.to_bytes())
            } else {
                Err(refusal(resource, head.status, &body.to_bytes()))
            }
        };
        let limit = TRY_TIMEOUT + held;
        timeout(limit, exchange).await.unwrap_or_else(|_| Err(self.silent(limit)))
    }
}

fn is_crowded(error: &Error) -> bool {
    error.code() == Some(429) || matches!(error.refusal_cause(), Some(Cause::Queued { .. }))
}

pub(crate) fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    // serde's message could repeat a part of the answer, which holds a password.
    serde_json::from_slice(answer).map_err(|error| {
        Error::Answer(format!(
            "it is not what Playpen sends, at line {} column {}",
            error.line(),
            error.column()
        ))
    })
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
        time::{advance, pause, resume},
    };

    use super::*;

    async fn listen(scheme: &str) -> (TcpListener, Client) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let mut config = kube::Config::new(url.parse().unwrap());
        config.root_cert = Some(Vec::new());
        (listener, Client::from_config(config).unwrap())
    }

    #[tokio::test]
    async fn a_server_that_takes_its_first_requests_and_is_silent_is_waited_for() {
        let (listener, client) = listen("http").await;
        let server = async {
            let mut open = Vec::new();
            for ignored in [true, true, true, false] {
                let (mut stream, _) = listener.accept().await.unwrap();
                stream.read_u8().await.unwrap();
                if ignored {
                    pause();
                    advance(TRY_TIMEOUT).await;
                    resume();
                } else {
                    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nup").await.unwrap();
                }
                open.push(stream);
            }
            Ok(open)
        };
        assert_eq!(tokio::try_join!(client.get("capacity"), server).unwrap().0, "up");
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_that_completes_no_handshake_is_not_waited_for() {
        let (_listener, client) = listen("https").await;
        let start = Instant::now();
        let error = client.capacity().await.unwrap_err().to_string();
        assert!(error.contains("the connection timed out"), "{error}");
        assert!(start.elapsed() < Client::PATIENCE / 2);
    }
}
