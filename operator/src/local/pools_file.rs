//! The file of `playpen serve --pools`. It is taken whole or not at all.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use playpen_api::{
    Architecture, Invalid,
    pool::{self, KvmSource, PoolSpec},
};

use crate::{
    Error,
    model::{Kind, Pool},
};

/// How often the file is read. A change counts once two reads agree, since an editor may be half-way through it.
const PERIOD: Duration = Duration::from_millis(500);

const MAX_BYTES: u64 = 4 << 20;

/// Refuses what only a pod can do.
pub(super) fn check(pool: &Pool) -> Result<(), Invalid> {
    let spec = &pool.spec;
    for (field, is_set) in [
        ("image", spec.image.is_some()),
        ("imagePullSecrets", !spec.image_pull_secrets.is_empty()),
        ("placement", spec.placement.is_some()),
        ("volumes", !spec.volumes.is_empty()),
        ("kvm.source", spec.kvm.as_ref().is_some_and(|kvm| kvm.source == KvmSource::DevicePlugin)),
    ] {
        Invalid::unless(!is_set, &format!("spec.{field}"), "needs Kubernetes; leave it out on one host")?;
    }
    let is_native = match pool.kind {
        Kind::Machine { .. } => true,
        Kind::ControlPlane { architecture, .. } => Architecture::host() == Some(architecture),
    };
    Invalid::unless(is_native, "spec.architecture", "must be this host's, for a control plane")
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    // A pipe would block, and has nothing to say a second time.
    if !path.metadata().map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a regular file".into());
    }
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    // As a failed export leaves it. It must not delete every pool.
    if bytes.trim_ascii().is_empty() {
        return Err("it is empty; to declare no pool, leave a comment in it".into());
    }
    if bytes.len() as u64 > MAX_BYTES {
        Err(format!("it is over {} MiB", MAX_BYTES >> 20))
    } else {
        Ok(bytes)
    }
}

/// By the pool's name.
pub(super) type Specs = BTreeMap<String, PoolSpec>;

/// The file's bytes, or why there are none.
type Content = Result<Vec<u8>, String>;

pub(super) struct PoolsFile {
    path: PathBuf,
    at_start: Content,
}

impl PoolsFile {
    pub fn open(path: PathBuf) -> Self {
        Self { at_start: read(&path), path }
    }

    /// Gives `declare` what the file held when it was opened.
    pub fn load(&self, declare: impl Fn(Specs) -> Result<(), String>) -> Result<(), Error> {
        self.hand_over(&self.at_start, &declare)
    }

    /// Gives it each later version, until this is dropped.
    pub async fn follow(&self, declare: impl Fn(Specs) -> Result<(), String>) {
        let mut loaded = self.at_start.clone();
        let mut seen = self.at_start.clone();
        loop {
            tokio::time::sleep(PERIOD).await;
            let is_steady = std::mem::replace(&mut seen, read(&self.path)) == seen;
            if is_steady && seen != loaded {
                loaded = seen.clone();
                match self.hand_over(&loaded, &declare) {
                    Ok(()) => tracing::info!(file = %self.path.display(), "pools loaded"),
                    Err(error) => tracing::error!("{error}; the pools stay as they were"),
                }
            }
        }
    }

    fn hand_over(
        &self,
        content: &Content,
        declare: &impl Fn(Specs) -> Result<(), String>,
    ) -> Result<(), Error> {
        let bytes = content.as_ref().map_err(String::clone);
        let specs = bytes.and_then(|bytes| pool::read_file(bytes).map_err(|error| error.to_string()));
        specs.and_then(declare).map_err(|cause| Error::State { path: self.path.clone(), cause })
    }
}
