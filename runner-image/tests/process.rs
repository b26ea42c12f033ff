//! A runner as a process: how it starts, is claimed and ends. Each is started in a network namespace that
//! stands in for the host's.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as the tests that call them do")]

use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use playpen_api::runner::{Accelerator, REDFISH_PORT, RunnerSettings};
use playpen_api::{Access, Architecture, ByteSize, PrivateKey};
use playpen_https::{Authority, Connector};
use playpen_netlink::Namespace;
use playpen_protocol::{
    Bind, CLAIM_PATH, IDENTITY_PATH, Identity, LOCAL_VARIABLE, LocalLaunch, LocalReport, POD_UID_VARIABLE,
    RunnerSpec, SPEC_VARIABLE,
};
use playpen_tunnel::{Config, Tunnel};
use rustix::process::{Pid, Signal, kill_process};
use socket2::Socket;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdout, Command};

/// Bounds each test.
const DEADLINE: Duration = Duration::from_secs(120);

fn main() -> ExitCode {
    if std::env::var_os(SPEC_VARIABLE).is_some() {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        return playpen_runner::run().inspect_err(|error| eprintln!("{error}")).map_or(1, |()| 0).into();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    macro_rules! run {
        ($($test:ident),*) => {$(
            let in_time = async { tokio::time::timeout(DEADLINE, $test()).await };
            runtime.block_on(in_time).expect(stringify!($test));
            println!("test {} ... ok", stringify!($test));
        )*};
    }
    run!(
        a_runner_serves_one_claim_and_takes_its_machine_with_it,
        a_runner_whose_parent_dies_during_its_start_leaves_nothing,
        a_start_that_fails_reports_the_remedy
    );
    ExitCode::SUCCESS
}

struct Host {
    namespace: Namespace,
    operator: Authority,
    folder: TempDir,
}

struct Runner {
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
    work_dir: PathBuf,
}

impl Host {
    async fn new() -> Self {
        let namespace = Namespace::create().unwrap();
        namespace.links().unwrap().set_up("lo").await.unwrap();
        Self {
            namespace,
            operator: Authority::generate("operator").unwrap(),
            folder: TempDir::new().unwrap(),
        }
    }

    fn start(&self, tunnel_port: u16, adjust: impl FnOnce(&mut RunnerSpec, &mut Command)) -> Runner {
        let mut settings = RunnerSettings::default();
        settings.cpus = 1;
        settings.memory = ByteSize::mib(256);
        let mut spec = RunnerSpec::new(Architecture::Amd64, self.operator.certificate_pem().into(), settings);
        let launch = LocalLaunch::new(([127, 0, 0, 1], tunnel_port).into(), self.folder.path().join("work"));
        std::fs::create_dir(&launch.work_dir).unwrap();

        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(POD_UID_VARIABLE, "the-uid").env(LOCAL_VARIABLE, serde_json::to_string(&launch).unwrap());
        adjust(&mut spec, &mut command);
        command.env(SPEC_VARIABLE, serde_json::to_string(&spec).unwrap());
        self.namespace.enter(command.as_std_mut());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        Runner {
            stdout: BufReader::new(child.stdout.take().unwrap()).lines(),
            child,
            work_dir: launch.work_dir,
        }
    }

    fn bind_udp(&self) -> UdpSocket {
        let socket = Socket::from(self.namespace.udp_socket().unwrap());
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        socket.into()
    }

    /// The holder's end of the tunnel.
    async fn plug_in(&self, access: &Access, key: &PrivateKey, port: u16) -> Tunnel {
        let tun = self.namespace.open_tun("wg0").unwrap();
        let tap = self.namespace.open_tap("vxlan0").unwrap();
        let links = self.namespace.links().unwrap();
        let vxlan = &access.vxlan;
        links.set_mtu("wg0", 1420).await.unwrap();
        links.set_up("wg0").await.unwrap();
        links.add_address("wg0", access.wire_guard.client_address.into()).await.unwrap();
        links.add_route("wg0", vxlan.server_address.into()).await.unwrap();
        let config = Config {
            private_key: key.to_bytes(),
            peer_public_key: access.wire_guard.server_public_key.to_bytes(),
            endpoint: Some(([127, 0, 0, 1], port).into()),
            local_address: vxlan.client_address,
            peer_address: vxlan.server_address,
            vni: vxlan.vni,
            vxlan_port: vxlan.udp_port,
            mtu: access.wire_guard.mtu.unwrap(),
        };
        Tunnel::start(config, self.bind_udp(), tun, vec![tap]).unwrap()
    }

    async fn connect(&self, address: SocketAddr) -> TcpStream {
        self.namespace.async_tcp_socket(address.ip()).unwrap().connect(address).await.unwrap()
    }
}

impl Runner {
    async fn report(&mut self) -> LocalReport {
        serde_json::from_str(&self.stdout.next_line().await.unwrap().unwrap()).unwrap()
    }

    fn children(&self) -> Vec<PathBuf> {
        let inside = |process: &PathBuf| {
            std::fs::read_link(process.join("cwd")).is_ok_and(|folder| folder.starts_with(&self.work_dir))
        };
        std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(inside).collect()
    }

    /// Waits for it to exit, checks that it left nothing behind, and says whether it succeeded.
    async fn exit(mut self) -> bool {
        assert_eq!(self.stdout.next_line().await.unwrap(), None, "there is more than one report");
        let status = self.child.wait().await.unwrap();
        assert!(!self.work_dir.exists() && self.children().is_empty());
        status.success()
    }
}

async fn a_runner_serves_one_claim_and_takes_its_machine_with_it() {
    let host = Host::new().await;
    let mut runner = host.start(0, |_, _| {});
    let LocalReport::Ready { tunnel_port, control_address } = runner.report().await else {
        panic!("not ready")
    };

    let operator = host.operator.issue_client("operator", DEADLINE).unwrap();
    let ask_identity = async |certificate| {
        let request = Request::get(IDENTITY_PATH).body(Bytes::new()).unwrap();
        Connector::first_contact(certificate)
            .unwrap()
            .send(host.connect(control_address).await, request)
            .await
    };
    assert!(ask_identity(None).await.is_err());
    let identity: Identity =
        serde_json::from_slice(ask_identity(Some(&operator)).await.unwrap().body()).unwrap();
    assert_eq!(identity.pod_uid, "the-uid");

    let control = Connector::pinned(&identity.certificate, Some(&operator)).unwrap();
    let claim = async |uid: &str, key: &PrivateKey, index| -> Response<Bytes> {
        let bind = serde_json::to_vec(&Bind::new(uid.into(), key.public_key(), index));
        let request = Request::put(CLAIM_PATH).body(bind.unwrap().into()).unwrap();
        control.send(host.connect(control_address).await, request).await.unwrap()
    };
    let key = PrivateKey::generate();
    assert_eq!(claim("other", &key, 16).await.status(), 400);
    let (first, replay) = tokio::join!(claim("ours", &key, 3), claim("ours", &key, 3));
    assert_eq!(first.body(), replay.body());
    assert_eq!(claim("other", &key, 3).await.status(), 409);
    assert_eq!(claim("ours", &PrivateKey::generate(), 3).await.status(), 409);
    let access: Access = serde_json::from_slice(first.body()).unwrap();
    assert_eq!((access.redfish.url.as_str(), access.wire_guard.mtu), ("https://10.88.3.1:8443", Some(1420)));

    let _tunnel = host.plug_in(&access, &key, tunnel_port).await;
    let login = BASE64_STANDARD.encode(format!("admin:{}", access.redfish.password.expose()));
    let power_on = Request::post("/redfish/v1/Systems/1/Actions/ComputerSystem.Reset")
        .header("authorization", format!("Basic {login}"))
        .body(r#"{"ResetType": "On"}"#.into());
    let stream = host.connect((access.vxlan.server_address, REDFISH_PORT).into()).await;
    let answer =
        Connector::pinned(&access.redfish.cert_pem, None).unwrap().send(stream, power_on.unwrap()).await;
    assert_eq!(answer.unwrap().status(), 204);

    let children = runner.children();
    assert_eq!(children.len(), 2);
    kill_process(Pid::from_raw(runner.child.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert!(runner.exit().await);
    assert!(!children.iter().any(|process| process.exists()), "a child was not reaped");
}

async fn a_runner_whose_parent_dies_during_its_start_leaves_nothing() {
    let host = Host::new().await;
    let mut runner = host.start(0, |_, _| {});
    drop(runner.child.stdin.take());
    assert!(matches!(runner.report().await, LocalReport::Failed(_)));
    assert!(runner.exit().await);
}

async fn a_start_that_fails_reports_the_remedy() {
    let host = Host::new().await;
    let fails = async |mut runner: Runner, words: &[&str]| {
        let LocalReport::Failed(message) = runner.report().await else { panic!("it started") };
        assert!(words.iter().all(|word| message.contains(word)) && !message.contains('\n'), "{message}");
        assert!(!runner.exit().await);
    };

    let taken = host.bind_udp();
    let port = taken.local_addr().unwrap().port();
    fails(host.start(port, |_, _| {}), &[&format!("UDP port {port}"), "choose another"]).await;

    fails(host.start(0, |spec, _| spec.settings.cpus = 0), &["--runner-cpus"]).await;

    let runner = host.start(0, |_, command| _ = command.env_remove(POD_UID_VARIABLE));
    fails(runner, &[POD_UID_VARIABLE, "started by the operator"]).await;

    let empty = host.folder.path();
    let runner =
        host.start(0, |_, command| _ = command.env("PATH", empty).env("PLAYPEN_FIRMWARE_DIR", empty));
    fails(runner, &["apt install qemu-system-x86", "apt install swtpm", "apt install ovmf"]).await;

    let foreign = Architecture::ALL.into_iter().find(|other| Some(*other) != Architecture::host()).unwrap();
    let runner = host.start(0, |spec, _| {
        spec.architecture = foreign;
        spec.settings.set_accelerator(Accelerator::Kvm);
    });
    fails(runner, &["--runner-accelerator=auto"]).await;
}
