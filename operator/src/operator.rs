//! The crate's front door: it puts the parts together, and runs them.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use axum::Router;
use playpen_api::{
    AllocList, AllocRequest, Allocation, Capacity, DeallocRequest, IdentityRequest, IdentityToken,
    RenewRequest, Renewal, administration::RevokeRequest,
};
use playpen_protocol::SnapshotTrust;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::{
    Config, Error, KubernetesConfig, LocalConfig, Refusal,
    fleet::{self, Fleet},
    http::{self, Api},
    index::Indexes,
    kubernetes, local,
    model::PoolFailures,
    pki::Pki,
    platform::Platform,
    reconciler::Reconciler,
    runners::{RunnerClient, RunnerControl},
    service::Service,
    store::Store,
    tenants::Caller,
};

/// One replica of the operator. Clones share it.
///
/// [`run`](Self::run) does everything. To use the parts in a program of your own, keep
/// [`reconcile`](Self::reconcile) running while you call the others.
#[derive(Clone)]
pub struct Operator {
    api: Api,
    router: Router,
    runners: Arc<dyn RunnerControl>,
    pki: Arc<Pki>,
    probe_addr: Option<SocketAddr>,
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
        let Platform { backend, auth, scopes, routes, pki, issuer, probe_addr, address_types } = platform;
        let built_in = fleet::built_in_pools(&config).map(|pool| backend.with_template(pool)).collect();
        let store = Store { backend, indexes: Arc::new(Indexes::new(rand::random(), built_in)) };
        let snapshot_trust = SnapshotTrust { key: pki.snapshot_key(), takes_any: config.is_private };
        let runners = Arc::new(RunnerClient { pki: pki.clone(), snapshot_trust });
        let secret = pki.authority().private_key_pem();
        let service = Service::new(config.into(), store, runners.clone(), scopes, secret.as_bytes());
        let service = Service { issuer, address_types, ..service };
        let api = Api { service: service.into(), auth };
        Ok(Self { router: http::router(api.clone(), routes), api, runners, pki, probe_addr })
    }

    /// Claims a machine for `caller`, a user in no group, or repeats the answer that the request's key was given.
    pub async fn alloc(&self, caller: &str, request: &AllocRequest) -> Result<Allocation, Refusal> {
        self.api.service.alloc(&Caller::named(caller), request, &|| true).await
    }

    /// Moves the end of a claim.
    pub async fn renew(&self, caller: &str, request: &RenewRequest) -> Result<Renewal, Refusal> {
        self.api.service.renew(caller, request).await
    }

    /// Gives back whatever the request's key holds, if anything.
    pub async fn dealloc(&self, caller: &str, request: &DeallocRequest) -> Result<(), Refusal> {
        self.api.service.dealloc(caller, request).await
    }

    /// Ends anybody's claim. Its holder is told that `administrator` did.
    pub async fn revoke(&self, administrator: &str, request: &RevokeRequest) -> Result<(), Refusal> {
        self.api.service.revoke(administrator, request).await
    }

    /// Signs a token that names the claim that the request's key holds.
    pub async fn identity(&self, caller: &str, request: &IdentityRequest) -> Result<IdentityToken, Refusal> {
        self.api.service.identity(caller, request).await
    }

    /// The caller's claims.
    pub fn allocs(&self, caller: &str) -> AllocList {
        self.api.service.allocs(caller)
    }

    /// Everybody's claims.
    pub fn all_allocs(&self) -> AllocList {
        self.api.service.all_allocs()
    }

    /// The pools, and why any is short.
    pub fn capacity(&self) -> Capacity {
        self.api.service.capacity()
    }

    /// Watches the backend and, while this replica leads, keeps the pools at their targets and ends
    /// claims, until `stop`. On one host, the machines end with it.
    pub async fn reconcile(&self, stop: CancellationToken) -> Result<(), Error> {
        self.work(stop.child_token(), stop.child_token()).await
    }

    /// The HTTP API, with its authentication. On Kubernetes that needs the client's certificate, so
    /// serve it with [`playpen_https::serve`] and [`tls_config`](Self::tls_config).
    pub fn router(&self) -> Router {
        self.router.clone()
    }

    /// TLS settings with a certificate that callers trust, and that is renewed as it ages.
    pub fn tls_config(&self) -> Result<rustls::ServerConfig, Error> {
        let pki = self.pki.clone();
        Ok(playpen_https::server_config(move || pki.leaves().server, self.api.auth.client_auth())?)
    }

    /// Binds the listeners. On one host it also writes the kubeconfig, which names the port.
    pub async fn listen(&self) -> Result<Server, Error> {
        let api = bind(self.api.service.config.listen_addr, "--listen-addr").await?;
        let mut plain = Vec::new();
        for (address, flag, router) in [
            (self.probe_addr, "--probe-addr", http::probes(self.api.clone())),
            (
                self.api.service.config.public_listen_addr,
                "--public-listen-addr",
                http::public::router(&self.api.service),
            ),
        ] {
            let Some(address) = address else { continue };
            let (listener, address) = bind(address, flag).await?;
            tracing::info!(%address, flag, "listening without TLS");
            plain.push((listener, router));
        }
        self.api.auth.listening(api.1)?;
        Ok(Server { operator: self.clone(), api: api.0, address: api.1, plain })
    }

    /// Listens, serves and reconciles until `stop`.
    pub async fn run(&self, stop: CancellationToken) -> Result<(), Error> {
        self.listen().await?.run(stop).await
    }

    /// Leads until `resign`, and keeps the indexes fresh until `stop`.
    async fn work(&self, resign: CancellationToken, stop: CancellationToken) -> Result<(), Error> {
        let Api { service, auth } = &self.api;
        let Service { store, config, metrics, .. } = &**service;
        let (failures, published) = watch::channel(PoolFailures::new());
        let reconciler =
            Reconciler::new(store.clone(), self.runners.clone(), config.clone(), metrics.clone(), failures);
        let maintain_auth = async {
            let _stop_the_rest = (resign.drop_guard_ref(), stop.drop_guard_ref());
            stop.run_until_cancelled(auth.maintain(service)).await.map_or(Ok(()), Err)
        };
        let (outcome, ..) = tokio::join!(
            maintain_auth,
            store.backend.watch(store.feed(), stop.clone()),
            store.backend.lead(store.feed(), published, resign.clone()),
            stop.run_until_cancelled(Fleet::new(store.clone(), config.clone()).run()),
            resign.run_until_cancelled(reconciler.run()),
        );
        outcome
    }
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
        let tls = operator.tls_config()?;
        let draining = &operator.api.service.draining;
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
