//! The file of `playpen serve --pools`. It is taken whole or not at all.

use std::{fs::File, io::Read, path::Path, time::Duration};

use playpen_api::{
    Architecture, Invalid,
    pool::{self, KvmSource},
};

use super::Local;
use crate::{Error, backend::Backend, fleet, model::Pool};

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
    let is_native = spec.kubernetes_version.is_none() || Architecture::host() == Some(pool.architecture);
    Invalid::unless(is_native, "spec.architecture", "must be this host's, for a control plane")
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, String> {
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

impl Local {
    /// Makes the declarations those of the file, unless anything in it is wrong.
    pub(super) fn load_pools(&self, path: &Path, content: &Result<Vec<u8>, String>) -> Result<(), Error> {
        let unusable = |cause: String| Error::State { path: path.into(), cause };
        let pools = pool::read_file(content.as_ref().map_err(|cause| unusable(cause.clone()))?)
            .map_err(|error| unusable(error.to_string()))?;
        let mut books = self.books.lock();
        for (name, spec) in &pools {
            let earlier = books.ledger.pools.get(name).and_then(|earlier| earlier.spec.as_ref().ok());
            earlier
                .map_or(Ok(()), |earlier| spec.validate_change(earlier))
                .and_then(|()| fleet::declare(name, spec.clone(), &self.config, self))
                .map_err(|error| unusable(format!("pool {name}: {error}")))?;
        }
        books.write(|ledger| {
            let dropped: Vec<_> =
                ledger.pools.keys().filter(|name| !pools.contains_key(*name)).cloned().collect();
            dropped.iter().for_each(|name| ledger.remove_pool(name));
            pools.into_iter().for_each(|(name, spec)| ledger.declare(&name, Ok(spec), self.now()));
        });
        Ok(())
    }

    /// Loads the file whenever it changes, until this is dropped.
    pub(super) async fn follow_pools(&self) {
        let Some((path, first)) = &self.pools_file else { return std::future::pending().await };
        let (mut loaded, mut seen) = (Ok(first.clone()), Ok(first.clone()));
        loop {
            tokio::time::sleep(PERIOD).await;
            let is_steady = std::mem::replace(&mut seen, read(path)) == seen;
            if is_steady && seen != loaded {
                loaded = seen.clone();
                match self.load_pools(path, &loaded) {
                    Ok(()) => tracing::info!(file = %path.display(), "pools loaded"),
                    Err(error) => tracing::error!("{error}; the pools stay as they were"),
                }
            }
        }
    }
}
