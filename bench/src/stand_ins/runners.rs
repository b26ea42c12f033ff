//! One server that speaks the control API for every runner, and tells them apart by address.
//!
//! It does the real handshake, client certificate and all. It starts no tunnel and no BMC.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Json, Router,
    extract::State,
    routing::{get, put},
};
use http::{HeaderMap, StatusCode, header::HOST};
use parking_lot::Mutex;
use playpen_api::{
    Access, PrivateKey, PublicKey, Secret,
    runner::{MAX_MEMBERS, RunnerSettings},
};
use playpen_https::{ClientAuth, ClientVerifier, Credentials};
use playpen_protocol::{Bind, CLAIM_PATH, CONTROL_PORT, IDENTITY_PATH, Identity};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// The runners' places in their /16. The nodes' addresses come before.
const PLACES: std::ops::Range<u32> = 256..65_535;

const MTU: u16 = 1420;

struct Runner {
    pod_uid: String,
    key: PublicKey,
    bound: Option<(Bind, Access)>,
}

pub struct Runners {
    network: Ipv4Addr,
    credentials: Credentials,
    by_address: Mutex<HashMap<Ipv4Addr, Runner>>,
}

impl Runners {
    pub fn new(network: Ipv4Addr) -> Result<Arc<Self>> {
        // As many names as a real one has, since its size is a part of every pod's.
        let hosts: Vec<_> = (0..MAX_MEMBERS).map(|member| format!("10.88.{member}.1")).collect();
        let credentials = Credentials::self_signed("Playpen BMC", &hosts)?;
        Ok(Arc::new(Self { network, credentials, by_address: Mutex::default() }))
    }

    /// Gives a pod a runner, at an address that no other has had.
    pub fn start(&self, pod_uid: String) -> Result<Ipv4Addr> {
        let runner = Runner { pod_uid, key: PrivateKey::generate().public_key(), bound: None };
        let mut runners = self.by_address.lock();
        let place = PLACES.start + u32::try_from(runners.len())?;
        ensure!(PLACES.contains(&place), "the operator has made more pods than there are addresses");
        let address = Ipv4Addr::from(self.network.to_bits() + place);
        runners.insert(address, runner);
        Ok(address)
    }

    /// Serves the clients of `authority`. It returns only with an error.
    pub async fn serve(self: Arc<Self>, authority: String) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, CONTROL_PORT)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {CONTROL_PORT}"))?;
        let credentials = self.credentials.clone();
        let clients = ClientVerifier::new(&authority)?;
        let tls = playpen_https::server_config(move || credentials.clone(), ClientAuth::Required(clients))?;
        let router = Router::new().route(IDENTITY_PATH, get(identity)).route(CLAIM_PATH, put(claim));
        playpen_https::serve(listener, tls, router.with_state(self), CancellationToken::new()).await;
        Ok(())
    }

    fn answer<T>(
        &self,
        headers: &HeaderMap,
        answer: impl FnOnce(&mut Runner, String) -> Result<T, StatusCode>,
    ) -> Result<Json<T>, StatusCode> {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()?.parse::<SocketAddrV4>().ok());
        let mut runners = self.by_address.lock();
        let runner = host.and_then(|host| runners.get_mut(host.ip())).ok_or(StatusCode::NOT_FOUND)?;
        answer(runner, self.credentials.certificate_pem().to_owned()).map(Json)
    }
}

async fn identity(
    State(runners): State<Arc<Runners>>,
    headers: HeaderMap,
) -> Result<Json<Identity>, StatusCode> {
    runners.answer(&headers, |runner, certificate| {
        Ok(Identity::new(runner.pod_uid.clone(), runner.key, certificate))
    })
}

async fn claim(
    State(runners): State<Arc<Runners>>,
    headers: HeaderMap,
    Json(bind): Json<Bind>,
) -> Result<Json<Access>, StatusCode> {
    runners.answer(&headers, |runner, certificate| {
        let (first, access) = runner.bound.get_or_insert_with(|| {
            let settings = RunnerSettings::default();
            let mac = settings.guest_mac.generate();
            (bind.clone(), settings.access(runner.key, MTU, mac, Secret::generate(), certificate))
        });
        if *first == bind { Ok(access.clone()) } else { Err(StatusCode::CONFLICT) }
    })
}
