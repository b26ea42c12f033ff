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

use std::{
    fmt::Display,
    fs::{self, DirBuilder, File, TryLockError},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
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

pub(super) struct StateDir {
    root: PathBuf,
    _lock: File,
}

fn unusable<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::State { path: path.to_owned(), cause: cause.to_string() }
}

impl StateDir {
    pub fn open(root: &Path) -> Result<Self, Error> {
        let root = std::path::absolute(root).map_err(unusable(root))?;
        let make =
            |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable(path));
        make(&root)?;
        let lock = File::create(root.join("lock")).map_err(unusable(&root))?;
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
            if entry.file_name().to_string_lossy().starts_with("playpen-") {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(Self { root, _lock: lock })
    }

    pub fn machine(&self, pod: &str) -> PathBuf {
        self.root.join("machines").join(pod)
    }

    /// Replaces a file whole or not at all. Only its owner can read it.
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

    pub fn remove_claim(&self, claim: &Claim) -> Result<(), Error> {
        let path = self.root.join(format!("claims/{}.json", claim.meta.name));
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(unusable(&path)(error)),
            _ => Ok(()),
        }
    }
}
