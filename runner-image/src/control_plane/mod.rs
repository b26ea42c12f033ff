//! The life of a control plane's runner: start Kubernetes, prove that it works, wait, serve one claim, end.
//!
//! ```text
//!  holder ── TCP ──▶ relay ──▶ kube-apiserver ──▶ etcd
//!                                 ▲       └── webhooks, proxies ──▶ refused
//!        controller manager, scheduler
//! ```
//!
//! The four programs reach only loopback: on one host in a network namespace of their own, and in a pod because each of
//! their sockets is bound to it. If one ends, so does the runner: a claim must be lost, and not go on with a cluster that
//! half works.

mod api;
mod egress;
mod furnish;
mod pki;
mod programs;
mod supervisor;
mod trial;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};

use playpen_https::Credentials;
use playpen_netlink::Namespace;
use playpen_protocol::control_plane::{API_SERVER_PORT, AdminLogin, Bind, Identity, SPEC_VARIABLE, Spec};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use self::api::Api;
use self::pki::Pki;
pub(crate) use self::programs::Programs;
use self::supervisor::{Component, Supervisor};
use crate::control::{self, BindRequest, Refusal};
use crate::error::Failure;
use crate::launch::{self, Launch, Sockets};
use crate::services::{self, ControlApi, Services, adopt};

/// Its port is the one that guests know, since it writes that into the `kubernetes` Service.
const API_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, API_SERVER_PORT);
const SCHEDULER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 10259);

/// The addresses of Services, as kubeadm has them.
const SERVICE_RANGE: &str = "10.96.0.0/12";
const API_SERVICE_IP: &str = "10.96.0.1";
const DNS_SERVICE_IP: &str = "10.96.0.10";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Missing(String),
    #[error("{program} ended ({how}){last_words}")]
    Ended { program: &'static str, how: String, last_words: String },
    #[error("the control plane did not become usable: {0}")]
    Unusable(String),
}

pub(crate) fn run(launch: &Launch) -> Result<(), Failure> {
    let (spec, pod_uid) = launch::read_spec::<Spec>(SPEC_VARIABLE)?;
    let programs = Programs::find(Some(&spec.version.to_string()))?;
    launch.make_work_dir()?;
    // The paths of sockets are short if they are relative.
    std::env::set_current_dir(launch.work_dir()).map_err(Failure::io("enter the work folder"))?;
    let sockets = launch.enter_network(launch.bind_api_server()?)?;
    services::block_on(async {
        let mut supervisor = Supervisor::new(programs, spec.gateway, matches!(launch, Launch::Pod));
        let outcome = live(launch, &spec, pod_uid, sockets, &mut supervisor).await;
        supervisor.stop().await;
        outcome
    })
}

async fn live(
    launch: &Launch,
    spec: &Spec,
    pod_uid: String,
    sockets: Sockets<TcpListener>,
    supervisor: &mut Supervisor,
) -> Result<(), Failure> {
    let operator = services::verifier(SPEC_VARIABLE, &spec.operator_ca)?;
    let mut services = Services::start(launch, sockets.probes)?;
    if let Launch::Local { .. } = launch {
        Namespace::current().links()?.set_up("lo").await?;
    }
    let pki = Pki::generate(spec.gateway)?;
    services.spawn("the egress guard", egress::refuse_all(services.stop.clone())?);
    tokio::select! {
        outcome = services.ended() => return outcome,
        started = start(&pki, supervisor) => started?,
    }

    let credentials = Credentials::self_signed("Playpen control plane", &[])?;
    let identity = Identity::new(pod_uid, credentials.certificate_pem().into(), pki.cluster.clone());
    let (router, binds) = control::router(identity);
    tracing::info!(version = %spec.version, "ready to be claimed");
    let control = ControlApi { listener: sockets.control, credentials: &credentials, operator, router };
    services.open_for_claims(launch, control, sockets.public.local_addr())?;
    tokio::select! {
        outcome = serve(&pki, services, sockets.public, binds) => outcome,
        error = supervisor.ended() => Err(error.into()),
    }
}

/// Starts each program once what it needs is there, since they wait long between two tries.
async fn start(pki: &Pki, supervisor: &mut Supervisor) -> Result<(), Failure> {
    let api = Api::new(pki)?;
    supervisor.start(Component::Etcd)?;
    supervisor.watching(api::accepts(supervisor::ETCD)).await?;
    supervisor.start(Component::ApiServer)?;
    supervisor.watching(api.is_ready(API_SERVER)).await?;
    supervisor.start(Component::ControllerManager)?;
    supervisor.start(Component::Scheduler)?;
    let finish = async {
        furnish::add_what_nodes_need(&api, &pki.cluster).await?;
        trial::join_as_a_node(&api, pki).await?;
        api.until("/api/v1/namespaces/default/serviceaccounts/default", |_| true).await?;
        api.is_ready(SCHEDULER).await
    };
    Ok(supervisor.watching(finish).await?)
}

async fn serve(
    pki: &Pki,
    mut services: Services,
    public: TcpListener,
    mut binds: mpsc::Receiver<BindRequest<Bind, AdminLogin>>,
) -> Result<(), Failure> {
    // Nobody reaches the API server until the first claim takes this.
    let (mut public, mut claim) = (Some(adopt(public)?), None::<(Bind, AdminLogin)>);
    loop {
        let BindRequest { bind, reply } = tokio::select! {
            outcome = services.ended() => return outcome,
            Some(request) = binds.recv() => request,
        };
        if let Some(listener) = public.take() {
            claim = Some((bind.clone(), AdminLogin::new(pki.cluster.clone(), pki.admin()?)));
            let connect = || TcpStream::connect(SocketAddr::from(API_SERVER));
            let relay =
                playpen_https::relay(listener, "the API server".into(), connect, services.stop.clone());
            services.spawn("the relay to the API server", relay);
            tracing::info!(claim_uid = ?bind.claim_uid, "claimed");
        }
        let own = claim.as_ref().filter(|(first, _)| *first == bind);
        // If the operator has hung up, it will ask again.
        let _ = reply.send(own.map(|(_, access)| access.clone()).ok_or(Refusal::Taken));
    }
}
