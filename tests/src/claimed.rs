//! A claimed machine, with the servers that a provisioner would run beside it.

use std::{
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use axum::Router;
use http::Method;
use playpen_api::{AllocRequest, Allocation, Architecture, lab::LabSpec};
use playpen_client::{
    Bmc, BootSource, ClaimOptions, Client, ConnectOptions, Console, Error, Lab, LabOptions, Refused, Reset,
};
use playpen_https::{ClientAuth, Credentials};
use playpen_netlink::Namespace;
use serde_json::Value;
use tokio::{net::TcpListener, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{Caller, DEADLINE, Exit, Program, built, repository};

/// The machine's `ComputerSystem`.
pub const SYSTEM: &str = "/redfish/v1/Systems/1";

/// The test's address on the machine's link.
pub const GATEWAY: &str = "192.168.200.1";

/// The text of a file in `examples/labs`.
pub fn example_lab(name: &str) -> String {
    std::fs::read_to_string(repository(&format!("examples/labs/{name}.yaml"))).unwrap()
}

/// The folder that `hack/guest --media` makes.
pub async fn guest_media(architecture: Architecture) -> PathBuf {
    guest(&["--media", architecture.as_str()]).await
}

/// The folder that `hack/guest --node` makes.
pub async fn guest_node() -> PathBuf {
    guest(&["--node"]).await
}

/// The folder that `hack/guest --ipmi` makes.
pub async fn guest_with_ipmi() -> PathBuf {
    guest(&["--ipmi"]).await
}

async fn guest(options: &[&str]) -> PathBuf {
    let mut command = Command::new(repository("hack/guest"));
    command.args(options);
    Program::start(command).wait().await.success().trim().into()
}

/// A machine that a test holds.
pub struct Claimed {
    /// The lab that it is the first machine of.
    pub lab: Lab,
}

/// A web server. Dropping it ends it.
pub struct Served {
    /// Its port, on every address there.
    pub port: u16,
    _task: AbortOnDropHandle<()>,
}

/// Listens in a namespace.
pub fn listen(namespace: &Namespace, address: SocketAddr) -> TcpListener {
    let socket = namespace.async_tcp_socket(address.ip()).unwrap();
    socket.bind(address).unwrap();
    socket.listen(16).unwrap()
}

impl Served {
    /// Serves HTTP or, given credentials, HTTPS.
    pub fn new(listener: TcpListener, router: Router, credentials: Option<Credentials>) -> Self {
        let port = listener.local_addr().unwrap().port();
        let never = CancellationToken::new();
        let task = tokio::spawn(async move {
            let Some(credentials) = credentials else {
                return playpen_https::serve_plain(listener, router, never).await;
            };
            let tls = playpen_https::server_config(move || credentials.clone(), ClientAuth::None).unwrap();
            playpen_https::serve(listener, tls, router, never).await;
        });
        Self { port, _task: AbortOnDropHandle::new(task) }
    }

    /// The URL of a path on it, by HTTP and the gateway's address.
    pub fn url(&self, path: &str) -> String {
        format!("http://{GATEWAY}:{}{path}", self.port)
    }
}

impl Claimed {
    /// Claims a machine and connects to it.
    pub async fn new(caller: &Caller, architecture: Architecture) -> Self {
        let mut options = ClaimOptions::default();
        options.architecture = Some(architecture);
        Self { lab: Client::from_config(caller.config.clone()).unwrap().claim(&options).await.unwrap() }
    }

    /// The same, from a declared pool.
    pub async fn of_pool(caller: &Caller, pool: &str) -> Self {
        let mut options = ClaimOptions::default();
        options.pool = Some(pool.into());
        Self { lab: Client::from_config(caller.config.clone()).unwrap().claim(&options).await.unwrap() }
    }

    /// Claims the lab of a file's text, and connects to it.
    pub async fn of_lab(caller: &Caller, text: &str) -> Self {
        let options = LabSpec::read(text.as_bytes()).unwrap().into();
        Self { lab: Client::from_config(caller.config.clone()).unwrap().claim_lab(&options).await.unwrap() }
    }

    /// Claims an amd64 machine, and connects to it as `choose` says, given the answer.
    pub async fn with(caller: &Caller, choose: impl FnOnce(&Allocation, &mut ConnectOptions)) -> Self {
        let client = Client::from_config(caller.config.clone()).unwrap();
        let mut options = LabOptions::default();
        // The same request as the claim's, which then gets the same answer.
        let claim = &options.claim;
        let mut request = AllocRequest::runner(claim.key.clone(), claim.private_key.public_key());
        request.wait_seconds = claim.wait.as_secs().try_into().ok();
        request.ttl_seconds = claim.lease.as_secs().try_into().ok();
        choose(&client.alloc(&request).await.unwrap(), &mut options.connect);
        Self { lab: client.claim_lab(&options).await.unwrap() }
    }

    /// Its BMC.
    pub fn bmc(&self) -> Bmc<'_> {
        self.lab.connection().bmc().unwrap()
    }

    /// Reads a resource below the System.
    pub async fn get(&self, part: &str) -> Value {
        self.bmc().request(Method::GET, &format!("{SYSTEM}{part}"), None).await.unwrap()
    }

    /// Reads a resource by its path below `/redfish/v1`.
    pub async fn read(&self, path: &str) -> Value {
        self.call(Method::GET, path, None).await.unwrap()
    }

    /// Sends a request to a path below `/redfish/v1`, or to a whole one.
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, Refused> {
        let path = format!("/redfish/v1{}", path.trim_start_matches("/redfish/v1"));
        self.bmc().request(method, &path, body).await.map_err(refusal)
    }

    /// Sends a body to a path below the System.
    pub async fn send(&self, method: Method, part: &str, body: Value) -> Result<Value, Refused> {
        self.bmc().request(method, &format!("{SYSTEM}{part}"), Some(body)).await.map_err(refusal)
    }

    /// Starts a program in the namespace, with `playpen` on its `PATH`.
    pub fn start(&self, words: &[&str]) -> Program {
        let inherited = std::env::var("PATH").unwrap();
        let mut command = self.lab.connection().command(words[0]);
        command
            .args(&words[1..])
            .env("PATH", format!("{}:{inherited}", built("playpen").parent().unwrap().display()));
        // Python's `requests` would prefer these to the BMC's own certificate.
        command.env_remove("REQUESTS_CA_BUNDLE").env_remove("CURL_CA_BUNDLE");
        Program::start(command)
    }

    /// Runs a script in the namespace. It stops at its first error.
    pub async fn script(&self, script: &str) -> Exit {
        self.start(&["bash", "-euo", "pipefail", "-c", script]).wait().await
    }

    /// Starts dnsmasq with a lease for the machine, DNS for `images.test`, TFTP from `root`, and these options.
    pub async fn dnsmasq(&self, root: &Path, options: &[&str]) -> Program {
        let script = r#"exec dnsmasq --no-daemon --conf-file=/dev/null --leasefile-ro --log-facility=- \
            --no-resolv --no-hosts --address="/images.test/$PLAYPEN_GATEWAY_IP" \
            --interface="$PLAYPEN_INTERFACE" --bind-interfaces --dhcp-range="$PLAYPEN_GUEST_IP,static" \
            --dhcp-host="$PLAYPEN_GUEST_MAC,$PLAYPEN_GUEST_IP" --enable-tftp --tftp-root="$0" "$@""#;
        let mut dnsmasq = self.start(&[&["sh", "-c", script, root.to_str().unwrap()], options].concat());
        dnsmasq.printed("started, version").await;
        dnsmasq
    }

    /// A free port in the namespace.
    pub fn listen(&self) -> TcpListener {
        listen(self.lab.connection().namespace(), ([0; 4], 0).into())
    }

    /// Serves HTTP in the namespace or, given credentials, HTTPS.
    pub fn serve(&self, router: Router, credentials: Option<Credentials>) -> Served {
        Served::new(self.listen(), router, credentials)
    }

    /// The console, from the last power-on or reset.
    pub async fn terminal(&self) -> Terminal {
        Terminal(self.bmc().console().await.unwrap())
    }

    /// The same, of any machine of the lab.
    pub async fn terminal_of(&self, machine: &str) -> Terminal {
        Terminal(self.lab.connection().bmc_of(machine).unwrap().console().await.unwrap())
    }

    /// Boots a machine of the lab from the `boot.iso` of a folder, which is the quickest way to a shell.
    pub async fn boot_iso(&self, machine: &str, media: &Path) -> Terminal {
        let bmc = self.lab.connection().bmc_of(machine).unwrap();
        bmc.cd().insert_file(&media.join("boot.iso"), |_| {}).await.unwrap();
        bmc.boot_once(BootSource::Cd).await.unwrap();
        bmc.reset(Reset::PowerCycle).await.unwrap();
        let mut terminal = self.terminal_of(machine).await;
        terminal.booted_from("cd").await;
        terminal
    }

    /// Serves a folder to firmware, with these arguments of `serve_files.py`.
    pub async fn serve_to_firmware(&self, folder: &Path, arguments: &[&str]) -> Program {
        let script = repository("tests/src/serve_files.py");
        let words = ["python3", script.to_str().unwrap(), folder.to_str().unwrap()];
        let mut server = self.start(&[&words, arguments].concat());
        server.printed("listening").await;
        server
    }

    /// Gives the machine back.
    pub async fn release(self) {
        self.lab.release().await.unwrap();
    }
}

/// What the BMC said, if it refused.
#[track_caller]
pub fn refusal(error: Error) -> Refused {
    match error {
        Error::BmcRefused(refused) => refused,
        other => panic!("{other}"),
    }
}

/// A machine's console.
pub struct Terminal(Console);

impl Terminal {
    /// Waits for `text`, and returns what came since the last call, with it.
    pub async fn expect(&mut self, text: &str) -> String {
        let mut seen = Vec::new();
        let outcome = timeout(DEADLINE, self.0.read_until(text, |piece| seen.write_all(piece))).await;
        let seen = String::from_utf8_lossy(&seen).into_owned();
        assert!(matches!(outcome, Ok(Ok(()))), "{outcome:?} before {text:?} in:\n{seen}");
        seen
    }

    /// Types a line.
    pub async fn enter(&mut self, line: &str) {
        self.0.write(format!("{line}\r").as_bytes()).await.unwrap();
    }

    /// Waits for the guest's shell, and checks where it says that it booted from. Returns all that came before.
    pub async fn booted_from(&mut self, medium: &str) -> String {
        let seen = self.expect("playpen-guest: ready").await;
        assert!(
            seen.contains(&format!("playpen-guest: booted from {medium}\r")),
            "not from {medium}:\n{seen}"
        );
        // Keys that are typed before the shell has set up its terminal may be lost.
        self.expect("# ").await;
        seen
    }

    /// Sends a command to the guest's TPM. Both it and the answer are in hexadecimal.
    pub async fn ask_tpm(&mut self, command: &str) -> String {
        let command = command.replace(' ', "");
        let exchange = "cat /tmp/c >&3; dd bs=4096 count=1 status=none <&3 | xxd -p -c 256";
        self.run(&format!("(echo {command} | xxd -r -p >/tmp/c; {exchange}) 3<>/dev/tpm0")).await
    }

    /// The output of a command in the guest's shell.
    pub async fn run(&mut self, command: &str) -> String {
        // The quotes keep the marks out of the echo of the line.
        self.enter(&format!("echo BE''GIN; {command}; echo E''ND")).await;
        self.expect("BEGIN\r\n").await;
        let output = self.expect("END\r\n").await;
        self.expect("# ").await;
        output.trim_end_matches("END\r\n").trim().replace("\r\n", "\n")
    }
}
