//! The crate's front door: it puts the parts together, and runs them.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::Router;
use playpen_api::{
    AllocList, AllocRequest, Allocation, Capacity, Cause, DeallocRequest, IdempotencyKey, IdentityRequest,
    IdentityToken, RenewRequest, Renewal, administration::RevokeRequest, claim::Phase,
};
use tokio::{net::TcpListener, sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Config, Error, KubernetesConfig, LocalConfig, Refusal, RefusalKind,
    allocator::{Allocator, MAX_HOLD, MayHold},
    backend::Backend,
    cache::Cache,
    fleet::Fleet,
    http::{self, Gate},
    identity::Issuer,
    kubernetes, local,
    metrics::Metrics,
    model::{Claim, Meta, Pool, PoolFailures},
    pki::Pki,
    reconciler::Reconciler,
    store::Store,
    tenants::{Caller, OpenRequests},
};

/// The longest that any request takes: the API server's proxy must not give up first.
const REQUEST_TIMEOUT: Duration = MAX_HOLD.saturating_add(Duration::from_secs(9));

/// How long a request waits for the caches to fill after a start.
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);

/// What a backend's module provides.
pub(crate) struct Platform {
    pub backend: Arc<dyn Backend>,
    pub gate: Box<dyn Gate>,
    pub pki: Arc<Pki>,
    pub issuer: Option<Issuer>,
    pub probe_addr: Option<SocketAddr>,
    pub address_types: Vec<String>,
}

/// One replica of the operator. Clones share it.
///
/// [`run`](Self::run) does everything. To use the parts in a program of your own, keep
/// [`reconcile`](Self::reconcile) running while you call the others.
#[derive(Clone)]
pub struct Operator(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub allocator: Allocator,
    pub gate: Box<dyn Gate>,
    pub metrics: Arc<Metrics>,
    pub open_requests: OpenRequests,
    pki: Arc<Pki>,
    issuer: Option<Issuer>,
    probe_addr: Option<SocketAddr>,
    address_types: Vec<String>,
}

impl Operator {
    /// An operator whose machines are pods. It makes its TLS Secret if there is none.
    pub async fn kubernetes(
        config: Config,
        cluster: KubernetesConfig,
        client: kube::Client,
    ) -> Result<Self, Error> {
        cluster.validate(&config)?;
        Self::new(kubernetes::platform(&config, cluster, client).await?, config)
    }

    /// An operator whose machines are child processes. It locks the state folder until it is dropped.
    pub fn local(config: Config, host: LocalConfig) -> Result<Self, Error> {
        host.validate(&config)?;
        Self::new(local::platform(&config, host)?, config)
    }

    fn new(platform: Platform, config: Config) -> Result<Self, Error> {
        config
            .github_webhook_secret_file
            .iter()
            .try_for_each(|path| http::github::read_secret(path).map(drop))?;
        let Platform { backend, gate, pki, issuer, probe_addr, address_types } = platform;
        let built_in = Pool::built_in(&config).map(|pool| backend.equip(pool)).collect();
        let store = Store { backend, cache: Arc::new(Cache::new(rand::random(), built_in)) };
        let (allocator, metrics) = (Allocator::new(store, config), Arc::new(Metrics::new()));
        let open_requests = OpenRequests::default();
        Ok(Self(Arc::new(Parts {
            allocator,
            gate,
            metrics,
            open_requests,
            pki,
            issuer,
            probe_addr,
            address_types,
        })))
    }

    /// Claims a machine for `caller`, a user in no group, or repeats the answer that the request's key was given.
    pub async fn alloc(&self, caller: &str, request: &AllocRequest) -> Result<Allocation, Refusal> {
        self.alloc_as(&Caller::named(caller), request, &|| true).await
    }

    pub(crate) async fn alloc_as(
        &self,
        caller: &Caller,
        request: &AllocRequest,
        may_hold: MayHold<'_>,
    ) -> Result<Allocation, Refusal> {
        let claim = request.idempotency_key.digest(&caller.name);
        self.handle("alloc", &caller.name, &claim, self.0.allocator.alloc(caller, request, may_hold)).await
    }

    pub(crate) async fn dry_run(&self, caller: &Caller, request: &AllocRequest) -> Result<(), Refusal> {
        let claim = request.idempotency_key.digest(&caller.name);
        self.handle("dry_run", &caller.name, &claim, self.0.allocator.dry_run(caller, request)).await
    }

    /// Moves the end of a claim.
    pub async fn renew(&self, caller: &str, request: &RenewRequest) -> Result<Renewal, Refusal> {
        let claim = request.idempotency_key.digest(caller);
        self.handle("renew", caller, &claim, self.0.allocator.renew(caller, request)).await
    }

    /// Gives back whatever the request's key holds, if anything.
    pub async fn dealloc(&self, caller: &str, request: &DeallocRequest) -> Result<(), Refusal> {
        let claim = request.idempotency_key.digest(caller);
        self.handle("dealloc", caller, &claim, self.0.allocator.dealloc(caller, request)).await
    }

    /// Ends anybody's claim. Its holder is told that `administrator` did.
    pub async fn revoke(&self, administrator: &str, request: &RevokeRequest) -> Result<(), Refusal> {
        self.handle("revoke", administrator, &request.claim, self.0.allocator.revoke(administrator, request))
            .await
    }

    /// Releases a claim whose token has been revoked, as nobody else can any more.
    pub(crate) async fn release_revoked(&self, claim: &Claim) -> Result<(), Refusal> {
        let Meta { name, uid, .. } = &claim.meta;
        tracing::info!(claim = name, caller = claim.spec.caller, "releasing the claim of a revoked token");
        self.handle("dealloc", &claim.spec.caller, name, self.0.allocator.release(name, Some(uid))).await
    }

    /// Signs a token that names the claim that the request's key holds.
    pub async fn identity(&self, caller: &str, request: &IdentityRequest) -> Result<IdentityToken, Refusal> {
        let (name, allocator) = (request.idempotency_key.digest(caller), &self.0.allocator);
        let sign = async {
            request.validate()?;
            let (issuer, claim) =
                (self.issuer()?, allocator.held(&name, request.claim_uid.as_deref()).await?);
            let token = issuer.sign(&claim, request, allocator.store.now());
            token.ok_or_else(|| RefusalKind::ServiceUnavailable.because("cannot sign; repeat the request"))
        };
        self.handle("identity", caller, &name, sign).await
    }

    pub(crate) fn issuer(&self) -> Result<&Issuer, Refusal> {
        let off = "this server issues no identity tokens; an administrator can set --identity-issuer";
        self.0.issuer.as_ref().ok_or_else(|| RefusalKind::BadRequest.because(off).with(Cause::NotConfigured))
    }

    /// Gives an operation its deadline, its span and its measurement.
    async fn handle<T>(
        &self,
        operation: &'static str,
        caller: &str,
        claim: &str,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let span = tracing::info_span!("request", otel.name = operation, claim, caller);
        let started = Instant::now();
        let work = async {
            self.synced().await?;
            work.await
        };
        let outcome =
            tokio::time::timeout(REQUEST_TIMEOUT, work.instrument(span.clone())).await.unwrap_or_else(|_| {
                Err(RefusalKind::ServiceUnavailable.because("the request took too long; repeat it"))
            });
        if let Err(refusal) = &outcome {
            tracing::debug!(parent: span, kind = ?refusal.kind, detail = refusal.message, "refused");
        }
        self.0.metrics.request_ended(
            operation,
            outcome.as_ref().err().map(|refusal| refusal.kind),
            started.elapsed(),
        );
        outcome
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.allocator.store.cache
    }

    pub(crate) async fn synced(&self) -> Result<(), Refusal> {
        let mut changes = self.cache().subscribe();
        match tokio::time::timeout(SYNC_TIMEOUT, changes.wait_for(|()| self.cache().is_synced())).await {
            Ok(_) => Ok(()),
            Err(_) => {
                Err(RefusalKind::ServiceUnavailable.because("the operator is starting; repeat the request"))
            }
        }
    }

    /// The caller's claims.
    pub fn allocs(&self, caller: &str) -> AllocList {
        list(self.cache().claims_of(caller))
    }

    /// What one key of the caller holds this moment, which the cache may not show yet.
    pub(crate) async fn allocs_of_key(
        &self,
        caller: &str,
        key: &IdempotencyKey,
    ) -> Result<AllocList, Refusal> {
        let version = self.cache().with_journal(|journal| journal.version());
        let claim = self.0.allocator.store.read_claim(&key.digest(caller)).await?;
        Ok(list((Vec::from_iter(claim.filter(|claim| claim.status.phase != Phase::Released)), version)))
    }

    /// Everybody's claims.
    pub fn all_allocs(&self) -> AllocList {
        list(self.cache().all_claims())
    }

    /// The pools, and why any is short.
    pub fn capacity(&self) -> Capacity {
        let (now, mut capacity) = (self.0.allocator.store.now(), Capacity::default());
        capacity.pools = self.cache().pools().iter().map(|pool| self.cache().capacity(pool, now)).collect();
        if let Some(obstacle) = self.0.allocator.store.backend.obstacle() {
            capacity.pools.iter_mut().for_each(|pool| pool.reason = Some(obstacle.clone()));
        }
        capacity.endpoint_address_types.clone_from(&self.0.address_types);
        capacity
    }

    /// Watches the backend and, while this replica leads, keeps the pools at their targets and ends
    /// claims, until `stop`. On one host, the machines end with it.
    pub async fn reconcile(&self, stop: CancellationToken) -> Result<(), Error> {
        self.work(stop.child_token(), stop.child_token()).await
    }

    /// The HTTP API, with its authentication. On Kubernetes that needs the client's certificate, so
    /// serve it with [`playpen_https::serve`] and [`tls_config`](Self::tls_config).
    pub fn router(&self) -> Router {
        http::router(self.clone())
    }

    /// TLS settings with a certificate that callers trust, and that is renewed as it ages.
    pub fn tls_config(&self) -> Result<rustls::ServerConfig, Error> {
        let pki = self.0.pki.clone();
        Ok(playpen_https::server_config(move || pki.leaves().server, self.0.gate.client_auth())?)
    }

    /// Binds the listeners. On one host it also writes the kubeconfig, which names the port.
    pub async fn listen(&self) -> Result<Server, Error> {
        let api = bind(self.0.allocator.config.listen_addr, "--listen-addr").await?;
        let mut plain = Vec::new();
        for (address, flag, router) in [
            (self.0.probe_addr, "--probe-addr", http::probes(self.clone())),
            (self.0.allocator.config.public_listen_addr, "--public-listen-addr", http::public::router(self)),
        ] {
            let Some(address) = address else { continue };
            let (listener, address) = bind(address, flag).await?;
            tracing::info!(%address, flag, "listening without TLS");
            plain.push((listener, router));
        }
        self.0.gate.listening(api.1)?;
        Ok(Server { operator: self.clone(), api: api.0, address: api.1, plain })
    }

    /// Listens, serves and reconciles until `stop`.
    pub async fn run(&self, stop: CancellationToken) -> Result<(), Error> {
        self.listen().await?.run(stop).await
    }

    /// Leads until `resign`, and keeps the caches fresh until `stop`.
    async fn work(&self, resign: CancellationToken, stop: CancellationToken) -> Result<(), Error> {
        let Allocator { store, config, .. } = &self.0.allocator;
        let (failures, published) = watch::channel(PoolFailures::new());
        let reconciler = Reconciler::new(store.clone(), config.clone(), self.0.metrics.clone(), failures);
        let gate = async {
            let _stop_the_rest = (resign.drop_guard_ref(), stop.drop_guard_ref());
            stop.run_until_cancelled(self.0.gate.maintain(self)).await.map_or(Ok(()), Err)
        };
        let (outcome, ..) = tokio::join!(
            gate,
            store.backend.watch(store.cache.clone(), stop.clone()),
            store.backend.lead(store.cache.clone(), published, resign.clone()),
            stop.run_until_cancelled(Fleet::new(store.clone(), config.clone()).run()),
            resign.run_until_cancelled(reconciler.run()),
        );
        outcome
    }
}

fn list((claims, version): (Vec<Arc<Claim>>, u64)) -> AllocList {
    AllocList::new(claims.iter().map(|claim| claim.to_alloc()).collect(), version)
}

async fn bind(address: SocketAddr, flag: &'static str) -> Result<(TcpListener, SocketAddr), Error> {
    let listener = match TcpListener::bind(address).await {
        // "Every address" is [::], which a host without IPv6 does not have.
        Err(error) if address.ip().is_unspecified() && error.kind() != std::io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    let with_address = listener.and_then(|listener| listener.local_addr().map(|address| (listener, address)));
    with_address.map_err(|cause| Error::Listen { address, flag, cause })
}

/// An operator whose ports are bound.
pub struct Server {
    operator: Operator,
    api: TcpListener,
    address: SocketAddr,
    plain: Vec<(TcpListener, Router)>,
}

impl Server {
    /// The address of the HTTPS API.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves and reconciles until `stop`. It then hands over leadership, sends waiters away with their
    /// places kept, and finishes the other requests.
    pub async fn run(self, stop: CancellationToken) -> Result<(), Error> {
        let Self { operator, api, plain, address } = self;
        let (tls, draining) = (operator.tls_config()?, &operator.0.allocator.draining);
        tracing::info!(%address, "serving");
        let drained = CancellationToken::new();
        let serve_plain = futures::future::join_all(
            plain
                .into_iter()
                .map(|(listener, router)| playpen_https::serve_plain(listener, router, drained.clone())),
        );
        let serve_api = async {
            playpen_https::serve(api, tls, operator.router(), draining.clone()).await;
            drained.cancel();
        };
        let begin_draining = async {
            draining.run_until_cancelled(stop.cancelled()).await;
            draining.cancel();
        };
        tokio::join!(operator.work(draining.clone(), drained.clone()), serve_api, serve_plain, begin_draining)
            .0
    }
}
