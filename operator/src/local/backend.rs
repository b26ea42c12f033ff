//! The backend of one host: objects in memory, a child process for each pod, and a file for each claim.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::future::OptionFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use playpen_api::{
    Invalid,
    claim::{ClaimStatus, Phase},
    pool::PoolStatus,
};
use playpen_protocol::LocalLaunch;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    claim_files::ClaimFiles,
    memory_store::MemoryStore,
    pools_file::{self, PoolsFile, Specs},
    process::{Process, Progress},
    state_dir::StateDir,
};
use crate::{
    Config, Error, LocalConfig,
    backend::{Backend, BackendError, BackendResult, Feed},
    fleet,
    model::{Change, Claim, ClaimSpec, Declaration, Event, NewPod, Node, Note, Pinned, Pod, PodState, Pool},
    runners::RunnerSpecs,
};

const NODE_NAME: &str = "localhost";

/// Reads the claims of the last server, whose machines ended with it.
fn recover(state: &StateDir) -> Result<MemoryStore, Error> {
    let now = Timestamp::now();
    // Deletions leave no version behind, so the clock keeps versions growing across restarts.
    let mut objects = MemoryStore::with_claims(state.claims()?, now.as_microsecond().unsigned_abs());
    for claim in objects.claims.clone().into_values() {
        let mut status = claim.status.clone();
        if status.phase == Phase::Bound && status.advance(Phase::Lost, now).is_ok() {
            status.reason = Some("the server was restarted, and its machines end with it".into());
            if let Ok(lost) = objects.next_claim(&claim, &status) {
                state.save_claim(&objects.put_claim(lost))?;
            }
        }
    }
    objects.events.clear();
    Ok(objects)
}

/// How long a caller who has just been given a machine has the host's cores before its replacement starts.
const HEAD_START: Duration = Duration::from_millis(100);

/// How long a release waits for its claim's file to go, so that the key is free after a crash too.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Local {
    memory: Arc<Mutex<Memory>>,
    specs: RunnerSpecs,
    state: Arc<StateDir>,
    files: ClaimFiles,
    config: Config,
    host: LocalConfig,
    pools_file: Option<PoolsFile>,
    processes: TaskTracker,
    shutdown: CancellationToken,
}

struct Memory {
    objects: MemoryStore,
    feed: Option<Feed>,
    /// What stops each pod's process.
    running: HashMap<String, CancellationToken>,
    /// No runner starts before this.
    quiet_until: Instant,
}

impl Memory {
    /// Changes the objects and reports that under one lock, so that events come in order.
    fn write<T>(&mut self, change: impl FnOnce(&mut MemoryStore) -> T) -> T {
        let result = change(&mut self.objects);
        for event in self.objects.events.drain(..) {
            self.feed.as_ref().inspect(|feed| feed(event));
        }
        result
    }
}

impl Local {
    pub fn open(
        state: Arc<StateDir>,
        specs: RunnerSpecs,
        config: Config,
        host: LocalConfig,
    ) -> Result<Self, Error> {
        let memory = Memory {
            objects: recover(&state)?,
            feed: None,
            running: HashMap::new(),
            quiet_until: Instant::now(),
        };
        let backend = Self {
            memory: Arc::new(Mutex::new(memory)),
            files: ClaimFiles::new(state.clone()),
            pools_file: host.pools_file.clone().map(PoolsFile::open),
            processes: TaskTracker::new(),
            shutdown: CancellationToken::new(),
            specs,
            state,
            config,
            host,
        };
        backend.pools_file.iter().try_for_each(|file| file.load(|specs| backend.declare_all(specs)))?;
        Ok(backend)
    }

    /// Makes the declarations these, unless anything in them is wrong.
    fn declare_all(&self, specs: Specs) -> Result<(), String> {
        let mut memory = self.memory.lock();
        for (name, spec) in &specs {
            let earlier = memory.objects.pools.get(name).and_then(|earlier| earlier.spec.as_ref().ok());
            earlier
                .map_or(Ok(()), |earlier| spec.validate_change(earlier))
                .and_then(|()| fleet::declare(name, spec.clone(), &self.config, self))
                .map_err(|error| format!("pool {name}: {error}"))?;
        }
        memory.write(|objects| {
            let dropped: Vec<_> =
                objects.pools.keys().filter(|name| !specs.contains_key(*name)).cloned().collect();
            dropped.iter().for_each(|name| objects.remove_pool(name));
            specs.into_iter().for_each(|(name, spec)| objects.declare(&name, Ok(spec), self.now()));
        });
        Ok(())
    }

    /// Reports all that there is, and from then on each change.
    fn report_to(&self, feed: Feed) {
        let mut memory = self.memory.lock();
        let address = Some(self.host.public_address.clone());
        feed(Event::Nodes(Change::Listed(vec![Node { name: NODE_NAME.into(), address, ..Node::default() }])));
        feed(Event::Pods(Change::Listed(memory.objects.pods.values().cloned().collect())));
        feed(Event::ClaimsListedAt(memory.objects.version));
        feed(Event::Claims(Change::Listed(memory.objects.claims.values().cloned().collect())));
        feed(Event::Declarations(Change::Listed(memory.objects.pools.values().cloned().collect()).into()));
        memory.feed = Some(feed);
    }

    /// Changes a claim in memory. Its file follows, if the next server could make use of the change.
    fn put_claim(
        &self,
        claim: impl FnOnce(&mut MemoryStore) -> BackendResult<Claim>,
    ) -> BackendResult<Claim> {
        self.memory.lock().write(|objects| {
            let claim = claim(objects)?;
            if claim.status.is_waiting() || matches!(claim.status.phase, Phase::Expired | Phase::Lost) {
                drop(self.files.put(&claim.meta.name, Some(claim.clone())));
            }
            Ok(objects.put_claim(claim))
        })
    }

    /// Records a claim before it is granted. After a crash, its key must answer 410 and not with another machine.
    async fn write_ahead(&self, claim: &Claim, status: &ClaimStatus) -> BackendResult<()> {
        let written = {
            let mut memory = self.memory.lock();
            self.files.put(&claim.meta.name, Some(memory.objects.next_claim(claim, status)?))
        };
        written.await.map_err(BackendError::from_error)?.map_err(BackendError::Failed)
    }

    /// Tunnels and API servers listen on loopback only if that is where callers are sent. Any other public address may
    /// be a NAT's, and not the host's own.
    fn public_ip(&self) -> IpAddr {
        match self.host.public_address.parse::<IpAddr>() {
            Ok(ip) if ip.is_loopback() => ip,
            Ok(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        }
    }
}

fn new_uid() -> String {
    uuid::Uuid::new_v4().to_string()
}

#[async_trait]
impl Backend for Local {
    async fn watch(&self, feed: Feed, stop: CancellationToken) {
        let _end_machines_if_dropped = self.shutdown.drop_guard_ref();
        self.report_to(feed);
        let follow_pools = self.pools_file.as_ref().map(|file| file.follow(|specs| self.declare_all(specs)));
        tokio::join!(stop.run_until_cancelled(OptionFuture::from(follow_pools)), self.files.run(&stop));
        self.shutdown.cancel();
        self.processes.close();
        self.processes.wait().await;
    }

    fn obstacle(&self) -> Option<String> {
        self.state.obstacle()
    }

    fn check_pool(&self, pool: &Pool) -> Result<(), Invalid> {
        pools_file::check(pool)
    }

    fn with_template(&self, pool: Pool) -> Pool {
        Pool { template: hex::encode(&Sha256::digest(self.specs.variable(&pool, false).1)[..8]), ..pool }
    }

    async fn update_pool(&self, pool: &Declaration, status: &PoolStatus) -> BackendResult<()> {
        self.memory.lock().write(|objects| objects.swap_pool(pool, status))
    }

    async fn get_note(&self, name: &str) -> BackendResult<Option<Note>> {
        Ok(self.memory.lock().objects.notes.get(name).cloned())
    }

    async fn put_note(&self, name: &str, read: Option<u64>, text: String) -> BackendResult<()> {
        self.memory.lock().write(|objects| objects.swap_note(name, read, text))
    }

    async fn get_claim(&self, name: &str) -> BackendResult<Option<Claim>> {
        Ok(self.memory.lock().objects.claims.get(name).cloned())
    }

    async fn create_claim(&self, name: &str, spec: &ClaimSpec, status: &ClaimStatus) -> BackendResult<Claim> {
        match self.obstacle() {
            // A repeat of a request must find its claim all the same.
            Some(obstacle) if !self.memory.lock().objects.claims.contains_key(name) => {
                Err(BackendError::Failed(obstacle))
            }
            _ => self.put_claim(|objects| objects.new_claim((name, new_uid()), spec, status, self.now())),
        }
    }

    async fn update_claim(&self, claim: &Claim, status: &ClaimStatus) -> BackendResult<Claim> {
        if claim.status.phase == Phase::Pending && status.phase == Phase::Bound {
            self.write_ahead(claim, status).await?;
        }
        self.put_claim(|objects| objects.next_claim(claim, status))
    }

    async fn delete_claim(&self, claim: &Claim) -> BackendResult<()> {
        let removed = self.memory.lock().write(|objects| {
            let last = objects.next_claim(claim, &claim.status)?;
            objects.remove_claim(last);
            Ok(self.files.put(&claim.meta.name, None))
        })?;
        // A failure has been logged, and the machine is gone either way.
        let _ = timeout(REMOVAL_PATIENCE, removed).await;
        Ok(())
    }

    async fn get_pod(&self, name: &str) -> BackendResult<Option<Pod>> {
        Ok(self.memory.lock().objects.pods.get(name).cloned())
    }

    async fn create_pod(&self, new: &NewPod) -> BackendResult<Pod> {
        let stop = self.shutdown.child_token();
        let mut memory = self.memory.lock();
        let pod = memory.write(|objects| objects.create_pod(new, new_uid(), NODE_NAME, self.now()));
        memory.running.insert(new.name.clone(), stop.clone());
        let tunnel_address = (self.public_ip(), new.host_port.unwrap_or(0)).into();
        let process = Process {
            program: self.host.program.clone(),
            arguments: self.host.runner_arguments.clone(),
            spec: self.specs.variable(&new.pool, false),
            pod_uid: pod.meta.uid.clone(),
            launch: LocalLaunch::new(tunnel_address, self.state.machine(&new.name)),
        };
        let quiet_until = memory.quiet_until;
        let memory = self.memory.clone();
        let name = new.name.clone();
        self.processes.spawn(async move {
            let record = |progress| {
                let edit = |pod: &mut Pod| match progress {
                    Progress::Ready { tunnel_port, control_address } => {
                        pod.host_port = Some(tunnel_port);
                        pod.control_address = Some(control_address);
                        pod.state = PodState::Ready;
                    }
                    Progress::Failed(reason) => pod.state = PodState::Failed(reason),
                };
                // Only this task removes the pod, so it is there.
                let _ = memory.lock().write(|objects| objects.edit_pod(&name, edit));
            };
            if stop.run_until_cancelled(sleep_until(quiet_until)).await.is_some() {
                process.supervise(stop, record).await;
            }
            let mut memory = memory.lock();
            memory.running.remove(&name);
            memory.write(|objects| objects.remove_pod(&name));
        });
        Ok(pod)
    }

    async fn pin_pod(&self, pod: &Pod, pinned: &Pinned) -> BackendResult<Pod> {
        self.memory.lock().write(|objects| objects.swap_pod(pod, |pod| pod.pinned = Some(pinned.clone())))
    }

    async fn assign_pod(&self, pod: &Pod, claim: &Claim) -> BackendResult<Pod> {
        let mut memory = self.memory.lock();
        memory.quiet_until = Instant::now() + HEAD_START;
        memory.write(|objects| objects.swap_pod(pod, |pod| pod.owner = Some(claim.into())))
    }

    async fn delete_pod(&self, pod: &Pod) -> BackendResult<Option<Pod>> {
        let mut memory = self.memory.lock();
        let terminating = memory.write(|objects| objects.terminate_pod(pod))?;
        memory.running.get(&pod.meta.name).inspect(|stop| stop.cancel());
        Ok(Some(terminating))
    }
}
