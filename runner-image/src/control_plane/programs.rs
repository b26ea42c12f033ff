//! Finds etcd, and the Kubernetes programs of one version.

use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use playpen_api::{Invalid, KubernetesVersion};

use crate::error::RunnerError;
use crate::host::find_program;

/// Enough to read a large program from a slow disk.
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

const KUBERNETES: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub(crate) struct Programs {
    pub version: KubernetesVersion,
    /// Holds all of [`KUBERNETES`].
    pub folder: PathBuf,
    pub etcd: PathBuf,
}

impl Programs {
    /// The newest on `PATH` that a request for `wanted` may get.
    pub fn find(wanted: Option<&str>) -> Result<Self, RunnerError> {
        let servers = which::which_all(KUBERNETES[0]).into_iter().flatten();
        let folders = servers.filter_map(|server| Some(path::absolute(server).ok()?.parent()?.to_owned()));
        let whole = folders.filter(|folder| KUBERNETES.iter().all(|name| folder.join(name).is_file()));
        let found: Vec<_> = whole.filter_map(|folder| Some((version_in(&folder)?, folder))).collect();
        // Reversed, so that of equal ones the first on PATH wins.
        let suitable =
            found.iter().rev().filter(|(version, _)| wanted.is_none_or(|wanted| version.satisfies(wanted)));
        let Some((version, folder)) = suitable.max_by_key(|(version, _)| version).cloned() else {
            let versions: Vec<_> = found.iter().map(|(version, _)| version.to_string()).collect();
            return Err(RunnerError::MissingPrograms(format!(
                "no folder on PATH has {}{}; it has {}",
                KUBERNETES.join(", "),
                wanted.map(|wanted| format!(" of version {}", Invalid::quote(wanted))).unwrap_or_default(),
                if versions.is_empty() {
                    "none, and conda-forge's kubernetes-server is one source".into()
                } else {
                    versions.join(" and ")
                },
            )));
        };
        Ok(Self {
            version,
            folder,
            etcd: find_program("etcd", "etcd-server").map_err(RunnerError::MissingPrograms)?,
        })
    }
}

fn version_in(folder: &Path) -> Option<KubernetesVersion> {
    let mut command = Command::new(folder.join(KUBERNETES[0]));
    command.arg("--version").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let started = Instant::now();
    while child.try_wait().ok()?.is_none() {
        if started.elapsed() > VERSION_TIMEOUT {
            // Not read, since a script's own child may hold the pipe.
            let _ = child.kill().and_then(|()| child.wait());
            return None;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let output = child.wait_with_output().ok()?;
    // A distributor's build adds a suffix, as in "Kubernetes v1.34.3+vendor.1".
    String::from_utf8(output.stdout).ok()?.strip_prefix("Kubernetes ")?.split(['-', '+']).next()?.parse().ok()
}
