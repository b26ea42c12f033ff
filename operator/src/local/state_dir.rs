//! The state folder of `playpen serve`.
//!
//! | Path | Holds |
//! |---|---|
//! | `ca.crt`, `token`, `kubeconfig` | what callers need |
//! | `ca.key` | the authority's key |
//! | `tokens.json` | the tokens of `playpen tokens`, each with the hash of its secret |
//! | `identity.key` | the key that signs identity tokens, once there is an issuer |
//! | `claims/NAME.json` | each claim, as the resource that Kubernetes would store |
//! | `machines/POD/` | each machine's disk and firmware state, while it lives |
//! | `lock` | held by the one server that uses the folder |
//!
//! Files of these names are replaced and deleted, so a folder that holds anything else and is not one of these is refused.

use std::{
    fmt::Display,
    fs::{self, DirBuilder, File, TryLockError},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
};

use playpen_api::Secret;
use playpen_https::Authority;

use crate::{
    Error,
    identity::{self, Issuer},
    model::Claim,
    pki::AUTHORITY_NAME,
};

/// With less than this free, the disk counts as full. It is room for some hundred claims.
const LEAST_ROOM: u64 = 1 << 20;

pub(super) struct StateDir {
    root: PathBuf,
    _lock: File,
}

fn unusable<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::State { path: path.to_owned(), cause: cause.to_string() }
}

/// Whether the folder is new, or a server has used it.
fn is_ours(root: &Path) -> std::io::Result<bool> {
    let has_lock = root.join("lock").metadata().is_ok_and(|lock| lock.is_file() && lock.len() == 0);
    let folders = ["claims", "machines"];
    let files = ["ca.key", "token"];
    let signs = usize::from(has_lock)
        + folders.iter().filter(|name| root.join(name).is_dir()).count()
        + files.iter().filter(|name| root.join(name).is_file()).count();
    // People delete a lock, a token or the machines' disks, so one may be missing.
    if signs >= folders.len() + files.len() {
        return Ok(true);
    }
    // What a new file system has, and what a first start makes before anything else.
    let holds_nothing = |name: &str| match name {
        "lost+found" => true,
        "lock" => has_lock,
        _ => {
            folders.contains(&name) && fs::read_dir(root.join(name)).is_ok_and(|mut all| all.next().is_none())
        }
    };
    Ok(fs::read_dir(root)?.flatten().all(|entry| entry.file_name().to_str().is_some_and(holds_nothing)))
}

fn is_pod_name(name: &str) -> bool {
    let suffix = name.strip_prefix("playpen-").and_then(|rest| rest.rsplit_once('-'));
    suffix
        .is_some_and(|(_, random)| random.len() == 12 && random.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl StateDir {
    pub fn open(root: &Path) -> Result<Self, Error> {
        let root = std::path::absolute(root).map_err(unusable(root))?;
        let make =
            |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable(path));
        make(&root)?;
        if !is_ours(&root).map_err(unusable(&root))? {
            let remedy = format!(
                "it has files of its own; give --state-dir a new or empty folder, such as {:?}",
                root.join("playpen")
            );
            return Err(unusable(&root)(remedy));
        }
        let lock =
            File::options().append(true).create(true).open(root.join("lock")).map_err(unusable(&root))?;
        lock.try_lock()
            .map_err(|error| match error {
                TryLockError::WouldBlock => {
                    "another server is using it; stop that one, or set --state-dir".into()
                }
                TryLockError::Error(error) => error.to_string(),
            })
            .map_err(unusable(&root))?;
        make(&root.join("claims"))?;
        let machines = root.join("machines");
        make(&machines)?;
        // A runner removes its own folder, unless the host went down under it.
        for entry in fs::read_dir(&machines).map_err(unusable(&machines))?.flatten() {
            if entry.file_name().to_str().is_some_and(is_pod_name) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(Self { root, _lock: lock })
    }

    pub fn machine(&self, pod: &str) -> PathBuf {
        self.root.join("machines").join(pod)
    }

    /// Why nothing new can be stored, if so.
    pub fn obstacle(&self) -> Option<String> {
        let disk = rustix::fs::statvfs(&self.root).ok()?;
        // A file system that does not count its blocks or its files says that it has none.
        let lacks_blocks = disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_ROOM;
        let lacks_files = disk.f_files > 0 && disk.f_favail == 0;
        if disk.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY) {
            return Some("the disk of the server's state folder has become read-only".into());
        }
        (lacks_blocks || lacks_files).then(|| {
            "the disk of the server's state folder is full; release machines, or make room there".into()
        })
    }

    /// Overwrites `old` in a file with as many `filler`s. Unlike [`write`](Self::write), it needs no room on the disk.
    pub fn blot_out(&self, name: &str, old: &str, filler: char) -> Result<(), Error> {
        let path = self.root.join(name);
        let Some(offset) = self.read(name)?.and_then(|text| text.find(old)) else { return Ok(()) };
        let blot = || {
            let file = File::options().write(true).open(&path)?;
            file.write_all_at(filler.to_string().repeat(old.len()).as_bytes(), offset as u64)?;
            file.sync_data()
        };
        blot().map_err(unusable(&path))
    }

    /// Replaces a file whole or not at all, though a power cut may leave the earlier one. It blocks. Only its owner
    /// can read it.
    pub fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        let path = self.root.join(name);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.root)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_data()?;
            file.persist(&path).map(drop).map_err(|error| error.error)
        };
        write().map_err(unusable(&path))
    }

    fn read(&self, name: &str) -> Result<Option<String>, Error> {
        let path = self.root.join(name);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => text.map(Some).map_err(unusable(&path)),
        }
    }

    /// `None` if there is no such file.
    pub fn load<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        self.read(name)?.map(|text| parse(&text)).transpose().map_err(unusable(&self.root.join(name)))
    }

    pub fn issuer(&self, url: &str) -> Result<Issuer, Error> {
        const NAME: &str = "identity.key";
        if let Some(issuer) = self.load(NAME, |key| Issuer::new(url, key))? {
            return Ok(issuer);
        }
        let key = identity::generate_key().map_err(unusable(&self.root))?;
        self.write(NAME, &key)?;
        Issuer::new(url, &key).map_err(unusable(&self.root))
    }

    pub fn authority(&self) -> Result<Authority, Error> {
        if let (Some(certificate), Some(key)) = (self.read("ca.crt")?, self.read("ca.key")?) {
            return Authority::from_pem(&certificate, &key)
                .map_err(|error| format!("{error}; delete it to make a new authority"))
                .map_err(unusable(&self.root.join("ca.crt")));
        }
        let authority = Authority::generate(AUTHORITY_NAME)?;
        self.write("ca.key", &authority.private_key_pem())?;
        self.write("ca.crt", authority.certificate_pem())?;
        Ok(authority)
    }

    pub fn token(&self) -> Result<Secret, Error> {
        let Some(text) = self.read("token")? else {
            let token = Secret::generate();
            return self.write("token", token.expose()).map(|()| token);
        };
        let token = text.trim_start_matches('\u{feff}').trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(unusable(&self.root.join("token"))(
                "it must be one word of ASCII; delete it to make a new one",
            ));
        }
        Ok(token.to_owned().into())
    }

    pub fn claims(&self) -> Result<Vec<Claim>, Error> {
        let folder = self.root.join("claims");
        let paths = fs::read_dir(&folder).map_err(unusable(&folder))?.flatten().map(|entry| entry.path());
        let read = |path: PathBuf| {
            let stored =
                serde_json::from_slice(&fs::read(&path).map_err(unusable(&path))?).map_err(|e| e.to_string());
            let claim = stored.and_then(|stored| Claim::from_stored(stored).ok_or("it is incomplete".into()));
            claim.map_err(|cause| format!("{cause}; delete it to forget that claim")).map_err(unusable(&path))
        };
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")).map(read).collect()
    }

    pub fn save_claim(&self, claim: &Claim) -> Result<(), Error> {
        self.write(
            &format!("claims/{}.json", claim.meta.name),
            &format!("{:#}\n", serde_json::json!(claim.to_stored())),
        )
    }

    pub fn remove_claim(&self, name: &str) -> Result<(), Error> {
        let path = self.root.join(format!("claims/{name}.json"));
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(unusable(&path)(error)),
            _ => Ok(()),
        }
    }
}
