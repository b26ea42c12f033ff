//! A `playpen serve` with a warm pool, and the commands that use it.
//!
//! It must run as root in network, mount and PID namespaces of its own, which `hack/bench` gives it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::hosts::{Daemon, eventually, succeed};

pub struct LocalServer {
    process: Option<Daemon>,
    /// Its state folder, and the home and the temporary folder of every command.
    pub folder: TempDir,
    playpen: PathBuf,
    warm: usize,
}

impl LocalServer {
    pub fn start(playpen: &Path, warm: usize) -> Result<Self> {
        Self::start_with(playpen, warm, &[])
    }

    pub fn start_with(playpen: &Path, warm: usize, options: &[&str]) -> Result<Self> {
        let mut server =
            Self { process: None, folder: tempfile::tempdir()?, playpen: playpen.canonicalize()?, warm };
        server.output(&["ip", "link", "set", "lo", "up"], "")?;
        let mut serve =
            server.playpen(&["serve", "--state-dir=.", "--log-level=error", "--runner-arm64-count=0"]);
        server.process =
            Some(Daemon(serve.arg(format!("--runner-amd64-count={warm}")).args(options).spawn()?));
        Ok(server)
    }

    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        let folder = self.folder.path();
        command.args(arguments).current_dir(folder).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        command.env("HOME", folder).env("TMPDIR", folder).env("KUBECONFIG", folder.join("kubeconfig"));
        command
    }

    pub fn playpen(&self, arguments: &[&str]) -> Command {
        self.command(&self.playpen, arguments)
    }

    pub fn output(&self, words: &[&str], input: &str) -> Result<String> {
        succeed(self.command(words[0], &words[1..]), input)
    }

    /// Waits until the pool is full, and no machine is starting or ending.
    pub fn wait_for_rest(&self) -> Result<()> {
        eventually(|| {
            let status: Value = serde_json::from_str(&succeed(self.playpen(&["status", "-o=json"]), "")?)?;
            let pool = &status["pools"][0];
            ensure!(
                pool["ready"] == self.warm && pool["starting"] == 0 && pool["terminating"] == 0,
                "{status}"
            );
            Ok(())
        })?;
        std::thread::sleep(Duration::from_millis(200));
        Ok(())
    }
}

/// The folder in `/proc` of each process.
pub fn processes() -> Result<Vec<PathBuf>> {
    let is_process = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
    Ok(fs::read_dir("/proc")?.flatten().filter(is_process).map(|entry| entry.path()).collect())
}

/// A figure of one of a process's files in `/proc`.
pub fn status_kib(process: &Path, file: &str, label: &str) -> Option<u32> {
    let text = fs::read_to_string(process.join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

/// The resident memory of the largest `playpen COMMAND`.
pub fn largest_mib(command: &str) -> Result<f64> {
    let resident_kib = |process: &PathBuf| {
        let words = fs::read(process.join("cmdline")).ok()?;
        words.split(|byte| *byte == 0).nth(1).filter(|word| *word == command.as_bytes())?;
        status_kib(process, "status", "VmRSS:")
    };
    let largest = processes()?.iter().filter_map(resident_kib).max();
    Ok(f64::from(largest.with_context(|| format!("found no playpen {command}"))?) / 1024.0)
}
