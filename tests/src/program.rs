//! Starts programs, keeps their output for a failure, and ends them.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use playpen_netlink::Namespace;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use tokio::time::{Instant, sleep};

use crate::{DEADLINE, built, eventually, when};

/// A user's environment: an empty home, a temporary folder of its own, and `playpen` on `PATH`.
pub struct Shell {
    home: TempDir,
    variables: BTreeMap<OsString, OsString>,
    network: Namespace,
}

impl Default for Shell {
    fn default() -> Self {
        let mut shell = Self {
            home: tempfile::tempdir().unwrap(),
            variables: BTreeMap::new(),
            network: Namespace::current(),
        };
        let inherited = std::env::var_os("PATH").unwrap();
        let ours = [shell.path("bin"), built("playpen").parent().unwrap().into()];
        shell.set(
            "PATH",
            std::env::join_paths(ours.into_iter().chain(std::env::split_paths(&inherited))).unwrap(),
        );
        shell.set("HOME", shell.path(""));
        shell.set("TMPDIR", shell.path("tmp"));
        shell.set("PLAYPEN_RUNNER_MEMORY", "512Mi");
        shell.set("PLAYPEN_RUNNER_CPUS", "1");
        ["bin", "tmp"].iter().for_each(|folder| fs::create_dir(shell.path(folder)).unwrap());
        shell
    }
}

impl Shell {
    /// One on a host of its own, which has only loopback. Dropping it ends all that runs there.
    pub async fn isolated() -> Self {
        let shell = Self { network: Namespace::create().unwrap(), ..Self::default() };
        shell.network.links().unwrap().set_up("lo").await.unwrap();
        shell
    }

    /// Where its programs run.
    pub fn network(&self) -> &Namespace {
        &self.network
    }

    /// A path in its home, which is also where programs start.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Sets a variable.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.insert(name.into(), value.as_ref().into());
    }

    /// Puts a script on `PATH`, ahead of any program of that name.
    pub async fn shadow(&self, name: &str, script: &str) {
        // Written by a child: a descriptor of ours that another test's fork held would make it unrunnable.
        let write = r#"printf '#!/bin/sh\n%s\n' "$2" >"bin/$1" && chmod +x "bin/$1""#;
        self.run(&["sh", "-c", write, "sh", name, script]).await.success();
    }

    /// Starts a program.
    pub fn start(&self, words: &[&str]) -> Program {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env_clear().envs(&self.variables).current_dir(self.home.path());
        self.network.enter(&mut command);
        Program::start(command)
    }

    /// Runs a program to its end.
    pub async fn run(&self, words: &[&str]) -> Exit {
        self.start(words).wait().await
    }

    /// Runs a script that stops at its first error.
    pub async fn script(&self, script: &str) -> Exit {
        self.run(&["bash", "-euo", "pipefail", "-c", script]).await
    }

    /// Checks that nothing is left in its temporary folder.
    #[track_caller]
    pub fn assert_tidy(&self) {
        let left: Vec<_> = fs::read_dir(self.path("tmp")).unwrap().collect();
        assert!(left.is_empty(), "{left:?}");
    }
}

/// A running program, in a process group of its own. Dropping it kills it.
pub struct Program {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// How a program ended.
#[derive(Debug)]
pub struct Exit {
    /// Its exit code, or minus the signal that killed it.
    pub code: i32,
    /// Its results.
    pub stdout: String,
    /// Everything else that it said.
    pub stderr: String,
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into()
}

impl Program {
    /// Starts a command as it is.
    pub fn start(mut command: Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let name = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let child = command.process_group(0).spawn().unwrap_or_else(|error| panic!("{name}: {error}"));
        Self { name, child, stdout, stderr }
    }

    /// All that it has printed so far.
    pub fn output(&self) -> String {
        text(&self.stdout) + &text(&self.stderr)
    }

    /// Waits until it has printed `wanted`.
    pub async fn printed(&mut self, wanted: &str) {
        let probe = async || {
            let ended = self.child.try_wait().unwrap().is_some();
            let found = self.output().contains(wanted);
            assert!(found || !ended, "it ended without printing {wanted:?}");
            found.then_some(()).ok_or(wanted)
        };
        eventually("it is printed", probe).await;
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for its end.
    pub async fn wait(&mut self) -> Exit {
        let status = eventually("it ends", async || self.child.try_wait().unwrap().ok_or(())).await;
        let code = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Exit { code, stdout: text(&self.stdout), stderr: text(&self.stderr) }
    }

    /// The same, where nothing can be awaited.
    pub fn block(&mut self) {
        let _ = self.child.wait();
    }

    /// The same, for one that boots several machines, which may take as long as several waits.
    pub async fn wait_long(&mut self) -> Exit {
        let patience = Instant::now() + 2 * DEADLINE;
        while self.child.try_wait().unwrap().is_none() && Instant::now() < patience {
            sleep(Duration::from_secs(1)).await;
        }
        self.wait().await
    }

    /// The processes below it, and their network namespaces.
    pub fn footprint(&self) -> Footprint {
        let all = processes();
        let mut family = vec![self.child.id()];
        while let Some((pid, _)) =
            all.iter().find(|(pid, parent)| family.contains(parent) && !family.contains(pid))
        {
            family.push(*pid);
        }
        let own = namespace(std::process::id());
        let namespaces =
            family.iter().map(|pid| namespace(*pid)).filter(|net| *net != own).flatten().collect();
        Footprint { pids: family, namespaces }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- output of `{}` ----\n{}", self.name, self.output());
        }
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = (kill_process_group(Pid::from_child(&self.child), Signal::KILL), self.child.wait());
        }
    }
}

impl Exit {
    /// The stdout of a success.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The stdout of a success, as JSON.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    /// Checks the exit code, and that stderr has each of `words`.
    #[track_caller]
    pub fn failure(&self, code: i32, words: &[&str]) {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        assert!(
            words.iter().all(|word| self.stderr.contains(word)),
            "{words:?} are not all in: {}",
            self.stderr
        );
    }
}

/// What a program had started at one moment.
#[derive(Debug)]
pub struct Footprint {
    /// It and the processes below it.
    pub pids: Vec<u32>,
    /// The network namespaces that they were in, other than ours.
    pub namespaces: Vec<PathBuf>,
}

impl Footprint {
    /// Those of its processes that are alive. The kernel reuses a namespace's number at once, so a daemon
    /// that has left the family is for the test to name.
    pub fn survivors(&self) -> Vec<u32> {
        processes().into_keys().filter(|pid| self.pids.contains(pid)).collect()
    }

    /// Waits until none is alive.
    pub async fn wait_until_gone(&self) {
        eventually("every process has ended", async || when(self.survivors(), Vec::is_empty)).await;
    }
}

/// Every live process, with its parent.
fn processes() -> BTreeMap<u32, u32> {
    let parse = |path: &Path| {
        let stat = fs::read_to_string(path.join("stat")).ok()?;
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        // The first thread may be a zombie while another still holds the process's files and locks.
        let is_gone = *fields.first()? == "Z" && *fields.get(17)? == "1";
        let pid = path.file_name()?.to_str()?.parse().ok().filter(|_| !is_gone)?;
        Some((pid, fields.get(1)?.parse().ok()?))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| parse(&entry.path())).collect()
}

fn namespace(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/net")).ok()
}
