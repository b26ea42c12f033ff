//! The life of a machine's runner: warm up, wait, serve one claim, end.

use std::net::UdpSocket;
use std::sync::Arc;

use playpen_api::PrivateKey;
use playpen_api::runner::RunnerSettings;
use playpen_https::{ClientAuth, Credentials};
use playpen_netlink::Namespace;
use playpen_protocol::{Bind, Bound, Identity, RunnerSpec, SPEC_VARIABLE};
use tokio::sync::mpsc;

use crate::control::{self, BindError, BindRequest};
use crate::error::RunnerError;
use crate::host::Host;
use crate::launch::{self, Launch, Sockets};
use crate::machine::outbound::Uplink;
use crate::machine::{Machine, MachineConfig, ShelfConfig, Supervisor, Workers};
use crate::network::Network;
use crate::order::Accepted;
use crate::qemu::{self, Environment, Qemu, QemuError, WarmHost};
use crate::services::{self, ControlApi, Services};
use crate::{ipmi, redfish};

type Binds = mpsc::Receiver<BindRequest<Bind, Bound>>;

pub(crate) fn run(launch: &Launch) -> Result<(), RunnerError> {
    let (spec, pod_uid) = launch::read_spec::<RunnerSpec>(SPEC_VARIABLE)?;
    spec.settings.validate()?;
    let host = Host::find(spec.architecture)?;
    launch.make_work_dir()?;
    let sockets = launch.enter_network(launch.bind_tunnel(&spec.settings)?)?;
    match services::block_on(start_and_serve(launch, spec, pod_uid, host, sockets)) {
        Err(RunnerError::Qemu(QemuError::Stopping)) => Ok(()),
        outcome => outcome,
    }
}

async fn start_and_serve(
    launch: &Launch,
    spec: RunnerSpec,
    pod_uid: String,
    host: Host,
    sockets: Sockets<UdpSocket>,
) -> Result<(), RunnerError> {
    let RunnerSpec { architecture, operator_ca, settings, .. } = spec;
    let operator = services::verifier(SPEC_VARIABLE, &operator_ca)?;
    let mut services = Services::start(launch, sockets.probes)?;
    let public = sockets.public.local_addr();

    let namespace = Arc::new(Namespace::current());
    let links = namespace.links()?;
    let link_mtu = launch.link_mtu(&links).await?;
    let network = Network::prepare(&namespace, links, &settings, sockets.public, link_mtu).await?;

    let work_dir = launch.work_dir().into();
    let environment = Environment { architecture, host, work_dir, namespace, stop: services.stop.clone() };
    let host = qemu::warm_up(environment, &settings).await?;

    let key = PrivateKey::generate();
    let credentials = make_certificate(&settings)?;
    let (router, binds) =
        control::router(Identity::new(pod_uid, key.public_key(), credentials.certificate_pem().into()));
    tracing::info!(%architecture, mtu = network.mtu, "ready to be claimed");
    let control = ControlApi { listener: sockets.control, credentials: &credentials, operator, router };
    services.open_for_claims(launch, control, public)?;

    WarmRunner { settings, key, credentials, host, network }.serve(services, binds).await
}

const BMC_NAME: &str = "Playpen BMC";

/// One certificate for the control API and the BMC. It is published before the claim says which address the
/// BMC will have in the tunnel, so it names them all. A BMC that is on a network gets another at the bind.
fn make_certificate(settings: &RunnerSettings) -> Result<Credentials, RunnerError> {
    let address = |member: RunnerSettings| member.wireguard_server_address.addr().to_string();
    let hosts: Vec<_> = launch::members(settings).map(address).collect();
    Credentials::self_signed(BMC_NAME, &hosts).map_err(RunnerError::Tls)
}

/// A runner that is ready. The first claim consumes it, so there cannot be a second.
struct WarmRunner {
    settings: RunnerSettings,
    key: PrivateKey,
    credentials: Credentials,
    host: WarmHost,
    network: Network,
}

impl WarmRunner {
    async fn serve(self, mut services: Services, mut binds: Binds) -> Result<(), RunnerError> {
        // A reply is lost only if the operator has hung up, and then it will ask again.
        let (bind, accepted, reply) = loop {
            let Some(BindRequest { bind, reply }) = next_bind(&mut services, &mut binds).await? else {
                return Ok(());
            };
            match Accepted::of(&bind, &self.settings, self.host.board()) {
                Ok(accepted) => break (bind, accepted, reply),
                Err(refusal) => _ = reply.send(Err(refusal)),
            }
        };
        let (answer, supervisor) = match self.bind(&bind, accepted, &mut services).await {
            Ok(bound) => bound,
            Err(error) => {
                let _ = reply.send(Err(BindError::Failed(error.to_string())));
                return Err(error);
            }
        };
        let _ = reply.send(Ok(answer.clone()));

        // The supervisor is told to stop and is waited for, so that QEMU has gone before its files do.
        let (outcome, ()) = tokio::join!(answer_later_binds(services, binds, bind, answer), supervisor.run());
        outcome
    }

    /// Makes the machine, and opens the tunnel and the BMC.
    async fn bind(
        self,
        bind: &Bind,
        accepted: Accepted,
        services: &mut Services,
    ) -> Result<(Bound, Supervisor<Qemu>), RunnerError> {
        let Self { key, credentials, host, network, .. } = self;
        let credentials = match &accepted.hardware.bmc_place {
            Some((_, address)) => {
                let hosts =
                    [accepted.member.wireguard_server_address.addr().to_string(), address.addr().to_string()];
                Credentials::self_signed(&format!("{BMC_NAME} {}", address.addr()), &hosts)
                    .map_err(RunnerError::Tls)?
            }
            None => credentials,
        };
        let mut uplink = Uplink::new(&accepted.member);
        uplink.is_on_a_network = accepted.hardware.bmc_place.is_some();
        let access = accepted.access(key.public_key(), network.mtu, credentials.certificate_pem().into());
        let info = accepted.hardware_info();
        let bmc_address = accepted.bmc_address();
        let Accepted { member, order, hardware, password } = accepted;
        let answer = Bound { access, hardware: Some(info), networks: order.networks };
        let shelf = ShelfConfig {
            store: host.store.clone(),
            limit: member.snapshot_limit(),
            trust: bind.snapshot_trust.clone(),
            entry: hardware.entry(&order.machine.spec),
        };
        let qemu = Qemu::new(host, hardware.clone());

        let (tunnel, sockets) =
            network.connect(&member, &key, bind.client_public_key, hardware.nics.len()).await?;
        let config = MachineConfig {
            hardware,
            username: member.redfish_username.clone(),
            password,
            uplink,
            media_limit: member.media_limit,
            cables: tunnel.cables().to_vec(),
            attributes: order.machine.spec.bios,
            wants_secure_boot: order.machine.spec.secure_boot,
            quirks: order.machine.spec.bmc.quirks,
            shelf,
        };
        let (machine, Workers { supervisor, transfers, in_band }) =
            Machine::new(config, qemu, services.stop.clone());
        services.tasks.spawn(async move { Err(tunnel.failed().await.into()) });
        services.spawn("the BMC's transfers", transfers);

        let service = ipmi::Service::new(Arc::clone(&machine), bmc_address);
        services.spawn("in-band IPMI", ipmi::serve_in_band(Arc::clone(&service), in_band));
        services.spawn("IPMI", ipmi::serve_lan(service, sockets.ipmi));
        let router = redfish::router(machine, member, services.stop.clone());
        for listener in sockets.redfish {
            services.serve("the BMC", listener, &credentials, ClientAuth::None, router.clone())?;
        }
        let mac = answer.access.network.guest_mac;
        tracing::info!(claim_uid = ?bind.claim_uid, member = bind.member_index, %mac, "claimed");
        Ok((answer, supervisor))
    }
}

/// The same claim gets the same answer, and any other none.
async fn answer_later_binds(
    mut services: Services,
    mut binds: Binds,
    first: Bind,
    answer: Bound,
) -> Result<(), RunnerError> {
    while let Some(BindRequest { bind, reply }) = next_bind(&mut services, &mut binds).await? {
        let is_same = bind.claim_uid == first.claim_uid && bind.client_public_key == first.client_public_key;
        let _ = reply.send(if is_same { Ok(answer.clone()) } else { Err(BindError::Taken) });
    }
    Ok(())
}

/// `None` once the runner has been told to stop.
async fn next_bind(
    services: &mut Services,
    binds: &mut Binds,
) -> Result<Option<BindRequest<Bind, Bound>>, RunnerError> {
    tokio::select! {
        outcome = services.ended() => outcome.map(|()| None),
        Some(request) = binds.recv() => Ok(Some(request)),
    }
}
