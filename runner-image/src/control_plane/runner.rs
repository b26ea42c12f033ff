//! The life of a control plane's runner: start Kubernetes, prove that it works, wait, serve one claim, end.

use std::future::pending;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use playpen_api::control_plane::{SERVER_NAME, token_of};
use playpen_https::{ClientAuth, Credentials};
use playpen_netlink::Namespace;
use playpen_protocol::control_plane::{AdminLogin, Bind, Identity, SPEC_VARIABLE, Spec};
use tokio::sync::mpsc;

use super::addresses::{API_SERVER, HOLDER_API};
use super::cluster::{Cluster, Order};
use super::egress::{self, Dials};
use super::holder;
use super::logs::Logs;
use super::programs::Programs;
use super::supervisor::Supervisor;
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
        let logs = Arc::<Logs>::default();
        let supervisor =
            Supervisor::new(programs, spec.clone(), matches!(launch, Launch::Pod), Arc::clone(&logs));
        let mut cluster = Cluster::new(supervisor, Arc::clone(&logs), spec.version, spec.gateway)?;
        let outcome = start_and_serve(launch, &spec, pod_uid, sockets, &mut cluster, logs).await;
        cluster.supervisor.stop(None).await;
        outcome
    })
}

async fn start_and_serve(
    launch: &Launch,
    spec: &Spec,
    pod_uid: String,
    sockets: Sockets<TcpListener>,
    cluster: &mut Cluster,
    logs: Arc<Logs>,
) -> Result<(), RunnerError> {
    let operator = services::verifier(SPEC_VARIABLE, &spec.operator_ca)?;
    let mut services = Services::start(launch, sockets.probes)?;
    if let Launch::Local { .. } = launch {
        Namespace::current().links()?.set_up("lo").await?;
    }
    let dials = Arc::<Dials>::default();
    services
        .spawn("the egress proxy", egress::serve(Arc::clone(&dials), &cluster.api, services.stop.clone())?);
    tokio::select! {
        outcome = services.ended() => return outcome,
        started = cluster.start() => started?,
    }

    let credentials = Credentials::self_signed("Playpen control plane", &[])?;
    let identity = Identity::new(pod_uid, credentials.certificate_pem().into(), cluster.pki.cluster.clone());
    let (router, mut binds) = control::router::<Bind, AdminLogin>(identity);
    tracing::info!(version = %spec.version, "ready to be claimed");
    let control = ControlApi { listener: sockets.control, credentials: &credentials, operator, router };
    services.open_for_claims(launch, control, sockets.public.local_addr())?;

    let BindRequest { bind, reply } = tokio::select! {
        outcome = services.ended() => return outcome,
        ended = cluster.supervisor.ended() => return Err(ended.into_error().await),
        Some(request) = binds.recv() => request,
    };
    let login = AdminLogin::new(cluster.pki.cluster.clone(), cluster.pki.admin()?);
    let orders = open_to_holder(&mut services, cluster, &login, sockets.public, dials, logs).await?;
    tracing::info!(claim_uid = ?bind.claim_uid, "claimed");
    // If the operator has hung up, it will ask again.
    let _ = reply.send(Ok(login.clone()));
    let answer_later_binds = async {
        while let Some(later) = binds.recv().await {
            let _ = later.reply.send((later.bind == bind).then(|| login.clone()).ok_or(BindError::Taken));
        }
    };
    tokio::select! {
        outcome = services.ended() => outcome,
        error = cluster.serve(orders) => Err(error),
        // The control API has stopped, and `services` says why.
        never = answer_later_binds.then(|()| pending()) => never,
    }
}

/// Nobody reaches the API server before this.
async fn open_to_holder(
    services: &mut Services,
    cluster: &Cluster,
    login: &AdminLogin,
    public: TcpListener,
    dials: Arc<Dials>,
    logs: Arc<Logs>,
) -> Result<mpsc::Receiver<Order>, RunnerError> {
    let (router, orders) = holder::router(token_of(login.admin.private_key.expose().as_bytes()), dials, logs);
    let listener =
        tokio::net::TcpListener::bind(HOLDER_API).await.map_err(RunnerError::io("open the holder's port"))?;
    let credentials = cluster.pki.issue_server(&[SERVER_NAME.into()])?;
    services.serve("the holder's API", listener, &credentials, ClientAuth::None, router)?;

    let is_used = Arc::clone(&cluster.is_used);
    let choose = move |name: Option<&str>| {
        let is_for_the_cluster = name != Some(SERVER_NAME);
        is_used.fetch_or(is_for_the_cluster, Relaxed);
        SocketAddr::from(if is_for_the_cluster { API_SERVER } else { HOLDER_API })
    };
    let relay =
        playpen_https::relay_by_name(adopt(public)?, "the API server".into(), choose, services.stop.clone());
    services.spawn("the relay to the API server", relay);
    Ok(orders)
}
