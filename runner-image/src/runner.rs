//! A runner's life: prepare a machine, wait, serve one claim, end.

use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use playpen_api::runner::{Bind, Identity, LocalReport, RunnerSettings, RunnerSpec, SPEC_VARIABLE};
use playpen_api::{Access, PrivateKey, Secret};
use playpen_https::{ClientAuth, ClientVerifier, Credentials};
use playpen_netlink::Namespace;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::bmc::{self, Board};
use crate::control::{self, BindRequest, Refusal};
use crate::error::Failure;
use crate::host::Host;
use crate::launch::{self, Launch, Sockets};
use crate::media::{Drive, Uplink};
use crate::network::Network;
use crate::vm::{self, Chassis, Hardware, Vm};

/// Bounds the connections to each TLS port, so that all three fit within the usual 1,024 descriptors.
const MAX_CONNECTIONS: usize = 256;

pub(crate) fn run(launch: &Launch) -> Result<(), Failure> {
    let (spec, pod_uid) = launch::read_spec()?;
    let host = Host::find(spec.architecture)?;
    let work_dir = launch.work_dir();
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(work_dir);
    made.map_err(Failure::io(format!("create the work folder {}", work_dir.display())))?;
    let sockets = launch.enter_network(&spec.settings)?;

    // A child dies with the thread that started it, and this way that is the main thread.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::io("start the async runtime"))?;
    match runtime.block_on(live(launch, spec, pod_uid, host, sockets)) {
        Err(Failure::Vm(vm::Error::Stopping)) => Ok(()),
        outcome => outcome,
    }
}

async fn live(
    launch: &Launch,
    spec: RunnerSpec,
    pod_uid: String,
    host: Host,
    sockets: Sockets,
) -> Result<(), Failure> {
    let RunnerSpec { architecture, operator_ca, settings, .. } = spec;
    let operator = ClientVerifier::new(&operator_ca).map_err(|error| Failure::BadVariable {
        name: SPEC_VARIABLE,
        problem: format!("operatorCA: {error}"),
    })?;
    let stop = CancellationToken::new();
    let mut services = Services { tasks: JoinSet::new(), stop: stop.clone() };
    services.stop_on_signals()?;
    launch.stop_with_parent(stop.clone())?;

    let ready = Arc::new(AtomicBool::new(false));
    if let Some(listener) = sockets.probes {
        let router = control::probes(Arc::clone(&ready));
        services
            .spawn("the probe server", playpen_https::serve_plain(adopt(listener)?, router, stop.clone()));
    }
    let unbound = || Failure::io("read the address of a bound socket");
    let report = LocalReport::Ready {
        tunnel_port: sockets.tunnel.local_addr().map_err(unbound())?.port(),
        control_address: sockets.control.local_addr().map_err(unbound())?,
    };

    let namespace = Arc::new(Namespace::current());
    let links = namespace.links()?;
    let link_mtu = launch.link_mtu(&links).await?;
    let network = Network::prepare(&namespace, links, &settings, sockets.tunnel, link_mtu).await?;

    let hardware = Hardware::generate(architecture, &settings, &host.firmware);
    let chassis =
        Chassis { host, hardware, work_dir: launch.work_dir().into(), namespace, stop: stop.clone() };
    let (vm, supervisor) = Vm::commission(chassis, settings.require_kvm).await?;

    let (key, credentials) = (PrivateKey::generate(), make_certificate(&settings)?);
    let (router, binds) =
        control::router(Identity::new(pod_uid, key.public_key(), credentials.certificate_pem().into()));
    let listener = adopt(sockets.control)?;
    services.serve("the control API", listener, &credentials, ClientAuth::Required(operator), router)?;

    tracing::info!(%architecture, mac = %vm.hardware.mac, mtu = network.mtu, "ready to be claimed");
    ready.store(true, Ordering::Relaxed);
    launch.report(&report);

    let runner = Runner { settings, key, credentials, vm, services, network: Some(network), claim: None };
    // The supervisor is told to stop and is waited for, so that QEMU has gone before its files do.
    let (outcome, ()) = tokio::join!(runner.serve(binds), supervisor.run());
    outcome
}

/// One certificate for the control API and the BMC. It is published before the claim says which address the
/// BMC will have, so it names them all.
fn make_certificate(settings: &RunnerSettings) -> Result<Credentials, Failure> {
    let address = |member: RunnerSettings| member.wireguard_server_address.addr().to_string();
    let hosts: Vec<_> = launch::members(settings).map(address).collect();
    Credentials::self_signed("Playpen BMC", &hosts).map_err(Failure::Tls)
}

fn adopt(listener: std::net::TcpListener) -> Result<TcpListener, Failure> {
    TcpListener::from_std(listener).map_err(Failure::io("give a listener to the async runtime"))
}

/// A runner that is ready.
struct Runner {
    settings: RunnerSettings,
    key: PrivateKey,
    credentials: Credentials,
    vm: Vm,
    services: Services,
    /// The first claim takes it, so there cannot be a second.
    network: Option<Network>,
    claim: Option<(Bind, Access)>,
}

impl Runner {
    async fn serve(mut self, mut binds: mpsc::Receiver<BindRequest>) -> Result<(), Failure> {
        loop {
            let BindRequest { bind, reply } = tokio::select! {
                outcome = self.services.ended() => return outcome,
                Some(request) = binds.recv() => request,
            };
            // If the operator has hung up, it will ask again.
            match self.bind(bind).await {
                Ok(answer) => _ = reply.send(answer),
                Err(failure) => {
                    let _ = reply.send(Err(Refusal::Failed(failure.to_string())));
                    return Err(failure);
                }
            }
        }
    }

    /// A refusal leaves the runner as it was. A failure leaves it of no use to anybody.
    async fn bind(&mut self, bind: Bind) -> Result<Result<Access, Refusal>, Failure> {
        if let Some((first, access)) = &self.claim {
            let same = first.claim_uid == bind.claim_uid && first.client_public_key == bind.client_public_key;
            return Ok(if same { Ok(access.clone()) } else { Err(Refusal::Taken) });
        }
        let member = match self.settings.for_member(bind.member_index) {
            Ok(member) => member,
            Err(invalid) => return Ok(Err(Refusal::Invalid(invalid.to_string()))),
        };
        let Some(network) = self.network.take() else { return Ok(Err(Refusal::Taken)) };

        let (password, certificate) = (Secret::generate(), self.credentials.certificate_pem().to_owned());
        let access = member.access(
            self.key.public_key(),
            network.mtu,
            self.vm.hardware.mac,
            password.clone(),
            certificate,
        );
        let (tunnel, listeners) = network.connect(&member, &self.key, bind.client_public_key).await?;
        let (drive, drive_task) = Drive::new(self.vm.clone(), Uplink::new(&member), member.media_limit);
        let board = Board { vm: self.vm.clone(), drive, frame_loss: tunnel.frame_loss() };
        self.services.tasks.spawn(async move { Err(tunnel.failed().await.into()) });
        self.services.spawn("the CD drive", drive_task);
        let router = bmc::router(board, member, password, self.services.stop.clone());
        for listener in listeners {
            self.services.serve("the BMC", listener, &self.credentials, ClientAuth::None, router.clone())?;
        }

        tracing::info!(claim_uid = ?bind.claim_uid, member = bind.member_index, "claimed");
        self.claim = Some((bind, access.clone()));
        Ok(Ok(access))
    }
}

/// Tasks that a runner cannot live without. Dropping this ends them, and tells everything else to stop.
struct Services {
    tasks: JoinSet<Result<(), Failure>>,
    stop: CancellationToken,
}

impl Services {
    /// As PID 1, a runner would not even be killed by these signals if it did not handle them.
    fn stop_on_signals(&mut self) -> Result<(), Failure> {
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signals, stop) =
                (signal(kind).map_err(Failure::io("handle signals"))?, self.stop.clone());
            self.tasks.spawn(async move {
                signals.recv().await;
                stop.cancel();
                Ok(())
            });
        }
        Ok(())
    }

    fn serve(
        &mut self,
        name: &'static str,
        listener: TcpListener,
        credentials: &Credentials,
        clients: ClientAuth,
        router: Router,
    ) -> Result<(), Failure> {
        let credentials = credentials.clone();
        let mut tls =
            playpen_https::server_config(move || credentials.clone(), clients).map_err(Failure::Tls)?;
        // As on real BMCs. A client that agreed to HTTP/2 could not open the console's WebSocket.
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        self.spawn(
            name,
            playpen_https::serve_at_most(MAX_CONNECTIONS, listener, tls, router, self.stop.clone()),
        );
        Ok(())
    }

    fn spawn(&mut self, name: &'static str, server: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(async move {
            server.await;
            Err(Failure::Died(name))
        });
    }

    /// Waits for the order to stop, or for a task to fail. It is cancel-safe.
    async fn ended(&mut self) -> Result<(), Failure> {
        let ended = self.stop.run_until_cancelled(self.tasks.join_next()).await.flatten();
        match ended.filter(|_| !self.stop.is_cancelled()) {
            Some(outcome) => outcome.unwrap_or(Err(Failure::Died("one of the runner's tasks"))),
            None => {
                tracing::info!("stopping");
                Ok(())
            }
        }
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
