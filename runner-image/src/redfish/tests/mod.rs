//! The Redfish service in front of real QEMU, each test in a network namespace of its own.

mod booting;
mod events;
mod health;
mod hosts;
mod protocol;
mod settings;
mod users;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{FutureExt, SinkExt, StreamExt};
use http::{HeaderMap, Request, StatusCode};
use playpen_api::runner::{Accelerator, RunnerSettings};
use playpen_api::{Architecture, ByteSize};
use playpen_netlink::{Device, Namespace};
use playpen_tunnel::Cable;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::host::Host;
use crate::machine::outbound::Uplink;
use crate::machine::{Hardware, Machine, MachineConfig, ShelfConfig, Workers};
use crate::qemu::{self, Environment, Qemu, QemuError};

/// Bounds every wait for something that should happen, such as an emulated boot on a busy host.
const DEADLINE: Duration = Duration::from_secs(180);

const PASSWORD: &str = "the-password";
const SYSTEM: &str = "/redfish/v1/Systems/node-7";
const RESET: &str = "/redfish/v1/Systems/node-7/Actions/ComputerSystem.Reset";

fn settings() -> RunnerSettings {
    let mut settings = RunnerSettings::default();
    settings.cpus = 1;
    settings.memory = ByteSize::mib(256);
    settings.disk_size = ByteSize::mib(64);
    settings.redfish_device_id = "node-7".into();
    settings
}

fn basic(username: &str, password: &str) -> (&'static str, String) {
    ("authorization", format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))))
}

fn admin() -> (&'static str, String) {
    basic("admin", PASSWORD)
}

async fn wait_for(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < DEADLINE, "timed out waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A machine that is plugged into `cable`, and its BMC.
struct Fixture {
    router: Router,
    model: Arc<Machine>,
    cable: Device,
    address: SocketAddr,
    stop: CancellationToken,
    tasks: JoinSet<()>,
    namespace: Arc<Namespace>,
    work_dir: TempDir,
}

#[derive(Debug)]
struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Value,
}

impl Answer {
    fn header(&self, name: &str) -> String {
        self.headers[name].to_str().unwrap().into()
    }

    /// The status, and the name of the message in the registry.
    fn refusal(&self) -> (u16, &str) {
        let id = self.body["error"]["@Message.ExtendedInfo"][0]["MessageId"].as_str().unwrap_or_default();
        (self.status.as_u16(), id.rsplit('.').next().unwrap())
    }
}

impl Fixture {
    async fn new(architecture: Architecture) -> Self {
        Self::on(Host::find(architecture).unwrap(), architecture, Accelerator::Auto).await.unwrap()
    }

    async fn on(host: Host, architecture: Architecture, accelerator: Accelerator) -> Result<Self, QemuError> {
        let _ = tracing_subscriber::fmt().with_test_writer().try_init();
        let namespace = Arc::new(Namespace::create().unwrap());
        let cable = namespace.open_plain_tap("cable").unwrap();
        let tap = qemu::tap_name(0);
        namespace.make_persistent_tap(&tap).unwrap();
        let links = namespace.links().unwrap();
        links.add_sealed_bridge("br0", &["cable", &tap]).await.unwrap();
        links.set_up("lo").await.unwrap();

        // Too long for the path of a Unix socket, and with QEMU's separator in it.
        let work_dir = TempDir::with_prefix(format!("playpen,{}", "x".repeat(110))).unwrap();
        let stop = CancellationToken::new();
        let environment = Environment {
            architecture,
            host,
            work_dir: work_dir.path().into(),
            namespace: Arc::clone(&namespace),
            stop: stop.clone(),
        };
        let mut settings = settings();
        settings.set_accelerator(accelerator);
        let host = qemu::warm_up(environment, &settings).await?;
        let hardware = Hardware::plain(host.board(), &settings);
        let limit = settings.snapshot_limit();
        let shelf = ShelfConfig { store: host.store.clone(), limit, trust: None, entry: hardware.parts() };
        let qemu = Qemu::new(host, hardware.clone());
        let config = MachineConfig {
            hardware,
            username: settings.redfish_username.clone(),
            password: PASSWORD.to_owned().into(),
            uplink: Uplink::new(&settings),
            media_limit: settings.media_limit,
            cables: vec![Cable::default()],
            attributes: Default::default(),
            wants_secure_boot: false,
            quirks: Default::default(),
            shelf,
        };
        let (model, Workers { supervisor, transfers, .. }) = Machine::new(config, qemu, stop.clone());
        let router = super::router(Arc::clone(&model), settings, stop.clone());

        let socket = socket_in(&namespace);
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(32).unwrap();
        let address = listener.local_addr().unwrap();
        let mut tasks = JoinSet::new();
        tasks.spawn(supervisor.run());
        tasks.spawn(stop.clone().run_until_cancelled_owned(transfers).map(drop));
        tasks.spawn(playpen_https::serve_plain(listener, router.clone(), stop.clone()));
        Ok(Self { router, model, cable, address, stop, tasks, namespace, work_dir })
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, String)],
        body: impl ToString,
    ) -> Answer {
        let request = Request::builder().method(method).uri(path);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let response = self.router.clone().oneshot(request.body(Body::from(body.to_string())).unwrap()).await;
        let (head, body) = response.unwrap().into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        Answer {
            status: head.status,
            headers: head.headers,
            body: serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()),
        }
    }

    async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, &[admin()], "").await
    }

    async fn power(&self) -> Value {
        self.get(SYSTEM).await.body["PowerState"].take()
    }

    async fn reset(&self, kind: &str) {
        let answer = self.send("POST", RESET, &[admin()], json!({"ResetType": kind})).await;
        assert_eq!(answer.status, 204, "{answer:?}");
    }

    async fn set_boot(&self, target: &str, enabled: &str) {
        let boot =
            json!({"Boot": {"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": enabled}});
        let answer = self.send("PATCH", SYSTEM, &[admin()], boot).await;
        assert_eq!(answer.status, 204, "{answer:?}");
    }

    async fn boot(&self) -> [Value; 2] {
        let boot = self.get(SYSTEM).await.body["Boot"].take();
        ["BootSourceOverrideTarget", "BootSourceOverrideEnabled"].map(|name| boot[name].clone())
    }

    async fn log_entries(&self) -> Vec<Value> {
        let entries = self.get(&format!("{SYSTEM}/LogServices/EventLog/Entries")).await.body;
        entries["Members"].as_array().unwrap().clone()
    }

    async fn last_log_entry(&self) -> Value {
        self.log_entries().await.pop().unwrap()
    }

    /// The message before that of the power-on, which must be the last.
    async fn message_before_power_on(&self) -> String {
        let mut entries = self.log_entries().await;
        assert!(entries.pop().unwrap()["Message"].to_string().contains("powered on"));
        entries.pop().unwrap()["Message"].to_string()
    }

    async fn terminal(&self, (name, value): (&'static str, String)) -> Result<Terminal, StatusCode> {
        let url = format!("ws://{}{}", self.address, settings().console_path());
        let mut request = url.into_client_request().unwrap();
        request.headers_mut().insert(name, value.parse().unwrap());
        let stream = socket_in(&self.namespace).connect(self.address).await.unwrap();
        match tokio_tungstenite::client_async(request, stream).await {
            Ok((socket, _)) => Ok(Terminal { socket, seen: Vec::new(), matched: 0 }),
            Err(tungstenite::Error::Http(response)) => Err(response.status()),
            Err(error) => panic!("{error}"),
        }
    }

    fn file(&self, name: &str) -> std::path::PathBuf {
        crate::store::files::live_folder(self.work_dir.path()).join(name)
    }

    /// This machine's processes whose name starts with `name`.
    fn processes(&self, name: &str) -> Vec<rustix::process::Pid> {
        let work_dir = self.file("").canonicalize().unwrap();
        let ours = |entry: std::fs::DirEntry| {
            let named = std::fs::read_to_string(entry.path().join("comm")).ok()?.starts_with(name);
            let here = std::fs::read_link(entry.path().join("cwd")).ok()? == work_dir;
            rustix::process::Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
                .filter(|_| named && here)
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
    }

    async fn end(mut self) {
        self.stop.cancel();
        std::mem::take(&mut self.tasks).join_all().await;
        assert_eq!(self.processes(""), []);
    }
}

fn socket_in(namespace: &Namespace) -> TcpSocket {
    namespace.async_tcp_socket([0; 4].into()).unwrap()
}

struct Terminal {
    socket: WebSocketStream<TcpStream>,
    seen: Vec<u8>,
    /// Where the last `expect` ended.
    matched: usize,
}

impl Terminal {
    /// Waits for `text`, and returns what came before it since the last call.
    async fn expect(&mut self, text: &str) -> String {
        let deadline = tokio::time::Instant::now() + DEADLINE;
        loop {
            let unread = &self.seen[self.matched..];
            if let Some(at) = unread.windows(text.len()).position(|window| window == text.as_bytes()) {
                self.matched += at + text.len();
                return String::from_utf8_lossy(&unread[..at]).into();
            }
            match tokio::time::timeout_at(deadline, self.socket.next()).await {
                Ok(Some(Ok(Message::Binary(output)))) => self.seen.extend(output),
                Ok(Some(Ok(Message::Ping(_)))) => {}
                other => panic!("{other:?} before {text:?} in {:?}", String::from_utf8_lossy(&self.seen)),
            }
        }
    }

    async fn enter(&mut self, line: &str) {
        self.socket.send(Message::binary(format!("{line}\r"))).await.unwrap();
    }

    /// Waits for the UEFI shell, which is what runs when no device boots. Returns what came before it.
    async fn shell(&mut self) -> String {
        let before = self.expect("startup.nsh").await;
        self.enter("").await;
        self.expect("Shell>").await;
        before
    }
}
