//! Keeps each device on offer, while kubelets and the devices themselves come and go.

use std::{
    convert::Infallible,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use playpen_api::host::Device;
use tokio::{
    net::UnixListener,
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Error, grpc,
    messages::{self, RegisterRequest},
    node,
    service::Service,
};

/// The time between two looks at the socket and the device.
const TICK: Duration = Duration::from_millis(500);

/// For how many looks the kubelet may not be watching. It begins to just after a registration.
const UNWATCHED_TICKS: u32 = 10;

/// The kubelet calls back before it answers, and gives that 10 s.
const REGISTER_TIMEOUT: Duration = Duration::from_secs(15);

/// A kubelet needs one.
const MAX_CONNECTIONS: usize = 8;

/// Where the plugin finds what it needs of its node.
#[derive(Debug, Clone)]
pub struct Folders {
    /// The kubelet's folder for device plugins, which holds `kubelet.sock`.
    pub plugins: PathBuf,
    /// The node's `/dev`.
    pub devices: PathBuf,
}

/// Offers each [`Device`] to the kubelet, and again to each kubelet that follows it, until it is dropped.
pub async fn run(folders: &Folders) -> Result<Infallible, Error> {
    std::fs::read_dir(&folders.devices).map_err(|cause| Error::Devices(folders.devices.clone(), cause))?;
    let offers = Device::ALL.map(|device| Box::pin(Offer::new(device, folders).maintain()));
    futures::future::select_all(offers).await.0
}

struct Offer<'a> {
    device: Device,
    folders: &'a Folders,
    /// What the last look at the device found.
    found: Option<Result<(), String>>,
}

impl<'a> Offer<'a> {
    fn new(device: Device, folders: &'a Folders) -> Self {
        Self { device, folders, found: None }
    }

    async fn maintain(mut self) -> Result<Infallible, Error> {
        let socket = self.folders.plugins.join(self.socket_name());
        let mut last_cause = String::new();
        loop {
            // If an earlier one is there and stays, the bind says so.
            let _ = fs::remove_file(&socket);
            let listener =
                UnixListener::bind(&socket).map_err(|cause| Error::Listen(socket.clone(), cause))?;
            let service = Service { device: self.device, is_present: watch::Sender::new(self.look()) };
            let cause = tokio::select! {
                cause = serve(listener, &service) => cause,
                cause = self.register_and_watch(&socket, &service) => cause,
            };
            if cause != last_cause {
                tracing::warn!(resource = self.device.resource(), cause, "offering the device again");
            }
            last_cause = cause;
            // The kubelet must see the old connection end first, or it would take that for the end of the new one.
            sleep(TICK).await;
        }
    }

    fn socket_name(&self) -> String {
        let name = self.device.resource().rsplit('/').next().unwrap_or_default();
        format!("playpen-{name}.sock")
    }

    /// Registers, and follows the device for as long as that kubelet listens. Returns why it no longer does.
    async fn register_and_watch(&mut self, socket: &Path, service: &Service) -> String {
        let kubelet = self.folders.plugins.join(messages::KUBELET_SOCKET);
        match timeout(REGISTER_TIMEOUT, self.register(&kubelet)).await {
            Ok(Ok(())) => tracing::info!(resource = self.device.resource(), "registered with the kubelet"),
            Ok(Err(status)) => return format!("cannot register at {kubelet:?}: {}", status.message()),
            Err(_) => return format!("no answer from {kubelet:?} in {REGISTER_TIMEOUT:?}"),
        }
        let mut unwatched = 0;
        // A kubelet that starts deletes every plugin's socket.
        while socket.exists() && unwatched < UNWATCHED_TICKS {
            let is_present = self.look();
            service.is_present.send_if_modified(|told| std::mem::replace(told, is_present) != is_present);
            unwatched = if service.is_present.is_closed() { unwatched + 1 } else { 0 };
            sleep(TICK).await;
        }
        "the kubelet has stopped or restarted".into()
    }

    async fn register(&self, kubelet: &Path) -> Result<(), tonic::Status> {
        let request = RegisterRequest {
            version: messages::VERSION.into(),
            endpoint: self.socket_name(),
            resource_name: self.device.resource().into(),
        };
        grpc::call::<_, ()>(kubelet, messages::REGISTER, request).await?.message().await.map(drop)
    }

    /// Whether the node has the device. A change goes to the log.
    fn look(&mut self) -> bool {
        let found = node::check(&self.folders.devices, self.device);
        if self.found.as_ref() != Some(&found) {
            let resource = self.device.resource();
            match &found {
                Ok(()) => tracing::info!(resource, "pods get {}", self.device.path()),
                Err(cause) => tracing::warn!(resource, cause, "pods do not get {}", self.device.path()),
            }
        }
        self.found.insert(found).is_ok()
    }
}

/// Its connections end when it is dropped. It returns only with the reason why it cannot accept another.
async fn serve(listener: UnixListener, service: &Service) -> String {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    let routes = TowerToHyperService::new(service.clone().router());
                    let server = http2::Builder::new(TokioExecutor::new());
                    connections.spawn(server.serve_connection(TokioIo::new(stream), routes));
                }
                Err(cause) => return format!("cannot accept a connection: {cause}"),
            },
            Some(_) = connections.join_next() => {}
        }
    }
}
