//! What can be asked of a replica, however the request arrived. Each has its deadline, its span and its measurement.

use std::{sync::Arc, time::Duration};

use playpen_api::{
    AllocList, AllocRequest, Allocation, Capacity, Cause, DeallocRequest, IdempotencyKey, IdentityRequest,
    IdentityToken, RenewRequest, Renewal, administration::RevokeRequest, claim::Phase,
};
use ring::hmac;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Config, Refusal, RefusalKind,
    admission::{Admission, TokenScopes},
    allocator::{Allocator, Leases, Lifetimes, MAX_HOLD, MayHold},
    identity::Issuer,
    metrics::Metrics,
    model::{Claim, Meta},
    runners::RunnerControl,
    store::Store,
    tenants::{Caller, OpenRequests},
};

/// The longest that any request takes: the API server's proxy must not give up first.
const REQUEST_TIMEOUT: Duration = MAX_HOLD.saturating_add(Duration::from_secs(9));

/// How long a request waits for the indexes to fill after a start.
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Service {
    pub config: Arc<Config>,
    pub store: Store,
    pub admission: Admission,
    pub allocator: Allocator,
    pub leases: Leases,
    pub open_requests: OpenRequests,
    pub metrics: Arc<Metrics>,
    /// Cancelled when the replica begins to shut down.
    pub draining: CancellationToken,
    pub issuer: Option<Issuer>,
    /// The types of node address that callers are sent to. One host has none.
    pub address_types: Vec<String>,
}

impl Service {
    /// Every replica must be given the same `secret`.
    pub fn new(
        config: Arc<Config>,
        store: Store,
        runners: Arc<dyn RunnerControl>,
        scopes: Arc<dyn TokenScopes>,
        secret: &[u8],
    ) -> Self {
        let draining = CancellationToken::new();
        Self {
            admission: Admission {
                indexes: store.indexes.clone(),
                config: config.clone(),
                scopes,
                digest_key: hmac::Key::new(hmac::HMAC_SHA256, secret),
            },
            allocator: Allocator::new(store.clone(), runners, config.clone(), draining.clone()),
            leases: Leases { store: store.clone(), lifetimes: Lifetimes::of(&config) },
            open_requests: OpenRequests::default(),
            metrics: Arc::new(Metrics::new()),
            issuer: None,
            address_types: Vec::new(),
            config,
            store,
            draining,
        }
    }

    pub async fn alloc(
        &self,
        caller: &Caller,
        request: &AllocRequest,
        may_hold: MayHold<'_>,
    ) -> Result<Allocation, Refusal> {
        let alloc =
            async { self.allocator.alloc(&self.admission.admit(caller, request).await?, may_hold).await };
        self.handle("alloc", &caller.name, &request.idempotency_key.digest(&caller.name), alloc).await
    }

    pub async fn dry_run(&self, caller: &Caller, request: &AllocRequest) -> Result<(), Refusal> {
        let dry_run = async { self.allocator.dry_run(&self.admission.admit(caller, request).await?).await };
        self.handle("dry_run", &caller.name, &request.idempotency_key.digest(&caller.name), dry_run).await
    }

    pub async fn renew(&self, caller: &str, request: &RenewRequest) -> Result<Renewal, Refusal> {
        let claim = request.idempotency_key.digest(caller);
        self.handle("renew", caller, &claim, self.leases.renew(caller, request)).await
    }

    pub async fn dealloc(&self, caller: &str, request: &DeallocRequest) -> Result<(), Refusal> {
        let claim = request.idempotency_key.digest(caller);
        self.handle("dealloc", caller, &claim, self.leases.release(&claim, request.claim_uid.as_deref()))
            .await
    }

    pub async fn revoke(&self, administrator: &str, request: &RevokeRequest) -> Result<(), Refusal> {
        self.handle("revoke", administrator, &request.claim, self.leases.revoke(administrator, request)).await
    }

    /// Releases a claim whose token has been revoked, as nobody else can any more.
    pub async fn release_revoked(&self, claim: &Claim) -> Result<(), Refusal> {
        let Meta { name, uid, .. } = &claim.meta;
        tracing::info!(claim = name, caller = claim.spec.caller, "releasing the claim of a revoked token");
        self.handle("dealloc", &claim.spec.caller, name, self.leases.release(name, Some(uid))).await
    }

    pub async fn identity(&self, caller: &str, request: &IdentityRequest) -> Result<IdentityToken, Refusal> {
        let name = request.idempotency_key.digest(caller);
        let sign = async {
            request.validate()?;
            let issuer = self.issuer()?;
            let claim = self.leases.held(&name, request.claim_uid.as_deref()).await?;
            let token = issuer.sign(&claim, request, self.store.now());
            token.ok_or_else(|| RefusalKind::ServiceUnavailable.because("cannot sign; repeat the request"))
        };
        self.handle("identity", caller, &name, sign).await
    }

    pub fn issuer(&self) -> Result<&Issuer, Refusal> {
        let off = "this server issues no identity tokens; an administrator can set --identity-issuer";
        self.issuer.as_ref().ok_or_else(|| RefusalKind::BadRequest.because(off).with(Cause::NotConfigured))
    }

    pub fn allocs(&self, caller: &str) -> AllocList {
        let version = self.store.indexes.journal.version();
        list(self.store.indexes.inventory.claims_of(caller), version)
    }

    pub fn all_allocs(&self) -> AllocList {
        let version = self.store.indexes.journal.version();
        list(self.store.indexes.inventory.all_claims(), version)
    }

    /// What one key of the caller holds this moment, which the indexes may not show yet.
    pub async fn allocs_of_key(&self, caller: &str, key: &IdempotencyKey) -> Result<AllocList, Refusal> {
        let version = self.store.indexes.journal.version();
        let claim = self.store.read_claim(&key.digest(caller)).await?;
        Ok(list(claim.filter(|claim| claim.status.phase != Phase::Released), version))
    }

    pub fn capacity(&self) -> Capacity {
        let indexes = &self.store.indexes;
        let now = self.store.now();
        let mut capacity = Capacity::default();
        capacity.pools =
            indexes.pools.all().iter().map(|pool| indexes.inventory.capacity(pool, now)).collect();
        if let Some(obstacle) = self.store.backend.obstacle() {
            capacity.pools.iter_mut().for_each(|pool| pool.reason = Some(obstacle.clone()));
        }
        capacity.endpoint_address_types.clone_from(&self.address_types);
        capacity
    }

    pub async fn synced(&self) -> Result<(), Refusal> {
        timeout(SYNC_TIMEOUT, self.store.indexes.synced()).await.map_err(|_| Refusal::starting())
    }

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
        let late = |_| Err(RefusalKind::ServiceUnavailable.because("the request took too long; repeat it"));
        let outcome = timeout(REQUEST_TIMEOUT, work.instrument(span.clone())).await.unwrap_or_else(late);
        if let Err(refusal) = &outcome {
            tracing::debug!(parent: span, kind = ?refusal.kind, detail = refusal.message, "refused");
        }
        self.metrics.request_ended(
            operation,
            outcome.as_ref().err().map(|refusal| refusal.kind),
            started.elapsed(),
        );
        outcome
    }
}

fn list(claims: impl IntoIterator<Item = Arc<Claim>>, version: u64) -> AllocList {
    AllocList::new(claims.into_iter().map(|claim| claim.to_alloc()).collect(), version)
}
