//! The backend for one host: each pod is a child `playpen runner`, and each claim a file.

mod claim_files;
pub(crate) mod ledger;
mod pools_file;
mod process;
mod state_dir;
mod token_gate;
mod tokens;

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use claim_files::ClaimFiles;
use jiff::Timestamp;
use ledger::{Ledger, Record};
use parking_lot::Mutex;
use playpen_api::{
    Access, Invalid,
    claim::{ClaimSpec, ClaimStatus, Phase},
    pool::PoolStatus,
};
use playpen_protocol::{Bind, LocalLaunch, control_plane};
use process::{Process, Progress};
use sha2::{Digest, Sha256};
use state_dir::StateDir;
use token_gate::TokenGate;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Config, Error, LocalConfig,
    backend::{Backend, Change, Fault, NewPod, Outcome},
    cache::Cache,
    model::{Claim, Declaration, Node, Note, Pinned, Pod, PodState, Pool},
    operator::Platform,
    pki::Pki,
    runners::Runners,
};

const NODE_NAME: &str = "localhost";

pub(crate) fn platform(config: &Config, host: LocalConfig) -> Result<Platform, Error> {
    let state = Arc::new(StateDir::open(&host.state_dir)?);
    let hosts = token_gate::hosts(config.listen_addr.ip(), &host.public_address);
    let pki = Arc::new(Pki::new(state.authority()?, hosts)?);
    let public_address = host.public_address.clone();
    let tokens = Arc::new(tokens::Tokens::open(state.clone())?);
    let issuer = config.identity_issuer.as_ref().map(|url| state.issuer(url)).transpose()?;
    let gate =
        TokenGate { token: state.token()?, tokens, state: state.clone(), pki: pki.clone(), public_address };
    let mut backend = Local {
        books: Arc::new(Mutex::new(Books {
            ledger: recover(&state)?,
            cache: None,
            running: HashMap::new(),
            quiet_until: Instant::now(),
        })),
        runners: Runners { pki: pki.clone(), settings: config.runner.clone() },
        files: ClaimFiles::new(state.clone()),
        state,
        config: config.clone(),
        host,
        pools_file: None,
        processes: TaskTracker::new(),
        shutdown: CancellationToken::new(),
    };
    if let Some(path) = backend.host.pools_file.clone() {
        let content = pools_file::read(&path);
        backend.load_pools(&path, &content)?;
        backend.pools_file = content.ok().map(|content| (path, content));
    }
    let (backend, gate) = (Arc::new(backend), Box::new(gate));
    Ok(Platform { backend, gate, pki, issuer, probe_addr: None, address_types: Vec::new() })
}

/// Reads the claims of the last server, whose machines ended with it.
fn recover(state: &StateDir) -> Result<Ledger, Error> {
    let now = Timestamp::now();
    // Deletions leave no version behind, so the clock keeps versions growing across restarts.
    let mut ledger = Ledger::with_claims(state.claims()?, now.as_microsecond().unsigned_abs());
    for claim in ledger.claims.clone().into_values() {
        let mut status = claim.status.clone();
        if status.phase == Phase::Bound && status.advance(Phase::Lost, now).is_ok() {
            status.reason = Some("the server was restarted, and its machines end with it".into());
            if let Ok(lost) = ledger.next_claim(&claim, &status) {
                state.save_claim(&ledger.put_claim(lost))?;
            }
        }
    }
    ledger.records.clear();
    Ok(ledger)
}

/// How long a caller who has just been given a machine has the host's cores before its replacement starts.
const HEAD_START: Duration = Duration::from_millis(100);

/// How long a release waits for its claim's file to go, so that the key is free after a crash too.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(1);

struct Local {
    books: Arc<Mutex<Books>>,
    runners: Runners,
    state: Arc<StateDir>,
    files: ClaimFiles,
    config: Config,
    host: LocalConfig,
    /// With what it held at the start.
    pools_file: Option<(PathBuf, Vec<u8>)>,
    processes: TaskTracker,
    shutdown: CancellationToken,
}

struct Books {
    ledger: Ledger,
    cache: Option<Arc<Cache>>,
    /// What stops each pod's process.
    running: HashMap<String, CancellationToken>,
    /// No runner starts before this.
    quiet_until: Instant,
}

impl Books {
    /// Changes the ledger and tells the cache, under one lock, so that the cache sees changes in order.
    fn write<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let result = change(&mut self.ledger);
        for record in self.ledger.records.drain(..) {
            match (record, &self.cache) {
                (Record::Pod(change), Some(cache)) => cache.apply_pods(change),
                (Record::Claim(change), Some(cache)) => cache.apply_claims(change),
                (Record::Pool(change), Some(cache)) => cache.apply_declarations(*change),
                (Record::Jobs(text), Some(cache)) => cache.apply_jobs(Some(&text)),
                (_, None) => {}
            }
        }
        result
    }
}

impl Local {
    /// Changes a claim in memory. Its file follows, if the next server could make use of the change.
    fn put_claim(&self, claim: impl FnOnce(&mut Ledger) -> Outcome<Claim>) -> Outcome<Claim> {
        self.books.lock().write(|ledger| {
            let claim = claim(ledger)?;
            if claim.status.is_waiting() || matches!(claim.status.phase, Phase::Expired | Phase::Lost) {
                drop(self.files.put(&claim.meta.name, Some(claim.clone())));
            }
            Ok(ledger.put_claim(claim))
        })
    }

    /// Records a claim before it is granted. After a crash, its key must answer 410 and not with another machine.
    async fn write_ahead(&self, claim: &Claim, status: &ClaimStatus) -> Outcome<()> {
        let written = {
            let mut books = self.books.lock();
            self.files.put(&claim.meta.name, Some(books.ledger.next_claim(claim, status)?))
        };
        written.await.map_err(Fault::from_error)?.map_err(Fault::Failed)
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
    async fn watch(&self, cache: Arc<Cache>, stop: CancellationToken) {
        let _end_machines_if_dropped = self.shutdown.drop_guard_ref();
        {
            let mut books = self.books.lock();
            let address = Some(self.host.public_address.clone());
            cache.apply_nodes(Change::Listed(vec![Node {
                name: NODE_NAME.into(),
                address,
                ..Node::default()
            }]));
            cache.apply_pods(Change::Listed(books.ledger.pods.values().cloned().collect()));
            cache.expect_claims(books.ledger.version);
            cache.apply_claims(Change::Listed(books.ledger.claims.values().cloned().collect()));
            cache.apply_declarations(Change::Listed(books.ledger.pools.values().cloned().collect()));
            books.cache = Some(cache);
        }
        tokio::join!(stop.run_until_cancelled(self.follow_pools()), self.files.run(&stop));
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

    fn equip(&self, pool: Pool) -> Pool {
        Pool { template: hex::encode(&Sha256::digest(self.runners.spec(&pool, false).1)[..8]), ..pool }
    }

    async fn update_pool(&self, pool: &Declaration, status: &PoolStatus) -> Outcome<()> {
        self.books.lock().write(|ledger| ledger.swap_pool(pool, status))
    }

    async fn get_note(&self, name: &str) -> Outcome<Option<Note>> {
        Ok(self.books.lock().ledger.notes.get(name).cloned())
    }

    async fn put_note(&self, name: &str, read: Option<u64>, text: String) -> Outcome<()> {
        self.books.lock().write(|ledger| ledger.swap_note(name, read, text))
    }

    async fn get_claim(&self, name: &str) -> Outcome<Option<Claim>> {
        Ok(self.books.lock().ledger.claims.get(name).cloned())
    }

    async fn create_claim(&self, name: &str, spec: &ClaimSpec, status: &ClaimStatus) -> Outcome<Claim> {
        match self.obstacle() {
            // A repeat of a request must find its claim all the same.
            Some(obstacle) if !self.books.lock().ledger.claims.contains_key(name) => {
                Err(Fault::Failed(obstacle))
            }
            _ => self.put_claim(|ledger| ledger.new_claim((name, new_uid()), spec, status, self.now())),
        }
    }

    async fn update_claim(&self, claim: &Claim, status: &ClaimStatus) -> Outcome<Claim> {
        if claim.status.phase == Phase::Pending && status.phase == Phase::Bound {
            self.write_ahead(claim, status).await?;
        }
        self.put_claim(|ledger| ledger.next_claim(claim, status))
    }

    async fn delete_claim(&self, claim: &Claim) -> Outcome<()> {
        let removed = self.books.lock().write(|ledger| {
            let last = ledger.next_claim(claim, &claim.status)?;
            ledger.remove_claim(last);
            Ok(self.files.put(&claim.meta.name, None))
        })?;
        // A failure has been logged, and the machine is gone either way.
        let _ = timeout(REMOVAL_PATIENCE, removed).await;
        Ok(())
    }

    async fn get_pod(&self, name: &str) -> Outcome<Option<Pod>> {
        Ok(self.books.lock().ledger.pods.get(name).cloned())
    }

    async fn create_pod(&self, new: &NewPod) -> Outcome<Pod> {
        let (stop, mut books) = (self.shutdown.child_token(), self.books.lock());
        let pod = books.write(|ledger| ledger.create_pod(new, new_uid(), NODE_NAME, self.now()));
        books.running.insert(new.name.clone(), stop.clone());
        let tunnel_address = (self.public_ip(), new.host_port.unwrap_or(0)).into();
        let process = Process {
            program: self.host.program.clone(),
            arguments: self.host.runner_arguments.clone(),
            spec: self.runners.spec(&new.pool, false),
            pod_uid: pod.meta.uid.clone(),
            launch: LocalLaunch::new(tunnel_address, self.state.machine(&new.name)),
        };
        let (quiet_until, books, name) = (books.quiet_until, self.books.clone(), new.name.clone());
        self.processes.spawn(async move {
            let record = |progress| {
                let edit = |pod: &mut Pod| match progress {
                    Progress::Ready { tunnel_port, control_address } => {
                        (pod.host_port, pod.control_address) = (Some(tunnel_port), Some(control_address));
                        pod.state = PodState::Ready;
                    }
                    Progress::Failed(reason) => pod.state = PodState::Failed(reason),
                };
                // Only this task removes the pod, so it is there.
                let _ = books.lock().write(|ledger| ledger.edit_pod(&name, edit));
            };
            if stop.run_until_cancelled(sleep_until(quiet_until)).await.is_some() {
                process.supervise(stop, record).await;
            }
            let mut books = books.lock();
            books.running.remove(&name);
            books.write(|ledger| ledger.remove_pod(&name));
        });
        Ok(pod)
    }

    async fn pin_pod(&self, pod: &Pod, pinned: &Pinned) -> Outcome<Pod> {
        self.books.lock().write(|ledger| ledger.swap_pod(pod, |pod| pod.pinned = Some(pinned.clone())))
    }

    async fn assign_pod(&self, pod: &Pod, claim: &Claim) -> Outcome<Pod> {
        let mut books = self.books.lock();
        books.quiet_until = Instant::now() + HEAD_START;
        books.write(|ledger| ledger.swap_pod(pod, |pod| pod.owner = Some(claim.into())))
    }

    async fn delete_pod(&self, pod: &Pod) -> Outcome<Option<Pod>> {
        let mut books = self.books.lock();
        let terminating = books.write(|ledger| ledger.terminate_pod(pod))?;
        books.running.get(&pod.meta.name).inspect(|stop| stop.cancel());
        Ok(Some(terminating))
    }

    async fn identify(&self, pod: &Pod, host: &str) -> Outcome<Pinned> {
        self.runners.identify(pod, host).await
    }

    async fn bind_runner(&self, pod: &Pod, bind: &Bind) -> Outcome<Access> {
        self.runners.bind(pod, bind).await
    }

    async fn bind_control_plane(
        &self,
        pod: &Pod,
        bind: &control_plane::Bind,
    ) -> Outcome<control_plane::AdminLogin> {
        self.runners.bind(pod, bind).await
    }
}
