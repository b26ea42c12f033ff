//! A lab that is borrowed through the library, and the QEMU that runs its machine.

use std::path::PathBuf;

use anyhow::{Context, Result};
use playpen_api::lab::LabSpec;
use playpen_client::{Client, Lab};
use serde_json::Value;

use crate::server::{LocalServer, processes};

pub const QEMU: &str = "qemu-system-x86_64";

/// Runs a benchmark that uses the library.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}

pub async fn claim(server: &LocalServer, machine: Value) -> Result<Lab> {
    let lab = serde_json::json!({"machines": [machine]});
    let client = Client::from_kubeconfig(Some(&server.folder.path().join("kubeconfig")), None).await?;
    Ok(client.claim_lab(&LabSpec::read(lab.to_string().as_bytes())?.into()).await?)
}

/// The one QEMU that is running.
pub struct RunningQemu {
    /// Its folder in `/proc`.
    pub process: PathBuf,
    words: Vec<String>,
}

impl RunningQemu {
    pub fn find() -> Result<Self> {
        let is_qemu =
            |process: &PathBuf| process.join("exe").read_link().is_ok_and(|exe| exe.ends_with(QEMU));
        let process = processes()?.into_iter().find(is_qemu).context("found no QEMU")?;
        let words = std::fs::read_to_string(process.join("cmdline"))?.split('\0').map(String::from).collect();
        Ok(Self { process, words })
    }

    /// The options that `is_wanted`, each followed by its value.
    pub fn options(&self, is_wanted: impl Fn(&str, &str) -> bool) -> Vec<String> {
        self.words.windows(2).filter(|pair| is_wanted(&pair[0], &pair[1])).flatten().cloned().collect()
    }

    /// Those that say what its board and its firmware are.
    pub fn board(&self) -> Vec<String> {
        self.options(|option, value| match option {
            "-accel" | "-cpu" | "-smp" | "-m" | "-boot" => true,
            "-machine" => !value.starts_with("memory-backend"),
            "-drive" => value.contains("readonly=on"),
            _ => false,
        })
    }
}
