//! The life of a control plane's runner: start Kubernetes, prove that it works, wait, serve one claim, end.

use std::net::{SocketAddr, TcpListener};

use playpen_https::Credentials;
use playpen_netlink::Namespace;
use playpen_protocol::control_plane::{AdminLogin, Bind, Identity, SPEC_VARIABLE, Spec};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::addresses::{API_SERVER, ETCD, SCHEDULER};
use super::api::{self, Api};
use super::pki::Pki;
use super::programs::Programs;
use super::supervisor::{Component, Supervisor};
use super::{bootstrap, egress, trial};
use crate::control::{self, BindError, BindRequest};
use crate::error::RunnerError;
use crate::launch::{self, Launch, Sockets};
use crate::services::{self, ControlApi, Services, adopt};

pub(crate) fn run(launch: &Launch) -> Result<(), RunnerError> {
    let (spec, pod_uid) = launch::read_spec::<Spec>(SPEC_VARIABLE)?;
    let programs = Programs::find(Some(&spec.version.to_string()))?;
    launch.make_work_dir()?;
    // The paths of sockets are short if they are relative.
    std::env::set_current_dir(launch.work_dir()).map_err(RunnerError::io("enter the work folder"))?;
    let sockets = launch.enter_network(launch.bind_api_server()?)?;
    services::block_on(async {
        let mut supervisor = Supervisor::new(programs, spec.gateway, matches!(launch, Launch::Pod));
        let outcome = start_and_serve(launch, &spec, pod_uid, sockets, &mut supervisor).await;
        supervisor.stop().await;
        outcome
    })
}

async fn start_and_serve(
    launch: &Launch,
    spec: &Spec,
    pod_uid: String,
    sockets: Sockets<TcpListener>,
    supervisor: &mut Supervisor,
) -> Result<(), RunnerError> {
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
        error = supervisor.ended() => Err(error),
    }
}

/// Starts each program once what it needs is there, since they wait long between two tries.
async fn start(pki: &Pki, supervisor: &mut Supervisor) -> Result<(), RunnerError> {
    let api = Api::new(pki)?;
    supervisor.start(Component::Etcd)?;
    supervisor.watching(api::accepts(ETCD)).await?;
    supervisor.start(Component::ApiServer)?;
    supervisor.watching(api.is_ready(API_SERVER)).await?;
    supervisor.start(Component::ControllerManager)?;
    supervisor.start(Component::Scheduler)?;
    let finish = async {
        bootstrap::add_what_nodes_need(&api, &pki.cluster).await?;
        trial::join_as_a_node(&api, pki).await?;
        api.until("/api/v1/namespaces/default/serviceaccounts/default", |_| true).await?;
        api.is_ready(SCHEDULER).await
    };
    supervisor.watching(finish).await
}

async fn serve(
    pki: &Pki,
    mut services: Services,
    public: TcpListener,
    mut binds: mpsc::Receiver<BindRequest<Bind, AdminLogin>>,
) -> Result<(), RunnerError> {
    // Nobody reaches the API server until the first claim takes this.
    let mut public = Some(adopt(public)?);
    let mut claim: Option<(Bind, AdminLogin)> = None;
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
        let _ = reply.send(own.map(|(_, access)| access.clone()).ok_or(BindError::Taken));
    }
}
