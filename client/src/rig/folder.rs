//! The folder of one lab that is up.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use playpen_api::{Allocation, IdempotencyKey};
use serde::{Serialize, de::DeserializeOwned};

use super::daemon::Daemon;
use crate::{
    Error, Result,
    connection::environment::{CA_FILE, certificates},
    private_files,
};

const RECORD_FILE: &str = "rig.json";
const ANSWER_FILE: &str = "alloc.json";
const LOG_FILE: &str = "log";

const LOCK_POLL: Duration = Duration::from_millis(10);

/// Where a lab that is up keeps its files, which only its owner can read. It need not be there.
#[derive(Debug, Clone)]
pub struct RigFolder(PathBuf);

/// Keeps others from starting a lab's daemons or taking it down, until it is dropped.
#[derive(Debug)]
pub struct RigLock {
    _folder: File,
}

impl RigFolder {
    /// That of a key, among the labs in `parent`.
    pub fn of(parent: &Path, key: &IdempotencyKey) -> Self {
        Self(parent.join(key.digest("rig")))
    }

    /// The one at a [`path`](Self::path).
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// All that `parent` holds.
    pub fn all(parent: &Path) -> Vec<Self> {
        fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| Self(entry.path())).collect()
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes it if need be, and waits for the lock.
    pub async fn lock(&self) -> Result<RigLock> {
        let failed = || Error::file(&self.0);
        loop {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0).map_err(failed())?;
            // Whoever had the lock may have removed the folder, at any step here.
            let folder = match File::open(&self.0) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                folder => folder.map_err(failed())?,
            };
            match folder.try_lock() {
                Ok(()) if self.is(&folder) => {
                    return Ok(RigLock { _folder: folder });
                }
                Ok(()) | Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(failed()(error)),
            }
        }
    }

    fn is(&self, open: &File) -> bool {
        matches!((fs::metadata(&self.0), open.metadata()), (Ok(named), Ok(open)) if named.ino() == open.ino())
    }

    /// The process that holds the cables and renews the lease.
    pub fn holder(&self) -> Daemon {
        Daemon::new(self.0.clone(), "holder", self.log())
    }

    /// The private server, for a lab whose machines run on this host.
    pub fn server(&self) -> Daemon {
        Daemon::new(self.0.clone(), "server", self.log())
    }

    /// The file that both write to.
    pub fn log(&self) -> PathBuf {
        self.0.join(LOG_FILE)
    }

    /// Where a holder leaves the artifacts as it ends.
    pub fn artifacts(&self) -> PathBuf {
        self.0.join("artifacts")
    }

    /// What was asked for, if anything was.
    pub fn record<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.read(RECORD_FILE)
    }

    /// Remembers what was asked for.
    pub fn save_record(&self, record: &impl Serialize) -> Result<()> {
        self.write_json(RECORD_FILE, record)
    }

    /// Something else that has been remembered, under a name of the caller's.
    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.read(&format!("{name}.json"))
    }

    /// Remembers it.
    pub fn save_note(&self, name: &str, note: &impl Serialize) -> Result<()> {
        self.write_json(&format!("{name}.json"), note)
    }

    /// Whether it is there. One that cannot be looked for is an error.
    pub fn exists(&self) -> Result<bool> {
        self.0.try_exists().map_err(Error::file(&self.0))
    }

    /// The answer, once the machines have been claimed.
    pub fn allocation(&self) -> Result<Option<Allocation>> {
        self.read(ANSWER_FILE)
    }

    /// Remembers the answer, and returns the path of its BMCs' certificates.
    pub(super) fn save_allocation(&self, allocation: &Allocation) -> Result<PathBuf> {
        self.write_json(ANSWER_FILE, allocation)?;
        let path = self.0.join(CA_FILE);
        // A container may have it mounted, so it is not replaced, and any user there may read it.
        if !path.exists() {
            self.write(CA_FILE, certificates(allocation).as_bytes())?;
            fs::set_permissions(&path, Permissions::from_mode(0o644)).map_err(Error::file(&path))?;
        }
        Ok(path)
    }

    /// Removes it with all that it holds.
    pub fn remove(&self, _lock: RigLock) -> Result<()> {
        fs::remove_dir_all(&self.0).map_err(Error::file(&self.0))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        private_files::read_json(&self.0.join(name), "`playpen down` removes it")
    }

    fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, &serde_json::to_vec_pretty(value).map_err(Error::file(self.0.join(name)))?)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        private_files::write(&self.0, name, bytes)
    }
}
