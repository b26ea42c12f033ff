//! Requests, as a job makes them. The audit sees every answer.

use std::{sync::Arc, time::Duration};

use futures::future::{AbortHandle, Abortable};
use playpen_api::{AllocRequest, Allocation, Architecture, RenewRequest, Renewal, lab::MachineSpec};

use super::{
    audit::{Audit, Author, Moment, Verdict},
    cluster::PUBLIC_KEYS,
    scheduler::pause,
    trace::short,
    world::{Milestone, World},
};
use crate::{Refusal, RefusalKind, service::Service, tenants::Caller};

const CALLER: &str = "ci";

tokio::task_local! {
    /// The request on whose behalf the backend is called, if any.
    pub static REQUEST: Request;
}

pub struct Request {
    pub author: Author,
    pub claim: String,
    pub hang_up: AbortHandle,
}

/// `None` if the connection broke.
pub type Answer<T> = Option<Result<T, Refusal>>;

#[derive(Clone)]
pub struct Client {
    pub world: World,
    pub request: AllocRequest,
    /// The name of the claim that its key stands for.
    pub claim: String,
}

impl World {
    pub fn client(&self, key: &str) -> Client {
        let request = AllocRequest::runner(key.parse().unwrap(), PUBLIC_KEYS[0]);
        Client { world: self.clone(), claim: request.idempotency_key.digest(CALLER), request }
    }
}

impl Client {
    /// Asks for a lab with one machine of each of these.
    pub fn of_machines(mut self, architectures: &[Architecture]) -> Self {
        let machine = |architecture: &Architecture| {
            let mut machine = MachineSpec::default();
            machine.architecture = Some(*architecture);
            machine
        };
        self.request.machines = architectures.iter().map(machine).collect();
        self.request.count = Some(architectures.len() as u32);
        self
    }

    pub async fn alloc(&self, replica: usize) -> Answer<Allocation> {
        let work = |service: Arc<Service>| async move {
            let caller = Caller::named(CALLER);
            service.allocator.alloc(&service.admission.admit(&caller, &self.request).await?, &|| true).await
        };
        let check =
            |audit: &Audit, granted: &_, began| audit.granted(&self.claim, &self.request, granted, began);
        self.ask(replica, (Author::Alloc, "alloc"), work, check).await
    }

    pub async fn renew(&self, replica: usize) -> Answer<Renewal> {
        let request = RenewRequest::new(self.request.idempotency_key.clone(), None);
        let work = |service: Arc<Service>| async move { service.leases.renew(CALLER, &request).await };
        let check = |audit: &Audit, _: &_, began| audit.renewed(&self.claim, began);
        self.ask(replica, (Author::Renew, "renew"), work, check).await
    }

    pub async fn dealloc(&self, replica: usize) -> Answer<()> {
        let work = |service: Arc<Service>| async move { service.leases.release(&self.claim, None).await };
        let check = |audit: &Audit, _: &_, began| audit.released(&self.claim, began);
        self.ask(replica, (Author::Dealloc, "dealloc"), work, check).await
    }

    async fn ask<T, F: Future<Output = Result<T, Refusal>>>(
        &self,
        replica: usize,
        (author, verb): (Author, &'static str),
        work: impl FnOnce(Arc<Service>) -> F,
        check: impl FnOnce(&Audit, &T, Moment) -> Verdict,
    ) -> Answer<T> {
        pause(Duration::ZERO).await;
        let name = short(&self.claim);
        let (hang_up, registration) = AbortHandle::new_pair();
        let (service, began) = self.world.with(|state| {
            state.note(format_args!("client {name} asks replica {replica} to {verb}"));
            state.replicas[replica].work.push(hang_up.clone());
            (state.replicas[replica].service.clone().unwrap(), state.audit.tick())
        });
        let serve = async {
            // A replica holds requests until its indexes have filled.
            service.store.indexes.synced().await;
            work(service).await
        };
        let request = Request { author, claim: self.claim.clone(), hang_up };
        let answer = Abortable::new(REQUEST.scope(request, serve), registration).await.ok();

        let mut state = self.world.lock();
        let (code, message, verdict) = match &answer {
            None => (0, "no answer", Ok(())),
            Some(Ok(granted)) => (200, "", check(&state.audit, granted, began)),
            Some(Err(refusal)) if refusal.kind == RefusalKind::Gone => {
                (410, &*refusal.message, state.audit.refused_as_gone(&self.claim, began))
            }
            Some(Err(refusal)) => (refusal.kind as u16, &*refusal.message, Ok(())),
        };
        state.note(format_args!("client {name}'s {verb} at replica {replica} gets {code} {message}"));
        state.reach(Milestone::Answered(verb, code));
        state.judge(verdict);
        answer
    }
}
