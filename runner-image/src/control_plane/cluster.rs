//! The cluster as a whole: starts it, and makes the changes that its holder asks for, one at a time.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::Method;
use ipnet::Ipv4Net;
use playpen_api::KubernetesVersion;
use playpen_api::control_plane::Join;
use playpen_api::lab::ControlPlaneSettings;
use playpen_protocol::control_plane::{API_SERVER_NAME, API_SERVER_PORT};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval};

use super::addresses::{self, API_SERVER, ETCD, SCHEDULER};
use super::api::{self, Api, each, items};
use super::etcd::{self, Contents};
use super::logs::Logs;
use super::objects::{addons, approval, bootstrap, kubeadm, tokens, trial};
use super::pki::Pki;
use super::supervisor::{Component, Supervisor};
use crate::error::RunnerError;

/// How long a write is repeated once the cluster is claimed. Its holder's webhook may refuse it for ever.
const CLAIMED_PATIENCE: Duration = Duration::from_secs(10);

/// How soon a kubelet gets its serving certificate, and a new node its routes.
const TENDING_PERIOD: Duration = Duration::from_secs(1);

/// How long an answer takes to leave.
const LAST_WORDS: Duration = Duration::from_millis(500);

const OTHER_SETTINGS: &str = "it has other settings, and may hold data; release it, or use another key";

pub(super) type Reply<T> = oneshot::Sender<Result<T, String>>;

pub(super) enum Order {
    Settings(Reply<ControlPlaneSettings>),
    Configure(ControlPlaneSettings, Reply<()>),
    ServeAt(IpAddr, Reply<()>),
    Join(Reply<Join>),
    CheckRestart(Reply<()>),
    Restore(Arc<Contents>, Reply<()>),
}

pub(super) struct Cluster {
    pub pki: Pki,
    pub api: Api,
    pub supervisor: Supervisor,
    /// Whether anybody has connected to the API server, and so may have stored something.
    pub is_used: Arc<AtomicBool>,
    logs: Arc<Logs>,
    version: KubernetesVersion,
    settings: ControlPlaneSettings,
    is_configured: bool,
    /// The one in the claim's answer, which the certificate always has.
    gateway: Ipv4Addr,
    /// The one that nodes are told.
    address: IpAddr,
}

impl Cluster {
    pub fn new(
        supervisor: Supervisor,
        logs: Arc<Logs>,
        version: KubernetesVersion,
        gateway: Ipv4Addr,
    ) -> Result<Self, RunnerError> {
        let pki = Pki::generate(gateway)?;
        let api = Api::new(pki.runner()?, None);
        let settings = ControlPlaneSettings::default();
        Ok(Self {
            pki,
            api,
            supervisor,
            logs,
            version,
            settings,
            is_used: Arc::default(),
            is_configured: false,
            gateway,
            address: gateway.into(),
        })
    }

    /// Those of the API server's certificate.
    fn names(&self) -> Vec<String> {
        let names = ["", ".default", ".default.svc", ".default.svc.cluster.local"]
            .map(|rest| format!("{API_SERVER_NAME}{rest}"));
        let own = [addresses::api_service(&self.settings), self.gateway, *API_SERVER.ip()].map(IpAddr::from);
        let addresses = own.into_iter().chain([self.address]).map(|address| address.to_string());
        names.into_iter().chain(addresses).chain(self.settings.certificate_names.clone()).collect()
    }

    fn endpoint(&self) -> SocketAddr {
        (self.address, API_SERVER_PORT).into()
    }

    /// From an empty etcd.
    pub async fn start(&mut self) -> Result<(), RunnerError> {
        self.pki.certify_server(&self.names())?;
        self.supervisor.start(Component::Etcd, &self.settings)?;
        self.supervisor.watching(api::accepts(ETCD)).await?;
        self.start_kubernetes().await?;
        let mut objects = bootstrap::objects(&self.settings);
        objects.extend(kubeadm::objects(&self.settings));
        objects.extend(self.description());
        let Self { api, pki, supervisor, .. } = self;
        let finish = async {
            api.apply(&objects).await?;
            trial::join_as_a_node(api, pki).await?;
            api.get("/api/v1/namespaces/default/serviceaccounts/default").await?;
            api.is_ready(SCHEDULER, "/readyz").await?;
            // Controllers that meet a new Service while their caches fill may warn of it, and then mend it.
            api.write(Method::DELETE, "/api/v1/namespaces/kube-system/events", None).await
        };
        supervisor.watching(finish).await
    }

    /// Starts each program once what it needs is there, since they wait long between two tries.
    async fn start_kubernetes(&mut self) -> Result<(), RunnerError> {
        self.supervisor.start(Component::ApiServer, &self.settings)?;
        self.supervisor.watching(self.api.is_ready(API_SERVER, "/readyz")).await?;
        self.supervisor.start(Component::ControllerManager, &self.settings)?;
        self.supervisor.start(Component::Scheduler, &self.settings)
    }

    /// The objects that name its address or its registry.
    fn description(&self) -> Vec<Value> {
        let mut objects = bootstrap::whereabouts(&self.pki.cluster, self.endpoint());
        objects.push(kubeadm::configuration(&self.settings, self.version, self.endpoint()));
        if self.settings.addons {
            objects.extend(addons::objects(&self.settings, self.version, self.endpoint()));
        }
        objects
    }

    /// Until a program ends, or a restart fails.
    pub async fn serve(&mut self, mut orders: mpsc::Receiver<Order>) -> RunnerError {
        let mut tending = interval(TENDING_PERIOD);
        tending.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                ended = self.supervisor.ended() => return ended.into_error().await,
                Some(order) = orders.recv() => if let Err(error) = self.obey(order).await {
                    return error;
                },
                _ = tending.tick() => if let Err(error) = self.tend().await {
                    tracing::debug!(%error, "the nodes will be looked at again");
                },
            }
        }
    }

    async fn tend(&self) -> Result<(), RunnerError> {
        let api = self.api.with_patience(Duration::ZERO);
        let routed =
            if self.settings.addons { addons::update_routes(&api, &self.settings).await } else { Ok(()) };
        approval::decide_all(&api, &self.names()).await.and(routed)
    }

    /// It fails only if the cluster cannot go on. The holder may have hung up.
    async fn obey(&mut self, order: Order) -> Result<(), RunnerError> {
        fn said<T>(outcome: Result<T, RunnerError>) -> Result<T, String> {
            outcome.map_err(|error| error.to_string())
        }
        match order {
            Order::Settings(reply) => _ = reply.send(Ok(self.settings.clone())),
            Order::Configure(settings, reply) if self.needs_restart(&settings) => {
                if self.is_configured || self.is_used.load(Relaxed) {
                    let _ = reply.send(Err(OTHER_SETTINGS.into()));
                    return Ok(());
                }
                self.is_configured = true;
                self.settings = settings;
                return report(self.start_afresh().await, reply).await;
            }
            Order::Configure(settings, reply) => _ = reply.send(self.configure(settings).await),
            Order::ServeAt(address, reply) => _ = reply.send(said(self.serve_at(address).await)),
            Order::Join(reply) => _ = reply.send(said(self.join().await)),
            Order::CheckRestart(reply) => _ = reply.send(self.check_restart().await),
            Order::Restore(saved, reply) => return report(self.restore(&saved).await, reply).await,
        }
        Ok(())
    }

    fn needs_restart(&self, new: &ControlPlaneSettings) -> bool {
        let arguments = |settings: &ControlPlaneSettings| {
            (settings.pods(), settings.services(), settings.feature_gates.clone())
        };
        arguments(new) != arguments(&self.settings)
    }

    async fn start_afresh(&mut self) -> Result<(), RunnerError> {
        self.supervisor.stop(None).await;
        tokio::fs::remove_dir_all("etcd").await.map_err(RunnerError::io("empty etcd"))?;
        self.start().await
    }

    /// A controller manager puts up with such a node while it runs, but does not start with one.
    async fn check_restart(&self) -> Result<(), String> {
        let nodes = self
            .api
            .with_patience(CLAIMED_PATIENCE)
            .get("/api/v1/nodes")
            .await
            .map_err(|error| error.to_string())?;
        let pods = self.settings.pods();
        let is_inside = |range: &Value| {
            range.as_str().and_then(|it| it.parse::<Ipv4Net>().ok()).is_some_and(|it| pods.contains(&it))
        };
        let is_outside = |node: &&Value| !each(&node["spec"]["podCIDRs"]).all(is_inside);
        items(&nodes).iter().find(is_outside).map_or(Ok(()), |node| {
            Err(format!(
                "it could not be restored, as the node {} has a podCIDR outside {pods}",
                node["metadata"]["name"]
            ))
        })
    }

    async fn restore(&mut self, saved: &Contents) -> Result<(), RunnerError> {
        self.supervisor.stop(Some(Component::Etcd)).await;
        etcd::put_back(ETCD, saved).await.map_err(RunnerError::ControlPlaneUnusable)?;
        self.start_kubernetes().await
    }

    /// A job that is tried again sends the same once more, and must find its cluster as it was.
    async fn configure(&mut self, settings: ControlPlaneSettings) -> Result<(), String> {
        if self.is_configured {
            return if settings == self.settings { Ok(()) } else { Err(OTHER_SETTINGS.into()) };
        }
        let names = self.names();
        let earlier = std::mem::replace(&mut self.settings, settings);
        let outcome = self.publish(names).await.inspect_err(|_| self.settings = earlier);
        self.is_configured = outcome.is_ok();
        outcome.map_err(|error| error.to_string())
    }

    async fn serve_at(&mut self, address: IpAddr) -> Result<(), RunnerError> {
        // A job may have begun to use it, so it is too late for a restart.
        self.is_configured = true;
        let names = self.names();
        match std::mem::replace(&mut self.address, address) {
            earlier if earlier == address => Ok(()),
            earlier => self.publish(names).await.inspect_err(|_| self.address = earlier),
        }
    }

    /// The API server watches the file of its certificate.
    async fn publish(&self, earlier_names: Vec<String>) -> Result<(), RunnerError> {
        if self.names() != earlier_names {
            api::serves(&self.pki.certify_server(&self.names())?).await?;
        }
        self.api.with_patience(CLAIMED_PATIENCE).apply(&self.description()).await
    }

    async fn join(&self) -> Result<Join, RunnerError> {
        let token = tokens::Token::generate();
        self.logs.hide(token.secret.clone());
        let api = self.api.with_patience(CLAIMED_PATIENCE);
        token.add(&api, &api).await?;
        Ok(Join {
            endpoint: self.endpoint().to_string(),
            token: token.whole(),
            ca_cert_hash: self.pki.authority_hash()?,
        })
    }
}

/// The runner ends after a restart that has failed, and its holder is to hear why first.
async fn report(restart: Result<(), RunnerError>, reply: Reply<()>) -> Result<(), RunnerError> {
    let _ = reply.send(restart.as_ref().copied().map_err(ToString::to_string));
    if restart.is_err() {
        tokio::time::sleep(LAST_WORDS).await;
    }
    restart
}
