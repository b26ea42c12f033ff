//! The life of a machine's runner: prepare a machine, wait, serve one claim, end.

use std::net::UdpSocket;
use std::sync::Arc;

use playpen_api::runner::RunnerSettings;
use playpen_api::{Access, PrivateKey, Secret};
use playpen_https::{ClientAuth, Credentials};
use playpen_netlink::Namespace;
use playpen_protocol::{Bind, Identity, RunnerSpec, SPEC_VARIABLE};
use tokio::sync::mpsc;

use crate::bmc::{self, Board};
use crate::control::{self, BindRequest, Refusal};
use crate::error::Failure;
use crate::host::Host;
use crate::launch::{self, Launch, Sockets};
use crate::media::{Drive, Uplink};
use crate::network::Network;
use crate::services::{self, ControlApi, Services};
use crate::vm::{self, Chassis, Hardware, Vm};

pub(crate) fn run(launch: &Launch) -> Result<(), Failure> {
    let (spec, pod_uid) = launch::read_spec::<RunnerSpec>(SPEC_VARIABLE)?;
    spec.settings.validate()?;
    let host = Host::find(spec.architecture)?;
    launch.make_work_dir()?;
    let sockets = launch.enter_network(launch.bind_tunnel(&spec.settings)?)?;
    match services::block_on(live(launch, spec, pod_uid, host, sockets)) {
        Err(Failure::Vm(vm::Error::Stopping)) => Ok(()),
        outcome => outcome,
    }
}

async fn live(
    launch: &Launch,
    spec: RunnerSpec,
    pod_uid: String,
    host: Host,
    sockets: Sockets<UdpSocket>,
) -> Result<(), Failure> {
    let RunnerSpec { architecture, operator_ca, settings, .. } = spec;
    let operator = services::verifier(SPEC_VARIABLE, &operator_ca)?;
    let mut services = Services::start(launch, sockets.probes)?;
    let public = sockets.public.local_addr();

    let namespace = Arc::new(Namespace::current());
    let links = namespace.links()?;
    let link_mtu = launch.link_mtu(&links).await?;
    let network = Network::prepare(&namespace, links, &settings, sockets.public, link_mtu).await?;

    let hardware = Hardware::generate(architecture, &settings, &host.firmware);
    let chassis = Chassis {
        host,
        hardware,
        work_dir: launch.work_dir().into(),
        namespace,
        stop: services.stop.clone(),
    };
    let (vm, supervisor) = Vm::commission(chassis, settings.accelerator()).await?;

    let (key, credentials) = (PrivateKey::generate(), make_certificate(&settings)?);
    let (router, binds) =
        control::router(Identity::new(pod_uid, key.public_key(), credentials.certificate_pem().into()));
    tracing::info!(%architecture, mac = %vm.hardware.mac, mtu = network.mtu, "ready to be claimed");
    let control = ControlApi { listener: sockets.control, credentials: &credentials, operator, router };
    services.open_for_claims(launch, control, public)?;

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
    async fn serve(mut self, mut binds: mpsc::Receiver<BindRequest<Bind, Access>>) -> Result<(), Failure> {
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
