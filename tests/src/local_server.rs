//! `playpen serve`, on a port and in a folder of its own.

use std::{fs, path::PathBuf};

use playpen_api::Architecture;
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    Caller, Claimed, Program, Shell,
    contract::{MAX_WAITING, Site, control_planes::versions},
};

/// A running server, and a user of it.
pub struct LocalServer {
    /// The server's process.
    pub program: Program,
    /// The token's holder.
    pub caller: Caller,
    /// Where the server runs. Its state folder is `state`, and `KUBECONFIG` is set.
    pub shell: Shell,
}

fn state_of(server: &Program) -> PathBuf {
    format!("/proc/{}/cwd/state", server.footprint().pids[0]).into()
}

impl LocalServer {
    /// Starts a server with these flags added.
    pub async fn start(flags: &[&str]) -> Self {
        Self::start_in(Shell::default(), flags).await
    }

    /// Starts a server in this environment, with whatever state it has.
    pub async fn start_in(shell: Shell, flags: &[&str]) -> Self {
        // As on a cluster of amd64 nodes, an arm64 machine never becomes ready.
        shell.shadow("qemu-system-aarch64", "exit 1").await;
        Self::launch(shell, &[], flags).await
    }

    /// Starts a server that keeps no machine warm, and claims one from it.
    pub async fn lend(architecture: Architecture, flags: &[&str]) -> (Self, Claimed) {
        Self::lend_under(&[], architecture, flags).await
    }

    /// Starts a server that keeps no machine warm, and claims the lab of a file's text from it.
    pub async fn lend_lab(text: &str) -> (Self, Claimed) {
        let server = Self::start_under(&[], &["--runner-amd64-count=0", "--runner-arm64-count=0"]).await;
        let claimed = Claimed::of_lab(&server.caller, text).await;
        (server, claimed)
    }

    /// As [`lend`](Self::lend), with the server's command line added to that of `wrapper`.
    pub async fn lend_under(wrapper: &[&str], architecture: Architecture, flags: &[&str]) -> (Self, Claimed) {
        let flags = [&["--runner-amd64-count=0", "--runner-arm64-count=0"], flags].concat();
        let server = Self::start_under(wrapper, &flags).await;
        let claimed = Claimed::new(&server.caller, architecture).await;
        (server, claimed)
    }

    /// Starts a server, with its command line added to that of `wrapper`.
    pub async fn start_under(wrapper: &[&str], flags: &[&str]) -> Self {
        Self::launch(Shell::default(), wrapper, flags).await
    }

    /// A file of its state folder, even if only the server has that mounted.
    pub fn state(&self, name: &str) -> PathBuf {
        state_of(&self.program).join(name)
    }

    async fn launch(mut shell: Shell, wrapper: &[&str], flags: &[&str]) -> Self {
        shell.set("KUBECONFIG", shell.path("state/kubeconfig"));
        shell.set("PLAYPEN_LISTEN_ADDR", "127.0.0.1:0");
        shell.set("PLAYPEN_MAX_WAITING", MAX_WAITING.to_string());
        let mut program =
            shell.start(&[wrapper, &["playpen", "serve", "--state-dir", "state"], flags].concat());
        program.printed("serving").await;
        let kubeconfig = shell.path("state/kubeconfig");
        if !kubeconfig.exists() {
            fs::copy(state_of(&program).join("kubeconfig"), &kubeconfig).unwrap();
        }
        Self { caller: Caller::of(&kubeconfig).await, program, shell }
    }

    /// The URL of its public listener.
    pub fn public_url(&self) -> String {
        let log = self.program.output();
        let line = log.lines().find(|line| line.contains("--public-listen-addr")).unwrap();
        format!("http://{}", line.split(' ').find_map(|field| field.strip_prefix("address=")).unwrap())
    }

    /// Ends the server with a signal, and waits until its machines have ended too.
    pub async fn stop(&mut self, signal: Signal) -> crate::Exit {
        let footprint = self.program.footprint();
        self.program.signal(signal);
        let exit = self.program.wait().await;
        footprint.wait_until_gone().await;
        exit
    }
}

impl Site for LocalServer {
    async fn open() -> Self {
        Self::start(&[]).await
    }

    async fn open_with_control_planes() -> Self {
        Self::start(&["--runner-memory=2Gi", "--control-plane-versions", &versions().join(",")]).await
    }

    fn caller(&self) -> &Caller {
        &self.caller
    }

    fn shell(&self) -> &Shell {
        &self.shell
    }

    async fn kill_runner(&self, pod: &str) {
        self.kill_program(pod, "playpen").await;
    }

    async fn kill_program(&self, pod: &str, name: &str) {
        let is_it = |pid: &u32| {
            let link = |name| fs::read_link(format!("/proc/{pid}/{name}")).unwrap_or_default();
            let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            link("exe").ends_with(name)
                && (link("cwd").iter().any(|folder| folder == pod)
                    || String::from_utf8_lossy(&variables).contains(pod))
        };
        let found = self.program.footprint().pids.into_iter().find(is_it).unwrap();
        kill_process(Pid::from_raw(found.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
    }

    async fn close(mut self) {
        self.caller.claims(0).await;
        self.stop(Signal::TERM).await.success();
        assert_eq!(fs::read_dir(self.shell.path("state/machines")).unwrap().count(), 0);
    }
}
